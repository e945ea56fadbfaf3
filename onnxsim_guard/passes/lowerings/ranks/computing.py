"""Fewer axes for element-wise ops, products, reductions and norms."""

from collections.abc import Hashable, Sequence

from onnxsim_guard import ops
from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.passes.engine import Node, Operand, Rewritten, Value
from onnxsim_guard.passes.engine.drafting import reduced_axes
from onnxsim_guard.passes.lowerings.ranks.axes import Groups, fewest_groups, merged_sizes, place_of, set_apart
from onnxsim_guard.passes.lowerings.ranks.merger import AxisMerger, Shape, rank_rule, shape
from onnxsim_guard.symbolic.expressions import product

# Where a reduction takes several steps: the op of the first, of those between, and of the last.
_REDUCING_STEPS = {
    "ReduceSumSquare": ("ReduceSumSquare", "ReduceSum", "ReduceSum"),
    "ReduceLogSum": ("ReduceSum", "ReduceSum", "ReduceLogSum"),
}
# On integers, each step of these would round.
_ROUNDING = ops.named("ReduceL2 ReduceLogSumExp ReduceMean")


@rank_rule(ops.ELEMENTWISE | {"PRelu"})
def broadcast_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    data = node.data_inputs
    operands, sizes = _broadcast(merger, data, shape(node.output), [0] * len(data))
    return merger.restored(merger.made(merger.same_op(*operands, *node.inputs[len(data) :])[0], sizes))


@rank_rule({"MatMul"})
def multiply_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    factors, result = [node.input(0), node.input(1)], shape(node.output)
    tails = [min(len(shape(factor)), 2) for factor in factors]
    stacked = len(result) - (sum(tails) - 2)
    operands, sizes = _broadcast(merger, factors, result[:stacked], tails)
    return merger.restored(merger.made(merger.same_op(*operands)[0], sizes + result[stacked:]))


def _broadcast(merger: AxisMerger, values: list[Value], result: Shape, tails: list[int]) -> tuple[list[Operand], Shape]:
    """The operands, and the merged shape that they broadcast to. Each one's last `tails` axes take no part.

    Neighbours merge if the same operands are spread over both. Where that is not enough, the first axes are expanded.
    """
    own = [shape(value)[: len(shape(value)) - tail] for value, tail in zip(values, tails, strict=True)]
    given = [(1,) * (len(result) - len(sizes)) + sizes for sizes in own]
    for count in range(len(result) + 1):
        filled = [sizes if set(sizes) <= {1} else result[:count] + sizes[count:] for sizes in given]
        if fewest_groups(labels := _labels(merger, filled, result)) <= merger.most - max(tails):
            break
    rests = [shape(value)[len(sizes) :] for value, sizes in zip(values, own, strict=True)]
    sources = [
        merger.expanded(merger.source(value), was + rest, now + rest)
        for value, was, now, rest in zip(values, given, filled, rests, strict=True)
    ]
    whole = [(x, sizes) for x, sizes in zip(sources, filled, strict=True) if sizes == result]
    groups = merger.grouped(labels, *whole or [(sources[0], result)], spare=max(tails))
    operands: list[Operand] = []
    for x, sizes, rest in zip(sources, filled, rests, strict=True):
        wanted = merged_sizes(sizes, groups) + rest
        # One operand gives the result its rank. The others may lack leading axes of size 1.
        may_be_short = whole and sizes != result and len(x.sizes) >= len(rest)
        is_aligned = may_be_short and (1,) * (len(wanted) - len(x.sizes)) + x.sizes == wanted and len(rest) != 1
        operands.append(x.tensor if is_aligned else merger.reshaped(x, rest if len(rest) == 1 else wanted))
    return operands, merged_sizes(result, groups)


def _labels(merger: AxisMerger, shapes: Sequence[Shape], result: Shape) -> list[Hashable]:
    """An axis stays apart if only a run tells whether an operand is spread over it."""
    labels: list[Hashable] = []
    for axis, size in enumerate(result):
        is_known = all(sizes[axis] == 1 or merger.are_equal(sizes[axis], size) for sizes in shapes)
        labels.append(None if size == 1 else tuple(sizes[axis] == 1 for sizes in shapes) if is_known else axis)
    return labels


