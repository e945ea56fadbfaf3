"""What follows from the structure of a size."""

import math
from collections.abc import Callable, Iterator

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.bounds import Bounds, outcomes
from onnxsim_guard.symbolic.expressions import Atom, Expr, Kind, Size


def consequences(size: Expr, bounds: Bounds) -> Iterator[Size]:
    """Simpler sizes that are >= 0 wherever this one is."""
    constant = ex.constant_of(size)
    if constant < 0 and len(size.terms[0][0]) > 1:
        factors = zero_cases(size - constant)
        if len(factors) > 1 and all(map(bounds.is_nonnegative, factors)):
            yield from (factor - 1 for factor in factors)
    for atom in size.atoms:
        factor = ex.linear_factor(size, atom)
        rest = size - factor * ex.from_atom(atom)
        if factor and atom.operands:
            yield from _for_operands(atom, factor, rest, bounds)
        if factor and isinstance(rest, Expr) and (most := bounds.interval(rest)[1]) < math.inf:
            yield size - rest + int(most)


def _for_operands(atom: Atom, factor: int, rest: Size, bounds: Bounds) -> Iterator[Size]:
    """From `factor*atom + rest >= 0`."""
    if atom.kind is Kind.QUOTIENT:
        dividend, divisor = atom.operands
        if isinstance(divisor, int) and isinstance(rest, int):
            yield divisor * rest + factor * (dividend if factor > 0 else dividend - divisor + 1)
        return
    cases = [rest + factor * outcome for outcome in outcomes(atom)]
    possible = [case for case in cases if not bounds.is_nonnegative(-case - 1)]
    if atom.kind is (Kind.MIN if factor > 0 else Kind.MAX):
        yield from cases
    elif len(possible) == 1:
        yield possible[0]
    if atom.kind is Kind.BROADCAST and factor > 0 and bounds.is_nonnegative(-rest - 1):
        yield from (operand - 1 for operand in atom.operands)


def zero_cases(size: Size) -> list[Size]:
    """Factors of a size, one of which is 0 wherever the size is."""
    atoms = ex.shared_atoms(size)
    rest = ex.cancel(size, atoms)
    return [*map(ex.from_atom, dict.fromkeys(atoms)), *([rest] if isinstance(rest, Expr) or rest == 0 else [])]


@ex.cached
def nested_atoms(size: Size) -> tuple[Atom, ...]:
    atoms = size.atoms if isinstance(size, Expr) else ()
    inner = [nested for atom in atoms for operand in atom.operands for nested in nested_atoms(operand)]
    return tuple(dict.fromkeys([*atoms, *inner]))


def is_one_together(left: Size, right: Size, at_most: Callable[[Size, Size], bool]) -> bool:
    """Whether either size is 1 only where the other is, as with n and min(n, 1024). Neither then stretches."""

    def deciding(size: Size) -> set[Size]:
        return {operand for operand in ex.operands_of(Kind.MIN, (size,)) if not at_most(2, operand)}

    return deciding(left) == deciding(right)
