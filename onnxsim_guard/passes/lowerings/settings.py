"""Attributes and inputs that the target lacks, spelt out in nodes."""

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir.types import FLOATS, to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import (
    TO_THE_END,
    cast,
    index,
    ints,
    length,
    like,
    positions,
    precise,
    results_of,
)
from onnxsim_guard.passes.lowerings.below import below
from onnxsim_guard.passes.lowerings.reshaping import reshape_what_may_be_empty, restored
from onnxsim_guard.passes.opsets.versions import target_of
from onnxsim_guard.passes.opsets.windows import pad_instead_of_ceil_mode

# What each reduction makes of one element, where that is not the element.
_OF_ONE_ELEMENT = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


@below(15, "Shape(x, start=start, end=end)")
def slice_shape(op: Builder, x: Value, start: int, end: int | None) -> Rewritten:
    return op.Slice(op.Shape(x), ints(start), ints(TO_THE_END if end is None else end))


@rule(ops.SOFTMAXES, since_opset=13)
def move_softmax_axis_last(op: Builder, node: Node) -> Rewritten:
    x, axis = node.input(0), op.graph.setting(node, "axis")
    if x.rank is None or axis % x.rank == x.rank - 1:
        return None
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return op.Transpose(op.node(node.op, op.Transpose(x, perm=order), axis=-1), perm=order)


@rule(ops.SOFTMAXES, wanted=lambda options: (target_of(options) or 0) >= 13)
def flatten_for_softmax(op: Builder, node: Node) -> Rewritten:
    x, axis = node.input(0), op.graph.setting(node, "axis")
    if op.opset >= 13 or axis == -1 or (x.rank and axis % x.rank == x.rank - 1):
        return None
    axis = axis % x.rank if x.rank else axis
    flat = op.node(node.op, op.Flatten(x, axis=axis), axis=-1 if op.opset >= 11 else 1)
    return restored(op, node, flat, kept=int(axis == 1))


@rule(ops.REDUCING, since_opset=13)
def reduce_no_axes(op: Builder, node: Node) -> Rewritten:
    x, axes = node.input(0), node.optional(1)
    if not op.graph.setting(node, "noop_with_empty_axes") or (axes and axes.type.elements != 0):
        return None
    return op.Mul(x, x) if node.op == "ReduceSumSquare" else op.node(_OF_ONE_ELEMENT.get(node.op, "Identity"), x)


@rule({"Split"}, since_opset=10)
def split_into_slices(op: Builder, node: Node) -> Rewritten:
    x, given, axis, count = node.input(0), node.optional(1), op.graph.setting(node, "axis"), len(node.outputs)
    if count != len(node.proto.output):
        return None
    bounds: list[Operand] = [ints(0)]
    if lengths := op.graph.setting(node, "split"):
        bounds += map(ints, np.cumsum(lengths[:-1]))
    else:
        chunk = None if given else op.Div(op.Add(op.Gather(op.Shape(x), ints(axis)), ints(count - 1)), ints(count))
        for place in range(count - 1):
            size = chunk or op.Gather(given, ints(place))
            bounds.append(op.Add(bounds[-1], size) if place else size)
    bounds.append(ints(TO_THE_END))
    return {value: op.Slice(x, *bounds[place : place + 2], ints(axis)) for place, value in enumerate(node.outputs)}


def _for_every_axis(op: Builder, given: Operand, axes: list[int], rest: Operand, rank: int, lists: int = 1) -> str:
    """`given` has so many lists with an entry for each of the axes. `rest` has the entries for all axes."""
    places = np.arange(lists * rank, dtype=np.int64).reshape(lists, rank) + lists * len(axes)
    places[:, axes] = np.arange(lists * len(axes)).reshape(lists, -1)
    return op.node("Gather", op.Concat(given, rest, axis=0), places.ravel())


@below(18, "Pad(x, pads, _, axes)")
def pad_every_axis(op: Builder, node: Node, x: Value, pads: Value, axes: Value) -> Rewritten:
    if x.rank is None or (chosen := op.graph.evaluator.listed(axes)) is None:
        return None
    every = _for_every_axis(op, pads, chosen, np.zeros(2 * x.rank, np.int64), x.rank, 2)
    return op.copy(node, x, every, *node.inputs[2:3] * node.has_input(2))


