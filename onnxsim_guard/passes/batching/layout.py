"""Ops that measure, reshape, reorder, cut, join or repeat a tensor."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from onnxsim_guard import ops
from onnxsim_guard.passes.batching.builder import BatchBuilder, UnmeasurableError
from onnxsim_guard.passes.batching.placement import OWN, Placed, UnbatchableError, with_batch
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node, Operand, Value
from onnxsim_guard.passes.engine.drafting import ints, like
from onnxsim_guard.symbolic.expressions import Size, product


def together(op: BatchBuilder, values: Iterable[Value | None], axes: Iterable[int]) -> list[Placed]:
    """Operands of one rank, all with the batch on one axis, which is none of these."""
    operands = [op.of(value) for value in values if value]
    taken = {OWN, *(axis % operands[0].rank for axis in axes)}

    def suits(axis: int) -> bool:
        return axis not in taken and all(op.facts.are_equal(x.sizes[axis], operands[0].sizes[axis]) for x in operands)

    axis = next(filter(suits, (x.along for x in operands if not x.is_shared)), OWN)
    return [op.at(x, axis) for x in operands]


def relisted(op: BatchBuilder, vector: Value, places: Sequence[int | None], filler: float) -> Operand:
    """The vector's elements at these places, with the filler for each None."""
    op.require_shared(vector)
    if (known := op.graph.evaluator.listed(vector)) is not None:
        return like(vector, [filler if place is None else known[place] for place in places])
    longer = op.Concat(like(vector, [filler]), vector, axis=0)
    return op.Gather(longer, ints(*(0 if place is None else place + 1 for place in places)))


def elements_of(op: BatchBuilder, vector: Value) -> Sequence[Size | None]:
    """None for each that is not known."""
    if (shape := vector.type.static) is None:
        raise UnbatchableError(f"the length of {vector.name!r} is unknown")
    return op.graph.evaluator.symbolic(vector).elements or [None] * int(product(shape))  # type: ignore[arg-type]


def times_batch(op: BatchBuilder, shape: Value, rank: int, axis: int) -> str:
    return op.Mul(shape, op.listing(with_batch((1,) * rank, axis, op.batch)))


