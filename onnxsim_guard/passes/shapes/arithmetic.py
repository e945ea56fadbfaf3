"""Rules for the nodes that compute sizes: fold what is known, and compute the rest once, from as early as possible."""

from collections import defaultdict, deque
from collections.abc import Hashable

import numpy as np

from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.passes.engine import Builder, Context, Node, Rewritten, Value, folds, rule, unless_skipped
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.expressions import Expr, Size


def _holders(context: Context) -> dict[Hashable, deque[str]]:
    """In each scope, the values that hold some sizes, and the Shapes that have each size. A name outlives its node."""
    found: defaultdict[Hashable, deque[str]] = defaultdict(deque)
    for node in context.graph.nodes:
        for value in node.outputs:
            if held := value.held_sizes:
                found[id(node.scope), value.type, held].append(value.name)
            for size in _elements(value) if node.op == "Shape" else ():
                found[id(node.scope), value.type.dtype, size].append(value.name)
    return found


def _earliest(op: Builder, node: Node, *key: Hashable) -> Value | None:
    """Among the holders that come before the node, and that it can read."""
    holders, values = op.context.cached(_holders), op.graph.values
    for scope in op.graph.scopes_around(node.scope):
        names = holders.get((id(scope), *key), deque())
        while names and names[0] not in values:
            names.popleft()
        if names and (producer := values[names[0]].producer) and producer.order < node.order:
            return values[names[0]]
    return None


def _holds_sizes(node: Node) -> bool:
    known = node.output.symbolic
    return known is not None and (known.elements is not None or known.ratios is not None) and len(node.outputs) == 1


def _elements(value: Value) -> tuple[Size | None, ...]:
    return (value.symbolic and value.symbolic.elements) or ()


@rule(dispatch.OPS, when=_holds_sizes, wanted=folds)
def fold_known_sizes(op: Builder, node: Node) -> Rewritten:
    return node.output.known_sizes


@rule(dispatch.OPS, when=_holds_sizes, wanted=unless_skipped("eliminate_common_subexpression"))
def reuse_sizes(op: Builder, node: Node) -> Rewritten:
    held = node.output.held_sizes
    return _earliest(op, node, node.output.type, held) if held else None


@rule(dispatch.OPS - {"Shape"}, when=_holds_sizes, wanted=folds)
def gather_sizes(op: Builder, node: Node) -> Rewritten:
    """Sizes that all stand in one earlier Shape take one Gather, however they were put together."""
    sizes = _elements(node.output)
    if not sizes or node.output.rank not in (0, 1) or not all(isinstance(s, Expr) for s in sizes):
        return None
    shape = _earliest(op, node, node.output.type.dtype, sizes[0])
    if shape is None or shape is node.inputs[0] or not set(sizes) <= set(held := _elements(shape)):
        return None
    return op.Gather(shape, np.array(list(map(held.index, sizes)), np.int64).reshape(node.output.type.static or ()))


@rule({"Where", "Reshape", "Cast", "Mul", "Abs"}, when=_holds_sizes, wanted=folds)
def concat_sizes(op: Builder, node: Node) -> Rewritten:
    """A vector whose sizes are each at hand takes one Concat, such as one that a Where has cleared of -1s."""
    sizes, one = _elements(node.output), Type(node.output.type.dtype, (1,))
    if len(sizes) < 2 or node.output.rank != 1 or None in sizes:
        return None
    parts = [
        _earliest(op, node, one, (size,)) if isinstance(size, Expr) else np.array([size], to_numpy(one.dtype))
        for size in sizes
    ]
    return None if any(part is None for part in parts) else op.Concat(*parts, axis=0)


RULES = [fold_known_sizes, reuse_sizes, gather_sizes, concat_sizes]
