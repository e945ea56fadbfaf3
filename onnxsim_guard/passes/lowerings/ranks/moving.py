"""Fewer axes for the ops that only move data."""

from collections.abc import Sequence

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Node, Operand, Rewritten, Value
from onnxsim_guard.passes.engine.drafting import ints
from onnxsim_guard.passes.lowerings.ranks.axes import Groups, merged_sizes, place_of, reordered, set_apart, transposes
from onnxsim_guard.passes.lowerings.ranks.merger import AxesStep, AxisMerger, rank_rule, shape
from onnxsim_guard.passes.lowerings.ranks.sizes import NoLowerRankError
from onnxsim_guard.passes.movement.views import permutation


@rank_rule(ops.RESHAPING)
def reshape_past_high_rank(merger: AxisMerger, node: Node) -> Rewritten:
    """One to a high rank is left to its readers."""
    x = merger.source(node.input(0))
    is_low = len(x.sizes) <= merger.most or (isinstance(x.tensor, Value) and x.tensor.is_stored_constant)
    return merger.restored(x) if is_low and len(shape(node.output)) <= merger.most else None


@rank_rule(ops.MEASURING)
def measure_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    if node.op == "Size":
        return merger.op.Size(merger.source(node.input(0)).tensor)
    merger.source(node.input(0))
    return merger.sizes.vector(shape(node.input(0))[merger.setting("start") : merger.setting("end")])


@rank_rule({"Transpose"})
def transpose_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    """Axes of size 1 are left out, and neighbours that move together are merged. The rest may take several steps."""
    sizes, x = shape(node.input(0)), merger.source(node.input(0))
    perm = [axis for axis in permutation(node) or () if sizes[axis] != 1]
    steps, batch = transposes(perm, merger.most), []
    if steps is None or permutation(node) is None:
        return None
    beside = transposes(perm, merger.most - 1) if sizes[0] == shape(node.output)[0] == 1 else None
    if beside is not None and (len(beside) <= len(steps) or merger.op.context.limits.keeps_batch):
        steps, batch = beside, [1]
    axes = sorted(perm)
    for groups, order in steps:
        merged = [*batch, *merged_sizes([sizes[axis] for axis in axes], groups)]
        turn = [*range(len(batch)), *(len(batch) + place for place in order)]
        [result] = merger.same_op(merger.reshaped(x, merged), perm=turn)
        x, axes = merger.made(result, [merged[place] for place in turn]), reordered(axes, groups, order)
    return merger.restored(x)


@rank_rule({"Expand"})
def expand_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    given, wanted = shape(node.input(0)), shape(node.output)
    given = (1,) * (len(wanted) - len(given)) + given
    return merger.restored(merger.expanded(merger.source(node.input(0)), given, wanted))


@rank_rule({"ConstantOfShape"})
def fill_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    sizes = shape(node.output)
    groups = merger.grouped(set_apart(sizes))
    return merger.restored_from(merger.same_op(merger.sizes.vector(merged_sizes(sizes, groups))), groups)


@rank_rule({"Concat", "Split"})
def join_or_split_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    axis, parts = merger.axis(), node.data_inputs
    operands, groups = merger.in_groups(set_apart(shape(node.output), axis), *parts)
    results = merger.same_op(*operands, *node.inputs[len(parts) :], axis=place_of(axis, groups))
    return merger.restored_from(results, groups)


@rank_rule({"Slice"})
def slice_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    cut = _listed_axes(merger, "starts")

    def step(x: Operand, groups: Groups, axes: list[int]) -> str:
        names = ["starts", "ends", *["steps"] * node.has_input(4)]
        bounds = [_entries(merger, name, [cut.index(axis) for axis in axes]) for name in names]
        places = [place_of(axis, groups) for axis in axes]
        if not node.has_input(1):
            starts, ends = np.array(bounds).tolist()
            return merger.same_op(x, starts=starts, ends=ends, axes=places)[0]
        return merger.same_op(x, *bounds[:2], np.array(places, to_numpy(node.input(1).type.dtype)), *bounds[2:])[0]

    return _axis_by_axis(merger, node, cut, step)


@rank_rule({"Pad"})
def pad_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    listed, amounts = _listed_axes(merger, None), _known_entries(merger, "pads")
    padded = [axis for at, axis in enumerate(listed) if not amounts or amounts[at :: len(listed)] != [0, 0]]

    def step(x: Operand, groups: Groups, axes: list[int]) -> str:
        places = {place_of(axis, groups): listed.index(axis) for axis in axes}
        sides = ((side, place) for side in (0, len(listed)) for place in range(len(groups)))
        pads = _entries(merger, "pads", [side + places[at] if at in places else None for side, at in sides], 0)
        if not node.has_input(1):
            return merger.same_op(x, pads=np.asarray(pads).tolist())[0]
        return merger.same_op(x, pads, *node.inputs[2:3])[0]

    return _axis_by_axis(merger, node, padded, step)


@rank_rule({"Tile"})
def tile_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    repeats = _known_entries(merger, "repeats") or [None] * len(shape(node.output))

    def step(x: Operand, groups: Groups, axes: list[int]) -> str:
        places = {place_of(axis, groups): axis for axis in axes}
        return merger.same_op(x, _entries(merger, "repeats", list(map(places.get, range(len(groups)))), 1))[0]

    return _axis_by_axis(merger, node, [axis for axis, count in enumerate(repeats) if count != 1], step)


def _axis_by_axis(merger: AxisMerger, node: Node, axes: Sequence[int], step: AxesStep) -> Rewritten:
    x, changes = node.input(0), {axis: axis for axis in axes}
    return merger.restored(merger.in_steps(merger.source(x), shape(x), shape(node.output), changes, step))


def _listed_axes(merger: AxisMerger, counted_by: str | None) -> list[int]:
    """The node's `axes`. Without any, as many as that setting has entries, or all."""
    rank, axes = len(shape(merger.node.input(0))), merger.setting("axes")
    if axes is not None:
        return [axis % rank for axis in axes]
    count = len(_known_entries(merger, counted_by)) if counted_by else rank
    if not count or merger.op.graph.input_called(merger.node, "axes"):
        raise NoLowerRankError
    return list(range(count))


def _known_entries(merger: AxisMerger, name: str) -> list[object]:
    """Of a setting that may be computed. Empty if not even their number is known."""
    graph = merger.op.graph
    if (value := graph.input_called(merger.node, name)) is None:
        return list(merger.setting(name) or ())
    return list(graph.evaluator.symbolic(value).elements or [None] * (value.type.elements or 0))


def _entries(merger: AxisMerger, name: str, places: Sequence[int | None], filler: int = 0) -> Operand:
    """Those of a setting at these places, and the filler for None."""
    op, value = merger.op, merger.op.graph.input_called(merger.node, name)
    if (numbers := merger.setting(name)) is not None:
        dtype = to_numpy(value.type.dtype) if value else np.int64
        return np.array([filler if place is None else numbers[place] for place in places], dtype)
    if not value or not (count := value.type.elements):
        raise NoLowerRankError
    if list(places) == list(range(count)):
        return value
    whole = op.Concat(value, ints(filler), axis=0) if None in places else value
    return op.Gather(whole, ints(*(count if place is None else place for place in places)))


RULES = [
    reshape_past_high_rank,
    measure_in_lower_rank,
    transpose_in_lower_rank,
    expand_in_lower_rank,
    fill_in_lower_rank,
    join_or_split_in_lower_rank,
    slice_in_lower_rank,
    pad_in_lower_rank,
    tile_in_lower_rank,
]