@batches("Shape")
def _shape(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    """It stays that of one sample, so that all that is computed from it stays right."""
    sizes = op.of(node.input(0)).sizes[op.setting(node, "start") : op.setting(node, "end")]
    return [Placed(op.listing(sizes), None)]


@batches("Size")
def _size(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return [Placed(op.name_of(op.scalar(product(op.of(node.input(0)).sizes))), None)]


@batches("EyeLike")
def _eye_like(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = node.input(0)
    return op.redo(node, None, {0: op.Expand(like(x, 0), op.listing(op.of(x).sizes))})


@batches("Flatten Reshape Squeeze Unsqueeze")
def _reshaping(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, sizes = op.of(node.input(0)), op.of(node.output).sizes
    op.require_shared(node.optional(1))
    if node.op in ("Squeeze", "Unsqueeze") and x.axis != OWN and x.sizes[x.along] == 1:
        axes = [axis % max(x.rank, len(sizes)) for axis in op.graph.setting(node, "axes") or ()]
        if axes and node.op == "Unsqueeze":
            return op.redo(node, [axis for axis in range(len(sizes)) if axis not in axes][x.along], {0: x.name})
        if axes and x.axis not in axes:
            return op.redo(node, x.along - sum(axis < x.along for axis in axes), {0: x.name})
    if node.op != "Reshape":
        return [op.viewed(x, sizes)]
    with suppress(UnmeasurableError):
        return [op.viewed(x, sizes)]
    return _by_computed_target(op, node, x, sizes)


def _by_computed_target(op: BatchBuilder, node: Node, x: Placed, sizes: Sequence[Size]) -> Sequence[Placed]:
    """A 0 in the target copies a size, which is right if the batch stays on its axis. A -1 must stay a -1."""
    target, axis = node.input(1), op.axis_in_view(x, sizes)
    entries = elements_of(op, target)

    def may_copy(place: int) -> bool:
        entry = entries[place] if place < len(entries) else -1
        return entry != -1 and not op.facts.is_positive(entry or 0) and not op.setting(node, "allowzero")

    if axis is None or x.axis == OWN or (axis != x.axis and (may_copy(axis) or may_copy(x.along))):
        x, axis = op.at(x, 0), 0
    entry = entries[axis]
    if entry == -1:
        return op.redo(node, axis, {0: x.name})
    scaled = times_batch(op, target, len(sizes), axis)
    if entry is None or not op.facts.at_most(0, entry):
        scaled = op.Where(op.Less(target, ints(0)), target, scaled)
    return op.redo(node, axis, {0: x.name, 1: scaled})


@batches("Transpose")
def _transpose(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    return [op.transposed(x, op.setting(node, "perm") or range(x.rank)[::-1])]


@batches("Concat")
def _concat(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    axis = op.setting(node, "axis")
    parts = together(op, node.inputs, [axis])
    return op.redo(node, parts[0].axis, dict(enumerate(x.name for x in parts)), axis=parts[0].real_axis(axis))


@batches("Slice")
def _slice(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    op.require_shared(*node.inputs[1:])
    count = len(elements_of(op, node.input(1)) if node.has_input(1) else op.setting(node, "starts"))
    axes = [axis % x.rank for axis in op.setting(node, "axes") or range(count)]
    steps, after = op.graph.setting(node, "steps") or [None if node.has_input(4) else 1] * count, op.of(node.output)

    def is_idle(place: int) -> bool:
        """Exporters also list the axes that they take whole."""
        size = x.sizes[axes[place]]
        return op.facts.are_equal(size, after.sizes[axes[place]]) and 1 in (size, steps[place])

    kept = [place for place in range(count) if axes[place] != x.axis or not is_idle(place)]
    if not kept:
        return [x]
    x = op.clear_of(x, [axes[place] for place in kept])
    operands: dict[int, Operand] = {0: x.name}
    settings = {"axes": [x.real_axis(axes[place]) for place in kept]}
    if not node.has_input(1):
        settings |= {name: [op.setting(node, name)[place] for place in kept] for name in ("starts", "ends")}
    elif len(kept) < count:
        operands |= {place: relisted(op, bound, kept, 0) for place in (1, 2, 4) if (bound := node.optional(place))}
    if node.has_input(1):  # The axes have the type of the bounds.
        return op.redo(node, x.axis, operands, axes=like(node.input(1), settings["axes"]))
    return op.redo(node, x.axis, operands, **settings)


@batches("Pad")
def _pad(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, listed = op.of(node.input(0)), op.setting(node, "axes")
    pads = elements_of(op, node.input(1)) if node.has_input(1) else op.setting(node, "pads")
    axes = listed or range(x.rank)
    x = op.clear_of(x, (axis for place, axis in enumerate(axes) if set(pads[place :: len(axes)]) != {0}))
    if listed or x.axis != OWN:
        return op.redo(node, x.axis, {0: x.name}, **{"axes": list(map(x.real_axis, listed))} if listed else {})
    places = [None, *range(x.rank), None, *range(x.rank, 2 * x.rank)]
    if node.has_input(1):
        return op.redo(node, OWN, {0: x.name, 1: relisted(op, node.input(1), places, 0)})
    return op.redo(node, OWN, {0: x.name}, pads=[0 if place is None else pads[place] for place in places])


@batches("CenterCropPad")
def _center_crop_pad(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    axes = op.setting(node, "axes") or range(x.rank)
    x = op.clear_of(x, axes)
    return op.redo(node, x.axis, {0: x.name}, axes=list(map(x.real_axis, axes)))


@batches("Tile")
def _tile(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, repeats = op.of(node.input(0)), node.input(1)
    x = op.clear_of(x, (axis for axis, times in enumerate(elements_of(op, repeats)) if times != 1))
    longer = relisted(op, repeats, [None, *range(x.rank)], 1) if x.axis == OWN else repeats
    return op.redo(node, x.axis, {0: x.name, 1: longer})


@batches("Expand")
def _expand(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, shape, sizes = op.of(node.input(0)), node.input(1), op.of(node.output).sizes
    op.require_shared(shape)
    axis = x.along + len(sizes) - x.rank
    if x.axis == OWN or not op.facts.are_equal(x.sizes[x.along], sizes[axis]):
        return op.redo(node, OWN, {0: op.at(op.padded(x, len(sizes)), OWN).name})
    entries = elements_of(op, shape)
    named = axis - (len(sizes) - len(entries))
    if named < 0 or entries[named] == 1:
        return op.redo(node, axis, {0: x.name})
    places = [None if place == named else place for place in range(len(entries))]
    return op.redo(node, axis, {0: x.name, 1: relisted(op, shape, places, 1)})


@batches(ops.SCALING)
def _resize(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, after, listed = op.of(node.input(0)), op.of(node.output).sizes, op.setting(node, "axes")
    op.require_shared(*node.inputs[1:])
    roi, scales, sizes = (op.graph.input_called(node, name) for name in ("roi", "scales", "sizes"))
    roi, scales, sizes = (value if value and value.type.elements != 0 else None for value in (roi, scales, sizes))
    roi = roi if op.setting(node, "coordinate_transformation_mode") == "tf_crop_and_resize" else None
    axes, factors = [axis % x.rank for axis in listed or range(x.rank)], op.graph.setting(node, "scales")
    crop = op.graph.evaluator.listed(roi)
    is_stretched = op.setting(node, "keep_aspect_ratio_policy") in (None, "stretch")

    def is_idle(axis: int) -> bool:
        if axis not in axes:
            return True
        is_cropped = roi and (not crop or crop[axes.index(axis) :: len(axes)] != [0, 1])
        is_unscaled = is_stretched if sizes else factors[axes.index(axis)] == 1 if factors else x.sizes[axis] == 1
        return is_unscaled and not is_cropped and op.facts.are_equal(x.sizes[axis], after[axis])

    x = op.at(x, next(filter(is_idle, (max(x.along, 0), *range(x.rank))), OWN))
    operands: dict[int, Operand] = {0: x.name}
    if x.axis == OWN and not listed:
        if not is_stretched or roi or not (scales or sizes):
            raise UnbatchableError("it resizes every axis")
        if scales:
            operands[node.inputs.index(scales)] = relisted(op, scales, [None, *axes], 1)
        else:
            operands[3] = op.Concat(op.listing([op.batch]), sizes, axis=0)
    elif sizes and x.axis in axes:
        ratios = [_whole_ratio(x.sizes[axis], after[axis]) for axis in axes]
        if all(ratios) and not isinstance(op.batch, int):  # Scales need not name the batch.
            operands |= {2: ints(*ratios).astype("float32"), 3: None}
        else:
            operands[3] = times_batch(op, sizes, len(axes), axes.index(x.along))
    return op.redo(node, x.axis, operands, **{"axes": list(map(x.real_axis, axes))} if listed else {})


def _whole_ratio(before: Size, after: Size) -> int:
    """0 if there is none."""
    if isinstance(before, int) and isinstance(after, int) and before:
        return 0 if after % before else after // before
    return int(before == after)
