"""Attention, and its caches of keys and values."""

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules.call import Call, rule
from onnxsim_guard.symbolic.tensors import Shape, Tensor

# onnxruntime's kernel takes no empty tensor but the cache. Later, it runs the op's body, which does.
_LAST_OPSET_WITH_A_KERNEL = 24


def _by_head(call: Call, position: int, heads: str) -> Shape:
    """An input's shape as (batch, heads, length, head size), whether or not it has its heads apart."""
    shape = call.shape(position)
    if len(shape) == 4:
        return shape
    batch, length, hidden = shape
    return batch, call.number(heads), length, hidden // call.number(heads)


@rule("Attention", disputable=True)
def _standard_attention(call: Call) -> list[Tensor]:
    batch, heads, length, _ = _by_head(call, 0, "q_num_heads")
    cache_batch, shared_heads, added, key_size = _by_head(call, 1, "kv_num_heads")
    _, _, values, value_size = _by_head(call, 2, "kv_num_heads")
    if len(call.shape()) == 3 and not all(isinstance(call.shape(position)[2], int) for position in range(3)):
        call.dispute()  # ONNX's inference takes a free hidden size for 0.
    total = added + (call.shape(4)[2] if call.has(4) else 0)
    for size in (batch, length, total) if call.opset <= _LAST_OPSET_WITH_A_KERNEL else ():
        call.facts.require_at_most(1, size)
    is_plain = all(isinstance(size, int) and size > 0 for size in (total, added, values))
    if len(call.node.output) > 3 and call.has(4) and not is_plain:
        call.dispute()  # It also miscounts the scores where a length is free or 0.
    output = (batch, heads, length, value_size) if len(call.shape()) == 4 else (batch, length, heads * value_size)
    caches = [(cache_batch, shared_heads, total, size) for size in (key_size, value_size)]
    return [Tensor(0, shape) for shape in (output, *caches, (batch, heads, length, total))]


@rule(contrib="Attention QAttention")
def _projecting_attention(call: Call) -> list[Tensor]:
    is_quantized = call.node.op_type == "QAttention"
    (batch, length, _), heads = call.shape(), call.number("num_heads")
    dtype, past = call.input(2 if is_quantized else 0).dtype, 8 if is_quantized else 4
    hidden = (call.attribute("qkv_hidden_sizes") or [call.shape(1)[1] // 3])[-1]
    output = Tensor(dtype, (batch, length, hidden))
    if call.has(past) and call.input(past).shape is None:
        return [output, Tensor(dtype)]
    kept = call.shape(past)[3] if call.has(past) else 0
    total = kept if call.has(past) and call.number("past_present_share_buffer", 0) else kept + length
    return [output, Tensor(dtype, (2, batch, heads, total, hidden // heads))]


@rule(contrib="MultiHeadAttention")
def _multi_head_attention(call: Call) -> list[Tensor]:
    query, dtype = call.shape(), call.input(0).dtype
    if len(query) == 5 or not call.has(2):  # Packed.
        return [Tensor(dtype, (*query[:2], query[2] * query[4]) if len(query) == 5 else query)]
    batch, heads, length, key_size = _by_head(call, 0, "num_heads")
    _, _, added, value_size = _by_head(call, 2, "num_heads")
    output = Tensor(dtype, (batch, length, heads * value_size))
    if call.has(8) or (call.has(6) and (call.input(6).shape is None or len(call.shape(2)) == 4)):
        return [output, *[Tensor(dtype)] * 3]
    total = added + (call.shape(6)[2] if call.has(6) else 0)
    rest = (total, key_size), (total, value_size), (length, total)
    return [output, *[Tensor(dtype, (batch, heads, *sizes)) for sizes in rest]]


@rule(contrib="GroupQueryAttention")
def _grouped_attention(call: Call) -> list[Tensor]:
    (batch, length, hidden), dtype = call.shape(), call.input(0).dtype
    heads, shared_heads = call.number("num_heads"), call.number("kv_num_heads")
    head_size = hidden // (heads if call.has(1) else heads + 2 * shared_heads)
    output, cache_dtype = Tensor(dtype, (batch, length, heads * head_size)), call.input(3).dtype or dtype
    if call.attribute("sliding_window_cache") or (call.has(3) and call.input(3).shape is None):
        return [output, Tensor(cache_dtype), Tensor(cache_dtype)]
    # The cache is either a buffer that is filled in place, or grows to the total length that the caller gives.
    kept: tuple[Size, ...] = call.shape(3)[2:] if call.has(3) else (0, head_size)
    total = call.scalar(6)
    size = call.fresh(2, Unknowable.DATA, 1) if total is None else ex.maximum(total, kept[0])
    return [output, *[Tensor(cache_dtype, (batch, shared_heads, size, kept[1]))] * 2]
