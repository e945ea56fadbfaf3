"""Rules that hand an Attention the work around it: repeating heads, keeping a cache, and splitting into heads."""

import numpy as np

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import NODES, Builder, Node, Operand, Pattern, Rewritten, Value
from onnxsim_guard.passes.fusions.operands import are_same, fusion, may_need_elements
from onnxsim_guard.symbolic.expressions import Size

_REPEATED = Pattern("Reshape(copies := Expand(apart := (Reshape | Unsqueeze)(shared, _), target), _)")


def without_repeats(op: Builder, node: Node, k: Value | str, v: Value) -> tuple[Operand, Operand, int | None]:
    """The keys and values before each of their heads was repeated for a group of queries, and how many those are."""
    keys, values = (_shared_heads(op, node, each) if isinstance(each, Value) else None for each in (k, v))
    return (keys[0], values[0], keys[1]) if keys and values and keys[1] == values[1] else (k, v, None)


def _shared_heads(op: Builder, node: Node, repeated: Value) -> tuple[Operand, int] | None:
    match = next(_REPEATED.matches(op.graph, repeated), None)
    if not match or [value.rank for value in (match["shared"], match["copies"], repeated)] != [4, 5, 4]:
        return None
    given, (batch, every, *rest) = match["shared"].sizes, repeated.sizes or ()
    heads, times = match["copies"].sizes[1:3]
    if not (isinstance(heads, int) and heads and heads * times == every):
        return None
    wanted, target = (batch, heads, times, *rest), op.graph.evaluator.symbolic(match["target"]).elements
    # An Expand that went past its target would leave the Reshape with too many elements.
    is_grouped = are_same(node, match["copies"].sizes, wanted) or are_same(node, target, wanted)
    if not is_grouped or not are_same(node, match["apart"].sizes, (*given[:2], 1, *given[2:])):
        return None
    op.rely_on(*match[NODES])
    if are_same(node, given, (batch, heads, *rest)):
        return match["shared"], heads
    if match["target"].type.static != (5,):
        return None
    return op.Expand(match["shared"], op.Gather(match["target"], np.array([0, 1, 3, 4], np.int64))), heads


def guarded(op: Builder, y: str, v: Operand, heads: Size = 1, shared: int | None = None) -> str:
    """What PyTorch gets by setting weights that are NaN to 0: zeros, or NaN where the values are not finite."""
    mean = op.ReduceMean(v, axes=[-2])
    zeros = op.Sub(mean, mean)
    if isinstance(heads, int) and shared and 1 < shared < heads:
        zeros = op.Gather(zeros, np.arange(heads, dtype=np.int64) // (heads // shared), axis=1)
    return op.Where(op.IsNaN(y), zeros, y)


def _is_plain(node: Node) -> bool:
    """With its heads apart, a mask at most, and one result."""
    return len(node.outputs) == 1 and node.output.rank == 4 and not any(node.inputs[4:])


@fusion("Attention", "Attention(q, k, v, *rest)")
def share_attention_heads(op: Builder, node: Node, q: Value, k: Value, v: Value, rest: list[Operand]) -> Rewritten:
    keys, values, shared = without_repeats(op, node, k, v)
    is_counted = op.graph.setting(node, "kv_num_heads") is not None
    return op.copy(node, q, keys, values, *rest)[0] if shared and _is_plain(node) and not is_counted else None


@fusion("Attention", """
    keys   = Concat(past_k, k, axis=2) | Concat(past_k, k, axis=-2)
    values = Concat(past_v, v, axis=2) | Concat(past_v, v, axis=-2)
    y      = Attention(q, keys, values, ..., is_causal=0)
""", shares=True)  # fmt: skip
def fuse_attention_cache(
    op: Builder, node: Node, q: Value, keys: Value, past_k: Value, k: Value, values: Value, past_v: Value, v: Value
) -> Rewritten:
    """A causal mask would move with the cache, and only the past may be empty."""
    if not (_is_plain(node) and q.rank == k.rank == v.rank == 4 and keys is not values):
        return None
    is_read_before = any(reader.order < node.order for joined in (keys, values) for reader in joined.consumers)
    length, added, v_added = ((value.sizes or ())[2] for value in (q, k, v))
    is_filled = node.facts.is_positive(added) or node.facts.are_equal(added, length)
    is_read_twice = {keys, values} & {q, *node.reads[3:]}
    if is_read_before or is_read_twice or not is_filled or not node.facts.are_equal(added, v_added):
        return None
    settings = scopes.attribute_values(node.proto)
    results = op.node_with(3, "Attention", q, k, v, node.optional(3), past_k, past_v, **settings)
    return dict(zip((node.output, keys, values), results, strict=True))


@fusion("Attention", """
    q_heads = Transpose(Reshape(q, _), perm=[0, 2, 1, 3])
    k_heads = Transpose(Reshape(k, _), perm=[0, 2, 1, 3])
    v_heads = Transpose(Reshape(v, _), perm=[0, 2, 1, 3])
    y       = Attention(q_heads, k_heads, v_heads, ...)
    guard   = ReduceMean(v_heads, axes=[-2], keepdims=1)
    joined  = Reshape(Transpose(Where(IsNaN(y), Sub(guard, guard), y) | y, perm=[0, 2, 1, 3]), _)
""")  # fmt: skip
def fuse_attention_heads(
    op: Builder,
    node: Node,
    y: Value,
    q: Value,
    k: Value,
    v: Value,
    q_heads: Value,
    k_heads: Value,
    v_heads: Value,
    guard: Value | None,
) -> Rewritten:
    """Attention splits [batch, length, hidden] into heads, and joins them again."""
    pairs = (q, q_heads), (k, k_heads), (v, v_heads), (node.output, y)
    if not y.producer or not _is_plain(y.producer) or not all(_is_split(node, *pair) for pair in pairs):
        return None
    heads, shared = ((value.sizes or ())[1] for value in (q_heads, k_heads))
    counts = [size for value in (q_heads, k_heads) for size in (value.sizes or ())[::2]]
    if (guard and heads != shared) or not may_need_elements(op, node, counts, "Attention"):
        return None
    (joined,) = op.copy(y.producer, q, k, v, *y.producer.inputs[3:], q_num_heads=heads, kv_num_heads=shared)
    return guarded(op, joined, v) if guard else joined


def _is_split(node: Node, joined: Value, apart: Value) -> bool:
    if joined.rank != 3 or apart.rank != 4:
        return False
    batch, heads, length, width = apart.sizes or ()
    given = joined.sizes or ()
    is_fixed = isinstance(heads, int) and isinstance(width, int) and given[2] == heads * width
    # Neither may be 0, so the number of elements settles the other.
    return is_fixed and (node.facts.are_equal(given[0], batch) or node.facts.are_equal(given[1], length))


RULES = [share_attention_heads, fuse_attention_cache, fuse_attention_heads]
