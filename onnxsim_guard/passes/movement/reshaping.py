"""The one node, if there is one, that gives a tensor another shape at every size."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from onnxsim_guard.passes.engine import Builder, Operand
from onnxsim_guard.symbolic.expressions import Size, product
from onnxsim_guard.symbolic.facts import Facts

# Drafts a node on an operand.
Move = Callable[[Operand], str]


def reshaping(op: Builder, facts: Facts, given: Sequence[Size], wanted: Sequence[Size]) -> list[Move] | None:
    """No move if the shapes are equal, and None if it would take a computed target."""
    if len(given) == len(wanted) and all(map(facts.are_equal, given, wanted)):
        return []
    target = constant_target(facts, given, wanted)
    # Other tools' shape inference loses a free size at a -1, and follows it through these.
    if target is None or -1 in target:
        if axes := _added_units(given, wanted):
            return [partial(op.Unsqueeze, axes=np.array(axes, np.int64))]
        if axes := _added_units(wanted, given):
            return [partial(op.Squeeze, axes=np.array(axes, np.int64))]
    if target is not None:
        return [partial(op.Reshape, shape=np.array(target, np.int64))]
    for axis in range(len(given) + 1):
        if tuple(wanted) == (product(given[:axis]), product(given[axis:])):
            return [partial(op.Flatten, axis=axis)]
    return None


def moved(x: Operand, moves: Sequence[Move]) -> Operand:
    for move in moves:
        x = move(x)
    return x


def constant_target(facts: Facts, given: Sequence[Size], wanted: Sequence[Size]) -> list[int] | None:
    """A 0 copies the size at its place. One -1 may stand for any size, but not beside one that can be 0."""
    target = []
    for axis, size in enumerate(wanted):
        is_copy = axis < len(given) and facts.are_equal(size, given[axis])
        target.append(size if isinstance(size, int) and size > 0 else 0 if is_copy else -1)
    others = [size for size, entry in zip(wanted, target, strict=True) if entry != -1]
    return None if -1 in target and (target.count(-1) > 1 or not all(map(facts.is_positive, others))) else target


def _added_units(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 without which the long shape is the short one."""
    added, kept = [], 0
    for axis, size in enumerate(long):
        if kept < len(short) and size == short[kept]:
            kept += 1
        elif size == 1:
            added.append(axis)
        else:
            return None
    return added if kept == len(short) else None
