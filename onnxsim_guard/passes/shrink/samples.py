"""Looking at a few runs of a tensor, which is enough to dismiss an ordinary weight."""

from functools import lru_cache

import numpy as np

_RUNS = 16
_RUN_LENGTH = 32


def bits(array: np.ndarray) -> np.ndarray:
    """The same memory as unsigned integers, so that -0.0 and each NaN equal only themselves."""
    return array.view(f"u{array.itemsize}")


def distinct(array: np.ndarray) -> np.ndarray:
    """As np.unique, which on a sample is ten times as slow, and imports numpy.ma."""
    ordered = np.sort(array, axis=None)
    return ordered.compress(np.concatenate([[True], ordered[1:] != ordered[:-1]]))


@lru_cache(maxsize=256)
def positions(size: int, run_length: int = _RUN_LENGTH) -> np.ndarray:
    """Runs spread unevenly, so that they do not all fall on one column, and touching few pages."""
    if size <= _RUNS * run_length:
        return np.arange(size)
    spread = np.sqrt(np.arange(_RUNS) / (_RUNS - 1)) * 0.3 + np.arange(_RUNS) / (_RUNS - 1) * 0.7
    starts = np.minimum((spread * (size - run_length)).astype(np.int64), size - run_length)
    return distinct(starts[:, None] + np.arange(run_length))


def sample(array: np.ndarray, run_length: int = _RUN_LENGTH) -> np.ndarray:
    return np.asarray(array.flat[positions(array.size, run_length)])


def seem_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.flat[-1:].tobytes() == b.flat[-1:].tobytes() and sample(a).tobytes() == sample(b).tobytes()


def equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and seem_equal(a, b) and np.array_equal(bits(a), bits(b))
