"""The fewest nodes that must stay float32 for an error to be small, as far as a bounded search finds them."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
# One node in a thousand takes about 15 trials to find.
_MOST_TRIALS = 64


def fewest_needed(items: Sequence[T], suffices: Callable[[set[T]], bool]) -> set[T]:
    """All the items suffice, and none do not. Runs of them are let go, the longest first, while the rest suffices."""
    kept, runs, trials = set(items), deque([items]), 0
    while runs and trials < _MOST_TRIALS:
        run = runs.popleft()
        halves = [run[: len(run) // 2], run[len(run) // 2 :]] if len(run) > 1 else []
        for place, half in enumerate(halves):
            # The whole run is needed, so if its first half has gone, its second is.
            is_needed = place == 1 and halves[0][0] not in kept
            trials += not is_needed
            if not is_needed and suffices(kept.difference(half)):
                kept.difference_update(half)
            else:
                runs.append(half)
    return kept
