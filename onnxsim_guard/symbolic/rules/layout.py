"""Ops that regroup, repeat, join or cut whole axes."""

from collections.abc import Sequence

import numpy as np

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules import contents
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, normalized, replaced, rule
from onnxsim_guard.symbolic.rules.reshape import with_shape
from onnxsim_guard.symbolic.solving import Relation
from onnxsim_guard.symbolic.tensors import Shape, Tensor


@rule("Flatten")
def _flatten(call: Call) -> Tensor:
    shape, axis = call.shape(), call.number("axis", 1)
    if abs(axis) > len(shape):
        raise UnknownError(axis)
    return with_shape(call.input(0), (ex.product(shape[:axis]), ex.product(shape[axis:])))


@rule("Squeeze", disputable=True)
def _squeeze(call: Call) -> Tensor:
    shape = call.shape()
    axes = {normalized(axis, len(shape)) for axis in call.numbers(1, "axes")}
    if not axes:
        axes = {axis for axis, size in enumerate(shape) if not call.facts.differ(size, 1)}
        # For an empty list, ONNX's inference removes no axis, and onnxruntime all that it can.
        if axes and (call.has(1) or call.attribute("axes") is not None):
            call.dispute()
            return Tensor()
        if any(shape[axis] != 1 for axis in axes):
            if call.opset < 13:
                call.dispute()  # For these opsets, the inference of onnx 1.17 says that the result is a scalar.
            return Tensor()
    if call.opset < 11 and call.numbers(1, "axes") not in ([], sorted(axes)):
        call.dispute()  # ONNX's inference for these opsets passes over an axis that is out of order.
        return Tensor()
    for axis in sorted(axes):
        call.facts.require_equal(shape[axis], 1)
    return with_shape(call.input(0), tuple(size for axis, size in enumerate(shape) if axis not in axes))


@rule("Unsqueeze", contrib="ExpandDims")
def _unsqueeze(call: Call) -> Tensor:
    sizes, axes = list(call.shape()), call.numbers(1, "axes")
    rank = len(sizes) + len(axes)
    for axis in sorted({normalized(axis, rank) for axis in axes}):
        sizes.insert(axis, 1)
    if len(sizes) != rank:
        raise UnknownError(axes)
    return with_shape(call.input(0), tuple(sizes))


@rule("Transpose")
def _transpose(call: Call) -> Tensor:
    shape = call.shape()
    order = call.attribute("perm") or range(len(shape))[::-1]
    if sorted(order) != list(range(len(shape))):
        raise UnknownError(order)
    result = Tensor(0, tuple(shape[axis] for axis in order))
    return contents.rearranged(result, [call.input(0)], lambda grid: grid.transpose(order))


@rule("Expand")
def _expand(call: Call) -> Tensor:
    shape, target = call.shape(), call.nonnegative(call.sizes(1))
    aligned = (1,) * (len(target) - len(shape)) + shape
    sizes = [
        size if size is not None else own if call.facts.differ(own, 1) else None
        for own, size in zip(aligned, [1] * (len(shape) - len(target)) + list(target), strict=True)
    ]
    # A fresh symbol here names the result, which has nothing left to broadcast with.
    result = call.result(
        size if size is None else call.facts.broadcast(own, size) for own, size in zip(aligned, sizes, strict=True)
    )
    return contents.rearranged(result, [call.input(0)], lambda grid: np.broadcast_to(grid, result.static_shape or ()))


@rule("Tile")
def _tile(call: Call) -> Tensor:
    shape = call.shape()
    repeats = call.sizes(1) if call.input(1).is_small else [None] * len(shape)
    sizes = [None if count is None else size * count for size, count in zip(shape, repeats, strict=True)]
    result = call.result(call.nonnegative(sizes))
    if not all(isinstance(count, int) for count in repeats):
        return result
    return contents.rearranged(result, [call.input(0)], lambda grid: np.tile(grid, call.numbers(1)))


@rule("Concat")
def _concat(call: Call) -> Tensor:
    parts = [call.input(position) for position in range(len(call.inputs))]
    shapes = [call.shape(position) for position in range(len(parts))]
    axis = call.axis(None, len(shapes[0]))
    if len(shapes[0]) == 1 and all(part.elements is not None for part in parts):
        result = Tensor(0, (sum(size for (size,) in shapes),))
        content = [size for part in parts for size in part.elements or ()]
        return contents.holding(result, parts[0].dtype, content) if result.is_small else result
    result = Tensor(0, concatenated(call, shapes, axis))
    return contents.rearranged(result, parts, lambda *grids: np.concatenate(grids, axis))


@rule(contrib="QLinearConcat")
def _quantized_concat(call: Call) -> Tensor:
    shapes = [call.shape(position) for position in range(2, len(call.inputs), 3)]
    return Tensor(call.input(1).dtype, concatenated(call, shapes, call.axis(None, len(shapes[0]))))


