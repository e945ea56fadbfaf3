"""Constant nodes into initializers, so that the other passes meet one kind of constant, and back."""

from collections.abc import Collection
from functools import partial

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft

_LITERALS = {"float": np.float32, "int": np.int64, "string": object}


def lift(draft: Draft) -> None:
    for graph in scopes.graphs(draft.model.graph):
        scopes.keep_only(graph.node, partial(_stays, draft, graph))


def lower(graph: GraphProto, chosen: Collection[str]) -> None:
    if not chosen:
        return
    names = scopes.Names(node.name for node in graph.node)
    lowered = {tensor.name: tensor for tensor in graph.initializer if tensor.name in chosen}
    for name, tensor in lowered.items():
        graph.node.append(helper.make_node("Constant", [], [name], names.fresh(name), value=tensor))
    if lowered:
        scopes.keep_only(graph.initializer, lambda tensor: tensor.name not in lowered)
        scopes.sort_nodes(graph)


def _stays(draft: Draft, graph: GraphProto, node: NodeProto) -> bool:
    """If not, its value has been added to the initializers."""
    tensor = _value_of(draft, node) if node.op_type == "Constant" and any(node.output) else None
    if tensor is None or not tensor.data_type:
        return True
    stored = graph.initializer.add()
    stored.CopyFrom(tensor)
    stored.name = node.output[0]
    return False


def _value_of(draft: Draft, node: NodeProto) -> TensorProto | None:
    for entry in node.attribute[:] if scopes.op_of(node) == "Constant" else ():
        if entry.name == "value":
            return entry.t
        if dtype := _LITERALS.get(entry.name.removeprefix("value_").removesuffix("s")):
            return draft.weights.tensor(np.array(helper.get_attribute_value(entry), dtype), "")
    return None
