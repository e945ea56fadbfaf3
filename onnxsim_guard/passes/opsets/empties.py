"""Where a Reshape without allowzero differs from one with it: a 0 in its target copies a size."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onnxsim_guard.passes.engine import Context, Node
from onnxsim_guard.symbolic.expressions import Size, symbols

_CACHE = re.compile("past|cache|prev|mem", re.IGNORECASE)


class Risk(NamedTuple):
    # The sizes that must not be 0.
    nonzero: list[Size]
    # An axis of the target that is better spelt otherwise, and the number for it.
    edit: tuple[int, int] | None = None


def risk_of(context: Context, reshape: Node) -> Risk:
    """A -1 is right for one size that is 0, if no other is. It goes to the one that is most likely to be."""
    given, sizes, facts = reshape.input(0).sizes or (), reshape.output.sizes, reshape.facts
    wanted = context.graph.evaluator.symbolic(reshape.input(1)).elements or [None]
    if -1 in wanted:
        return _beside_inferred(reshape, wanted)
    if None in wanted or sizes is None:  # A target that holds a 0 fits only an empty input.
        return Risk([size for size in given if not facts.is_positive(size)])
    open_ = [axis for axis, size in enumerate(sizes) if not facts.is_positive(size)]
    moved = [axis for axis in open_ if axis >= len(given) or not facts.are_equal(sizes[axis], given[axis])]
    likely = [axis for axis in moved if len(open_) == 1 or _is_often_empty(context, reshape, sizes[axis])]
    if not likely or not all(facts.at_most(0, size) for size in wanted if size is not None):
        return Risk([sizes[axis] for axis in moved])
    chosen = max(likely, key=lambda axis: _is_named_a_cache(sizes[axis]))
    return Risk([sizes[axis] for axis in open_ if axis != chosen], (chosen, -1))


def _beside_inferred(reshape: Node, wanted: Sequence[Size | None]) -> Risk:
    """With allowzero, onnxruntime takes a 0 beside a -1. Without, that only works once the -1 is a number."""
    given, facts = reshape.input(0).sizes or (), reshape.facts
    others = [facts.simplify(size) for size in wanted if size is not None and size != -1]
    free = [Counter(size for size in sizes if not isinstance(size, int)) for sizes in (given, others)]
    doubtful = [size for size in others if not facts.is_positive(size)]
    if doubtful and given and None not in wanted and free[0] == free[1] and 0 not in others:
        total, rest = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (given, others))
        if total and not total % rest:
            return Risk([], (wanted.index(-1), total // rest))
    return Risk(doubtful if None not in wanted else [size for size in given if not facts.is_positive(size)])


def _is_often_empty(context: Context, node: Node, size: Size) -> bool:
    """A count of detections is, and so is a cache before the first token."""
    return node.facts.has_fresh(size) or _is_named_a_cache(size) or size in context.cached(_extended_sizes)


def _is_named_a_cache(size: Size) -> bool:
    return all(map(_CACHE.search, symbols(size)))


def _extended_sizes(context: Context) -> set[Size]:
    """The lengths to which a Concat appends."""
    found: set[Size] = set()
    for node in context.graph.nodes:
        if node.op == "Concat" and node.has_input(0) and node.input(0).rank == node.output.rank:
            pairs = zip(node.input(0).sizes or (), node.output.sizes or (), strict=True)
            found.update(first for first, whole in pairs if symbols(first) < symbols(whole))
    return found