@rule("Pad(x, pads, ..., mode='wrap')", since_opset=19)
def wrap_by_gather(op: Builder, node: Node, x: Value, pads: Value) -> Rewritten:
    amounts = op.graph.evaluator.listed(pads)
    axes = op.graph.evaluator.listed(node.input(3)) if node.has_input(3) else range(len(amounts or ()) // 2)
    if amounts is None or axes is None or min(amounts, default=0) < 0:
        return None
    result: Operand = x
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        if before or after:
            size = length(op, x, axis)
            places = op.Range(index(-before), op.Add(size, index(after)), index(1))
            result = op.Gather(result, op.Mod(places, size), axis=axis)
    return result


@below(18, "Resize(x, ..., axes=axes)")
def resize_every_axis(op: Builder, node: Node, x: Value, axes: list[int] | None) -> Rewritten:
    roi, scales, sizes = (v if (v := node.optional(place)) and v.type.elements != 0 else None for place in (1, 2, 3))
    if not axes or x.rank is None or (sizes and op.graph.setting(node, "keep_aspect_ratio_policy") != "stretch"):
        return None
    whole = np.repeat([0, 1], x.rank).astype(to_numpy(roi.type.dtype)) if roi else None
    operands = [
        roi and _for_every_axis(op, roi, axes, whole, x.rank, 2),
        scales and _for_every_axis(op, scales, axes, np.ones(x.rank, np.float32), x.rank),
        *([_for_every_axis(op, sizes, axes, op.Shape(x), x.rank)] if sizes else []),
    ]
    return op.copy(node, x, *operands, axes=None)


@below(18, "Resize(x, _, _, _, keep_aspect_ratio_policy=policy)")
def resize_to_kept_ratio(op: Builder, node: Node, x: Value, policy: str) -> Rewritten:
    if policy == "stretch" or not node.has_input(3) or x.rank is None or node.output.sizes is None:
        return None
    axes = op.graph.setting(node, "axes") or list(range(x.rank))
    sizes = [size for axis in axes if isinstance(size := node.output.sizes[axis], int)]
    if len(sizes) < len(axes):
        return None
    return op.copy(node, x, node.inputs[1], None, ints(*sizes), keep_aspect_ratio_policy=None)


@below(29, "(ScatterElements | ScatterND)(x, indices, updates, reduction='mean')")
def scatter_mean_by_sums(op: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Rewritten:
    """An element's own value counts once. A mean of integers is rounded down."""
    if not x.type.dtype:
        return None
    is_real = x.type.dtype in FLOATS
    dtype = precise(x) if is_real else TensorProto.INT64

    def summed(start: Operand, terms: Operand) -> Operand:
        return op.copy(node, start, indices, terms, reduction="add")[0]

    total = summed(*(cast(op, value, x.type.dtype, dtype) for value in (x, updates)))
    count = summed(*(op.Expand(np.ones((), to_numpy(dtype)), op.Shape(value)) for value in (x, updates)))
    return cast(op, op.Div(total if is_real else op.Sub(total, op.Mod(total, count)), count), dtype, x.type.dtype)


@rule("(ArgMax | ArgMin)(x, axis=axis, select_last_index=1)", since_opset=12)
def search_from_the_end(op: Builder, node: Node, x: Value, axis: int) -> Rewritten:
    backwards = op.Slice(x, ints(-1), ints(-TO_THE_END), ints(axis), ints(-1))
    place = op.copy(node, backwards, select_last_index=None)[0]
    return op.Sub(op.Sub(length(op, x, axis), index(1)), place)


@rule("DequantizeLinear(QuantizeLinear(x, scale, zero), scale, zero)", shares=True, since_opset=11)
def round_in_floats(op: Builder, node: Node, x: Value, scale: Value, zero: Value) -> Rewritten:
    """For a target that has no short integers either."""
    offset, is_float32 = op.graph.evaluator.scalar(zero), x.type.dtype == scale.type.dtype == TensorProto.FLOAT
    if scale.rank or not isinstance(offset, int) or not is_float32 or to_numpy(zero.type.dtype).kind not in "iu":
        return None
    limits = np.iinfo(to_numpy(zero.type.dtype))
    return op.Mul(
        op.Clip(op.Round(op.Div(x, scale)), like(x, limits.min - offset), like(x, limits.max - offset)), scale
    )


@rule(ops.QUANTIZING, since_opset=13)
def quantize_by_arithmetic(op: Builder, node: Node) -> Rewritten:
    """For a scale by channel or by block."""
    x, scale, zero, dtype = node.input(0), node.input(1), node.optional(2), node.output.type.dtype
    axis, block = (op.graph.setting(node, name) for name in ("axis", "block_size"))
    is_quantizing, real = node.op == "QuantizeLinear", TensorProto.FLOAT
    stored = dtype if is_quantizing else x.type.dtype
    if x.rank is None or not stored or to_numpy(stored).kind not in "iu" or not scale.type.dtype:
        return None

    def spread(parameter: Value) -> Operand:
        wide = cast(op, parameter, parameter.type.dtype, real)
        if block:
            return op.Gather(wide, op.Div(positions(op, x, axis), index(block)), axis=axis)
        return op.Reshape(wide, ints(-1, *[1] * (x.rank - 1 - axis % x.rank))) if x.rank and parameter.rank else wide

    wide = cast(op, x, x.type.dtype, real)
    if not is_quantizing:
        return cast(op, op.Mul(op.Sub(wide, spread(zero)) if zero else wide, spread(scale)), real, dtype)
    steps, limits = op.Round(op.Div(wide, spread(scale))), np.iinfo(to_numpy(stored))
    bounds = (np.array(limit, np.float32) for limit in (limits.min, limits.max))
    return op.Cast(op.Clip(op.Add(steps, spread(zero)) if zero else steps, *bounds), to=dtype)


@rule({"Dropout"}, since_opset=12)
def drop_inference_dropout(op: Builder, node: Node) -> Rewritten:
    x = node.input(0)
    return None if node.random else results_of(node, lambda: x, lambda: op.Expand(np.array(True), op.Shape(x)))


@below(18, {"OptionalGetElement", "OptionalHasElement"})
def resolve_plain_optional(op: Builder, node: Node) -> Rewritten:
    x = node.optional(0)
    if x and not x.type.dtype:
        return None
    return x if node.op == "OptionalGetElement" else np.array(x is not None)


RULES = [
    reshape_what_may_be_empty,
    slice_shape,
    move_softmax_axis_last,
    flatten_for_softmax,
    reduce_no_axes,
    split_into_slices,
    wrap_by_gather,
    pad_every_axis,
    resize_to_kept_ratio,
    resize_every_axis,
    pad_instead_of_ceil_mode,
    scatter_mean_by_sums,
    search_from_the_end,
    quantize_by_arithmetic,
    drop_inference_dropout,
    resolve_plain_optional,
]
