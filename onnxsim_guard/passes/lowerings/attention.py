"""Attention and RotaryEmbedding in few nodes.

Their schemas' bodies, which are long, serve for the rare settings.
"""

import math
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import (
    cast,
    index,
    ints,
    length,
    like,
    positions,
    precise,
    results_of,
)
from onnxsim_guard.passes.opsets.attention import covers_every_key, padded_mask
from onnxsim_guard.symbolic.expressions import Size

_SWAP_HEADS = [0, 2, 1, 3]


class _Heads(NamedTuple):
    number: Size
    size: int


def _heads(x: Value, count: int | None) -> _Heads | None:
    """None unless a head's size is fixed. `count` is for an input with three axes."""
    sizes = x.sizes or ()
    if len(sizes) == 3 and count and isinstance(sizes[2], int):
        return _Heads(count, sizes[2] // count)
    return _Heads(sizes[1], sizes[3]) if len(sizes) == 4 and isinstance(sizes[3], int) else None


def _split(op: Builder, x: Value, heads: _Heads) -> str:
    return op.node("Reshape", x, np.array([0, 0, *heads], np.int64))


def _joined(op: Builder, x: Operand, count: Size, size: int) -> str:
    return op.node("Reshape", x, np.array([0, 0, count * size], np.int64))


@rule("Attention(q, k, v, ...)", since_opset=23)
def decompose_attention(op: Builder, node: Node, q: Value, k: Value, v: Value) -> Rewritten:
    get = partial(op.graph.setting, node)
    of_q, of_k, of_v = _heads(q, get("q_num_heads")), _heads(k, get("kv_num_heads")), _heads(v, get("kv_num_heads"))
    has_window = any(get(side) not in (None, -1) for side in ("left_window_size", "right_window_size"))
    if not (of_q and of_k and of_v and q.type.dtype) or has_window or node.has_input(6) or any(node.proto.output[3:]):
        return None

    def by_head(x: Value, heads: _Heads, past: Value | None) -> Operand:
        split = x if x.rank == 4 else op.Transpose(_split(op, x, heads), perm=_SWAP_HEADS)
        return op.Concat(past, split, axis=2) if past else split

    queries = by_head(q, of_q, None)
    keys, values = by_head(k, of_k, node.optional(4)), by_head(v, of_v, node.optional(5))
    owners = _key_heads(op, node, of_q.number, of_k.number)
    each_key, each_value = (x if owners is None else op.Gather(x, owners, axis=1) for x in (keys, values))
    scale, turned = like(q, get("scale") or 1 / math.sqrt(of_q.size)), op.Transpose(each_key, perm=[0, 1, 3, 2])
    is_wide = precise(q) == q.type.dtype  # Unscaled products may overflow 16 bits.
    scores = op.Mul(op.MatMul(queries, turned), scale) if is_wide else op.MatMul(op.Mul(queries, scale), turned)
    if cap := get("softcap"):
        scores = op.Mul(op.Tanh(op.Div(scores, like(q, cap))), like(q, cap))
    bias = _bias(op, node, queries, keys)
    precision = get("softmax_precision") or precise(q)
    masked = cast(op, scores, q.type.dtype, precision)
    masked = masked if bias is None else op.Add(masked, cast(op, bias, q.type.dtype, precision))
    shares = cast(op, op.Softmax(masked, axis=-1), precision, q.type.dtype)
    if node.has_input(3):
        shares = op.Where(_sees_no_key(op, node, bias), like(q, 0), shares)
    result = op.MatMul(shares, cast(op, each_value, v.type.dtype, q.type.dtype))
    if q.rank == 3:
        result = _joined(op, op.Transpose(result, perm=_SWAP_HEADS), of_q.number, of_v.size)
    return results_of(node, lambda: result, lambda: keys, lambda: values)


def _key_heads(op: Builder, node: Node, of_queries: Size, of_keys: Size) -> Operand:
    """The head of keys for each head of queries. None where broadcasting pairs them."""
    if of_keys == 1 or node.facts.are_equal(of_queries, of_keys):
        return None
    if isinstance(of_queries, int) and isinstance(of_keys, int):
        return np.arange(of_queries, dtype=np.int64) * of_keys // of_queries
    q, k = node.input(0), node.input(1)
    return op.node("Div", op.Mul(positions(op, q, 1), length(op, k, 1)), length(op, q, 1))


def _bias(op: Builder, node: Node, queries: Operand, keys: Operand) -> Operand:
    """What the masks add to the scores. None if there is no mask."""
    q, mask, past = node.input(0), node.optional(3), node.optional(4)
    hidden, bias = like(q, -np.inf), None
    if mask:
        is_flags = mask.type.dtype == TensorProto.BOOL
        bias = op.Where(mask, like(q, 0), hidden) if is_flags else cast(op, mask, mask.type.dtype, q.type.dtype)
        if op.opset >= 24 and mask.rank and not covers_every_key(node, mask):
            bias = padded_mask(op, bias, mask, op.Gather(op.Shape(keys), ints(2)), hidden)
    if op.graph.setting(node, "is_causal"):
        last = op.Add(positions(op, queries, 2), length(op, past, 2) if past else index(0))
        is_ahead = op.Greater(positions(op, keys, 2), op.Unsqueeze(last, axes=[1]))
        bias = op.Where(is_ahead, hidden, like(q, 0) if bias is None else bias)
    return bias


def _sees_no_key(op: Builder, node: Node, bias: Operand) -> str:
    """Such a query gives zeros. In onnxruntime, the least float hides a key as -inf does."""
    q, highest = node.input(0), op.ReduceMax(bias, axes=[-1])
    if node.input(3).type.dtype == TensorProto.BOOL:
        return op.node("Less", highest, like(q, 0))
    least = like(q, ml_dtypes.finfo(to_numpy(q.type.dtype)).min)  # type: ignore[no-untyped-call]
    return op.node("Less", highest, np.asarray(np.nextafter(least, like(q, 0))))


@rule("RotaryEmbedding(x, cosines, sines, ...)", since_opset=23)
def decompose_rotary_embedding(op: Builder, node: Node, x: Value, cosines: Value, sines: Value) -> Rewritten:
    get = partial(op.graph.setting, node)
    if (heads := _heads(x, get("num_heads"))) is None:
        return None
    size, places = heads.size, node.optional(3)
    turned = get("rotary_embedding_dim") or size
    split = x if x.rank == 4 else _split(op, x, heads)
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
    return result if x.rank == 4 else _joined(op, result, *heads)


RULES = [decompose_attention, decompose_rotary_embedding]
