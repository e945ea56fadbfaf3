"""The table of patterns. Each rule glances at a tensor and may offer one node that rebuilds it.

A rule may be wrong: the search runs every node that it is offered and compares the bytes. Operands
are searched in their turn, which is how the forms compose.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.types import from_numpy
from onnxsim_guard.passes.shrink.samples import bits, distinct, equal, positions, sample, seem_equal

_NARROW_TYPES = tuple(map(np.dtype, ("bool", "uint8", "int8", "int16", "float16", "int32", "float32")))
_SHORT_AXIS = 4
_SLICES_SAMPLED = 128
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Assembly:
    op: str
    operands: list[np.ndarray]
    attributes: dict[str, Any] = field(default_factory=dict)


class Offer(NamedTuple):
    """The bytes that would remain, judging by a sample, and the full look that settles it."""

    remaining: int
    form: Callable[[], Assembly | None]


def _sizes(sizes: Any) -> np.ndarray:
    return np.array(sizes, np.int64)


def _head(array: np.ndarray, axis: int, length: int) -> np.ndarray:
    return array[(slice(None),) * axis + (slice(length),)]


def _filled(value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(value.reshape(()), shape)


def fill(array: np.ndarray) -> Iterator[Offer]:
    value = np.array(array.flat[:1])
    if seem_equal(array, _filled(value, array.shape)):
        yield Offer(0, lambda: Assembly("ConstantOfShape", [_sizes(array.shape)], {"value": from_array(value)}))


def expand(array: np.ndarray) -> Iterator[Offer]:
    def core(same: Callable[[np.ndarray, np.ndarray], bool]) -> np.ndarray:
        kept = array
        for axis, size in enumerate(array.shape):
            if size > 1 and same(kept, np.broadcast_to(_head(kept, axis, 1), kept.shape)):
                kept = _head(kept, axis, 1)
        return kept

    def form() -> Assembly | None:
        kept = core(equal)
        return Assembly("Expand", [kept, _sizes(array.shape)]) if kept.size < array.size else None

    if (guess := core(seem_equal)).size < array.size:
        yield Offer(guess.nbytes, form)


def tile(array: np.ndarray) -> Iterator[Offer]:
    def core(same: Callable[[np.ndarray, np.ndarray], bool]) -> np.ndarray:
        kept = array
        for axis, size in enumerate(array.shape):
            for period in _proper_divisors(size):
                later = kept[(slice(None),) * axis + (slice(period, None),)]
                if same(later, _head(kept, axis, size - period)):
                    kept = _head(kept, axis, period)
                    break
        return kept

    def form() -> Assembly | None:
        kept = core(equal)
        return Assembly("Tile", [kept, _sizes(array.shape) // kept.shape]) if kept.size < array.size else None

    if (guess := core(seem_equal)).size < array.size:
        yield Offer(guess.nbytes, form)


def _proper_divisors(size: int) -> list[int]:
    low = [divisor for divisor in range(1, math.isqrt(size) + 1) if size % divisor == 0]
    return sorted({*low, *(size // divisor for divisor in low)} - {size})


def arithmetic(array: np.ndarray) -> Iterator[Offer]:
    if array.dtype.kind not in "if" or array.size < 3:
        return
    start = array.flat[:1]
    step = array.flat[1:2] - start

    def terms(places: np.ndarray) -> np.ndarray:
        return np.asarray(start + places.astype(array.dtype) * step)

    def form() -> Assembly | None:
        # Runtimes either add the step repeatedly or multiply it, so both must give the same floats.
        if not equal(terms(np.arange(array.size)), array.reshape(-1)):
            return None
        if array.ndim > 1:
            return Assembly("Reshape", [array.reshape(-1), _sizes(array.shape)])
        limit = array.flat[-1:] + step
        if not math.isfinite(limit.item()) or (limit.item() - start.item()) / step.item() != array.size:
            return None
        return Assembly("Range", [operand.reshape(()) for operand in (start, limit, step)])

    if step.item() and np.array_equal(terms(positions(array.size)), sample(array)):
        yield Offer(0, form)


def triangle(array: np.ndarray) -> Iterator[Offer]:
    if array.ndim < 2:
        return
    matrix = array[(0,) * (array.ndim - 2)]
    rows, columns = matrix.shape
    below, above = np.array(matrix[-1:, 0]), np.array(matrix[:1, -1])
    low, high, seen = bits(below)[0], bits(above)[0], bits(sample(array))
    if low == high or not ((seen == low) | (seen == high)).all():
        return
    diagonal = int((bits(matrix[0]) == low).sum()) or 1 - int((bits(matrix[:, 0]) == high).sum())

    def form() -> Assembly:
        if not low:
            return Assembly("Trilu", [_filled(above, array.shape), _sizes(diagonal)], {"upper": 1})
        if not high:
            return Assembly("Trilu", [_filled(below, array.shape), _sizes(diagonal - 1)], {"upper": 0})
        return Assembly("Where", [bits(array) == high, above.reshape(()), below.reshape(())])

    row, column = np.divmod(positions(array.size) % (rows * columns), columns)
    if np.array_equal(seen == high, column - row >= diagonal):
        yield Offer(0, form)


def narrower(array: np.ndarray) -> Iterator[Offer]:
    if array.dtype.kind not in "iuf":
        return
    seen = sample(array)
    for dtype in _NARROW_TYPES:
        is_candidate = dtype.itemsize < array.itemsize and (dtype.kind != "f" or array.dtype.kind == "f")
        # What a Cast does to a NaN's payload depends on the processor.
        if is_candidate and equal(seen.astype(dtype).astype(array.dtype), seen) and not np.isnan(seen).any():

            def form(dtype: np.dtype[Any] = dtype) -> Assembly | None:
                narrow = array.astype(dtype)
                has_nan = dtype.kind == "f" and np.isnan(narrow).any()
                return None if has_nan else Assembly("Cast", [narrow], {"to": from_numpy(array.dtype)})

            yield Offer(array.size * dtype.itemsize, form)


def few_values(array: np.ndarray) -> Iterator[Offer]:
    seen = bits(sample(array, run_length=128))
    count = len(distinct(seen))
    index_bytes = 1 if count <= 256 else 2
    # Among 65,536 values a sample of this size shows dozens of repeats. Among trained floats, none.
    if index_bytes >= array.itemsize or seen.size - count < max(seen.size // 200, 1):
        return

    def form() -> Assembly | None:
        flat, most = bits(array).reshape(-1), 256 if array.itemsize == 2 else 1 << 15
        table = distinct(seen)
        for start in range(0, flat.size, _CHUNK):
            table = np.union1d(table, flat[start : start + _CHUNK])
            if len(table) > most:
                return None
        indices = np.searchsorted(table, flat).astype(np.int32).reshape(array.shape)
        return Assembly("Gather", [table.view(array.dtype), indices])

    yield Offer(array.size * index_bytes, form)


def few_slices(array: np.ndarray) -> Iterator[Offer]:
    for axis, count in enumerate(array.shape):
        if not 2 < count < array.size:
            continue
        slices = np.moveaxis(bits(array), axis, 0)
        picked = positions(count, _SLICES_SAMPLED // 16)
        length = array.size // count
        within = distinct(np.arange(min(length, 16))[:, None] + [0, (length - min(length, 16)) // 2])
        marks = np.asarray(slices.flat[picked[:, None] * length + within])
        kinds = len({mark.tobytes() for mark in marks})
        if kinds == len(picked):
            continue

        def form(axis: int = axis, slices: np.ndarray = slices) -> Assembly | None:
            rows = np.ascontiguousarray(slices).reshape(len(slices), -1)
            _, firsts, indices = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), True, True)
            if len(firsts) == len(rows):
                return None
            return Assembly("Gather", [array.take(firsts, axis), indices.astype(np.int32)], {"axis": axis})

        yield Offer(array.nbytes * kinds // len(picked), form)


def patterned_slices(array: np.ndarray) -> Iterator[Offer]:
    for axis, count in enumerate(array.shape):
        if 1 < count <= _SHORT_AXIS and count < array.size:
            parts = np.split(array, count, axis)
            remaining = sum(least_remaining(part, STRUCTURES) for part in parts)
            if remaining < array.nbytes:
                yield Offer(remaining, lambda parts=parts, axis=axis: Assembly("Concat", parts, {"axis": axis}))  # type: ignore[misc]


Rule = Callable[[np.ndarray], Iterator[Offer]]

# The first of these that holds is taken, since it leaves the others their chance on what remains.
STRUCTURES: tuple[Rule, ...] = (fill, expand, tile, arithmetic, triangle)
# These compete on cost.
ENCODINGS: tuple[Rule, ...] = (patterned_slices, narrower, few_slices, few_values)


def least_remaining(array: np.ndarray, rules: tuple[Rule, ...] = STRUCTURES + ENCODINGS) -> int:
    """What the best rule would leave of the tensor, judging by samples alone."""
    return min((offer.remaining for rule in rules for offer in rule(array)), default=array.nbytes)