def concatenated(call: Call, shapes: Sequence[Shape], axis: int) -> Shape:
    columns = list(zip(*shapes, strict=True))
    return tuple(sum(sizes) if at == axis else _shared_size(call, shapes, at) for at, sizes in enumerate(columns))


def _shared_size(call: Call, shapes: Sequence[Shape], axis: int) -> Size:
    """onnxruntime compares only the parts that hold something. It takes the first of those, or else the first part."""
    facts, sizes = call.facts, [shape[axis] for shape in shapes]
    if len(set(sizes)) == 1:
        return sizes[0]
    for size in sizes[1:]:
        facts.prefer(sizes[0], Relation.EQUAL, size)
    filled = [shape[axis] for shape in shapes if all(map(facts.is_positive, shape))]
    for size in filled[1:]:
        facts.require_equal(filled[0], size)
    if filled:
        return filled[0]
    result = sizes[0]
    for shape in reversed(dict.fromkeys(shapes)):
        free = [size for size in shape if not facts.is_positive(size)]
        # Either is 0 just where the part is empty. The product splits into cases; the minimum stays short.
        filling = ex.product(free) if sum(map(ex.weight, free)) <= ex.WEIGHT_LIMIT // 4 else ex.minimum(*free)
        result = facts.select(filling, shape[axis], result, lambda case: None)
        if ex.weight(result) > ex.WEIGHT_LIMIT:  # Each part nests it one level deeper.
            return call.named(sizes[0], axis)
    return result


@rule("Split")
def _split(call: Call) -> list[Tensor]:
    shape, count = call.shape(), len(call.node.output)
    axis = call.axis(0, len(shape))
    lengths = _split_lengths(call, shape[axis], count)
    if len(lengths) != count:
        raise UnknownError(lengths)
    shapes = [call.filled(replaced(shape, axis, size), Unknowable.DATA, output) for output, size in enumerate(lengths)]
    call.facts.require_equal(sum(each[axis] for each in shapes), shape[axis])
    return parts_of(call.input(0), shapes, axis)


def _split_lengths(call: Call, size: Size, count: int) -> Sequence[Size | None]:
    if given := call.sizes(1, "split"):
        return call.nonnegative(given)
    if call.attribute("num_outputs") is None:
        return [size // count] * count
    length = ex.ceil_divide(size, count)
    return call.nonnegative([*[length] * (count - 1), size - length * (count - 1)])


def parts_of(source: Tensor, shapes: Sequence[Shape], axis: int) -> list[Tensor]:
    parts = [Tensor(source.dtype, shape) for shape in shapes]
    lengths = [length for shape in shapes if isinstance(length := shape[axis], int)]
    if not contents.is_carried(source) or len(lengths) < len(shapes):
        return parts
    grids = np.split(contents.grid_or_blanks(source), np.cumsum(lengths[:-1], dtype=int), axis)
    return [
        contents.holding(part, source.dtype, grid.ravel().tolist()) for part, grid in zip(parts, grids, strict=True)
    ]


@rule("Pad")
def _pad(call: Call) -> Tensor:
    shape = call.shape()
    axes = [normalized(axis, len(shape)) for axis in call.numbers(3)] if call.has(3) else range(len(shape))
    pads = call.sizes(1, "pads") if call.input(1).is_small or not call.has(1) else [None] * 2 * len(axes)
    sizes: list[Size | None] = list(shape)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        sizes[axis] = None if before is None or after is None else shape[axis] + before + after
    return call.result(call.nonnegative(sizes))


@rule("CenterCropPad")
def _center_crop_pad(call: Call) -> Tensor:
    sizes: list[Size | None] = list(call.shape())
    for axis, size in zip(call.attribute("axes") or range(len(sizes)), call.sizes(1), strict=True):
        sizes[axis] = size
    return call.result(sizes)


def _divided(call: Call, size: Size, divisor: int) -> Size:
    call.facts.require_equal(size // divisor * divisor, size)
    return size // divisor


@rule("DepthToSpace")
def _depth_to_space(call: Call) -> Tensor:
    (batch, channels, height, width), block = call.shape(), call.number("blocksize")
    return call.result([batch, _divided(call, channels, block * block), height * block, width * block])


@rule("SpaceToDepth")
def _space_to_depth(call: Call) -> Tensor:
    (batch, channels, height, width), block = call.shape(), call.number("blocksize")
    return call.result([batch, channels * block * block, _divided(call, height, block), _divided(call, width, block)])


@rule(contrib="BiasSplitGelu")
def _halved(call: Call) -> Tensor:
    *leading, last = call.shape()
    return call.result([*leading, last // 2], dtype=call.input(0).dtype)
