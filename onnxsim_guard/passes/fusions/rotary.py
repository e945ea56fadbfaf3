"""The rule that makes RotaryEmbedding."""

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Builder, Context, Node, Refused, Rewritten, Value
from onnxsim_guard.passes.fusions.operands import fusion, ones, size_of, unfusable

_MOST_STEPS_BACK = 12
_ROW_BY_ROW = ops.UNARY | ops.RESHAPING | {"Expand", "Gather", "Mul", "Slice", "Transpose"}


@fusion("RotaryEmbedding", "Add(Mul(x, cos), Mul(Concat(Neg(high), low, axis=axis), sin))", "fuse_rope")
def fuse_rotary_embedding(
    op: Builder, node: Node, x: Value, cos: Value, sin: Value, low: Value, high: Value, axis: int
) -> Rewritten:
    """x * cos + concat(-high, low) * sin, where both halves of x are turned by the same angles."""
    sizes, made = x.sizes or (), node.output.sizes or ()
    if not (len(sizes) == len(made) == 4 and axis in (-1, 3) and isinstance(sizes[3], int)):
        return Refused("it needs 4 axes, and a fixed size for the last")
    half = sizes[3] // 2
    if not all(map(node.facts.are_equal, sizes, made)) or not _are_halves(op, x, low, high, half):
        return Refused("it does not turn the two halves of its input")
    if not all(_is_same_for_each_head(table, sizes[3]) and _repeats(op, table, half) for table in (cos, sin)):
        return Refused("its angles are not proved to be the same for each head and each half")
    return unfusable(node.output, x) or op.RotaryEmbedding(
        x, *(_cache(op, node, x, table, half) for table in (cos, sin))
    )


def _are_halves(op: Builder, x: Value, low: Value, high: Value, half: int) -> bool:
    whole = x.sizes or ()
    if not half or whole[3] != 2 * half or not low.producer or not high.producer:
        return False
    if any(part.sizes != (*whole[:3], half) for part in (low, high)):
        return False
    op.rely_on(low.producer, high.producer)
    if low.producer.op == "Split":
        return low.producer.inputs[0] is x and low.producer.outputs == [low, high]
    return _start_in(op, x, low, 2 * half) == 0 and _start_in(op, x, high, 2 * half) == half


def _start_in(op: Builder, x: Value, part: Value, length: int) -> int | None:
    node = part.made_by("Slice")
    if not node or node.input(0) is not x or (node.has_input(4) and op.graph.setting(node, "steps") != [1]):
        return None
    starts = op.graph.setting(node, "starts")
    is_on_last = starts and op.graph.setting(node, "axes") in ([-1], [3])
    return slice(starts[0], None).indices(length)[0] if is_on_last else None


def _is_same_for_each_head(table: Value, length: int) -> bool:
    sizes = table.sizes or ()
    return len(sizes) >= 2 and sizes[-1] == length and sizes[-3:-2] in ((), (1,))


def _repeating_tables(context: Context) -> dict[str, bool]:
    """Every layer asks about the same ones."""
    return {}


def _repeats(op: Builder, table: Value, half: int) -> bool:
    """Whether the second half of each row is a copy of the first."""
    axis = -1
    for _ in range(_MOST_STEPS_BACK):
        node, rank = table.producer, table.rank or 0
        if table.constant:
            known = op.context.cached(_repeating_tables)
            if table.name not in known:
                array = op.graph.evaluator.probe(table) if axis == -1 else None
                known[table.name] = array is not None and np.array_equal(array[..., :half], array[..., half:])
            return axis == -1 and known[table.name]
        if not node or not rank:
            return False
        op.rely_on(node)
        if node.op == "Concat":
            return node.inputs == [node.input(0)] * 2 and op.graph.setting(node, "axis") % rank == rank + axis
        if node.op not in _ROW_BY_ROW or not (sizes := node.input(0).sizes):
            return False
        if node.op == "Transpose":
            axis = (op.graph.setting(node, "perm") or range(rank)[::-1])[axis] - rank
        elif axis != -1 or _mixes_a_row(op, node):
            return False
        table = node.input(0)
        if sizes[axis] != 2 * half:
            return False
    return False


def _mixes_a_row(op: Builder, node: Node) -> bool:
    rank = node.input(0).rank or 1
    if node.op == "Mul":
        return node.input(1).type.elements != 1
    if node.op == "Gather":
        return bool(op.graph.setting(node, "axis") % rank == rank - 1)
    axes = op.graph.setting(node, "axes") or [-1] if node.op == "Slice" else []
    return any(axis % rank == rank - 1 for axis in axes)


def _first_half(op: Builder, table: Value, half: int) -> str:
    wave = table.made_by("Cos", "Sin")
    if wave and (angles := wave.input(0).made_by("Concat")):
        return op.node(wave.op, angles.input(0))
    return op.Slice(table, starts=[0], ends=[half], axes=[-1])


def _cache(op: Builder, node: Node, x: Value, table: Value, half: int) -> str:
    """The op takes [batch, length, half], and broadcasts nothing."""
    (batch, _, length, _), given = x.sizes or (), (1, 1, *(table.sizes or ()))[-4:]
    unsqueeze = table.made_by("Unsqueeze")
    source = unsqueeze.input(0) if unsqueeze and unsqueeze.input(0).sizes == (given[0], *given[2:]) else table
    rows = _first_half(op, source, half)
    rows = op.Squeeze(rows, axes=[1]) if source.rank == 4 else rows
    if table.rank != 2 and node.facts.are_equal(given[0], batch) and node.facts.are_equal(given[2], length):
        return rows
    lengths = ones(1) if node.facts.are_equal(given[2], length) else size_of(op, x, 2)
    return op.Expand(rows, op.Concat(size_of(op, x, 0), lengths, ones(1), axis=0))
