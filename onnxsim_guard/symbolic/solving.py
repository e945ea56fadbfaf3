"""A search for small concrete sizes at which a model can run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from itertools import chain
from typing import NamedTuple

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size

# In terms and atoms evaluated: 50,000 steps on short requirements, and fewer on long ones.
MOST_WORK = 1_000_000
_COST_OF_A_STEP = 16
DEFAULT_SIZE = 2
_NEARBY = 64
_FAR = 1024


class Relation(Enum):
    EQUAL = "=="
    AT_MOST = "<="
    BROADCASTS = "broadcasts with"


_TESTS: dict[Relation, Callable[[int, int], bool]] = {
    Relation.EQUAL: lambda left, right: left == right,
    Relation.AT_MOST: lambda left, right: left <= right,
    Relation.BROADCASTS: lambda left, right: left == right or 1 in (left, right),
}


class Requirement(NamedTuple):
    left: Size
    relation: Relation
    right: Size
    # Whether the model is only likely to need it. Nothing is learnt from such a one.
    is_soft: bool = False

    @property
    def symbols(self) -> frozenset[str]:
        return ex.symbols(self.left) | ex.symbols(self.right)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            return _TESTS[self.relation](ex.evaluate(self.left, sizes), ex.evaluate(self.right, sizes))
        except ZeroDivisionError:
            return False


def substituted(requirements: Iterable[Requirement], values: Mapping[str, Size]) -> Iterator[Requirement]:
    """Without those in which a divisor becomes 0."""
    substitute = ex.substitution(values)
    for each in requirements:
        with suppress(ArithmeticError):
            yield Requirement(substitute(each.left), each.relation, substitute(each.right), each.is_soft)


class Problem(NamedTuple):
    requirements: Sequence[Requirement]
    wishes: Mapping[str, int]
    fixed: Mapping[str, int]
    least: Mapping[str, int]
    # The symbols that follow from others.
    formulas: Mapping[str, Size]
    allow_zero: bool
    most_work: int


def solve(problem: Problem) -> dict[str, int] | None:
    """Depth first, one symbol a level. A dead end jumps back to the latest symbol that had a part in it."""
    requirements, wishes, fixed, least, formulas, allow_zero, most_work = problem
    mentioned = sorted({name for requirement in requirements for name in requirement.symbols})
    names = [name for name in mentioned if name not in fixed]
    wished = {name: position for position, name in enumerate(wishes)}
    names.sort(key=lambda name: (name in formulas, wished.get(name, len(wished))))
    level_of = {name: level for level, name in enumerate(names)}
    due: dict[int, list[Requirement]] = {}
    for requirement in requirements:
        due.setdefault(max((level_of.get(name, -1) for name in requirement.symbols), default=-1), []).append(
            requirement
        )
    costs = {level: max(ex.weight(r.left) + ex.weight(r.right) for r in each) for level, each in due.items()}
    sizes = {**wishes, **fixed}
    if not all(requirement.holds(sizes) for requirement in due.get(-1, ())):
        return None

    def candidates(name: str) -> Iterator[int]:
        if name in formulas and all(level_of.get(other, -1) < level_of[name] for other in ex.symbols(formulas[name])):
            return _only(formulas[name], sizes)
        return chain(_near(max(wishes.get(name, DEFAULT_SIZE), least.get(name, 0))), [0] if allow_zero else [])

    levels: list[tuple[Iterator[int], set[int]]] = []
    is_consistent = True
    work = 0
    most_work += sum(costs.values()) + _COST_OF_A_STEP * (len(names) + 1)  # One step for each symbol is free.
    while work < most_work:
        work += _COST_OF_A_STEP
        if is_consistent:
            if len(levels) == len(names):
                return sizes
            name = names[len(levels)]
            levels.append((candidates(name), {level_of.get(other, -1) for other in ex.symbols(formulas.get(name, 0))}))
        level, (remaining, culprits) = len(levels) - 1, levels[-1]
        size = next(remaining, None)
        if size is None:
            back = max((culprit for culprit in culprits if culprit < level), default=-1)
            if back < 0:
                return None
            del levels[back + 1 :]
            levels[back][1].update(culprits)
            is_consistent = False
            continue
        sizes[names[level]] = size
        work += costs.get(level, 0)
        broken = next((requirement for requirement in due.get(level, ()) if not requirement.holds(sizes)), None)
        culprits.update(level_of.get(name, -1) for name in (broken.symbols if broken else ()))
        is_consistent = broken is None
    return None


def _only(formula: Size, sizes: Mapping[str, int]) -> Iterator[int]:
    try:
        size = ex.evaluate(formula, sizes)
    except ZeroDivisionError:
        return iter(())
    return iter([size] if size >= 0 else [])


def _near(wish: int) -> Iterator[int]:
    below = range(min(wish - 1, _FAR), 0, -1)
    return chain(range(wish, wish + _NEARBY), below, range(wish + _NEARBY, wish + _FAR))
