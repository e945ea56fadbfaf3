"""Seeded test inputs, for the test of one rewrite and for CHECK_N."""

import math
from functools import cache, lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from onnxsim_guard.ir.types import dtype_bits, from_numpy

# Both are prime, so that no row of a tensor repeats another.
_POOL, _SEED_STEP = 8191, 613
_LARGEST_SHORT = 60_000


class Fill(NamedTuple):
    """What the elements of test inputs are drawn from."""

    # Floats are normal, or else uniform from 0 to 1. They are multiplied by the scale, and the offset is added.
    scale: float = 1
    is_signed: bool = True
    integers: range = range(2)
    # If there are any, floats and integers are these, as far as their types hold them.
    values: tuple[float, ...] = ()
    avoids_zero: bool = False
    # If there are any, the masks of attention hold these, or False or 0, whatever the other inputs hold.
    masks: tuple[float, ...] = ()
    offset: float = 0
    # Floats are rounded to whole numbers before the offset is added.
    is_whole: bool = False


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biuOUS" and "int" not in dtype.name


def draw(dtype: np.dtype[Any], shape: tuple[int, ...], fill: Fill, seed: int) -> np.ndarray:
    """A lone boolean follows the seed, so that two seeds take both branches of an If."""
    count, start = math.prod(shape), seed * _SEED_STEP % _POOL
    if dtype.kind == "b" and count == 1:
        return np.full(shape, seed % 2 == 0)
    if not fill.scale and not fill.values and is_float(dtype):
        return np.full(shape, _within(dtype, fill.offset), dtype)
    pool = _pool(dtype, fill)
    data = pool[start : start + count].copy() if count <= _POOL else np.resize(pool[start : start + _POOL], count)
    return data.reshape(shape)


@lru_cache(maxsize=64)
def _pool(dtype: np.dtype[Any], fill: Fill) -> np.ndarray:
    """Drawn once, since drawing is slower than most test runs. It is there twice, so that any start will do."""
    uniform, normal = _noise()
    with np.errstate(all="ignore"):
        if dtype.kind == "b":
            data = uniform < (0.5 if fill.scale else 0)
        elif values := _held_by(dtype, fill.values):
            data = np.array(values)[(uniform * len(values)).astype(int)]
        elif is_float(dtype):
            noise = normal if fill.is_signed else uniform
            data = np.rint(noise * _within(dtype, fill.scale)) if fill.is_whole else noise * fill.scale
            data += _within(dtype, fill.offset)
        else:
            low, high = _limits(dtype)
            low, high = max(fill.integers.start, low), min(fill.integers.stop, high + 1)
            data = np.floor(low + uniform * (high - low)).astype(np.int64)
        if fill.avoids_zero and not is_float(dtype) and dtype.kind != "b":
            data = np.where(data == 0, 1, data)
        return np.tile((data.astype(str) if dtype.kind == "O" else data).astype(dtype), 2)


@lru_cache(maxsize=1)
def _noise() -> tuple[np.ndarray, np.ndarray]:
    """Uniform and normal, by Box and Muller. It spares the import of numpy.random."""
    uniform, radius, angle = np.frombuffer(Random(0).randbytes(12 * _POOL), "<u4").reshape(3, _POOL) / 2**32
    return uniform, np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)


def _within(dtype: np.dtype[Any], number: float) -> float:
    """0 for one that a short float cannot hold."""
    return number if dtype.itemsize >= 4 or abs(number) <= _LARGEST_SHORT else 0


def _held_by(dtype: np.dtype[Any], values: tuple[float, ...]) -> list[float]:
    if is_float(dtype):
        return [value for value in values if not math.isfinite(value) or np.isfinite(np.array(value).astype(dtype))]
    low, high = _limits(dtype)
    return [int(value) for value in values if low < value <= high or value == 0]


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    if "int" not in dtype.name:
        return 0, 99  # As text.
    count = 2 ** dtype_bits(from_numpy(dtype))
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)
