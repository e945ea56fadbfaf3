"""Some of a model's nodes as a model of their own."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import FunctionProto, ModelProto, NodeProto, TensorProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import UNKNOWN, Type


def extract(
    like: ModelProto,
    nodes: Sequence[NodeProto],
    inputs: Iterable[str],
    outputs: Iterable[str],
    types: Mapping[str, Type],
    tensors: Iterable[TensorProto] = (),
) -> ModelProto:
    """It has the opsets of `like`, and the functions that the nodes call. A value that `types` lacks has no type."""
    model = ModelProto(ir_version=max(like.ir_version, 4), opset_import=like.opset_import)
    graph, outputs = model.graph, list(outputs)
    graph.name = "subgraph"
    graph.node.extend(nodes)
    graph.initializer.extend(tensors)
    if like.functions and any(node.domain or scopes.bodies(node) for node in nodes):
        model.functions.extend(_functions_called(nodes, like))
    leaving = set(outputs)
    inner = [name for node in nodes for name in node.output[:] if name in types and name not in leaving]
    for entries, names in ((graph.input, inputs), (graph.output, outputs), (graph.value_info, inner)):
        for name in names:
            entry = entries.add(name=name)
            if (type_ := types.get(name, UNKNOWN)) != UNKNOWN:
                entry.type.CopyFrom(type_.to_proto())
    return model


def extract_node(like: ModelProto, node: NodeProto, inputs: Mapping[str, Type]) -> ModelProto:
    return extract(like, [node], inputs, filter(None, node.output), inputs)


def _functions_called(nodes: Sequence[NodeProto], model: ModelProto) -> list[FunctionProto]:
    """Directly or not."""
    unused = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
    found: list[FunctionProto] = []
    callers = [nodes]
    for caller in callers:
        for node in scopes.with_nested(caller):
            if function := unused.pop((node.domain, node.op_type, node.overload), None):
                found.append(function)
                callers.append(function.node)
    return found
