"""Batches of test inputs whose samples differ, masks included. Equal samples would pass a model that mixes them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from random import Random
from typing import Any

import numpy as np

from onnxsim_guard.analysis.runtime import Session
from onnxsim_guard.errors import GuardError
from onnxsim_guard.passes.batching.ends import BatchAxes
from onnxsim_guard.verify.bench import Arrays
from onnxsim_guard.verify.dimensions import SCALES
from onnxsim_guard.verify.inputs import Ids, InputMaker, Style, styles

Axes = Mapping[str, int]

# A larger batch repeats these.
_MOST_DISTINCT = 8
# Runs whose numbers are a multiple of this apart have the same shapes.
_SAME_SHAPES = 12
_PADDED_RUN = 2


def split(feeds: Arrays, axes: Axes) -> list[Arrays]:
    """One for each sample. The inputs that they share go to all."""
    counts = {name: feeds[name].shape[axis] for name, axis in axes.items() if name in feeds}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        found = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
        raise GuardError(f"--input-data-path: the samples are {found}; give the same number of each, 1 or more")
    numbers = range(max(counts.values(), default=1))
    return [feeds | {name: np.take(feeds[name], [number], axes[name]) for name in counts} for number in numbers]


def joined(samples: Sequence[Arrays], axes: Axes, size: int) -> Arrays:
    """A batch of this size. Samples that must repeat do so in no regular order."""
    chosen = [*samples[:size], *Random(0).choices(samples, k=max(size - len(samples), 0))]
    batched = (name for name in axes if name in samples[0])
    return samples[0] | {name: np.concatenate([sample[name] for sample in chosen], axes[name]) for name in batched}


def batches(
    session: Session, maker: InputMaker, run: int, ends: BatchAxes, size: int, given: Sequence[Mapping[str, Any]]
) -> Iterator[Arrays]:
    """Guesses at a batch that the model takes, the most telling first. Raises RunError if it takes no sample."""
    axes, guesses = ends.inputs, list(styles(run, Ids.LOWEST if run % 2 else Ids.ANY))
    if run % 2:  # Any integer may be a mask, and the lowest ids are those of padding.
        guesses.sort(key=lambda style: (SCALES.index(style.scale), style.integers != range(2)))
    first, _ = maker.first_run(session, run, guesses)
    own = given[run % len(given)] if given else {}
    peers = [each for each in given if each is not own and _shapes(each) == _shapes(own)]
    numbers = range(1, min(size, _MOST_DISTINCT))

    def masked(name: str, array: np.ndarray, number: int) -> np.ndarray:
        if _is_mask(name, array):
            return _mask(array, number)
        # Only this check vouches for a batch that is declared free, so any input is tried as a mask, each its own.
        is_padded = ends.free and run == _PADDED_RUN and array.dtype.kind in "fiu"
        return array * _mask(array, number + list(axes).index(name)) if is_padded else array

    def others(style: Style, has_masks: bool) -> Iterator[Arrays]:
        for number in numbers:
            made = maker.make(style, run + _SAME_SHAPES * number)
            made |= {name: masked(name, made[name], number) for name in axes if has_masks}
            made |= peers[(run + number) % len(peers)] if number <= len(peers) else _shifted(own, axes, number)
            yield first | {name: made[name] for name in axes}

    start = next(place for place, style in enumerate(guesses) if _is_from(maker.make(style, run), first))
    later = [style for style in guesses[start:] if style.scale == guesses[start].scale]
    for style, has_masks in chain([(later[0], True)], ((style, False) for style in later)):
        yield joined([first, *others(style, has_masks)], axes, size)
    floats = {name: first[name] for name in axes if first[name].dtype.kind == "f"}
    yield joined([first, *(first | _shifted(floats, axes, number) for number in numbers)], axes, size)
    yield joined([first], axes, size)


def _shapes(sample: Mapping[str, Any]) -> dict[str, object]:
    return {name: getattr(data, "shape", None) for name, data in sample.items()}


def _is_from(made: Arrays, sample: Arrays) -> bool:
    tensors = (name for name, data in made.items() if isinstance(data, np.ndarray) and data is not sample[name])
    return all(np.array_equal(made[name], sample[name]) for name in tensors)


def _is_mask(name: str, array: np.ndarray) -> bool:
    return ("mask" in name.lower() and array.dtype.kind in "fiu") or (array.dtype.kind == "b" and array.size == 1)


def _mask(like: np.ndarray, number: int) -> np.ndarray:
    """Padding at the end, and more of it in each sample. A lone flag turns."""
    length = like.shape[-1]
    kept = np.arange(length) < (length - 1 - (number - 1) % (length - 1) if length > 1 else number % 2)
    return np.broadcast_to(kept, like.shape).astype(like.dtype)


def _shifted(sample: Mapping[str, Any], axes: Axes, number: int) -> Arrays:
    """Another sample with the same range of values, from one that is known to be valid."""

    def shifted(name: str, array: np.ndarray) -> np.ndarray:
        if _is_mask(name, array) and array.all():
            return _mask(array, number)
        rolled = np.roll(array, number)
        return (rolled * (1 - number / (4 * _MOST_DISTINCT))).astype(array.dtype) if array.dtype.kind == "f" else rolled

    return {name: shifted(name, array) for name, array in sample.items() if name in axes}
