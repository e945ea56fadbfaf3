"""Gathers and scatters whose places are stored, and Slices, each in terms of the others."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from onnxsim_guard.ir.types import FLOATS, to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import ints, like
from onnxsim_guard.passes.fitting.repeats import core_of

_MOST_SLICES = 64
_REDUCTIONS = {"none": "", "add": "Add", "max": "Max", "min": "Min", "mul": "Mul"}
# Of a table that is worked out before the budget has been asked.
_MOST_ELEMENTS = 1 << 24


def _reshaped(op: Builder, tensor: Operand, given: Sequence[int], wanted: Sequence[int]) -> Operand:
    return tensor if tuple(given) == tuple(wanted) else op.Reshape(tensor, ints(*wanted))


def _cut(op: Builder, tensor: Operand, axis: int, start: int, end: int) -> str:
    return op.node("Slice", tensor, starts=[start], ends=[end], axes=[axis])


def _picked(op: Builder, x: Operand, shape: Sequence[int], places: np.ndarray, result: Sequence[int]) -> Operand:
    """`shape` is that of x as rows, and `places` are those of the rows to take. ncnn needs the first axis of 1."""
    if np.array_equal(places.ravel(), np.arange(shape[0])):
        return op.Reshape(x, ints(*result))
    rows = op.Reshape(x, ints(1, *(size for axis, size in enumerate(shape) if size > 1 or not axis)))
    return op.Reshape(op.Gather(rows, places.ravel().astype(np.int64), axis=1), ints(*result))


def _fixed(*values: Value) -> list[tuple[int, ...]] | None:
    shapes = [shape for value in values if (shape := value.type.static) is not None and 0 not in shape]
    return shapes if len(shapes) == len(values) else None


@rule("GatherND(x, index, batch_dims=batch_axes)")
def gather_rows(op: Builder, node: Node, x: Value, index: Value, batch_axes: int | None) -> Rewritten:
    if not (shapes := _fixed(x, node.output)) or (places := op.graph.evaluator.probe(index)) is None:
        return None
    shape, result = shapes
    coordinates = [*np.indices(places.shape[:-1], sparse=True)[: batch_axes or 0], *np.moveaxis(places, -1, 0)]
    leading = shape[: len(coordinates)]
    rows = np.ravel_multi_index(np.broadcast_arrays(*coordinates), leading, mode="wrap")
    return _picked(op, x, (math.prod(leading), math.prod(shape[len(leading) :])), np.asarray(rows), result)


@rule("GatherND(x, index)", since_opset=12)
def gather_by_flat_index(op: Builder, node: Node, x: Value, index: Value) -> Rewritten:
    """For places that are computed."""
    depth, shape = (index.sizes or (None,))[-1], x.type.static
    if not isinstance(depth, int) or op.graph.setting(node, "batch_dims") or (depth > 1 and not _fixed(x)):
        return None
    if depth == 1 or shape is None:
        return op.Gather(x, op.Squeeze(index, axes=[-1]))
    strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
    wraps = op.Max(op.Min(index, like(index, 0)), like(index, -1))
    from_the_front = op.Sub(index, op.Mul(wraps, ints(*shape[:depth])))
    rows = op.ReduceSum(op.Mul(from_the_front, ints(*strides)), axes=[-1], keepdims=0)
    return op.Gather(op.Reshape(x, ints(-1, *shape[depth:])), rows)


@rule("GatherElements(x, index, axis=axis)")
def gather_elements_by_gather(op: Builder, node: Node, x: Value, index: Value, axis: int) -> Rewritten:
    if not (shapes := _fixed(x, index)) or not index.constant or (core := core_of(op.graph.evaluator, index)) is None:
        return None
    (shape, result), axis = shapes, axis % len(shapes[0])
    if core.size == core.shape[axis] and np.array_equal(np.delete(shape, axis), np.delete(result, axis)):
        return op.Gather(x, np.resize(core, result[axis]).astype(np.int64) % shape[axis], axis=axis)
    if math.prod(result) > _MOST_ELEMENTS:
        return None
    coordinates = list(np.indices(result, sparse=True))
    coordinates[axis] = core
    places = np.ravel_multi_index([np.broadcast_to(each, result) for each in coordinates], shape, mode="wrap")
    return _picked(op, x, (math.prod(shape),), np.asarray(places), result)


def _stored_places(op: Builder, x: Value, index: Value, axis: int) -> tuple[np.ndarray, int, int] | None:
    """With the axis counted from the front, and its length."""
    length, places = x.sizes[axis] if x.sizes else None, op.graph.evaluator.probe(index)
    if not isinstance(length, int) or not length or places is None or not places.size:
        return None
    return places.astype(np.int64) % length, axis % len(x.sizes or ()), length


@rule("Gather(x, index, axis=axis)")
def gather_by_list(op: Builder, node: Node, x: Value, index: Value, axis: int) -> Rewritten:
    """The plainest form: a list of places, none of them negative."""
    if not (stored := _stored_places(op, x, index, axis)):
        return None
    places, axis, _ = stored
    if places.ndim == 1:
        given = op.graph.evaluator.probe(index)
        return op.Gather(x, places, axis=axis) if given is not None and given.min() < 0 else None
    listed, result = op.Gather(x, places.ravel(), axis=axis), node.output.type.static
    if result and all(result):
        return op.Reshape(listed, ints(*result))
    return None if places.ndim else op.Squeeze(listed, axes=[axis])


@rule("Gather(x, index, axis=axis)")
def gather_by_slices(op: Builder, x: Value, index: Value, axis: int) -> Rewritten:
    if index.rank != 1 or not (stored := _stored_places(op, x, index, axis)):
        return None
    places, axis, _ = stored
    steps = np.diff(places)
    if steps.size > 1 and steps[0] > 1 and (steps == steps[0]).all() and op.opset >= 10:
        return op.Slice(x, ints(places[0]), ints(places[-1] + 1), ints(axis), ints(steps[0]))
    if len(runs := np.split(places, np.flatnonzero(steps != 1) + 1)) > _MOST_SLICES:
        return None
    cut = cache(lambda start, end: _cut(op, x, axis, start, end))
    parts = [cut(int(run[0]), int(run[-1]) + 1) for run in runs]
    return op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@rule("Gather(x, index, axis=axis)")
def gather_by_product(op: Builder, x: Value, index: Value, axis: int) -> Rewritten:
    """With a matrix that has a single 1 in each column."""
    if index.rank != 1 or x.type.dtype not in FLOATS or not (stored := _stored_places(op, x, index, axis)):
        return None
    places, axis, length = stored
    if length * places.size > _MOST_ELEMENTS or not op.graph.magnitudes.are_finite(x):
        return None
    return mixed_along(op, x, axis, (np.arange(length)[:, None] == places).astype(to_numpy(x.type.dtype)), x.rank or 0)


def mixed_along(op: Builder, tensor: Operand, axis: int, matrix: np.ndarray, rank: int) -> str:
    """The matrix has a row for each place on the axis, and a column for each place on the result's."""
    if axis == rank - 1:
        return op.node("MatMul", tensor, matrix)
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return op.node("Transpose", op.MatMul(op.Transpose(tensor, perm=order), matrix), perm=order)


