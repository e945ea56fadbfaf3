"""Which neighbouring axes can be merged, and how a permutation is made of Transposes of few axes."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations, islice, pairwise, permutations

from onnxsim_guard.symbolic.expressions import Size, product

# The axes that become each merged axis.
Groups = list[range]
# Neighbours with equal labels can be merged. An axis of size 1 may have None, and then goes with any.
Labels = Sequence[Hashable]

_MOST_CHOICES = 64
# More groups seldom save a Transpose, and their orders are many.
_MOST_MOVED = 4


def merged_sizes(sizes: Sequence[Size], groups: Groups) -> tuple[Size, ...]:
    return tuple(product(sizes[axis] for axis in group) for group in groups)


def place_of(axis: int, groups: Groups) -> int:
    return next(place for place, group in enumerate(groups) if axis in group)


def set_apart(sizes: Sequence[Size], *axes: int) -> list[Hashable]:
    """Labels by which these axes stay as they are, and the others merge."""
    return [axis if axis in axes else None if size == 1 else "other" for axis, size in enumerate(sizes)]


def fewest_groups(labels: Labels) -> int:
    return len(_needed_cuts(labels)) + bool(labels)


def groupings(labels: Labels, most: int) -> Iterator[Groups]:
    """Ways to merge the axes into at most so many."""
    needed = _needed_cuts(labels)
    spare = [cut for cut in range(1, len(labels)) if cut not in needed]
    for count in range(most - fewest_groups(labels) + 1):
        for cuts in islice(combinations(spare, count), _MOST_CHOICES):
            yield _between([*needed, *cuts], len(labels))


def transposes(perm: Sequence[int], most: int) -> list[tuple[Groups, list[int]]] | None:
    """Steps that give the permutation, each of them groups of the axes as they then stand, and their new order."""
    goal = {axis: place for place, axis in enumerate(perm)}
    places, steps = [goal[axis] for axis in sorted(perm)], list[tuple[Groups, list[int]]]()
    for _ in perm:  # With three groups or more, each step joins two axes for good.
        if not (cuts := _breaks(places)):
            break
        if len(cuts) < most:
            groups = _between(cuts, len(places))
            return [*steps, (groups, sorted(range(len(groups)), key=lambda each: places[groups[each][0]]))]
        if most < 3:
            return None
        choices = (_between(each, len(places)) for each in combinations(cuts, min(most, _MOST_MOVED) - 1))
        ways = ((groups, list(order)) for groups in choices for order in permutations(range(len(groups))))
        steps.append(min(ways, key=lambda way: len(_breaks(reordered(places, *way)))))
        places = reordered(places, *steps[-1])
    return steps


def reordered(axes: Sequence[int], groups: Groups, order: Sequence[int]) -> list[int]:
    return [axes[place] for each in order for place in groups[each]]


def _breaks(places: Sequence[int]) -> list[int]:
    return [cut for cut in range(1, len(places)) if places[cut] != places[cut - 1] + 1]


def _needed_cuts(labels: Labels) -> list[int]:
    labelled = [axis for axis, label in enumerate(labels) if label is not None]
    return [axis for before, axis in pairwise(labelled) if labels[before] != labels[axis]]


def _between(cuts: Sequence[int], rank: int) -> Groups:
    return [range(*ends) for ends in pairwise([0, *sorted(cuts), rank]) if rank]
