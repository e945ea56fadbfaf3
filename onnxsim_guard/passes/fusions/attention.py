"""The rule that makes Attention, with the nodes around it that keep masked rows and NaN as they were."""

import math

import numpy as np
from onnx import TensorProto

from onnxsim_guard.passes.engine import NODES, Builder, Node, Operand, Pattern, Refused, Rewritten, Value
from onnxsim_guard.passes.fusions.heads import guarded, without_repeats
from onnxsim_guard.passes.fusions.operands import are_same, fusion, may_need_elements, ones, ratio, size_of

_JUST_UNDER_ONE = np.array(np.nextafter(np.float32(1), np.float32(0)))
# PyTorch swaps the last two axes with the others merged.
_SWAP_IN_THREE_AXES = Pattern("Reshape(Transpose(merged := Reshape(k, _), perm=[0, 2, 1]), _)")
_CHOICE = Pattern("Where(condition, first, second)")


@fusion("Attention", """
    queries = Mul(q, q_factor) | Div(q, q_divisor) | q
    scores  = MatMul(queries, Mul(columns, k_factor) | columns)  # The columns are the keys.
    scaled  = Mul(scores, factor) | Div(scores, divisor) | scores
    masked  = Add(scaled, mask) | scaled
    shares  = Softmax(masked, axis=axis)
    y       = MatMul(Where(guard := IsNaN(shares), 0, shares) | shares, v)
""")  # fmt: skip
def fuse_softmax_attention(
    op: Builder,
    node: Node,
    q: Value,
    columns: Value,
    v: Value,
    mask: Value | None,
    masked: Value,
    axis: int,
    guard: Value | None,
    factor: float = 1,
    divisor: float = 1,
    q_factor: float = 1,
    q_divisor: float = 1,
    k_factor: float = 1,
) -> Rewritten:
    scale, rank = ratio(factor, divisor) * ratio(q_factor, q_divisor) * k_factor, node.output.rank
    if not (scale > 0 and rank in (3, 4) and axis in (-1, rank - 1) and q.type.dtype == TensorProto.FLOAT):
        return Refused("it needs float32, 3 or 4 axes, a positive scale, and a Softmax over the last axis")
    is_alike = q.rank == columns.rank == v.rank == masked.rank == rank and _agree(node, q, columns, v, masked)
    if not is_alike or not (whole_batch := _whole_batch(op, node, q, v, mask)):
        return Refused("the shapes of its queries, keys, values and mask are not proved to agree")
    (batch, *heads, length, _), total = node.output.sizes or (), (v.sizes or ())[-2]
    if not may_need_elements(op, node, (batch, length, total), "Attention"):
        return Refused(
            "its batch or sequence may be empty, which onnxruntime's op refuses; --target-opset gives that up"
        )
    keys, values, shared = without_repeats(op, node, _keys(op, node, columns), v)
    # MatMul and Add broadcast each size of 1. Attention does not, so Expands do where a size is not proved.
    queries = q if are_same(node, (q.sizes or ())[1:-2], heads) else op.Expand(q, np.array([*heads, 1, 1], np.int64))
    if not are_same(node, (columns.sizes or ())[-1:], [total]):
        keys = op.Expand(keys, op.Concat(size_of(op, v, rank - 2), ones(1), axis=0))
    operands = [
        operand if are_same(node, (like.sizes or ())[:1], [batch]) else op.Expand(operand, whole_batch)
        for operand, like in ((queries, q), (keys, v), (values, v))
    ]
    if mask:
        operands.append(_spread(op, node, _as_before(op, mask, has_guard=bool(guard)), mask, q, v))
    y = op.Attention(*operands, scale=scale, **({"q_num_heads": 1, "kv_num_heads": 1} if rank == 3 else {}))
    return guarded(op, y, operands[2], math.prod(heads), shared) if guard else y


