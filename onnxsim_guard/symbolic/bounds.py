"""Proofs of inequalities between sizes. A proof may be missed; a false one is never given."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Atom, Expr, Kind, Size

# An end is an int, or infinite.
Interval = tuple[float, float]
_Directions = frozenset[tuple[ex.Monomial, bool]]

_ANY: Interval = (-math.inf, math.inf)
_HUGE = 2**128
_PROOF_DEPTH = 4
_FLOORS_TRIED = 8


@ex.cached
def _times(first: Interval, second: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in first for b in second]
    low, high = min(corners), max(corners)
    # Widened, since an int beyond the floats cannot be added to an infinity.
    return (-math.inf if low < -_HUGE else min(low, _HUGE)), (math.inf if high > _HUGE else max(high, -_HUGE))


def _quotient(lows: Sequence[float], highs: Sequence[float]) -> Interval:
    if lows[1] < 0:
        return _ANY
    least, most = max(lows[1], 1), max(highs[1], 1)

    def divide(end: float, by: float) -> float:
        return end if abs(end) == math.inf else -(end < 0) if by == math.inf else end // by

    return divide(lows[0], most if lows[0] >= 0 else least), divide(highs[0], least if highs[0] >= 0 else most)


_INTERVALS: dict[Kind, Callable[[Sequence[float], Sequence[float]], Interval]] = {
    Kind.SYMBOL: lambda lows, highs: (0, math.inf),
    Kind.QUOTIENT: _quotient,
    Kind.MIN: lambda lows, highs: (min(lows), min(highs)),
    Kind.MAX: lambda lows, highs: (max(lows), max(highs)),
    Kind.BROADCAST: lambda lows, highs: (max(lows) if min(lows) >= 1 else 0, max(highs)),
    Kind.SELECT: lambda lows, highs: (min(lows[1:]), max(highs[1:])),
}


class Bounds:
    """Known least values of polynomials, and what follows from them."""

    def __init__(self, floors: dict[Size, int] | None = None) -> None:
        # Keys have no constant term. An upper bound is a floor of the negated size.
        self.floors = floors or {}
        self._intervals: dict[Expr, Interval] = {}
        self._proofs: dict[tuple[Expr, int], bool] = {}

    def copy(self) -> "Bounds":
        """The two share what either works out, until it learns something."""
        twin = Bounds(dict(self.floors))
        twin._intervals, twin._proofs = self._intervals, self._proofs
        return twin

    def add(self, size: Size) -> None:
        """Take `size >= 0` as known."""
        constant = ex.constant_of(size)
        self.floors[size - constant] = max(-constant, self.floors.get(size - constant, -constant))
        self._intervals, self._proofs = {}, {}

    def interval(self, size: Size) -> Interval:
        if isinstance(size, int):
            return size, size
        if (known := self._intervals.get(size)) is None:
            low, high = self._of_atom(size.atom) if size.atom else self._of_terms(size)
            varying, negated = _varying_part(size)
            if varying in self.floors:
                low = max(low, size.constant + size.stride * self.floors[varying])
            if negated in self.floors:
                high = min(high, size.constant - size.stride * self.floors[negated])
            known = self._intervals[size] = low, high
        return known

    def _of_atom(self, atom: Atom) -> Interval:
        operands = [self.interval(operand) for operand in atom.operands]
        return _INTERVALS[atom.kind]([low for low, _ in operands], [high for _, high in operands])

    def _of_terms(self, size: Expr) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in size.terms:
            term: Interval = (factor, factor)
            for atom in monomial:
                term = _times(term, self.interval(ex.from_atom(atom)))
            low, high = low + term[0], high + term[1]
        return low, high

    def is_nonnegative(self, size: Size, depth: int = _PROOF_DEPTH) -> bool:
        low, high = self.interval(size)
        if low >= 0 or high < 0 or depth == 0 or isinstance(size, int):
            return low >= 0
        if (size, depth) not in self._proofs:
            proved = self._by_shifting(size) or self._by_a_floor(size) or self._by_elimination(size, depth - 1)
            self._proofs[size, depth] = proved
        return self._proofs[size, depth]

    def _by_shifting(self, size: Expr) -> bool:
        """Count each atom from its least value: `a*b - b` is `a*b` once a starts at 1."""
        if len(size.terms[0][0]) < 2:
            return False
        lows = {atom: self.interval(ex.from_atom(atom))[0] for atom in size.atoms}
        if -math.inf in lows.values():
            return False
        shifted = ex.map_atoms(size, lambda atom: ex.from_atom(atom) + int(lows[atom]))
        return all(factor > 0 for _, factor in ex.terms_of(shifted))

    def _by_a_floor(self, size: Expr) -> bool:
        directions = _directions(size)
        for known, floor in islice(reversed(self.floors.items()), _FLOORS_TRIED):
            if _is_close(_directions(known), directions) and self.interval(size - (known - floor))[0] >= 0:
                return True
        return False

    def _by_elimination(self, size: Expr, depth: int) -> bool:
        """Replace the largest compound atom by what bounds it."""
        if (chosen := _largest_compound(size)) is None:
            return False
        atom, factor, rest = chosen
        if atom.kind is not Kind.QUOTIENT:
            needed = all if _needs_every_case(size, atom) else any
            return needed(self.is_nonnegative(rest + factor * operand, depth) for operand in outcomes(atom))
        dividend, divisor = atom.operands
        if not isinstance(divisor, int):
            return False
        multiple = dividend - (divisor - 1) if factor > 0 else dividend
        return self.is_nonnegative(divisor * rest + factor * multiple + divisor - 1, depth)


@ex.cached
def _varying_part(size: Expr) -> tuple[Size, Size]:
    """As the floors are keyed, with either sign."""
    varying = ex.cancel(size - size.constant, (), size.stride)
    return varying, -varying


@ex.cached
def _largest_compound(size: Expr) -> tuple[Atom, int, Size] | None:
    """With its factor, and the rest of the size."""
    compound = [atom for atom in size.atoms if atom.operands and ex.linear_factor(size, atom)]
    if not compound:
        return None
    # A case split that needs every case loses nothing, so it goes before one that picks a case.
    atom = max(compound, key=lambda atom: (_needs_every_case(size, atom), atom.weight))
    factor = ex.linear_factor(size, atom)
    return atom, factor, size - factor * ex.from_atom(atom)


@ex.cached
def _directions(size: Size) -> _Directions:
    return frozenset((monomial, factor > 0) for monomial, factor in ex.terms_of(size) if monomial)


def _is_close(known: _Directions, wanted: _Directions) -> bool:
    """Whether a floor is worth trying. One for a single term is already part of every interval."""
    return len(known) > 1 and (known <= wanted or wanted <= known)


def _needs_every_case(size: Expr, atom: Atom) -> bool:
    one_is_enough = Kind.MAX if ex.linear_factor(size, atom) > 0 else Kind.MIN
    return atom.kind not in (one_is_enough, Kind.QUOTIENT)


def outcomes(atom: Atom) -> tuple[Size, ...]:
    """The sizes, one of which an atom other than a symbol or a quotient equals."""
    return atom.operands[1:] if atom.kind is Kind.SELECT else atom.operands
