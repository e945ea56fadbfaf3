"""Fewer axes for the ops that gather and scatter."""

from onnxsim_guard.passes.engine import Node, Operand, Rewritten, Value
from onnxsim_guard.passes.lowerings.ranks.axes import merged_sizes, place_of, set_apart
from onnxsim_guard.passes.lowerings.ranks.merger import AxisMerger, Shape, rank_rule, shape
from onnxsim_guard.symbolic.expressions import product


@rank_rule({"Gather"})
def gather_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    data, indices, axis = node.input(0), node.input(1), merger.axis()
    given, picked = shape(data), _as_one(shape(indices))
    [tensor], groups = merger.in_groups(set_apart(given, axis), data)
    sizes, place = merged_sizes(given, groups), place_of(axis, groups)
    if axis == 0 and shape(indices)[:1] == (1,) and len(sizes) < merger.most:  # The batch is that of the indices.
        picked = (1, *picked)
    [result] = merger.same_op(tensor, _in_shape(merger, indices, picked), axis=place)
    return merger.restored(merger.made(result, sizes[:place] + picked + sizes[place + 1 :]))


@rank_rule({"GatherElements", "ScatterElements"})
def index_elements_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    """The indices may be shorter than the data on any axis."""
    given, picked, axis = shape(node.input(0)), shape(node.input(1)), merger.axis()
    uneven = (each for each, sizes in enumerate(zip(given, picked, strict=True)) if not merger.are_equal(*sizes))
    labels = set_apart(given, axis, *uneven)
    operands, groups = merger.in_groups(labels, *filter(None, node.inputs))
    return merger.restored_from(merger.same_op(*operands, axis=place_of(axis, groups)), groups)


@rank_rule({"GatherND", "ScatterND"})
def index_tuples_in_lower_rank(merger: AxisMerger, node: Node) -> Rewritten:
    """The tuples are put in one list. If they are too long, each becomes one place on the merged axes."""
    data, indices, stacked = node.input(0), node.input(1), merger.setting("batch_dims") or 0
    given, (*listed, depth) = shape(data), shape(indices)
    if not isinstance(depth, int):
        return None
    batch, count = _as_one(given[:stacked]), _as_one(tuple(listed[stacked:]))
    if not all(map(merger.are_equal, given[:stacked], listed)):
        return None
    indexed, rest = given[stacked : stacked + depth], _as_one(given[stacked + depth :])
    if len(batch + count) + 1 > merger.most or len(batch + rest) + 1 > merger.most:
        return None
    tuples = _in_shape(merger, indices, (*batch, *count, depth))
    if len(batch + indexed + rest) > merger.most:
        op, strides = merger.op, [product(indexed[axis + 1 :]) for axis in range(depth)]
        offsets = op.Mul(op.Mod(tuples, merger.sizes.vector(indexed)), merger.sizes.vector(strides))
        tuples, indexed = op.ReduceSum(offsets, axes=[-1], keepdims=1), _as_one(indexed)
    whole, parts = batch + indexed + rest, batch + count + rest
    tensor = _in_shape(merger, data, whole)
    if node.op == "ScatterND":
        [result] = merger.same_op(tensor, tuples, _in_shape(merger, node.input(2), parts))
        return merger.restored(merger.made(result, whole))
    [result] = merger.same_op(tensor, tuples, **{"batch_dims": 1} if stacked else {})
    return merger.restored(merger.made(result, parts))


def _as_one(sizes: Shape) -> Shape:
    return (product(sizes),) if sizes else ()


def _in_shape(merger: AxisMerger, value: Value, sizes: Shape) -> Operand:
    return merger.reshaped(merger.source(value), sizes)


RULES = [gather_in_lower_rank, index_elements_in_lower_rank, index_tuples_in_lower_rank]
