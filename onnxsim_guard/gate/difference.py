"""How two outputs differ, and the one table of how much of that is rounding."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnxsim_guard.gate.samples import is_float


class Rounding(NamedTuple):
    # After one rewrite: a share of an element's own size plus the typical one.
    of_a_rewrite: float
    # After a whole model: a share of the output's largest value.
    of_a_model: float


# Float64 is held to less than it can do, since attributes such as epsilon are float32.
_ROUNDING = {
    "bfloat16": Rounding(8e-2, 1e-2),
    "float16": Rounding(2e-2, 1e-2),
    "float32": Rounding(3e-4, 1e-4),
    "complex64": Rounding(3e-4, 1e-4),
    "float64": Rounding(1e-6, 1e-4),
    "complex128": Rounding(1e-6, 1e-4),
}
_ROUNDING_OF_A_BYTE = Rounding(0.26, 1e-2)
# Masks hold huge numbers, which say nothing about the scale of the rest.
_LARGEST_ORDINARY, _FAR_ABOVE = 5e3, 100
# How much worse than the old side's own rounding error the new side's may be.
_ERROR_RATIO = 8
# Next to a constant that is subtracted, a result is as small as one likes. It counts as at least so large.
LEAST_TYPICAL = 1 / 30


class Tolerance(NamedTuple):
    relative: float
    absolute: float


NO_TOLERANCE = Tolerance(0, 0)


class Difference(NamedTuple):
    """`gap` is the largest distance between two numbers. Any other difference has an infinite gap."""

    description: str
    gap: float = float("inf")
    # Whether it is as small, beside the output's largest value, as rounding leaves it in a deep network.
    may_be_rounding: bool = False
    # Whether a wider tolerance would allow it.
    is_of_floats: bool = False


def difference(expected: Any, actual: Any, tolerance: Tolerance) -> Difference | None:
    """NaNs in the same places are equal."""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        expected, actual = np.array(list(expected.values())), np.array([actual[key] for key in expected])
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return next(filter(None, (difference(a, b, tolerance) for a, b in zip(expected, actual, strict=True))), None)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return None if expected is None and actual is None else Difference("has a different kind or length")
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return Difference(f"is {actual.dtype}{list(actual.shape)} instead of {expected.dtype}{list(expected.shape)}")
    if expected.dtype.kind in "OUS":
        return None if np.array_equal(expected, actual) else Difference("has different strings")
    rounding = _rounding(expected.dtype)
    if expected.dtype.isbuiltin == 2 or expected.dtype == np.float16:
        expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    exact = expected.dtype.kind in "iub"
    with np.errstate(all="ignore"):
        same = expected == actual if exact else np.isclose(actual, expected, *tolerance, equal_nan=True)
        if same.all():
            return None
        wide = np.result_type(expected.dtype, np.float64)
        gaps = np.abs(expected[~same].astype(wide) - actual[~same].astype(wide))
    if nans := int(np.isnan(gaps).sum()):
        return Difference(f"has NaN on one side only, in {nans} of {expected.size} elements")
    description = f"differs by up to {gaps.max():.3g}, in {gaps.size} of {expected.size} elements"
    if exact:
        return Difference(description, float(gaps.max()))
    scales = np.maximum(np.nan_to_num(np.abs(expected[~same]), posinf=0), _peak(expected))
    return Difference(description, float(gaps.max()), bool((gaps <= scales * rounding.of_a_model).all()), True)


def _peak(array: np.ndarray) -> float:
    """The largest magnitude, but for masks and ids that stand far above all the rest."""
    sizes = np.abs(array[np.isfinite(array)])
    ordinary, large = sizes[sizes < _LARGEST_ORDINARY].max(initial=0), sizes[sizes >= _LARGEST_ORDINARY]
    return float(large.max() if large.size and large.min() < _FAR_ABOVE * ordinary else ordinary)


def beyond_rounding(expected: Any, actual: Any, least_typical: float = 0) -> Difference | None:
    """The difference between the results of a region before and after a rewrite, if rounding does not explain it."""
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return next(filter(None, map(beyond_rounding, expected, actual)), None)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray) or not is_float(expected.dtype):
        return difference(expected, actual, NO_TOLERANCE)
    if (expected.dtype, expected.shape) == (actual.dtype, actual.shape) and _is_plainly_near(expected, actual):
        return None
    return difference(expected, actual, _tolerance(expected, least_typical))


def is_as_accurate(expected: np.ndarray, actual: np.ndarray, precise: np.ndarray, least_typical: float = 0) -> bool:
    """Whether `actual` is about as near to the `precise` result as `expected` is, wherever those two differ."""
    tolerance = _tolerance(expected, least_typical)
    was, now = expected.astype(np.float64), actual.astype(np.float64)
    with np.errstate(all="ignore"):
        errors = np.abs(was - precise)
        allowed = tolerance.absolute + _ERROR_RATIO * errors[np.isfinite(errors)].max(initial=0)
        is_near = np.isclose(now, precise, tolerance.relative, allowed)
        # Even float64 overflows at last, as in the logarithm of a Softmax.
        is_near |= np.isinf(precise) & (np.sign(now) == np.sign(precise))
        return bool((is_near | np.isclose(now, was, *tolerance, equal_nan=True)).all())


def has_short_numbers(result: Any) -> bool:
    """Whether each element has at most 8 significant bits, as no result has that was rounded on the way."""
    if not isinstance(result, np.ndarray) or result.dtype.kind != "f":
        return False
    with np.errstate(all="ignore"):
        return bool((np.frexp(result)[0] * 256 % 1 == 0).all())


@np.errstate(all="ignore")
def _is_plainly_near(expected: np.ndarray, actual: np.ndarray) -> bool:
    """A quick test that most results pass: they are equal, or ordinary and within the absolute tolerance alone."""
    if (expected == actual).all():
        return True
    if expected.dtype != np.float32 or not (sizes := np.abs(expected)).max() < _LARGEST_ORDINARY:
        return False
    return bool(
        np.abs(expected - actual).max() <= _rounding(expected.dtype).of_a_rewrite * sizes.mean(dtype=np.float64)
    )


@cache
def _rounding(dtype: np.dtype[Any]) -> Rounding:
    return _ROUNDING.get(dtype.name, _ROUNDING_OF_A_BYTE)


def _tolerance(expected: np.ndarray, least_typical: float) -> Tolerance:
    relative = _rounding(expected.dtype).of_a_rewrite
    sizes = np.abs(expected.astype(np.float32) if expected.dtype.itemsize < 4 else expected)
    sizes = sizes[np.isfinite(sizes)]
    ordinary = sizes[sizes < _LARGEST_ORDINARY]
    counted = ordinary if 4 * ordinary.size >= sizes.size else sizes
    typical = float(counted.mean(dtype=np.float64)) if counted.any() else least_typical or 1
    return Tolerance(relative, relative * max(typical, least_typical))