@rank_rule(ops.REDUCING)
def reduce_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    x, given = node.input(0), shape(node.input(0))
    if (reduced := reduced_axes(merger.op, node)) is None:
        return None
    wanted = tuple(1 if axis in reduced else size for axis, size in enumerate(given))
    first, between, last = _REDUCING_STEPS.get(node.op, (node.op,) * 3)
    changes = dict.fromkeys(reduced, "reduced")
    is_one_step = fewest_groups([changes.get(axis, own) for axis, own in enumerate(set_apart(given))]) <= merger.most
    if not is_one_step and node.op in _ROUNDING and x.type.dtype not in FLOATS:
        return None

    def step(tensor: Operand, groups: Groups, axes: list[int]) -> str:
        op_type = node.op if is_one_step else first if reduced[0] in axes else last if reduced[-1] in axes else between
        return merger.op.node(op_type, tensor, axes=sorted({place_of(axis, groups) for axis in axes}), keepdims=1)

    return merger.restored(merger.in_steps(merger.source(x), given, wanted, changes, step))


@rank_rule(ops.SOFTMAXES | ops.named("ArgMax ArgMin CumSum LpNormalization TopK"))
def work_along_axis_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    x, axis = node.input(0), merger.axis()
    labels = set_apart(shape(x), axis)
    if node.op in ops.SOFTMAXES and merger.op.opset < ops.FIRST_OPSET_WITH_SOFTMAX_ON_ONE_AXIS:
        labels[axis:] = [axis] * len(labels[axis:])
    [tensor], groups = merger.in_groups(labels, x)
    if node.op in ("ArgMax", "ArgMin"):
        [result] = merger.same_op(tensor, axis=place_of(axis, groups), keepdims=1)
        sizes = [1 if each == axis else size for each, size in enumerate(shape(x))]
        return merger.restored(merger.made(result, merged_sizes(sizes, groups)))
    return merger.restored_from(merger.same_op(tensor, *node.inputs[1:], axis=place_of(axis, groups)), groups)


@rank_rule({"LayerNormalization", "RMSNormalization"})
def normalize_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    given, axis, weights = shape(node.input(0)), merger.axis(), list(filter(None, node.inputs[1:]))
    count = product(given[axis:])
    if len(node.outputs) > 1 or any(len(shape(v)) > len(given) - axis or product(shape(v)) != count for v in weights):
        return None
    x = merger.source(node.input(0))
    groups = merger.grouped(set_apart(given[:axis]), (x, given), spare=1)
    sizes = (*merged_sizes(given, groups), count)
    flat = (merger.reshaped(merger.source(weight), [count]) for weight in weights)
    return merger.restored(merger.made(merger.same_op(merger.reshaped(x, sizes), *flat, axis=-1)[0], sizes))


@rank_rule(ops.named("BatchNormalization GlobalAveragePool GlobalMaxPool GroupNormalization InstanceNormalization"))
def merge_spatial_axes(merger: AxisMerger, node: Node) -> Rewritten:
    x = node.input(0)
    if len(node.outputs) > 1 or any(value.rank != 1 for value in filter(None, node.inputs[1:])):
        return None
    [tensor], groups = merger.in_groups([0, 1, *[2] * (len(shape(x)) - 2)], x)
    return merger.restored_from(merger.same_op(tensor, *node.inputs[1:]), groups)


@rank_rule({"Trilu"})
def take_triangle_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    sizes = shape(node.input(0))
    [tensor], groups = merger.in_groups(set_apart(sizes, len(sizes) - 2, len(sizes) - 1), node.input(0))
    return merger.restored_from(merger.same_op(tensor, *node.inputs[1:]), groups)


@rank_rule(ops.QUANTIZING)
def quantize_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    x, scale = node.input(0), node.input(1)
    if merger.setting("block_size") or scale.rank not in (0, 1):
        return None
    axes = [] if scale.type.elements == 1 else [merger.axis()]
    [tensor], groups = merger.in_groups(set_apart(shape(x), *axes), x)
    settings = {"axis": place_of(axes[0], groups)} if axes else {}
    return merger.restored_from(merger.same_op(tensor, *node.inputs[1:], **settings), groups)


RULES = [
    broadcast_in_lower_rank,
    multiply_in_lower_rank,
    reduce_in_lower_rank,
    work_along_axis_in_lower_rank,
    normalize_in_lower_rank,
    merge_spatial_axes,
    take_triangle_in_lower_rank,
    quantize_in_lower_rank,
]
