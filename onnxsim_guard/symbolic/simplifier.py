"""The shortest form of a size, given bounds and equalities."""

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.bounds import Bounds
from onnxsim_guard.symbolic.expressions import Atom, Expr, Kind, Size

_ROUNDS = 6


class Simplifier:
    def __init__(self, bounds: Bounds, equals: dict[Atom, Size], multiples: dict[Atom, tuple[int, Size]]) -> None:
        self.bounds = bounds
        self.equals = equals
        # What a number times the atom equals: 2*(n//2) is n, once n is known to be even.
        self.multiples = multiples
        self._simplest: dict[Expr, Size] = {}

    def copy(self) -> "Simplifier":
        """The two share what either works out, until it is invalidated."""
        twin = Simplifier(self.bounds.copy(), dict(self.equals), dict(self.multiples))
        twin._simplest = self._simplest
        return twin

    def invalidate(self) -> None:
        self._simplest = {}

    def simplify(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        simplest = self._simplest.get(size)
        if simplest is None:
            # Entered first, so that equalities that lead back here end.
            simplest = self._simplest[size] = size
            for _ in range(_ROUNDS):
                before, simplest = simplest, self._one_round(simplest)
                if simplest == before:
                    break
            simplest = self._simplest[size] = simplest if ex.weight(simplest) <= ex.WEIGHT_LIMIT else size
        return simplest

    def _one_round(self, size: Size) -> Size:
        atom = ex.as_atom(size)
        size = self._atom(atom) if atom else ex.map_atoms(size, self._simplest_of)
        if isinstance(size, int):
            return size
        size = _shortest_form(size)
        if self.multiples:
            size = sum(self._term(*term) for term in ex.terms_of(size))
        low, high = self.bounds.interval(size)
        return int(low) if low == high else size

    def _simplest_of(self, atom: Atom) -> Size:
        return self.simplify(ex.from_atom(atom))

    def _term(self, monomial: ex.Monomial, factor: int) -> Size:
        term = ex.from_terms([(monomial, factor)])
        for atom in monomial:
            if atom in self.multiples and factor % self.multiples[atom][0] == 0:
                number, multiple = self.multiples[atom]
                return ex.cancel(term, (atom,), number) * multiple
        return term

    def _atom(self, atom: Atom) -> Size:
        if atom in self.equals:
            return self.simplify(self._last_equal(atom))
        if atom.kind is Kind.SYMBOL:
            return ex.from_atom(atom)
        operands = [self.simplify(operand) for operand in atom.operands]
        is_nonnegative = self.bounds.is_nonnegative
        if atom.kind is Kind.MIN and 1 in operands:
            operands = list(map(self._without_echoes, operands))
        if atom.kind in (Kind.MIN, Kind.MAX):
            return ex.extremum(atom.kind, operands, is_nonnegative)
        if atom.kind is Kind.QUOTIENT and operands[1] == 0:
            return ex.from_atom(atom)  # It comes from a node that cannot run, given these facts.
        if atom.kind is Kind.SELECT and is_nonnegative(operands[0] - 1):
            return operands[1]
        if atom.kind is Kind.BROADCAST:
            if all(is_nonnegative(operand - 1) for operand in operands):
                return ex.extremum(Kind.MAX, operands, is_nonnegative)
            operands = [operand for operand in operands if self.is_never_one(operand)][:1] or operands
        return ex.BUILDERS[atom.kind](*operands)

    def _without_echoes(self, size: Size) -> Size:
        """In a minimum with 1, `n + 2*min(n, 1)` is as good as n: they are 0 together.

        A decoder that appends its last step gives such a size, which would otherwise double with each step.
        """
        for atom in size.atoms if isinstance(size, Expr) else ():
            if atom.kind is Kind.MIN and 1 in atom.operands and isinstance(size, Expr):
                factor, echo = ex.linear_factor(size, atom), ex.from_atom(atom)
                rest = size - factor * echo
                if factor > 0 and self.bounds.is_nonnegative(echo) and self.bounds.is_nonnegative(rest - echo):
                    size = rest
        return size

    def _last_equal(self, atom: Atom) -> Size:
        """Hundreds of inputs may each equal the next, which is too deep for recursion."""
        chain = {atom: None}
        while (following := ex.as_atom(self.equals[atom])) in self.equals and following not in chain:
            assert following is not None
            atom, chain[following] = following, None
        self.equals.update(dict.fromkeys(chain, self.equals[atom]))
        return self.equals[atom]

    def is_never_one(self, size: Size) -> bool:
        if isinstance(size, int):
            return size != 1
        return (ex.constant_of(size) - 1) % ex.stride_of(size) != 0 or self.bounds.is_nonnegative(size - 2)


@ex.cached
def _shortest_form(size: Expr) -> Size:
    return min(size, _with_minima_only(size), key=ex.weight)


def _with_minima_only(size: Expr) -> Size:
    """A form in which the pieces of a cut add up: `min(n, 3) + max(n - 3, 0)` is n."""

    def as_minimum(atom: Atom) -> Size:
        if atom.kind not in (Kind.MIN, Kind.MAX) or len(atom.operands) != 2:
            return ex.from_atom(atom)
        first, second = atom.operands
        excess = ex.from_terms(term for term in ex.terms_of(first - second) if term[1] > 0)
        least = first - excess + ex.minimum(excess, excess - first + second)
        return least if atom.kind is Kind.MIN else first + second - least

    extrema = sum(atom.kind in (Kind.MIN, Kind.MAX) for atom in size.atoms)
    return ex.map_atoms(size, as_minimum) if extrema > 1 and len(size.terms) > 1 else size
