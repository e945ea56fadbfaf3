"""Ops that work along some axes, and treat the places on all others apart."""

from collections.abc import Sequence
from typing import Any

from onnxsim_guard import ops
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.elementwise import combined
from onnxsim_guard.passes.batching.placement import OWN, Placed
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node
from onnxsim_guard.passes.engine.drafting import like
from onnxsim_guard.symbolic.expressions import product


def reduced(op: BatchBuilder, op_type: str, x: Placed) -> Placed:
    """A scalar for each sample."""
    rows = op.at(op.viewed(x, [product(x.sizes)]), OWN)
    return Placed(op.node(op_type, rows.name, axes=[1], keepdims=0), OWN, ())


def without_axes(x: Placed, axes: Sequence[int]) -> int:
    """The axis that has the batch once these are gone."""
    return x.along - sum(axis % x.rank < x.along for axis in axes)


def with_new_axis(x: Placed, axis: int, rank: int) -> tuple[int, int]:
    """The axis that has the batch once one is added at this place, and the real place."""
    axis %= rank
    return (OWN, axis + 1) if x.axis == OWN else (x.along + (axis <= x.along), axis)


@batches(ops.REDUCING)
def _reducing(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, axes = op.of(node.input(0)), op.setting(node, "axes")
    if not axes and op.setting(node, "noop_with_empty_axes"):
        return op.redo(node, x.axis, {0: x.name})
    if not x.rank:
        return [reduced(op, node.op, x)]
    x = op.clear_of(x, axes := axes or range(x.rank))
    axis = x.along if op.setting(node, "keepdims") else without_axes(x, axes)
    return op.redo(node, axis, {0: x.name}, axes=list(map(x.real_axis, axes)))


@batches(ops.ALONG_AN_AXIS - {"DFT", "OneHot"}, "LpNormalization Pack Split Unpack")
def _along_an_axis(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, axis = op.of(node.input(0)), op.setting(node, "axis") or 0
    axis = (axis[0] if isinstance(axis, list) else axis) % x.rank
    takes_the_rest = node.op in ops.SOFTMAXES and op.opset < ops.FIRST_OPSET_WITH_SOFTMAX_ON_ONE_AXIS
    x = op.clear_of(x, range(axis, x.rank) if takes_the_rest else [axis])
    after = without_axes(x, [axis]) if op.setting(node, "keepdims") == 0 else x.along
    return op.redo(node, after, {0: x.name}, axis=x.real_axis(axis))


@batches("Compress")
def _compress(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, axis = op.of(node.input(0)), op.setting(node, "axis")
    op.require_shared(node.input(1))
    x = op.clear_of(op.viewed(x, [product(x.sizes)]) if axis is None else x, [axis or 0])
    return op.redo(node, x.axis, {0: x.name}, axis=x.real_axis(axis or 0))


@batches("DFT")
def _dft(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    axis = -2 if (given := op.setting(node, "axis")) is None else given
    x = op.clear_of(op.of(node.input(0)), [axis, -1])
    return op.redo(node, x.axis, {0: x.name}, axis=x.real_axis(axis))


@batches("OneHot")
def _one_hot(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.clear_of(op.of(node.input(0)), [])
    after, axis = with_new_axis(x, op.setting(node, "axis"), x.rank + 1)
    return op.redo(node, after, {0: x.name}, axis=axis)


@batches("Det Trilu")
def _on_matrices(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.clear_of(op.of(node.input(0)), [-2, -1])
    return op.redo(node, x.axis, {0: x.name})


@batches("TfIdfVectorizer", ml="Imputer Normalizer Scaler")
def _on_vectors(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    x = op.at(x, 0 if x.rank > 1 else OWN)
    return op.redo(node, x.axis, {0: x.name})


@batches("MeanVarianceNormalization")
def _mean_variance_normalization(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.clear_of(op.of(node.input(0)), axes := op.setting(node, "axes"))
    return op.redo(node, x.axis, {0: x.name}, axes=list(map(x.real_axis, axes)))


@batches("LayerNormalization RMSNormalization")
def _layer_normalization(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, gain = op.of(node.input(0)), node.input(1)
    first = op.setting(node, "axis") % x.rank
    x = op.clear_of(x, range(first, x.rank))
    settings: dict[str, Any] = {"axis": first - x.rank} if x.axis == OWN else {}
    affine = {name: op.of(value) for name, value in zip(("Mul", "Add"), node.inputs[1:], strict=False) if value}
    if all(each.is_shared and product(each.sizes[: first - x.rank]) == 1 for each in affine.values()):
        return op.redo(node, x.axis, {0: x.name}, **settings)
    ones = op.Expand(like(gain, 1), op.listing(x.sizes[first:]))
    y, *statistics = op.redo(node, x.axis, {0: x.name, 1: ones, 2: None}, **settings)
    for op_type, operand in affine.items():
        y = combined(op, op_type, y, operand)
    return [y, *statistics]


@batches("ReverseSequence")
def _reverse_sequence(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    axis = op.setting(node, "batch_axis")
    x, lengths = op.at(op.of(node.input(0)), axis), op.at(op.of(node.input(1)), 0)
    return op.redo(node, axis, {0: x.name, 1: lengths.name})
