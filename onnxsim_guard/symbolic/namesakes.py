"""Finding sizes where several symbols have one name.

Most models run only if those are equal, for reasons that no single requirement states, and a search over each of them
takes very long to find that out. So they are solved for as one, and then set apart wherever that still fits.
"""

from collections.abc import Mapping

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic import solving
from onnxsim_guard.symbolic.solving import Problem, Requirement


def solve(problem: Problem, firsts: Mapping[str, str]) -> dict[str, int] | None:
    """`firsts` has, for each later symbol of a name, the first one."""
    fixed = dict(problem.fixed)
    for name in sorted(firsts.keys() & fixed.keys()):
        fixed.setdefault(firsts[name], fixed[name])
    tied = {name: first for name, first in firsts.items() if name not in fixed}
    renames = {name: ex.symbol(first) for name, first in tied.items()}
    merged = solving.substituted(problem.requirements, renames)
    requirements = [each for each in dict.fromkeys(merged) if each.left != each.right]
    formulas = {name: size for name, size in problem.formulas.items() if tied.keys().isdisjoint(ex.symbols(size))}
    named = {name: solving.DEFAULT_SIZE for each in problem.requirements for name in each.symbols}
    found = solving.solve(problem._replace(requirements=requirements, fixed=fixed, formulas=formulas))
    if found is None:
        return None
    sizes = named | found
    sizes |= {name: sizes.setdefault(first, sizes[name]) for name, first in tied.items() if name in sizes}
    if not all(each.holds(sizes) for each in problem.requirements):
        return None
    _set_apart(problem, tied, sizes)
    return sizes


def _set_apart(problem: Problem, tied: Mapping[str, str], sizes: dict[str, int]) -> None:
    """Each moves to its own wish, along with the symbols that are proved to equal it."""
    about: dict[str, list[Requirement]] = {}
    for requirement in problem.requirements:
        for name in requirement.symbols:
            about.setdefault(name, []).append(requirement)
    equals: dict[object, list[str]] = {}
    for name, formula in problem.formulas.items():
        equals.setdefault(formula, []).append(name)
    for name, first in tied.items():
        wish = problem.wishes.get(name)
        group = [name, *equals.get(ex.symbol(name), ())]
        is_wished_apart = wish != problem.wishes.get(first)
        if wish is not None and is_wished_apart and problem.fixed.keys().isdisjoint(group):
            before = {member: sizes[member] for member in group}
            sizes.update(dict.fromkeys(group, wish))
            if not all(each.holds(sizes) for member in group for each in about.get(member, ())):
                sizes.update(before)
