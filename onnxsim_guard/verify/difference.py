"""How two outputs differ."""

from typing import Any, NamedTuple

import numpy as np

_ROUNDING, _HALF_ROUNDING = 1e-4, 1e-2


class Tolerance(NamedTuple):
    relative: float
    absolute: float


class Difference(NamedTuple):
    """`gap` is the largest distance between two floats, and `scale` the largest that was expected.

    Any other difference has an infinite gap.
    """

    description: str
    gap: float = float("inf")
    scale: float = 0.0
    is_half: bool = False

    @property
    def may_be_rounding(self) -> bool:
        """Whether it is as small, beside the output's largest value, as rounding leaves it in a deep network."""
        return self.gap <= self.scale * (_HALF_ROUNDING if self.is_half else _ROUNDING)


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
    if is_half := expected.dtype.isbuiltin == 2 or expected.dtype == np.float16:
        expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    exact = expected.dtype.kind in "iub"
    with np.errstate(all="ignore"):
        same = expected == actual if exact else np.isclose(actual, expected, *tolerance, equal_nan=True)
        if same.all():
            return None
        wide = np.result_type(expected.dtype, np.float64)
        gaps = np.abs(expected[~same].astype(wide) - actual[~same].astype(wide))
    where = f"in {gaps.size} of {expected.size} elements"
    if np.isnan(gaps).all():
        return Difference(f"has NaN on one side only, {where}")
    description = f"differs by up to {np.nanmax(gaps):.3g}, {where}"
    if exact or np.isnan(gaps).any():
        return Difference(description)
    return Difference(
        description, float(gaps.max()), float(np.abs(expected[np.isfinite(expected)]).max(initial=0)), is_half
    )
