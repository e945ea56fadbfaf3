"""Sizes as integer polynomials over atoms, in a canonical form.

Atoms and expressions are interned, so equal means identical, and hashing or comparing one costs as little as for
any object. Everything here holds for all symbols >= 0; what holds only for one model is in `facts`.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cache, lru_cache, partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

# The most terms and atoms, nested ones included, in a size that the analysis keeps. A larger one gets a fresh name.
# That bounds its depth too, and with it every recursion here.
WEIGHT_LIMIT = 96
# The most characters in a size that is saved in a model.
LONGEST_TEXT = 200
_MOST_PRODUCT_TERMS = 1024
cached = lru_cache(maxsize=1 << 14)


class Kind(IntEnum):
    SYMBOL = 0
    QUOTIENT = 1
    MIN = 2
    MAX = 3
    BROADCAST = 4
    SELECT = 5


class Atom:
    """A factor that sums and products cannot express."""

    __slots__ = ("__weakref__", "alone", "kind", "name", "operands", "order", "symbols", "weight")

    def __init__(self, kind: Kind, operands: tuple[Size, ...], name: str) -> None:
        self.kind, self.operands, self.name = kind, operands, name
        self.order: tuple[Any, ...] = (kind, name, *map(_order, operands))
        self.weight: int = 1 + sum(map(weight, operands))
        self.symbols: frozenset[str] = frozenset().union(*map(symbols, operands)) if operands else frozenset([name])
        self.alone: Expr | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _interned, (Atom, self.kind, self.operands, self.name)


class Expr:
    """A size that is not a constant. Start from `symbol`, and never build or change one directly."""

    __slots__ = ("__weakref__", "atom", "atoms", "constant", "order", "stride", "symbols", "terms", "weight")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.atoms: tuple[Atom, ...] = tuple({atom: None for monomial, _ in terms for atom in monomial})
        self.atom = self.atoms[0] if terms == ((self.atoms[:1], 1),) else None
        self.constant = 0 if terms[-1][0] else terms[-1][1]
        self.stride = math.gcd(*[factor for monomial, factor in terms if monomial])
        self.order: tuple[Any, ...] = tuple([(_monomial_order(monomial), factor) for monomial, factor in terms])
        self.weight: int = sum([_number_weight(n) + _monomial_weight(monomial) for monomial, n in terms])
        self.symbols: frozenset[str] = frozenset().union(*[atom.symbols for atom in self.atoms])

    def __reduce__(self) -> tuple[Any, ...]:
        return _interned, (Expr, self.terms)

    def __repr__(self) -> str:
        return _text(self)

    def __add__(self, other: Size) -> Size:
        return _add(self, other, 1)

    def __sub__(self, other: Size) -> Size:
        return _add(self, other, -1)

    def __rsub__(self, other: Size) -> Size:
        return _add(other, self, -1)

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    __radd__ = __add__
    __rmul__ = __mul__


Size: TypeAlias = int | Expr
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_interning = threading.RLock()


def _interned(*recipe: Any) -> Any:
    if (instance := _instances.get(recipe)) is not None:
        return instance
    with _interning:
        return _instances.setdefault(recipe, recipe[0](*recipe[1:]))


def _number_weight(number: int) -> int:
    return 1 if number.bit_length() <= 64 else WEIGHT_LIMIT + 1


@cached
def _monomial_weight(monomial: Monomial) -> int:
    return sum(atom.weight for atom in monomial)


@cached
def _monomial_order(monomial: Monomial) -> tuple[Any, ...]:
    """Highest degree first. Multiplying keeps this order, as long division needs."""
    return (-len(monomial), *[atom.order for atom in monomial])


def _order(size: Size) -> tuple[Any, ...]:
    return size.order if isinstance(size, Expr) else (((0,), size),)


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Expr) else (((), int(size)),) if size else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """The sum of terms whose monomials are sorted."""
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = [monomial for monomial, factor in sums.items() if factor]
    kept.sort(key=_monomial_order)
    if not kept or not kept[0]:
        return sums.get((), 0)
    return _of_sorted(tuple([(monomial, sums[monomial]) for monomial in kept]))


def _of_sorted(terms: Terms) -> Expr:
    expression: Expr = _interned(Expr, terms)
    return expression


def from_atom(atom: Atom) -> Expr:
    if atom.alone is None:
        atom.alone = _of_sorted((((atom,), 1),))
    return atom.alone


def as_atom(size: Size) -> Atom | None:
    """The atom, if the size is nothing else."""
    return size.atom if isinstance(size, Expr) else None


@cached
def _compound(kind: Kind, *operands: Size) -> Expr:
    return from_atom(_interned(Atom, kind, operands, ""))


def symbol(name: str) -> Expr:
    """A size >= 0. Its name can be any text, and is never parsed."""
    return from_atom(_interned(Atom, Kind.SYMBOL, (), name))


def symbols(size: Size) -> frozenset[str]:
    return size.symbols if isinstance(size, Expr) else frozenset()


def weight(size: Size) -> int:
    return size.weight if isinstance(size, Expr) else 1


def is_too_long_to_save(size: Size) -> bool:
    """A lone name never is, since the user chose it."""
    return weight(size) > 2 and len(str(size)) > LONGEST_TEXT


def constant_of(size: Size) -> int:
    """The term that has no atom."""
    return size.constant if isinstance(size, Expr) else int(size)


def stride_of(size: Size) -> int:
    """The largest number that divides every term but the constant one."""
    return size.stride if isinstance(size, Expr) else 0


@cached
def linear_factor(size: Expr, atom: Atom) -> int:
    """The number that multiplies the atom, or 0 if the atom is also part of a product."""
    found = [term for term in size.terms if atom in term[0]]
    return found[0][1] if len(found) == 1 and len(found[0][0]) == 1 else 0


@cached
def _add(left: Size, right: Size, sign: int) -> Size:
    return from_terms([*terms_of(left), *[(monomial, sign * factor) for monomial, factor in terms_of(right)]])


@cached
def _multiply(left: Size, right: Size) -> Size:
    if len(terms_of(left)) * len(terms_of(right)) > _MOST_PRODUCT_TERMS:
        raise OverflowError("the product has too many terms")
    if isinstance(left, Expr) and isinstance(right, int) and right:
        return _of_sorted(tuple([(monomial, factor * right) for monomial, factor in left.terms]))
    return from_terms(
        (tuple(sorted(first + second, key=lambda atom: atom.order)), m * n)
        for first, m in terms_of(left)
        for second, n in terms_of(right)
    )


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial that gives the dividend when multiplied by the divisor, if there is one."""
    if divisor == 0:
        return None
    lead, lead_factor = terms_of(divisor)[0]
    quotient: Size = 0
    for _ in range(WEIGHT_LIMIT):
        if dividend == 0:
            return quotient
        monomial, factor = terms_of(dividend)[0]
        rest = _without(monomial, lead)
        if rest is None or factor % lead_factor:
            return None
        step = from_terms([(rest, factor // lead_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def shared_atoms(*sizes: Size) -> Monomial:
    """The atoms that are a factor of every term."""
    monomials = [monomial for size in sizes for monomial, _ in terms_of(size)]
    atoms = dict.fromkeys(monomials[0] if monomials else ())
    return tuple(atom for atom in atoms for _ in range(min(monomial.count(atom) for monomial in monomials)))


@cached
def cancel(size: Size, atoms: Monomial, number: int = 1) -> Size:
    """Divide by atoms and a number that every term has."""
    return from_terms((_without(monomial, atoms) or (), factor // number) for monomial, factor in terms_of(size))


@cached
def _floor_divide(dividend: Size, divisor: Size) -> Size:
    """Cancelling is right wherever the divisor is not 0, and elsewhere there is no quotient."""
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by 0")
    if terms_of(divisor)[0][1] < 0:
        return -dividend // -divisor
    if isinstance(divisor, int):
        return _divide_by_number(dividend, divisor)
    number = math.gcd(stride_of(divisor), constant_of(divisor))
    multiple = exact_quotient(dividend, cancel(divisor, (), number))
    if multiple is not None:
        return multiple // number
    atoms, number = shared_atoms(dividend, divisor), math.gcd(number, stride_of(dividend), constant_of(dividend))
    if atoms or number > 1:
        return cancel(dividend, atoms, number) // cancel(divisor, atoms, number)
    return _compound(Kind.QUOTIENT, dividend, divisor)


def _divide_by_number(dividend: Size, divisor: int) -> Size:
    """Whole multiples move out. What stays has a positive first term, and a constant in range(divisor)."""
    whole = from_terms(
        (monomial, -(-factor // divisor) if monomial and factor < 0 else factor // divisor)
        for monomial, factor in terms_of(dividend)
    )
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    if rest.terms[0][1] < 0:
        return whole - (divisor - 1 - rest) // divisor
    shared = math.gcd(stride_of(rest), divisor)
    if shared > 1:
        return whole + cancel(rest, (), shared) // (divisor // shared)
    for atom in rest.atoms:
        if atom.kind in (Kind.MIN, Kind.MAX) and isinstance(offset := rest - from_atom(atom), int):
            return whole + BUILDERS[atom.kind](*[(operand + offset) // divisor for operand in atom.operands])
        if atom.kind is Kind.QUOTIENT and isinstance(atom.operands[1], int) and linear_factor(rest, atom) == 1:
            inner, by = atom.operands
            return whole + ((rest - from_atom(atom)) * by + inner) // (by * divisor)
    return whole + _compound(Kind.QUOTIENT, rest, divisor)


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


@cached
def is_plainly_nonnegative(size: Size) -> bool:
    """Whether the signs alone show it."""
    return all(factor > 0 and all(map(_is_nonnegative_atom, monomial)) for monomial, factor in terms_of(size))


def _is_nonnegative_atom(atom: Atom) -> bool:
    needed = any if atom.kind is Kind.MAX else all
    return needed(map(is_plainly_nonnegative, atom.operands))


@cached
def operands_of(kind: Kind, sizes: tuple[Size, ...]) -> tuple[Size, ...]:
    """The distinct operands of an associative operation, in canonical order."""
    found: set[Size] = set()
    for size in sizes:
        offset = 0 if kind is Kind.BROADCAST else constant_of(size)
        atom = as_atom(size - offset)
        found.update([operand + offset for operand in atom.operands] if atom and atom.kind is kind else [size])
    return tuple(sorted(found, key=_order))


def extremum(kind: Kind, sizes: Iterable[Size], is_nonnegative: Callable[[Size], bool]) -> Size:
    """The minimum or maximum, without the operands that `is_nonnegative` shows never to decide it."""
    kept = list(operands_of(kind, tuple(sizes)))
    for size in kept[:]:
        for other in kept:
            if other != size and is_nonnegative(size - other if kind is Kind.MIN else other - size):
                kept.remove(size)
                break
    return kept[0] if len(kept) == 1 else _compound(kind, *kept)


def minimum(*sizes: Size) -> Size:
    return extremum(Kind.MIN, sizes, is_plainly_nonnegative)


def maximum(*sizes: Size) -> Size:
    return extremum(Kind.MAX, sizes, is_plainly_nonnegative)


def broadcast(*sizes: Size) -> Size:
    """The size that compatible sizes broadcast to: the one that is not 1."""
    kept = [size for size in operands_of(Kind.BROADCAST, sizes) if size != 1] or [1]
    return kept[-1] if len(kept) == 1 or isinstance(kept[-1], int) else _compound(Kind.BROADCAST, *kept)


@cached
def select(condition: Size, size: Size, otherwise: Size) -> Size:
    """`size`, or `otherwise` where the condition, which is >= 0, is 0. Empty tensors take their own path in kernels."""
    size, otherwise = _chosen(condition, size, 1), _chosen(condition, otherwise, 2)
    if isinstance(condition, int) or size == otherwise or (size, otherwise) == (condition, 0):
        return size if condition else otherwise
    return _compound(Kind.SELECT, cancel(condition, (), math.gcd(*(n for _, n in condition.terms))), size, otherwise)


def _chosen(condition: Size, size: Size, position: int) -> Size:
    atom = as_atom(size)
    return atom.operands[position] if atom and atom.kind is Kind.SELECT and atom.operands[0] == condition else size


BUILDERS: dict[Kind, Callable[..., Size]] = {
    Kind.QUOTIENT: lambda dividend, divisor: dividend // divisor,
    Kind.MIN: minimum,
    Kind.MAX: maximum,
    Kind.BROADCAST: broadcast,
    Kind.SELECT: select,
}
_EVALUATORS: dict[Kind, Callable[..., int]] = {
    Kind.QUOTIENT: lambda dividend, divisor: dividend // divisor,
    Kind.MIN: min,
    Kind.MAX: max,
    Kind.BROADCAST: lambda *sizes: max(sizes) * min(*sizes, 1),
    Kind.SELECT: lambda condition, size, otherwise: size if condition else otherwise,
}


def map_atoms(size: Size, replace: Callable[[Atom], Size]) -> Size:
    """The polynomial with each of its own atoms replaced; `replace` sees to nested ones."""
    if isinstance(size, int):
        return size
    return replace(size.atom) if size.atom else _with_atoms(size, tuple(map(replace, size.atoms)))


@cached
def _with_atoms(size: Expr, sizes: tuple[Size, ...]) -> Size:
    if tuple(map(as_atom, sizes)) == size.atoms:
        return size
    replaced = dict(zip(size.atoms, sizes, strict=True))
    return sum(factor * product(map(replaced.__getitem__, monomial)) for monomial, factor in size.terms)


def substitution(values: Mapping[str, Size]) -> Callable[[Size], Size]:
    """Sizes share most of their atoms, so each is worked out once."""

    @cache
    def replace(atom: Atom) -> Size:
        if atom.symbols.isdisjoint(values.keys()):
            return from_atom(atom)
        if atom.kind is Kind.SYMBOL:
            return values[atom.name]
        return BUILDERS[atom.kind](*[map_atoms(operand, replace) for operand in atom.operands])

    return partial(map_atoms, replace=replace)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """Raises KeyError for a symbol without a value, and ZeroDivisionError where a divisor is 0."""
    return size if isinstance(size, int) else _evaluated(size, values, {})


def _evaluated(size: Expr, values: Mapping[str, int], known: dict[Atom, int]) -> int:
    total = 0
    for monomial, factor in size.terms:
        for atom in monomial:
            if not atom.operands:
                factor *= values[atom.name]
                continue
            if atom not in known:
                operands = [n if isinstance(n, int) else _evaluated(n, values, known) for n in atom.operands]
                known[atom] = _EVALUATORS[atom.kind](*operands)
            factor *= known[atom]
        total += factor
    return total


_FORMATS = {
    Kind.QUOTIENT: "{0}//{1}",
    Kind.MIN: "min({all})",
    Kind.MAX: "max({all})",
    Kind.BROADCAST: "max({all})*min({all}, 1)",
    Kind.SELECT: "({1}*min({0}, 1) + {2}*max(1 - {0}, 0))",
}


@cached
def _text(size: Expr) -> str:
    atom = as_atom(size)
    return atom.name if atom and atom.kind is Kind.SYMBOL else _sum_text(size)


def _sum_text(size: Size) -> str:
    text = ""
    for monomial, factor in sorted(terms_of(size), key=lambda term: term[1] < 0):
        # `//` binds no tighter than `*`, and less tightly than a leading minus.
        is_bare = len(monomial) == 1 and (factor == 1 or (factor == -1 and bool(text)))
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        parts += [f"({_atom_text(a)})" if a.kind is Kind.QUOTIENT and not is_bare else _atom_text(a) for a in monomial]
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[factor < 0] + "*".join(parts)
    return text or "0"


def _factor_text(size: Size) -> str:
    atom = as_atom(size)
    is_tight = atom.kind not in (Kind.QUOTIENT, Kind.BROADCAST) if atom else isinstance(size, int) and size >= 0
    return _sum_text(size) if is_tight else f"({_sum_text(size)})"


def _atom_text(atom: Atom) -> str:
    if atom.kind is Kind.SYMBOL:
        return atom.name if atom.name.isidentifier() else f"({atom.name})"
    is_fallback = atom.kind is Kind.SELECT and atom.operands[0] == atom.operands[1]
    template = "({0} + {2}*max(1 - {0}, 0))" if is_fallback else _FORMATS[atom.kind]
    return template.format(*map(_factor_text, atom.operands), all=", ".join(map(_sum_text, atom.operands)))
