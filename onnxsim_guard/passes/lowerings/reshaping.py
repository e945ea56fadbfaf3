"""Rules that need a Reshape without allowzero, and so may have to assume that a size is not 0."""

from collections.abc import Iterable

import numpy as np

from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value
from onnxsim_guard.passes.engine.drafting import index, ints, like
from onnxsim_guard.passes.lowerings.below import below
from onnxsim_guard.passes.opsets.empties import risk_of
from onnxsim_guard.passes.opsets.target import OpsetTarget
from onnxsim_guard.symbolic.expressions import Size


@below(14, "Reshape(x, target, allowzero=1)")
def reshape_what_may_be_empty(op: Builder, node: Node, x: Value, target: Value) -> Rewritten:
    if 0 in (x.sizes or ()) and x.type.dtype:
        return op.Expand(like(x, 0), op.Max(target, index(0)))
    nonzero, edit = risk_of(op.context, node)
    if edit is None:
        return None
    _assume_nonzero(op, node, nonzero)
    axis, number = edit
    edited = op.Where(np.arange(target.type.elements or 0) == axis, index(number), target)
    return op.Reshape(x, edited) if number == -1 else op.Reshape(x, edited, allowzero=1)


def restored(op: Builder, node: Node, flat: Operand, *, kept: int) -> str:
    """In the shape of the node's input, whose first `kept` axes it still has."""
    x = node.input(0)
    moved = (x.sizes or ())[kept:]
    _assume_nonzero(op, node, x.sizes or () if node.op == "GroupNormalization" else moved)
    fixed = [size for size in moved if isinstance(size, int) and size]
    return op.node("Reshape", flat, ints(*[0] * kept, *fixed) if moved and len(fixed) == len(moved) else op.Shape(x))


def _assume_nonzero(op: Builder, node: Node, sizes: Iterable[Size]) -> None:
    doubtful = [size for size in sizes if not node.facts.is_positive(size)]
    op.assume_nonzero(doubtful)
    op.context.cached(OpsetTarget).note_nonzero(doubtful, node)
