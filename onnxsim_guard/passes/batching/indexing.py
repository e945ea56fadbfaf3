"""Gathers and scatters. An index must go on naming a place in its own sample."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.elementwise import combined
from onnxsim_guard.passes.batching.layout import together
from onnxsim_guard.passes.batching.placement import OWN, Placed, UnbatchableError, with_batch
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node, Value
from onnxsim_guard.passes.engine.drafting import cast
from onnxsim_guard.symbolic.expressions import Size, product

_FIRST_OPSET_WITH_BATCH_DIMS = 12


def into_own_sample(op: BatchBuilder, indices: Value, length: Size) -> Placed:
    """For an axis on which the samples follow one another, each with this length."""
    x = op.of(indices)
    wide = cast(op, x.name, indices.type.dtype, TensorProto.INT64)
    from_the_start = op.stacked(x._replace(name=op.Mod(wide, op.scalar(length))))
    return combined(op, "Add", from_the_start, op.sample_numbers(length))


def _gathered(op: BatchBuilder, data: Placed, indices: Placed, axis: int) -> Placed:
    """Only one of the two has the batch."""
    before, after = data.sizes[:axis], data.sizes[axis + 1 :]
    sizes = (*before, *indices.sizes, *after)
    if indices.is_shared:
        data = op.clear_of(data, [axis])
        place = data.along + (indices.rank - 1) * (data.along > axis)
        return Placed(op.Gather(data.name, indices.name, axis=data.real_axis(axis)), place, sizes)
    name = op.Gather(data.name, indices.name, axis=axis)
    if indices.axis == OWN:
        return op.viewed(Placed(name, axis, (*before, 1, *indices.sizes, *after)), sizes)
    return Placed(name, axis + indices.along, sizes)


@batches("Gather")
def _gather(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    data, indices = op.of(node.input(0)), op.of(node.input(1))
    axis = op.setting(node, "axis") % data.rank
    if not data.is_shared and data.sizes[axis] == 1 == product(indices.sizes):
        return [op.viewed(data, op.of(node.output).sizes)]
    if not data.is_shared and not indices.is_shared:
        indices = into_own_sample(op, node.input(1), data.sizes[axis])
        data = op.at(data, axis)._replace(axis=None)
    return [_gathered(op, data, indices, axis)]


@batches("GatherElements Scatter ScatterElements")
def _by_elements(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    axis = op.setting(node, "axis")
    operands = together(op, node.inputs, [axis])
    names = dict(enumerate(x.name for x in operands))
    return op.redo(node, operands[0].axis, names, axis=operands[0].real_axis(axis))


@batches("GatherND")
def _gather_nd(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    data, indices = op.of(node.input(0)), op.of(node.input(1))
    if op.setting(node, "batch_dims"):
        return op.redo(node, 0, {0: op.at(data, 0).name, 1: op.at(indices, 0).name})
    if data.is_shared:
        indices = op.clear_of(indices, [-1])
        return op.redo(node, indices.axis, {1: indices.name})
    depth = _depth(indices)
    if indices.is_shared and data.along >= depth:
        return op.redo(node, data.along - depth + indices.rank - 1, {0: data.name})
    indexed = tuple(size for size in data.sizes[:depth] if isinstance(size, int))
    stored = op.graph.evaluator.probe(node.input(1)) if indices.is_shared and len(indexed) == depth else None
    if stored is not None and all(indexed):
        flat = np.asarray(np.ravel_multi_index(tuple(np.moveaxis(stored, -1, 0)), indexed, mode="wrap"), np.int64)
        if np.array_equal(flat.ravel(), np.arange(math.prod(indexed))):
            return [op.viewed(data, op.of(node.output).sizes)]
        rows = op.viewed(data, (product(indexed), *data.sizes[depth:]))
        return [_gathered(op, rows, Placed(op.name_of(flat), None, flat.shape), 0)]
    if op.opset < _FIRST_OPSET_WITH_BATCH_DIMS:
        return op.redo(node, OWN, {0: op.at(data, OWN).name, 1: _numbered(op, indices)})
    return op.redo(node, OWN, {0: op.at(data, OWN).name, 1: op.at(indices, OWN).name}, batch_dims=1)


@batches("ScatterND")
def _scatter_nd(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    data, indices, updates = (op.of(node.input(place)) for place in range(3))
    depth = _depth(indices)
    if indices.is_shared and not data.is_shared and data.along >= depth:
        updates = op.at(updates, data.along - depth + indices.rank - 1)
        return op.redo(node, data.axis, {0: data.name, 2: updates.name})
    return op.redo(node, OWN, {0: op.at(data, OWN).name, 1: _numbered(op, indices), 2: op.at(updates, OWN).name})


@batches(ml="ArrayFeatureExtractor")
def _array_feature_extractor(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    data, indices = op.of(node.input(0)), op.of(node.input(1))
    if data.is_shared:
        return op.redo(node, max(data.rank, 2) - 1, {1: op.stacked(indices).name})
    data = op.at(op.padded(data, 2), 0)
    return op.redo(node, 0, {0: data.name})


def _depth(indices: Placed) -> int:
    if not isinstance(depth := indices.sizes[-1], int):
        raise UnbatchableError("the length of its indices is unknown")
    return depth


def _numbered(op: BatchBuilder, indices: Placed) -> str:
    """With the number of its sample in front of each index, and the batch on an axis of its own."""
    numbers = op.at(op.padded(op.sample_numbers(), indices.rank), OWN)
    column = op.Expand(numbers.name, op.listing(with_batch((*indices.sizes[:-1], 1), OWN, op.batch)))
    return op.Concat(column, op.at(indices, OWN).name, axis=indices.rank)
