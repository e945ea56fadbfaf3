"""Small data for a region: seeded inputs, and samples of its weights."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.symbolic.expressions import evaluate

_LONGEST_KEPT = 24
# A shortened axis keeps its remainder by this, on which the rounding of most strides depends.
_PERIOD = 12
_FEWEST_SAMPLES = 4
_WEIGHT_ALIGNMENT = 8
# Both are prime, so that no row of a tensor repeats another.
_POOL, _SEED_STEP = 8191, 613


@dataclass(frozen=True)
class Shortening:
    """A shorter length for each long axis. With no entries, everything has its real size."""

    lengths: Mapping[int, int] = field(default_factory=dict)
    # Axes of these lengths keep every so many elements, so that weights that a fusion joined still line up.
    strides: Mapping[int, int] = field(default_factory=dict)
    # A shortened sum of products is smaller, and a bias would drown it. Noise is this much louder to make up.
    gain: float = 1

    @classmethod
    def of(cls, weight_axes: Iterable[int], other_axes: Iterable[int], *, has_products: bool) -> "Shortening":
        long_weights = {size for size in weight_axes if size > _LONGEST_KEPT}
        aligned = [size for size in long_weights if size % _WEIGHT_ALIGNMENT == 0]
        common = math.gcd(*aligned)
        divisors = (n for n in range(min(aligned, default=0) // _FEWEST_SAMPLES, 1, -1) if common % n == 0)
        strides = dict.fromkeys(aligned, next(divisors, 1))
        lengths = {size: size // stride for size, stride in strides.items()}
        for size in sorted({*long_weights, *other_axes} - lengths.keys()):
            shorter = range(_PERIOD + 1 + (size - 1) % _PERIOD, size, _PERIOD) if size > _LONGEST_KEPT else ()
            lengths[size] = next((length for length in shorter if length not in lengths.values()), size)
        gain = math.sqrt(min((size / lengths[size] for size in long_weights), default=1)) if has_products else 1
        return cls({size: length for size, length in lengths.items() if length != size}, strides, gain)

    def shape(self, shape: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.lengths.get(size, size) for size in shape)

    def sample(self, array: np.ndarray) -> np.ndarray:
        steps = [self.strides.get(size, 1) for size in array.shape]
        picked = tuple(slice(0, n * step, step) for n, step in zip(self.shape(array.shape), steps, strict=True))
        return np.array(array[picked], order="C")

    def setting(self, array: np.ndarray, is_reshape_target: bool) -> np.ndarray:
        """Integers that may be lengths. In a target, a lone product of lengths becomes a -1."""
        sizes = array.ravel().tolist()
        strangers = [size for size in sizes if size > _LONGEST_KEPT and size not in self.lengths]
        if is_reshape_target and self.lengths and len(strangers) == 1 and -1 not in sizes:
            sizes[sizes.index(strangers[0])] = -1
        return np.array(self.shape(sizes), array.dtype).reshape(array.shape)


def constant(tensor: TensorProto, weights: Weights, shortening: Shortening) -> np.ndarray:
    """Only the sampled elements are read."""
    return shortening.sample(weights.array(tensor, lazily=True))


def shape_at(value: Value, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(size, sizes) for size in value.sizes or ())


@cache
def _noise(dtype: np.dtype[Any], is_positive: bool) -> np.ndarray:
    """Drawn once, since drawing is slower than most regions. It is there twice, so that any start will do."""
    generator = np.random.default_rng(0)
    data: np.ndarray
    if dtype.kind in "bO" or "int" in dtype.name:
        data = generator.integers(0, 2, _POOL) + is_positive
    else:
        data = generator.uniform(0.1, 0.9, _POOL) if is_positive else generator.standard_normal(_POOL)
    return np.tile((data.astype(str) if dtype.kind == "O" else data).astype(dtype), 2)


def leaf(value: Value, sizes: Mapping[str, int], shortening: Shortening, seed: int, *, is_positive: bool) -> np.ndarray:
    """What the value is known to hold, and otherwise noise. Integers are small, since they may be indices."""
    shape, dtype, known = shortening.shape(shape_at(value, sizes)), to_numpy(value.type.dtype), value.symbolic
    if value.content is not None:
        return shortening.sample(value.content)
    pool = _noise(dtype, is_positive)
    start, count = seed * _SEED_STEP % _POOL, math.prod(shape)
    data = pool[start : start + count].copy() if count <= _POOL else np.resize(pool[start : start + _POOL], count)
    data = data.reshape(shape)
    if dtype.kind == "f" and shortening.gain != 1:
        data *= shortening.gain
    if dtype.kind == "b" and count == 1:
        data[...] = seed % 2  # So that two seeds take both branches of an If.
    for place, size in enumerate(known.elements or () if known and data.size == len(known.elements or ()) else ()):
        if size is not None:
            data.flat[place] = shortening.shape([evaluate(size, sizes)])[0]
    for place, ratio in enumerate(known.ratios or () if known and data.size == len(known.ratios or ()) else ()):
        if ratio is not None:
            data.flat[place] = evaluate(ratio.numerator, sizes) / evaluate(ratio.denominator, sizes)
    return data
