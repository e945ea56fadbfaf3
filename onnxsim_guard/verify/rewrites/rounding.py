"""Telling a wrong result from one that is only rounded differently."""

from typing import Any

import numpy as np

from onnxsim_guard.verify.difference import Difference, Tolerance, difference

# By the bytes of a float. Float64 is held to less than it can do, since attributes such as epsilon are float32.
_RELATIVE = {1: 0.26, 2: 2e-2, 4: 3e-4, 8: 1e-6, 16: 1e-6}
_BFLOAT16_RELATIVE = 8e-2
# Masks hold huge numbers, which say nothing about the scale of the rest.
_LARGEST_ORDINARY = 5e3


def is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind not in "biuOUS" and "int" not in array.dtype.name


def has_nan(array: Any) -> bool:
    return is_float(array) and bool((array != array).any())


def beyond_rounding(expected: Any, actual: Any) -> Difference | None:
    """Each element may be off by a share of its own size plus the typical one. A NaN may become anything."""
    if (
        not is_float(expected)
        or not is_float(actual)
        or (expected.dtype, expected.shape) != (actual.dtype, actual.shape)
    ):
        return difference(expected, actual, Tolerance(_RELATIVE[4], _RELATIVE[4]))
    if expected.tobytes() == actual.tobytes():
        return None
    relative = _BFLOAT16_RELATIVE if expected.dtype.name == "bfloat16" else _RELATIVE[expected.dtype.itemsize]
    if expected.dtype.kind != "c":
        expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    sizes = np.abs(expected[np.isfinite(expected)])
    ordinary = sizes[sizes < _LARGEST_ORDINARY]
    counted = ordinary if 4 * ordinary.size >= sizes.size else sizes
    typical = float(counted.mean()) if counted.size else 0.0
    return difference(
        expected, np.where(np.isnan(expected), expected, actual), Tolerance(relative, relative * (typical or 1))
    )
