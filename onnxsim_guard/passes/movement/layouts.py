"""The ops that work in any order of axes, and each one's form in another order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Builder, Graph, Node, Operand, Value
from onnxsim_guard.passes.engine.patterns import setting
from onnxsim_guard.passes.movement.views import inverse

_REDUCING = frozenset(f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split())
_ON_ONE_AXIS = frozenset({"ArgMax", "ArgMin", "Concat", "Split"})
_OF_MANY_OPERANDS = ops.BROADCASTING | {"Concat", "PRelu"}


def operands(node: Node) -> list[Value]:
    """The inputs whose axes are the result's. The others are settings."""
    return [value for value in node.inputs[: None if node.op in _OF_MANY_OPERANDS else 1] if value]


def drops_axes(graph: Graph, node: Node) -> bool:
    return node.op.startswith(("Arg", "Reduce")) and not setting(graph, node, "keepdims")


def settings_before(graph: Graph, node: Node, perm: Sequence[int]) -> dict[str, Any] | None:
    """What changes in the node if it comes before a Transpose, not after it. None if it cannot."""
    rank = len(perm)
    if node.op in ops.ELEMENTWISE or node.op == "PRelu":
        return {} if node.output.rank == rank else None
    if not node.has_input(0) or node.input(0).rank != rank:
        return None
    if node.op == "Pad" and not node.has_input(3):
        pads = setting(graph, node, "pads")
        # Runtimes reflect and repeat only along the last axes.
        if pads is None or len(pads) != 2 * rank or setting(graph, node, "mode") != "constant":
            return None
        return {"pads": np.array(pads, np.int64).reshape(2, rank)[:, inverse(perm)].ravel()}
    if node.op in _ON_ONE_AXIS:
        axes = [setting(graph, node, "axis")]
    elif node.op == "Slice" and not node.has_input(3) and (starts := setting(graph, node, "starts")):
        axes = setting(graph, node, "axes") or list(range(len(starts)))
    elif node.op in _REDUCING or node.op in ("Pad", "Slice"):
        axes = setting(graph, node, "axes")
    else:
        return None
    if not axes or not all(axis is not None and -rank <= axis < rank for axis in axes):
        return None
    if any(axis % rank == rank - 1 for axis in axes) and _is_in_norm(node):
        return None
    axes = [perm[axis] for axis in axes]
    left = [axis for axis in perm if axis not in axes]
    if drops_axes(graph, node) and left != sorted(left):
        return None
    if node.op in _ON_ONE_AXIS:
        return {"axis": axes[0]}
    # A Slice's axes must have the dtype of its bounds.
    bounds = graph.evaluator.content(node.input(1)) if node.op == "Slice" and node.has_input(1) else np.int64()
    return None if bounds is None else {"axes": np.array(axes, bounds.dtype)}


def _is_in_norm(node: Node) -> bool:
    """Runtimes fuse a layer norm that is spelled out, but only one over the last axes."""
    return node.op == "ReduceMean" and any(reader.op in ("Add", "Sqrt", "Sub") for reader in node.output.consumers)


def redrafted(op: Builder, node: Node, data: Sequence[Operand], settings: dict[str, Any]) -> list[str]:
    """The node on other operands, with these settings in place of its own."""
    inputs = [*data, *node.inputs[len(data) :]]
    if not settings:
        return op.copy(node, *inputs)
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.proto.attribute}
    return op.node_with(len(node.outputs), node.op, *inputs, name=node.name, **attributes | settings)
