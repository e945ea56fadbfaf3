"""Attention and RotaryEmbedding in few nodes. Their schemas' bodies, which are long, serve for the rare settings."""

import math
from functools import partial

import numpy as np
from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.passes.builder import Builder, Operand
from onnxsim_guard.passes.opsets.drafting import (
    below,
    cast,
    index,
    ints,
    length,
    like,
    optional,
    positions,
    results_of,
)
from onnxsim_guard.passes.patterns import setting
from onnxsim_guard.passes.rewriting import Rewritten, rule

_SWAP_HEADS = [0, 2, 1, 3]


def _heads(x: Value, count: int | None) -> tuple[int, int] | None:
    """The number of heads and their size, if both are fixed. `count` is for an input with three axes."""
    sizes = x.sizes or ()
    if len(sizes) == 3 and count and isinstance(sizes[2], int):
        return count, sizes[2] // count
    if len(sizes) == 4 and isinstance(sizes[1], int) and isinstance(sizes[3], int):
        return sizes[1], sizes[3]
    return None


@rule("Attention(q, k, v, ...)", since_opset=23)
def decompose_attention(op: Builder, node: Node, q: Value, k: Value, v: Value) -> Rewritten:
    get = partial(setting, op.graph, node)
    of_q, of_k, of_v = _heads(q, get("q_num_heads")), _heads(k, get("kv_num_heads")), _heads(v, get("kv_num_heads"))
    has_window = any(get(side) not in (None, -1) for side in ("left_window_size", "right_window_size"))
    if not (of_q and of_k and of_v and q.type.dtype) or has_window or node.has_input(6) or any(node.proto.output[3:]):
        return None

    def by_head(x: Value, heads: tuple[int, int], past: Value | None) -> Operand:
        split = x if x.rank == 4 else op.Transpose(op.Reshape(x, ints(0, 0, *heads)), perm=_SWAP_HEADS)
        return op.Concat(past, split, axis=2) if past else split

    def for_each_query_head(x: Operand) -> Operand:
        group = of_q[0] // of_k[0]
        return x if group == 1 or of_k[0] == 1 else op.Gather(x, np.arange(of_q[0], dtype=np.int64) // group, axis=1)

    queries, keys, values = (
        by_head(q, of_q, None),
        by_head(k, of_k, optional(node, 4)),
        by_head(v, of_v, optional(node, 5)),
    )
    scaled = op.Mul(queries, like(q, get("scale") or 1 / math.sqrt(of_q[1])))
    scores = op.MatMul(scaled, op.Transpose(for_each_query_head(keys), perm=[0, 1, 3, 2]))
    if cap := get("softcap"):
        scores = op.Mul(op.Tanh(op.Div(scores, like(q, cap))), like(q, cap))
    bias = _bias(op, node, queries, keys)
    precision = get("softmax_precision") or q.type.dtype
    masked = cast(op, scores if bias is None else op.Add(scores, bias), q.type.dtype, precision)
    shares = cast(op, op.Softmax(masked, axis=-1), precision, q.type.dtype)
    if node.has_input(3):  # A query that may see no key gives zeros.
        sees_a_key = op.Greater(op.ReduceMax(bias, axes=[-1]), like(q, -np.inf))
        shares = op.Where(sees_a_key, shares, like(q, 0))
    result = op.MatMul(shares, cast(op, for_each_query_head(values), v.type.dtype, q.type.dtype))
    if q.rank == 3:
        result = op.Reshape(op.Transpose(result, perm=_SWAP_HEADS), ints(0, 0, of_q[0] * of_v[1]))
    return results_of(node, lambda: result, lambda: keys, lambda: values)


def _bias(op: Builder, node: Node, queries: Operand, keys: Operand) -> Operand:
    """What the masks add to the scores. None if there is no mask."""
    q, mask, past = node.input(0), optional(node, 3), optional(node, 4)
    hidden, bias = like(q, -np.inf), None
    if mask:
        is_flags = mask.type.dtype == TensorProto.BOOL
        bias = op.Where(mask, like(q, 0), hidden) if is_flags else cast(op, mask, mask.type.dtype, q.type.dtype)
        if op.opset >= 24 and mask.rank and not _covers_every_key(node, mask):
            missing = op.Sub(op.Gather(op.Shape(keys), ints(2)), op.Gather(op.Shape(mask), ints(-1)))
            bias = op.Pad(bias, op.Concat(np.zeros(2 * mask.rank - 1, np.int64), missing, axis=0), hidden)
    if setting(op.graph, node, "is_causal"):
        last = op.Add(positions(op, queries, 2), length(op, past, 2) if past else index(0))
        is_ahead = op.Greater(positions(op, keys, 2), op.Unsqueeze(last, axes=[1]))
        bias = op.Where(is_ahead, hidden, like(q, 0) if bias is None else bias)
    return bias


def _covers_every_key(node: Node, mask: Value) -> bool:
    lengths = [value.sizes[-2] if value.sizes else None for value in (node.input(1), optional(node, 4)) if value]
    known = [size for size in lengths if size is not None]
    return bool(mask.sizes) and known == lengths and node.facts.are_equal((mask.sizes or ())[-1], sum(known))


@below(23, "RotaryEmbedding(x, cosines, sines, ...)")
def decompose_rotary_embedding(op: Builder, node: Node, x: Value, cosines: Value, sines: Value) -> Rewritten:
    get = partial(setting, op.graph, node)
    if (heads := _heads(x, get("num_heads"))) is None:
        return None
    size, places = heads[1], optional(node, 3)
    turned = get("rotary_embedding_dim") or size
    split = x if x.rank == 4 else op.Reshape(x, ints(0, 0, *heads))
    cos, sin = (
        op.Unsqueeze(op.Gather(table, places) if places else table, axes=[1 if x.rank == 4 else 2])
        for table in (cosines, sines)
    )

    def part(start: int, end: int, step: int = 1) -> Operand:
        return op.Slice(split, ints(start), ints(end), ints(3), ints(step))

    is_woven, half = get("interleaved"), turned // 2
    real, imaginary = (part(0, turned, 2), part(1, turned, 2)) if is_woven else (part(0, half), part(half, turned))
    parts = [op.Sub(op.Mul(real, cos), op.Mul(imaginary, sin)), op.Add(op.Mul(imaginary, cos), op.Mul(real, sin))]
    result = op.Concat(*parts, *([part(turned, size)] if turned < size else []), axis=3)
    if is_woven:
        result = op.Gather(result, ints(*np.arange(turned).reshape(2, half).T.flat, *range(turned, size)), axis=3)
    return result if x.rank == 4 else op.Reshape(result, ints(0, 0, math.prod(heads)))


RULES = [decompose_attention, decompose_rotary_embedding]
