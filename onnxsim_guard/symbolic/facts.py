"""What is known about the symbols of one model.

A fact is something without which the model would not run in onnxruntime. So every conclusion holds at each size at
which the model runs, and says nothing about the others.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic import namesakes, solving
from onnxsim_guard.symbolic.bounds import Bounds
from onnxsim_guard.symbolic.consequences import consequences, is_one_together, nested_atoms, zero_cases
from onnxsim_guard.symbolic.expressions import Atom, Expr, Kind, Size
from onnxsim_guard.symbolic.floats import FloatLimits
from onnxsim_guard.symbolic.fresh import FreshNames, SymbolOrigin, Unknowable
from onnxsim_guard.symbolic.simplifier import Simplifier
from onnxsim_guard.symbolic.solving import Relation, Requirement

_CONSEQUENCE_DEPTH = 4
_MOST_SELECTS = 6
# Each case copies the facts, so a model gets only so many. Past them, sizes stay right but grow longer.
_MOST_CASES = 500


class ContradictionError(ValueError):
    """No size meets the requirement, so the node that has it never runs."""


class Facts:
    """`names` are the inputs' symbols, then any other name to keep clear of. Of two equal symbols, the first stays.

    Facts that take hints are for saving shapes, and prove nothing.
    """

    def __init__(self, names: Iterable[str] = (), *, takes_hints: bool = False) -> None:
        self.takes_hints = takes_hints
        self.floats = FloatLimits()
        # For a symbol, an earlier one that is likely to equal it. It steers `solve`, and nothing else.
        self.namesakes: Mapping[str, str] = {}
        self._positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
        self._fresh = FreshNames(self._positions)
        self.scope: Hashable = None
        self._is_hypothesis = False
        self._cases_left = [_MOST_CASES]  # Shared with the children.
        self._disputed_values: set[str] = set()
        self._start(Simplifier(Bounds(), {}, {}))
        # Goes up with each new fact. If a sweep changed it, another may find shorter sizes.
        self.learnt = 0

    def _start(self, simplifier: Simplifier) -> None:
        self._simplifier, self._bounds = simplifier, simplifier.bounds
        self.requirements: dict[Requirement, None] = {}
        # Results that follow from the present facts; emptied when there is a new one.
        self.memo: dict[Hashable, Any] = {}

    def child(self, scope: Hashable = None, earlier: "Facts | None" = None) -> "Facts":
        """For a body, which may never run: nothing learnt there comes back.

        Each call of a function needs a `scope` of its own, since its values have the same names every time.
        `earlier` is the same body's child from the last sweep, whose lessons the new one starts with.
        """
        child = copy.copy(self)
        child._start(self._simplifier.copy())
        child.scope = self.scope if scope is None else (self.scope, scope)
        child.floats = FloatLimits(self.floats)
        child.learn(earlier.requirements if earlier else ())
        return child

    def learn(self, requirements: Iterable[Requirement]) -> None:
        with contextlib.suppress(ContradictionError):
            for left, relation, right, is_soft in requirements:
                if not is_soft:
                    _TEACHERS[relation](self, left, right)

    def about_inputs(self) -> list[Requirement]:
        """A bound on an input may have been learnt by way of a fresh symbol, so that no requirement states it."""
        bounds = [Requirement(floor, Relation.AT_MOST, size) for size, floor in self._bounds.floors.items()]
        return [each for each in (*self.requirements, *bounds) if not any(map(self.is_fresh, each.symbols))]

    def fresh(self, key: Hashable, reason: Unknowable = Unknowable.DATA, stem: str = "size") -> Expr:
        """The symbol for a size that no expression gives. `key` is the value's name and the axis."""
        return ex.symbol(self._fresh.name_for(key, self.scope, reason, stem))

    def is_fresh(self, name: str) -> bool:
        return name in self._fresh.origins

    def origin(self, name: str) -> SymbolOrigin:
        return self._fresh.origins[name]

    def has_fresh(self, size: Size) -> bool:
        return any(map(self.is_fresh, ex.symbols(size)))

    def mark_disputed(self, value: str) -> None:
        self._disputed_values.add(value)

    def is_disputed(self, value: str) -> bool:
        """Whether ONNX's inference may be wrong about the node that makes this value."""
        return value in self._disputed_values

    def forget_fresh(self) -> None:
        """Drop all that is tied to the names of values. What is known about the inputs stays."""
        floors, equals, multiples = self._bounds.floors, self._simplifier.equals, self._simplifier.multiples
        requirements = [each for each in self.requirements if not any(map(self.is_fresh, each.symbols))]
        self._start(
            Simplifier(
                Bounds({size: floor for size, floor in floors.items() if not self.has_fresh(size)}),
                {atom: size for atom, size in equals.items() if not self.has_fresh(ex.from_atom(atom))},
                {atom: pair for atom, pair in multiples.items() if not self.has_fresh(ex.from_atom(atom))},
            )
        )
        self.requirements = dict.fromkeys(requirements)
        self.floats.forget_tensors()
        self._fresh, self._disputed_values, self._cases_left = FreshNames(self._positions), set(), [_MOST_CASES]

    def simplify(self, size: Size) -> Size:
        return self._simplifier.simplify(size)

    def at_most(self, left: Size, right: Size) -> bool:
        """True if proved; False says nothing."""
        return self._bounds.is_nonnegative(self.simplify(right - left))

    def is_positive(self, size: Size) -> bool:
        return self.at_most(1, size)

    def are_equal(self, left: Size, right: Size) -> bool:
        return left == right or (self.at_most(left, right) and self.at_most(right, left))

    def differ(self, left: Size, right: Size) -> bool:
        gap = self.simplify(left - right)
        return self._simplifier.is_never_one(gap + 1) or self.is_positive(-gap)

    def require_at_most(self, left: Size, right: Size) -> None:
        if not self.at_most(left, right) and self._record(left, Relation.AT_MOST, right):
            self._rule_out_zeros(right - left, lambda case: case.require_at_most(left, right))
            self._assume(right - left)

    def require_equal(self, left: Size, right: Size) -> Size:
        """Learn that two sizes are equal, and return the simpler."""
        if left == right:
            return left
        if self.simplify(left - right) != 0 and self._record(left, Relation.EQUAL, right):
            self._rule_out_zeros(left - right, lambda case: case.require_equal(left, right))
            if self.differ(left, right):
                raise ContradictionError(f"{left} is never {right}")
            gap = self._without_positive_factors(self.simplify(left - right))
            self._assume(gap)
            self._assume(-gap)
            # Atom by atom: as a whole, the gap now simplifies to 0.
            gap = ex.map_atoms(gap, lambda atom: self.simplify(ex.from_atom(atom)))
            self._eliminate(self._without_positive_factors(gap))
        return min(self.simplify(left), self.simplify(right), key=lambda size: (self.has_fresh(size), ex.weight(size)))

    def broadcast(self, left: Size, right: Size) -> Size:
        """Learn that two sizes broadcast, and return the result."""
        if left == right or right == 1:
            return left
        if left == 1:
            return right
        self._rule_out_zeros(left - right, lambda case: case.broadcast(left, right))
        left, right = self.simplify(left), self.simplify(right)
        rigid = [size for size in (left, right) if self._simplifier.is_never_one(size)]
        if len(rigid) == 2 or is_one_together(left, right, self.at_most):
            return self.require_equal(left, right)
        if 1 not in (left, right) and self._record(left, Relation.BROADCASTS, right) and rigid:
            other = left + right - rigid[0]
            if self.differ(other, rigid[0]):
                self.require_equal(other, 1)
            elif self.is_positive(rigid[0]):
                self._assume(other - 1)
        return self.simplify(rigid[0] if rigid else ex.broadcast(left, right))

    def select(self, condition: Size, size: Size, otherwise: Size, given: Callable[["Facts"], object]) -> Size:
        """`size`, or `otherwise` where the condition is 0. `given` states what the node requires in any case."""
        if size == otherwise or self.is_positive(condition):
            return size
        cases = self._surviving_cases(self.simplify(condition), given)
        if self._cases_left[0] > 0 and all(case.are_equal(size, otherwise) for case in cases):
            return size
        return self.simplify(ex.select(condition, size, otherwise))

    def prefer(self, left: Size, relation: Relation, right: Size) -> None:
        """Have `solve` aim for something that the model is likely to need, but that is not proved."""
        if isinstance(left - right, Expr):
            self.requirements[Requirement(left, relation, right, is_soft=True)] = None

    def prefer_to_run(self, body: "Facts") -> None:
        """Have `solve` aim for sizes at which a child's body can run too."""
        for left, relation, right, _ in body.requirements:
            self.prefer(left, relation, right)

    def solve(
        self, wishes: Mapping[str, int], fixed: Mapping[str, int], most_work: int = solving.MOST_WORK
    ) -> dict[str, int] | None:
        """Sizes near the wishes that meet every requirement on the inputs, or None if none were found.

        Earlier wishes give way later. The result also has the symbols that only a requirement names.
        Namesakes come out equal, unless they are wished or fixed apart, or the model needs them apart.
        """
        usable = tuple(self.about_inputs())
        names = {name for requirement in usable for name in requirement.symbols}
        least = {name: int(self._bounds.interval(ex.symbol(name))[0]) for name in names}
        formulas = {name: size for name in names if (size := self.simplify(ex.symbol(name))) != ex.symbol(name)}
        needed = tuple(requirement for requirement in usable if not requirement.is_soft)
        # A size of 0 is the last resort, since a run on empty tensors says little.
        attempts = dict.fromkeys([(usable, False), (needed, False), (needed, True)])
        problems = [
            solving.Problem(each, wishes, fixed, least, formulas, allow_zero, most_work)
            for each, allow_zero in attempts
        ]
        tied = (namesakes.solve(problem, self.namesakes) for problem in problems if self.namesakes)
        return next((sizes for sizes in chain(tied, map(solving.solve, problems)) if sizes is not None), None)

    def admits(self, sizes: Mapping[str, int]) -> bool:
        """Whether these sizes meet every requirement that is about them alone."""
        bounds = [Requirement(floor, Relation.AT_MOST, size) for size, floor in self._bounds.floors.items()]
        relevant = (each for each in (*self.requirements, *bounds) if not each.is_soft and each.symbols <= sizes.keys())
        return all(each.holds(sizes) for each in relevant)

    def _record(self, left: Size, relation: Relation, right: Size) -> bool:
        """Keep a requirement for `solve`, and say whether anything may be learnt from it.

        A disputed size stays unknown: whatever number it proved to be, the ONNX checker would reject.
        """
        requirement = Requirement(left, relation, right)
        if requirement.symbols:
            self.requirements[requirement] = None
        return self._fresh.disputed_names.isdisjoint(requirement.symbols)

    def _changed(self) -> None:
        self.learnt += 1
        self._simplifier.invalidate()
        self.memo.clear()

    def _assume(self, size: Size, depth: int = _CONSEQUENCE_DEPTH) -> None:
        """Take `size >= 0` as known."""
        size = self.simplify(size)
        if self._bounds.is_nonnegative(size):
            return
        if self._bounds.is_nonnegative(-size - 1):
            raise ContradictionError(f"{size} is negative")
        size = ex.cancel(size, (), ex.stride_of(size))
        implied = list(consequences(size, self._bounds)) if depth and isinstance(size, Expr) else []
        for consequence in implied:
            self._assume(consequence, depth - 1)
        if not self._bounds.is_nonnegative(size):
            self._bounds.add(size)
            self._changed()

    def _without_positive_factors(self, gap: Size) -> Size:
        atoms = tuple(atom for atom in ex.shared_atoms(gap) if self.is_positive(ex.from_atom(atom)))
        return ex.cancel(gap, atoms, math.gcd(ex.stride_of(gap), ex.constant_of(gap)) or 1)

    def _eliminate(self, gap: Size) -> None:
        """Use `gap == 0` to replace the least welcome atom."""
        if isinstance(gap, int):
            return
        for atom in sorted(gap.atoms, key=self._unwelcomeness, reverse=True):
            factor, lone = ex.linear_factor(gap, atom), ex.from_atom(atom)
            value = (factor * lone - gap) * (1 if factor > 0 else -1)
            if not factor or atom in nested_atoms(value) or ex.weight(value) > ex.WEIGHT_LIMIT:
                continue
            is_difference = any(monomial and number < 0 for monomial, number in ex.terms_of(value))
            if not self.has_fresh(lone) and (is_difference or self.has_fresh(value)):
                continue
            if abs(factor) == 1 and atom not in self._simplifier.equals:
                low, high = self._bounds.interval(lone)
                self._simplifier.equals[atom] = value
                self._changed()
                if low > -math.inf:
                    self._assume(value - int(low))
                if high < math.inf:
                    self._assume(int(high) - value)
                return
            is_exact = atom.kind is Kind.QUOTIENT and atom.operands == (value, abs(factor))
            if is_exact and atom not in self._simplifier.multiples:
                self._simplifier.multiples[atom] = abs(factor), value
                self._changed()
                return

    def _unwelcomeness(self, atom: Atom) -> tuple[int, int, int]:
        serial = max((self.origin(name).serial for name in atom.symbols if self.is_fresh(name)), default=-1)
        return serial, atom.weight, self._positions.get(atom.name, len(self._positions))

    def _rule_out_zeros(self, size: Size, requirement: Callable[["Facts"], object]) -> None:
        """Learn whether a requirement fails on the path that some kernel takes for empty tensors."""
        if not self._is_hypothesis and self._cases_left[0] > 0:
            selects = [atom for atom in nested_atoms(self.simplify(size)) if atom.kind is Kind.SELECT]
            for atom in selects[:_MOST_SELECTS]:
                list(self._surviving_cases(atom.operands[0], requirement))

    def _surviving_cases(self, condition: Size, requirement: Callable[["Facts"], object]) -> Iterator["Facts"]:
        """The facts for each way in which the condition can be 0. A way that fails the requirement is ruled out."""
        for factor in zero_cases(condition):
            if self.is_positive(factor):
                continue
            self._cases_left[0] -= 1
            try:
                case = self._supposing_zero(factor).child()
                requirement(case)
            except ContradictionError:
                if self.at_most(0, factor) and self._record(1, Relation.AT_MOST, factor):
                    self._assume(factor - 1)
            else:
                yield case

    def _supposing_zero(self, size: Size) -> "Facts":
        """Raises ContradictionError if it is never 0."""
        if (case := self.memo.get(key := (Facts._supposing_zero, size))) is None:
            case = self.child()
            case._is_hypothesis = True
            case.require_equal(size, 0)
            self.memo[key] = case
        return case


_TEACHERS: dict[Relation, Callable[[Facts, Size, Size], object]] = {
    Relation.EQUAL: Facts.require_equal,
    Relation.AT_MOST: Facts.require_at_most,
    Relation.BROADCASTS: Facts.broadcast,
}
