"""Sizes for CHECK_N's free dimensions: ones at which the model runs, and other ones in each run."""

from collections.abc import Mapping
from typing import NamedTuple

from onnx import GraphProto

from onnxsim_guard.analysis.symbols import Symbols, is_placeholder
from onnxsim_guard.ir.types import Type
from onnxsim_guard.symbolic.expressions import Expr

# An input's name, and one of its axes.
Axis = tuple[str, int]
Sizes = Mapping[Axis, int]

# After this many runs the sizes repeat, so that they stay small.
_TURNS = 4
_BATCHES = (2, 1, 3, 2)
_MOST_OFFSETS = 5


class Scale(NamedTuple):
    """Sizes near `size`, which differ by multiples of `step`. With a step of 0 they are all alike."""

    size: int
    step: int


# The later ones are for models that need more than their shapes show, as behind a custom op.
SCALES = (Scale(8, 1), Scale(64, 32), Scale(8, 0), Scale(64, 0), Scale(1, 0), Scale(224, 0))


class _Free(NamedTuple):
    symbol: str
    # The same for the dimensions that the model calls by one name.
    label: str


def choose_sizes(graph: GraphProto, symbols: Symbols, given: Sizes, runs: int) -> dict[Scale, list[Sizes]]:
    """For each scale, the sizes of one run after another. `symbols` is from an analysis of this graph."""
    free = _free_axes(graph, symbols)
    fixed = {free[axis].symbol: size for axis, size in given.items() if axis in free}
    labels = list(dict.fromkeys(entry.label for entry in free.values()))
    # A name that only ever stands first is usually the batch.
    lengths = {entry.label for (_, place), entry in free.items() if place}

    def wishes(scale: Scale, turn: int) -> dict[str, int]:
        def wish(label: str) -> int:
            if label not in lengths:
                return _BATCHES[turn] if scale.step else 1
            offset = labels.index(label) % _MOST_OFFSETS
            return scale.size + scale.step * (offset + 3 * turn if scale.step == 1 else (offset + turn) % 3)

        return {entry.symbol: wish(entry.label) for entry in free.values()}

    def turns(scale: Scale) -> list[Sizes]:
        modest = wishes(scale, 0)
        least = symbols.facts.solve(modest, fixed) if free else None
        # Where the model needs much more than was wished, the least that it takes leaves one pixel or frame.
        raised = {name: least[name] for name, wish in modest.items() if least and least[name] > 2 * wish}
        found: list[Sizes] = []
        for turn in range(min(runs, _TURNS) if scale.step else 1):
            wished = wishes(scale, turn) | {name: size * (3 + turn) // 2 for name, size in raised.items()}
            sizes = least and scale.step and symbols.facts.solve(wished, fixed)
            sizes = sizes or least or wished | fixed
            found.append({axis: sizes[entry.symbol] for axis, entry in free.items()})
        return found

    return {scale: turns(scale) for scale in SCALES}


def _free_axes(graph: GraphProto, symbols: Symbols) -> dict[Axis, _Free]:
    free = {}
    for value in graph.input:
        known = symbols.inputs[value.name].shape if value.name in symbols.inputs else None
        for place, (dim, size) in enumerate(zip(Type.from_proto(value.type).shape or (), known or (), strict=False)):
            if isinstance(size, Expr):
                (symbol,) = size.symbols
                free[value.name, place] = _Free(symbol, symbol if is_placeholder(dim) else str(dim))
    return free