def _agree(node: Node, q: Value, columns: Value, v: Value, masked: Value) -> bool:
    """The keys match the values, and the mask adds no rows."""
    (*_, length, width), (batch, *shared, _, v_width) = q.sizes or (), v.sizes or ()
    _, *heads, rows, _ = masked.sizes or ()
    is_fixed = all(isinstance(size, int) and size for size in (*heads, width, v_width))
    is_shared_well = shared in (heads, [1]) and are_same(node, (columns.sizes or ())[:-2], (batch, *shared))
    return is_fixed and is_shared_well and node.facts.are_equal(rows, length)


def _whole_batch(op: Builder, node: Node, q: Value, v: Value, mask: Value | None) -> str | None:
    """The target of an Expand that gives any operand the result's batch, if one operand's batch will do."""
    rank, batch = node.output.rank or 0, (node.output.sizes or ())[:1]
    operands = [value for value in (q, v, mask) if value and value.rank == rank]
    sources = [value for value in operands if are_same(node, (value.sizes or ())[:1], batch)]
    sources += operands[2:] if are_same(node, (q.sizes or ())[:1], (v.sizes or ())[:1]) else []
    return op.Concat(size_of(op, sources[0], 0), ones(rank - 1), axis=0) if sources else None


def _keys(op: Builder, node: Node, columns: Value) -> Value | str:
    """The columns as rows, which they mostly were before."""
    sizes = columns.sizes or ()
    swap = [*range(len(sizes) - 2), len(sizes) - 1, len(sizes) - 2]
    if transpose := columns.made_by("Transpose"):
        order = op.graph.setting(transpose, "perm") or range(len(sizes))[::-1]
        rows = transpose.input(0)
        op.rely_on(transpose)
        return rows if list(order) == swap else op.Transpose(rows, perm=[order[axis] for axis in swap])
    for match in _SWAP_IN_THREE_AXES.matches(op.graph, columns):
        given, wanted = (*(match["k"].sizes or ()), *(match["merged"].sizes or ())[1:]), [*swap, *swap[-2:]]
        if are_same(node, given, [sizes[axis] for axis in wanted]):
            op.rely_on(*match[NODES])
            keys: Value = match["k"]
            return keys
    return op.Transpose(columns, perm=swap)


def _as_before(op: Builder, mask: Value, *, has_guard: bool) -> Operand:
    """Attention gives zeros for a row whose mask is all the least float or -inf.

    Softmax spreads such a row evenly, as it does for the next float up. For -inf alone it gives NaN.
    """
    for match in _CHOICE.matches(op.graph, mask):
        choices = [op.graph.evaluator.content(v) if v.constant else None for v in (match["first"], match["second"])]
        if all(each is not None and (has_guard or not np.isneginf(each).any()) for each in choices):
            op.rely_on(*match[NODES])
            return op.Where(match["condition"], *(np.asarray(each * _JUST_UNDER_ONE) for each in choices))
    array = op.graph.evaluator.probe(mask) if mask.is_stored_constant else None
    if array is not None and array.ndim and (array.max(-1) > np.finfo(np.float32).min).all():
        return mask
    raised = op.Mul(mask, _JUST_UNDER_ONE)
    if has_guard:
        return raised
    highest = op.ReduceMax(mask, axes=[-1]) if mask.rank else mask
    return op.Add(raised, op.Sub(highest, highest))


def _spread(op: Builder, node: Node, bias: Operand, mask: Value, q: Value, v: Value) -> Operand:
    """onnxruntime broadcasts a mask over the batch and the heads only."""
    given = (1, 1, *(mask.sizes or ()))[-2:]
    is_whole = [node.facts.are_equal(size, (like.sizes or ())[-2]) for size, like in zip(given, (q, v), strict=True)]
    if mask.rank == 3:
        bias = op.Unsqueeze(bias, axes=[1 if q.rank == 3 else 0])
    if all(is_whole) and (mask.rank or 0) >= 2:
        return bias
    rank = q.rank or 0
    lengths = [ones(1) if whole else size_of(op, like, rank - 2) for whole, like in zip(is_whole, (q, v), strict=True)]
    return op.Expand(bias, lengths[1] if is_whole[0] and (mask.rank or 0) >= 2 else op.Concat(*lengths, axis=0))
