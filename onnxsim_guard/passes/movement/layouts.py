"""The ops that work in any order of axes, and each one's form in another order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Graph, Node
from onnxsim_guard.passes.movement.views import inverse

_ON_ONE_AXIS = frozenset({"ArgMax", "ArgMin", "Concat", "Split"})


def drops_axes(graph: Graph, node: Node) -> bool:
    return node.op.startswith(("Arg", "Reduce")) and not graph.setting(node, "keepdims")


def settings_before(graph: Graph, node: Node, perm: Sequence[int]) -> dict[str, Any] | None:
    """What changes in the node if it comes before a Transpose, not after it. None if it cannot."""
    rank = len(perm)
    if node.op in ops.ELEMENTWISE or node.op == "PRelu":
        return {} if node.output.rank == rank else None
    if not node.has_input(0) or node.input(0).rank != rank:
        return None
    if node.op == "Pad" and not node.has_input(3):
        pads = graph.setting(node, "pads")
        # Runtimes reflect and repeat only along the last axes.
        if pads is None or len(pads) != 2 * rank or graph.setting(node, "mode") != "constant":
            return None
        return {"pads": np.array(pads, np.int64).reshape(2, rank)[:, inverse(perm)].ravel()}
    if node.op in _ON_ONE_AXIS:
        axes = [graph.setting(node, "axis")]
    elif node.op == "Slice" and not node.has_input(3) and (starts := graph.setting(node, "starts")):
        axes = graph.setting(node, "axes") or list(range(len(starts)))
    elif node.op in ops.REDUCING or node.op in ("Pad", "Slice"):
        axes = graph.setting(node, "axes")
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
