"""Einsum as Transposes, sums and MatMuls."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import ints

# The axes of an ellipsis are labelled by digits, counted from its end.
_ELLIPSIS = "9876543210"


class _Labelled(NamedTuple):
    tensor: Operand
    labels: str


@rule("Einsum(*operands, equation=equation)", since_opset=12)
def einsum_as_matmul(op: Builder, node: Node, operands: list[Value], equation: str) -> Rewritten:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if any(value.rank is None for value in operands) or len(given.split(",")) != len(operands):
        return None
    terms = [
        _Labelled(value, labels.replace("...", _ELLIPSIS[len(_ELLIPSIS) + len(labels) - 3 - (value.rank or 0) :]))
        for value, labels in zip(operands, given.split(","), strict=True)
    ]
    if any(len(set(term.labels)) != value.rank for term, value in zip(terms, operands, strict=True)):
        return None  # A diagonal.
    every = "".join(term.labels for term in terms)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    wanted = wanted.replace("...", "".join(label for label in _ELLIPSIS if label in every))
    sizes = [
        pair for term, v in zip(terms, operands, strict=True) for pair in zip(term.labels, v.sizes or (), strict=True)
    ]
    fixed = {label: size for label, size in sizes if isinstance(size, int) and size > 1}
    fixed = {label: size for label, size in fixed.items() if all(size == each for name, each in sizes if name == label)}
    result = terms[0]
    for place, term in enumerate(terms[1:], start=2):
        result = _contracted(op, result, term, wanted + "".join(later.labels for later in terms[place:]), fixed)
    return _arranged(op, _summed(op, result, wanted), wanted)


def _summed(op: Builder, term: _Labelled, needed: str) -> _Labelled:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = "".join(label for label in term.labels if label in needed)
    return _Labelled(op.ReduceSum(term.tensor, axes=axes, keepdims=0), kept) if axes else term


def _arranged(op: Builder, term: _Labelled, labels: Sequence[str]) -> Operand:
    """With an axis of 1 for each label that it lacks."""
    order = [term.labels.index(label) for label in labels if label in term.labels]
    tensor = term.tensor if order == sorted(order) else op.Transpose(term.tensor, perm=order)
    new = [axis for axis, label in enumerate(labels) if label not in term.labels]
    return op.Unsqueeze(tensor, axes=new) if new else tensor


def _contracted(op: Builder, left: _Labelled, right: _Labelled, needed: str, fixed: Mapping[str, int]) -> _Labelled:
    """One label of each side makes the matrices. MatMul broadcasts over the others, so only the sum needs a Reshape."""
    left, right = _summed(op, left, needed + right.labels), _summed(op, right, needed + left.labels)
    inner = [label for label in left.labels if label not in needed]
    # Only axes of fixed sizes are joined. The others are summed afterwards.
    inner = [label for label in inner if label in fixed] or inner[-1:]
    outer = [label for label in dict.fromkeys(left.labels + right.labels) if label not in inner]
    if not inner:
        return _Labelled(op.Mul(_arranged(op, left, outer), _arranged(op, right, outer)), "".join(outer))
    row = next((label for label in reversed(left.labels) if label not in right.labels), "<")
    column = next((label for label in reversed(right.labels) if label not in left.labels), ">")
    batch = [label for label in outer if label not in (row, column)]
    if len(inner) == 1:
        a, b = _arranged(op, left, [*batch, row, *inner]), _arranged(op, right, [*batch, *inner, column])
    else:
        joined, rank = ints(*[0] * (len(batch) + 1), math.prod(fixed[label] for label in inner)), len(batch) + 2
        a = op.Reshape(_arranged(op, left, [*batch, row, *inner]), joined)
        b = op.Reshape(_arranged(op, right, [*batch, column, *inner]), joined)
        b = op.Transpose(b, perm=[*range(rank - 2), rank - 1, rank - 2])
    labels, product = [*batch, row, column], op.MatMul(a, b)
    spare = [axis for axis, label in enumerate(labels) if label in "<>"]
    return _Labelled(
        op.Squeeze(product, axes=spare) if spare else product, "".join(labels).replace("<", "").replace(">", "")
    )