def _ranges(op: Builder, node: Node) -> dict[int, range] | None:
    """The places that a Slice takes, on each axis that it names."""
    starts, ends, axes, steps = (op.graph.setting(node, name) for name in ("starts", "ends", "axes", "steps"))
    sizes = node.input(0).sizes
    if sizes is None or not all(value.constant for value in node.reads[1:]) or starts is None or ends is None:
        return None
    found = {}
    for place, axis in enumerate(axes or range(len(starts))):
        if not isinstance(size := sizes[axis], int):
            return None
        found[axis % len(sizes)] = range(size)[starts[place] : ends[place] : steps[place] if steps else 1]
    return found if all(found.values()) else None


@rule({"Slice"}, since_opset=10)
def slice_axis_by_axis(op: Builder, node: Node) -> Rewritten:
    starts, ends, axes, steps = (op.graph.setting(node, name) for name in ("starts", "ends", "axes", "steps"))
    if not all(value.constant for value in node.reads[1:]) or not starts or not ends:
        return None
    if len(starts) == 1 and axes and steps != [1]:
        return None
    result: Operand = node.input(0)
    for place, axis in enumerate(axes or range(len(starts))):
        stride = [ints(steps[place])] if steps and steps[place] != 1 else []
        result = op.Slice(result, ints(starts[place]), ints(ends[place]), ints(axis), *stride)
    return result


