"""Rules for ScatterND and GatherND whose indices only count, as `x[:] = y` and `x[rows, columns]` are exported."""

import math

import numpy as np

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule

_OVERWRITING = (None, "none")


@rule("ScatterND(x, indices, updates, reduction=reduction)")
def drop_full_scatter(op: Builder, x: Value, indices: Value, updates: Value, reduction: str | None) -> Rewritten:
    """The indices list each place of the leading axes, in order."""
    listed = indices.type.static
    if reduction not in _OVERWRITING or not indices.constant or not listed or x.sizes is None:
        return None
    count, depth = math.prod(listed[:-1]), listed[-1]
    leading = tuple(size for size in x.sizes[:depth] if isinstance(size, int))
    if not 0 < len(leading) == depth or not 0 < count == math.prod(leading):
        return None
    places = op.graph.evaluator.probe(indices) if listed[:-1] == leading or x.type.elements else None
    if places is None:
        return None
    places = np.where(places < 0, places + leading, places).reshape(count, depth)
    if not np.array_equal(places.T, np.indices(leading).reshape(depth, count)):
        return None
    return updates if listed[:-1] == leading else op.Reshape(updates, np.array(x.sizes, np.int64))


@rule("ScatterND(x, rows := (Reshape | Unsqueeze)(Range(0, _, 1), ...), updates, reduction=reduction)", shares=True)
def drop_scatter_over_range(
    op: Builder, node: Node, x: Value, rows: Value, updates: Value, reduction: str
) -> Rewritten:
    if reduction not in _OVERWRITING or not x.sizes or not rows.sizes or rows.sizes[1:] != (1,):
        return None
    return updates if node.facts.are_equal(rows.sizes[0], x.sizes[0]) else None


@rule("""
    down   = Unsqueeze(rows := Range(0, _, 1), ...)
    across = Unsqueeze(columns, ...)
    grid   = Concat(Unsqueeze(Expand(down, _), ...), Unsqueeze(Expand(across, _), ...), axis=axis)
    y      = GatherND(x, grid, batch_dims=0)
""", shares=True)  # fmt: skip
def gather_rows_then_columns(
    op: Builder, node: Node, x: Value, grid: Value, down: Value, rows: Value, across: Value, columns: Value, axis: int
) -> Rewritten:
    """Every pair of a row and a column needs no list of the pairs."""
    rank = down.rank or 0
    if not (grid.only_reader and columns.rank == 1 and across.rank == rank == (grid.rank or 0) - 1):
        return None
    first, second = ([at for at, size in enumerate(value.sizes or ()) if size != 1] for value in (down, across))
    if axis not in (-1, rank) or not len(first) == len(second) == 1 or first >= second:
        return None
    pairs = [a if b == 1 else b for a, b in zip(down.sizes or (), across.sizes or (), strict=True)]
    if not all(map(node.facts.are_equal, grid.sizes or (), (*pairs, 2))):
        return None
    counts = [*(rows.sizes or ()), *(columns.sizes or ())]
    if not all(map(node.facts.is_positive, counts)):  # With no pair at all, the other list may be out of range.
        return None
    picked, added = op.Gather(op.Gather(x, rows), columns, axis=1), sorted(set(range(rank)) - {*first, *second})
    return op.Unsqueeze(picked, axes=added) if added else picked


RULES = [drop_full_scatter, drop_scatter_over_range, gather_rows_then_columns]
