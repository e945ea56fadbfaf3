"""Sizes for free dimensions, at which the model can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onnxsim_guard.gate.probes import ENDLESS
from onnxsim_guard.symbolic.expressions import Expr, evaluate, symbol
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.solving import MOST_WORK

Sizes = dict[str, int]

_MOST_EMPTIED = 3
_MOST_BUMPS = 8
_MOST_SET_TO_ONE = 8
# Only the first sizes are worth a long search.
_SOME_WORK = MOST_WORK // 200
_MOST_LENGTHS = 3
# An axis may be a small share of its symbol, as after some strides.
_MOST_DOUBLINGS = 10


@dataclass
class SizePicker:
    # The symbols of the model's inputs.
    inputs: Sequence[str]
    _solved: dict[object, Sizes | None] = field(default_factory=dict)

    def for_region(self, axes: Sequence[Expr], lengths: Sequence[int], facts: Facts) -> list[Sizes]:
        """Small sizes, ones, empty dimensions, and sizes that take the free `axes` past each of the `lengths`."""
        names = sorted({name for axis in axes for name in axis.symbols})
        found = (sizes for sizes in self._candidates(names, axes, lengths, facts) if sizes is not None)
        return [dict(pairs) for pairs in dict.fromkeys(tuple((name, s[name]) for name in names) for s in found)]

    def last_resorts(self, names: list[str], facts: Facts) -> list[Sizes]:
        """For nodes that need sizes to be equal, or one of them to be 1, where no fact says so."""
        if len(names) < 2 or (equal := self._pick(names, facts, 3, 0)) is None:
            return []
        chosen = names[:_MOST_SET_TO_ONE]
        kin = ([other for other in equal if name in (other, facts.namesakes.get(other))] for name in chosen)
        found = filter(facts.admits, [equal, *(equal | dict.fromkeys(group, 1) for group in kin)])
        return [{name: sizes[name] for name in names} for sizes in found]

    def _candidates(
        self, names: list[str], axes: Sequence[Expr], lengths: Sequence[int], facts: Facts
    ) -> Iterator[Sizes | None]:
        if not names:
            yield {}
            return
        # After some strides, a small size leaves axes of 1, on which most ops do nothing.
        first = _reaching(2, axes)
        least = self._pick(names, facts, first, first // 2, most_work=MOST_WORK)
        yield _without_excess(least, axes, 2, facts)
        # Where the model needs a multiple of some window, this gives two of them. These sizes fall; the others rise.
        longest = max(least[name] for name in names) if least else 0
        yield (larger := self._pick(names, facts, 2 * longest if longest > 5 else 5, -1))
        # What one branch needs may hold a size down that the other leaves free.
        if larger and (held := next((name for name in names if larger[name] < 2), None)):
            yield freed if facts.admits(freed := larger | {held: 4}) else None
        yield self._pick(names, facts, 1, 0)
        emptiable = [name for name in names if not facts.is_positive(symbol(name))][:_MOST_EMPTIED]
        for empty in dict.fromkeys([*((name,) for name in emptiable), tuple(emptiable)]) if emptiable else ():
            yield self._pick(names, facts, 2, 1, empty)
        for length in (*(length + 1 for length in lengths[:1]), *(2 * length for length in lengths[:_MOST_LENGTHS])):
            wish = min(_reaching(length, axes), ENDLESS - 1)
            past = self._pick(names, facts, wish, wish if 4 * wish < ENDLESS else 0)
            yield _without_excess(past, axes, length, facts)

    def _pick(
        self,
        names: list[str],
        facts: Facts,
        first: int,
        step: int,
        empty: tuple[str, ...] = (),
        most_work: int = _SOME_WORK,
    ) -> Sizes | None:
        fixed = {name: 0 for name in empty if name in self.inputs}
        key = facts, facts.learnt, first, step, most_work, *fixed
        if key not in self._solved:
            wishes = {name: first + _offset(place, step) for place, name in enumerate(self.inputs)}
            if step > 0:  # Axes with one name are usually equal. The falling sizes try them apart.
                wishes = {name: wishes.get(facts.namesakes.get(name, name), wish) for name, wish in wishes.items()}
            self._solved[key] = facts.solve(wishes, fixed, most_work)
        if (solved := self._solved[key]) is None:
            return None
        others = [name for name in names if name not in solved]
        for bump in range(_MOST_BUMPS):
            sizes = solved | {n: 0 if n in empty else first + _offset(k, step) + bump**2 for k, n in enumerate(others)}
            if not others or facts.admits(sizes):
                return sizes
        return _completed(solved | dict.fromkeys(set(empty) - solved.keys(), 0), others, first, facts)


def _without_excess(sizes: Sizes | None, axes: Sequence[Expr], length: int, facts: Facts) -> Sizes | None:
    """An image must be large for its strided axes to reach `length`. Its batch need not grow along."""
    if sizes is None or _reaching(length, axes) == length:
        return sizes
    strided = {name for axis in axes for name in axis.symbols if axis != symbol(name)}
    plain = sorted({name for axis in axes for name in axis.symbols} - strided)
    smaller = sizes | {name: min(sizes[name], length + place) for place, name in enumerate(plain)}
    return smaller if smaller != sizes and facts.admits(smaller) else sizes


def _completed(sizes: Sizes, others: list[str], wish: int, facts: Facts) -> Sizes | None:
    """Each of the `others` in turn takes a size that some requirement ties it to, or else the wish, or 1."""
    for name in (name for name in others if name not in sizes):
        sides = (side for each in facts.requirements if name in each.symbols for side in (each.left, each.right))
        try:
            tied = [evaluate(side, sizes) for side in sides if isinstance(side, Expr) and side.symbols <= sizes.keys()]
        except ArithmeticError:
            return None
        fitting = (sizes | {name: size} for size in dict.fromkeys([*tied, wish, 1]) if size >= 0)
        if not (sizes := next(filter(facts.admits, fitting), {})):
            return None
    return sizes if facts.admits(sizes) else None


def _offset(place: int, step: int) -> int:
    """The two periods differ, so that sizes that are equal one way are not so the other way."""
    return step * (place % 4) if step >= 0 else 4 - place % 5


def _reaching(length: int, axes: Sequence[Expr]) -> int:
    """A size for every symbol, at which each axis that can be is at least this long."""
    wishes = [length << doublings for doublings in range(_MOST_DOUBLINGS)]

    def least_for(axis: Expr) -> int:
        try:
            return next(
                (wish for wish in wishes if evaluate(axis, dict.fromkeys(axis.symbols, wish)) >= length), length
            )
        except ZeroDivisionError:
            return length

    return max(map(least_for, axes), default=length)
