"""The sizes of the free dimensions at which a region is tried: a few small ones, at which the model can run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from onnxsim_guard.symbolic.expressions import symbol
from onnxsim_guard.symbolic.facts import Facts

Sizes = dict[str, int]

_MOST_EMPTIED = 3
_MOST_BUMPS = 8


@dataclass
class SizePicker:
    # The symbols of the model's inputs.
    inputs: list[str]
    _solved: dict[object, Sizes | None] = field(default_factory=dict)

    def trials(self, names: Collection[str], facts: Facts) -> list[Sizes]:
        """Distinct sizes, those plus one, all ones, and then each dimension empty where the model allows that."""
        found = [
            {name: sizes[name] for name in sorted(names)}
            for sizes in self._candidates(names, facts)
            if sizes is not None
        ]
        return [sizes for place, sizes in enumerate(found) if sizes not in found[:place]]

    def _candidates(self, names: Collection[str], facts: Facts) -> Iterator[Sizes | None]:
        if not names:
            yield {}
            return
        for first, step in ((2, 1), (3, 1), (1, 0)):
            yield self._pick(names, facts, first, step, ())
        emptiable = [name for name in sorted(names) if not facts.is_positive(symbol(name))][:_MOST_EMPTIED]
        for empty in dict.fromkeys([*((name,) for name in emptiable), tuple(emptiable)]) if emptiable else ():
            yield self._pick(names, facts, 2, 1, empty)

    def _pick(
        self, names: Collection[str], facts: Facts, first: int, step: int, empty: tuple[str, ...]
    ) -> Sizes | None:
        fixed = {name: 0 for name in empty if name in self.inputs}
        key = facts, facts.learnt, first, step, *fixed
        if key not in self._solved:
            wishes = {name: first + step * (place % 4) for place, name in enumerate(self.inputs)}
            self._solved[key] = facts.solve(wishes, fixed)
        solved = self._solved[key]
        if solved is None:
            return None
        others = sorted(set(names) - solved.keys())
        for bump in range(_MOST_BUMPS):
            sizes = solved | {n: 0 if n in empty else first + step * (k % 4) + bump**2 for k, n in enumerate(others)}
            if not others or facts.admits(sizes):
                return sizes
        return None
