"""Constant nodes into initializers, so that the other passes meet one kind of constant, and back."""

from collections.abc import Collection

from onnx import GraphProto, ModelProto, TensorProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.storage.weights import Weights

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def lift(main: GraphProto, weights: Weights) -> None:
    for graph in scopes.graphs(main):
        for tensor in scopes.lift_constants(graph):
            weights.adopt(tensor)


def lower(model: ModelProto, graph: GraphProto, chosen: Collection[str]) -> None:
    """Before opset 9 a Constant holds only floats, so other tensors stay initializers."""
    if not chosen:
        return
    is_old = scopes.opsets(model).get("", 0) < 9
    outputs = {value.name for value in graph.output}
    kept: set[str] = set()
    names = scopes.Names(node.name for node in graph.node)
    lowered = {tensor.name: tensor for tensor in graph.initializer if tensor.name in chosen}
    for name, tensor in lowered.items():
        if not is_old or tensor.data_type in _FLOATS:
            graph.node.append(make_node("Constant", [], [name], names.fresh(name), value=tensor))
            continue
        model.ir_version = max(model.ir_version, 4)
        if name in outputs:
            tensor.name = scopes.Names.of(model.graph).fresh(name)
            graph.node.append(make_node("Identity", [tensor.name], [name], names.fresh(name)))
        else:
            kept.add(name)
    if lowered:
        scopes.keep_only(graph.initializer, lambda tensor: tensor.name in kept or tensor.name not in lowered)
        scopes.sort_nodes(graph)