@rule({"Slice"}, since_opset=10)
def stride_by_reshape(op: Builder, node: Node) -> Rewritten:
    """Each step becomes a row, and one part of each row is taken."""
    x, ranges = node.input(0), _ranges(op, node)
    if not (shapes := _fixed(x, node.output)) or not ranges or len(ranges) > 1:
        return None
    [(axis, places)], shape = ranges.items(), shapes[0]
    if places.step < 2:
        return None
    if len(places) * places.step > shape[axis]:  # The last step would reach past the end.
        last = _cut(op, x, axis, places[-1], places[-1] + 1)
        return last if len(places) == 1 else op.Concat(_strided(op, x, shape, axis, places[:-1]), last, axis=axis)
    return _strided(op, x, shape, axis, places)


def _strided(op: Builder, x: Value, shape: Sequence[int], axis: int, places: range) -> str:
    span, inner = len(places) * places.step, math.prod(shape[axis + 1 :])
    first = min(places.start, shape[axis] - span)
    whole_steps = x if span == shape[axis] else _cut(op, x, axis, first, first + span)
    rows = op.Reshape(whole_steps, ints(1, math.prod(shape[:axis]) * len(places), places.step * inner))
    start = (places.start - first) * inner
    return op.node(
        "Reshape", _cut(op, rows, 2, start, start + inner), ints(*shape[:axis], len(places), *shape[axis + 1 :])
    )


@rule({"Slice"})
def slice_by_gather(op: Builder, node: Node) -> Rewritten:
    result: Operand = None
    for axis, places in (_ranges(op, node) or {}).items():
        result = op.Gather(result or node.input(0), ints(*places), axis=axis)
    return result


@rule("(ScatterND | ScatterElements | Scatter)(x, index, updates)")
def scatter_by_joining(op: Builder, node: Node, x: Value, index: Value, updates: Value) -> Rewritten:
    """Updates that fill a box go between Slices of the rest. Any others are gathered from both."""
    shapes, places = _fixed(x, updates), op.graph.evaluator.probe(index)
    combine = _REDUCTIONS.get(op.graph.setting(node, "reduction") or "none")
    if not shapes or places is None or combine is None or (size := math.prod(shapes[0])) > _MOST_ELEMENTS:
        return None
    (shape, given), coordinates = shapes, list(np.moveaxis(places, -1, 0))
    if node.op != "ScatterND":
        coordinates = list(np.indices(places.shape, sparse=True))
        coordinates[op.graph.setting(node, "axis")] = places
    sources, count = np.arange(size).reshape(shape), math.prod(given)
    sources[tuple(coordinates)] = np.arange(size, size + count).reshape(given)
    box = [slice(int(each.min()), int(each.max()) + 1) for each in np.nonzero(sources >= size)]
    if np.array_equal(sources[tuple(box)].ravel(), np.arange(size, size + count)):
        return _pasted(op, x, shape, box, _reshaped(op, updates, given, sources[tuple(box)].shape), combine)
    both = op.Concat(op.Reshape(x, ints(1, size)), op.Reshape(updates, ints(1, count)), axis=1)
    return None if combine else _picked(op, both, (size + count,), sources, shape)


def _pasted(op: Builder, x: Operand, shape: Sequence[int], box: list[slice], patch: Operand, combine: str) -> Operand:
    narrower = [axis for axis, part in enumerate(box) if part != slice(0, shape[axis])]
    if not narrower:
        return op.node(combine, x, patch) if combine else patch
    axis, part = narrower[0], box[narrower[0]]
    if len(narrower) > 1 or combine:
        further = [*box[:axis], slice(0, shape[axis]), *box[axis + 1 :]]
        patch = _pasted(op, _cut(op, x, axis, part.start, part.stop), shape, further, patch, combine)
    before = [_cut(op, x, axis, 0, part.start)] if part.start else []
    after = [_cut(op, x, axis, part.stop, shape[axis])] if part.stop < shape[axis] else []
    return op.Concat(*before, patch, *after, axis=axis)


RULES = [
    gather_rows,
    gather_by_flat_index,
    gather_elements_by_gather,
    gather_by_list,
    gather_by_slices,
    gather_by_product,
    slice_axis_by_axis,
    stride_by_reshape,
    slice_by_gather,
    scatter_by_joining,
]
