"""Whether a value of 64 bits fits in 32.

A constant is looked at. Nothing bounds a computed integer, so what a model is fed is taken to be of an ordinary size,
and the arithmetic on it is followed. That finds what a model's own constants blow up, as in a hash.
"""

import math

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.consumers import fits_int32
from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir.arrays import to_array
from onnxsim_guard.ir.types import to_numpy

_INT32_MAX = float(np.iinfo(np.int32).max)
# Of an input, such as a token, and of a size or a place. Two unknown factors are seldom both so large.
_ORDINARY_INPUT, _ORDINARY_SIZE = 2.0**15, 2.0**10
# A sum along an axis needs room for so many of its largest terms.
_ORDINARY_TERMS = 64
# Past it, a power of any base but 0 and 1 overflows.
_LARGEST_EXPONENT = 32


def fits_32_bits(array: np.ndarray) -> bool:
    if array.dtype.kind != "f":
        return fits_int32(array)
    return not (np.abs(array[np.isfinite(array)]) > np.finfo(np.float32).max).any()


def fill_of(node: Node) -> np.ndarray:
    """Of a ConstantOfShape."""
    return next((to_array(entry.t) for entry in node.proto.attribute), np.zeros(1, np.float32))


def is_open_bound(node: Node, place: int, array: np.ndarray) -> bool:
    """Whether the numbers of this operand that are past int32 only say that there is no bound."""
    is_upper = node.op == "Min" or (node.op, place) == ("Clip", 2)
    is_lower = node.op == "Max" or (node.op, place) == ("Clip", 1)
    if is_upper or is_lower:
        return fits_int32(np.minimum(array, 0) if is_upper else np.maximum(array, 0))
    return node.op == "Slice" and place > 0


class Headroom:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._peaks = analysis, dict[Value, float]()

    def fits(self, value: Value) -> bool:
        if value.type.dtype == TensorProto.DOUBLE:
            return (array := self._elements(value)) is None or fits_32_bits(array)
        unknown = reach([value], lambda each: [v for v in _integers_behind(each) if v not in self._peaks])
        for each in sorted(unknown, key=lambda each: each.producer.order if each.producer else ()):
            if each not in self._peaks:
                self._peaks[each] = self._estimate(each)
        return self._peaks[value] <= _INT32_MAX

    def _elements(self, value: Value) -> np.ndarray | None:
        if maker := value.made_by("ConstantOfShape"):
            return fill_of(maker)
        return self._analysis.evaluator.stored(value) if value.tensor is not None else value.content

    def _estimate(self, value: Value) -> float:
        if (array := self._elements(value)) is not None:
            peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
            return min(peak, _INT32_MAX) if fits_int32(array) else math.inf
        peak = self._of_result(value.producer, value) if value.producer else _ORDINARY_INPUT
        return min(peak, _largest(value))

    def _of_result(self, node: Node, result: Value) -> float:
        operands = [value for value in _integers_behind(result) if not self._is_no_bound(node, value)]
        if not (peaks := [self._peaks.get(value, math.inf) for value in operands]):
            return _ORDINARY_SIZE
        last = self._analysis.evaluator.scalar(operands[-1])
        if node.op in ("Mul", "MatMul"):
            is_scaled = any(value.constant for value in operands)
            return math.prod(peaks) if is_scaled else max(*peaks, math.prod(peaks) / _ORDINARY_SIZE)
        if node.op == "Pow" and (exponent := self._analysis.evaluator.scalar(node.input(1))) is not None:
            growth = max(min(peaks[0], _INT32_MAX) / _ORDINARY_SIZE, 1)
            return float(peaks[0] * growth ** (min(exponent, _LARGEST_EXPONENT) - 1))
        if node.op in ("Add", "Sub", "Sum"):
            return sum(peaks)
        if node.op in ("CumSum", "ReduceL1", "ReduceSum"):
            return peaks[0] if peaks[0] * _ORDINARY_TERMS <= _INT32_MAX else math.inf
        if node.op == "Div" and last:
            return float(peaks[0] / abs(last))
        return peaks[-1] if node.op == "Mod" else max(peaks)

    def _is_no_bound(self, node: Node, value: Value) -> bool:
        array = self._elements(value) if self._peaks.get(value) == math.inf else None
        return array is not None and is_open_bound(node, node.inputs.index(value), array)


def _integers_behind(result: Value) -> list[Value]:
    """The operands whose size that of the result follows."""
    node = result.producer
    if node is None or result is not node.output or node.has_bodies or node.op in ops.PLACING:
        return []
    operands = node.inputs[:1] if node.op in ops.COPYING else node.inputs
    return [value for value in operands if value and value.type.dtype and to_numpy(value.type.dtype).kind in "iu"]


def _largest(value: Value) -> float:
    dtype = to_numpy(value.type.dtype)
    return 1 if dtype.kind == "b" else float(np.iinfo(dtype).max)
