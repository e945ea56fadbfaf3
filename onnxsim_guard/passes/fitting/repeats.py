"""The small arrays that a large constant is made of, whichever nodes compute it."""

from itertools import permutations

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.passes.folding.cheapen import Spread
from onnxsim_guard.passes.shrink.samples import equal, seem_equal
from onnxsim_guard.storage.weights import is_plain

# The most that adding two terms one after the other may lose where they cancel.
_CANCELLATION = 4e-6


def core_of(evaluator: Evaluator, value: Value) -> np.ndarray | None:
    """The smallest array of the same rank that broadcasts to the constant. None if it is too large to look at."""
    shape = value.type.static
    array = evaluator.probe(_origin(value)) if shape is not None and is_plain(value.type.dtype) else None
    return None if array is None or not array.size else _core(with_rank(array, len(shape or ())))


def with_rank(array: np.ndarray, rank: int) -> np.ndarray:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def period_of(array: np.ndarray, axis: int) -> np.ndarray | None:
    """The shortest head that, repeated along the axis, is the array."""
    size = array.shape[axis]
    for period in (period for period in range(2, size // 2 + 1) if size % period == 0):
        if _same(_part(array, axis, slice(period, None)), _part(array, axis, slice(size - period))):
            return _part(array, axis, slice(period))
    return None


def two_terms(evaluator: Evaluator, value: Value, core: np.ndarray) -> list[np.ndarray] | None:
    """A row and a column whose sum is the constant, and that may be added to something one after the other."""
    with np.errstate(all="ignore"):
        terms = _operands(evaluator, value, core) or _separated(core)
        return terms if terms and _never_cancel(*terms) else None


def _operands(evaluator: Evaluator, value: Value, core: np.ndarray) -> list[np.ndarray] | None:
    """A sum of floats is rounded, so its terms cannot be found again in the result."""
    node = _origin(value).producer
    if node is None or node.op not in ("Add", "Sub"):
        return None
    first, second = (core_of(evaluator, node.input(position)) for position in (0, 1))
    if first is None or second is None:
        return None
    terms = [with_rank(term, core.ndim) for term in (first, second if node.op == "Add" else np.negative(second))]
    return terms if max(first.size, second.size) < core.size else None


def _origin(value: Value) -> Value:
    """The earliest value that broadcasts to this one."""
    while (node := value.producer) and node.op in ops.SPREADING | ops.RESHAPING:
        spread = Spread.of(node)
        if spread is None or len(spread.small) > len(spread.large) or not spread.is_broadcast:
            break
        value = node.input(0)
    return value


def _separated(core: np.ndarray) -> list[np.ndarray] | None:
    long_axes = [axis for axis, size in enumerate(core.shape) if size > 1]
    found = []
    for down, across in permutations(long_axes, 2):
        row, edge = _part(core, down, slice(1)), _part(core, across, slice(1))
        column = edge - _part(edge, down, slice(1))
        last = _part(core, across, slice(-1, None))
        if equal(_part(row, across, slice(-1, None)) + column, last) and equal(row + column, core):
            found.append([_core(row), _core(column)])
    return min(found, key=lambda terms: sum(term.size for term in terms), default=None)


def _never_cancel(first: np.ndarray, second: np.ndarray) -> bool:
    """(x + 1e9) - 1e9 loses x, and x + (1e9 - 1e9) does not."""
    if first.dtype.kind != "f" or min(first.min(), second.min()) >= 0 or max(first.max(), second.max()) <= 0:
        return True
    return bool(np.abs(first).max() * np.finfo(first.dtype).eps <= _CANCELLATION)


def _core(array: np.ndarray) -> np.ndarray:
    for axis, size in enumerate(array.shape):
        if size > 1 and _same(array, np.broadcast_to(head := _part(array, axis, slice(1)), array.shape)):
            array = head
    return array


def _part(array: np.ndarray, axis: int, part: slice) -> np.ndarray:
    return array[(slice(None),) * axis + (part,)]


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return seem_equal(first, second) and equal(first, second)
