"""Storing a changed weight only where its numbers survive that."""

import numpy as np

_HALF_MAX, _HALF_SMALLEST_NORMAL = 65504.0, 2.0**-14
# A float16 that is off by more than this share has lost half of its bits.
_MOST_UNDERFLOW = 2.0**-6


def widened(weight: np.ndarray) -> np.ndarray:
    """In the type to compute in."""
    return weight.astype(np.promote_types(weight.dtype, np.float32), copy=False)


def as_weight(exact: np.ndarray, old: np.ndarray) -> np.ndarray | None:
    """In the old weight's dtype. A wider weight that float16 could hold stays so, for users who convert it next."""
    peak, before = _peak(exact), _peak(old)
    if not min(before, _HALF_SMALLEST_NORMAL) <= peak <= max(before, _HALF_MAX):
        return None
    rounded = exact.astype(old.dtype, copy=False)
    underflows = old.dtype == np.float16 and (np.abs(rounded - exact) > _MOST_UNDERFLOW * np.abs(exact)).any()
    return None if underflows else rounded


def as_bias(exact: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """A huge term is a mask, or is there to round the sum. Either needs its own node."""
    return exact.astype(dtype) if _peak(exact) <= _HALF_MAX else None


def _peak(array: np.ndarray) -> float:
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))
