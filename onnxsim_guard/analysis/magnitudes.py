"""Which values cannot be NaN or infinite, as long as the model's inputs are finite and no ordinary number overflows.

What does make them is followed: a mask's huge numbers, an infinite constant, and a pole such as a divisor of 0.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.headroom import fill_of
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir.types import FLOATS, to_numpy

_ORDINARY = 2.0**40
_LARGEST_EXPONENT, _LARGEST_HALF = 80, 65504
_LONGEST_MASKING = 8
_NEEDING_ELEMENTS = ops.named("GlobalAveragePool GlobalMaxPool ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
_NEVER_NEGATIVE = ops.NEVER_NEGATIVE | ops.named(
    "HardSigmoid ReduceL1 ReduceL2 ReduceSumSquare Sigmoid Softmax Softplus"
)
# On ordinary numbers, these may still overflow or have no value.
_WILD = ops.POLES.keys() - {"BatchNormalization"} | ops.named(
    "BitCast Cosh CumProd Expm1 MeanVarianceNormalization Mod ReduceProd Sinh"
)
# Each element of the result is one of an input's, or lies between them.
_WITHIN = ops.COPYING | ops.named("Cast Concat DepthToSpace ReduceMax ReduceMin ScatterND SpaceToDepth Where")


class Interval(NamedTuple):
    """An end is NaN if the value may be."""

    low: float
    high: float

    def is_within(self, bound: float) -> bool:
        return -bound <= self.low and self.high <= bound


_ANYTHING = Interval(math.nan, math.nan)


class Magnitudes:
    def __init__(self, graph: Analysis) -> None:
        self._graph, self._known = graph, dict[Value, Interval]()

    def are_finite(self, *values: Value) -> bool:
        return all(math.isfinite(end) for value in values for end in self.of(value))

    def suits_arithmetic(self, node: Node) -> bool:
        """Whether sums and products can do the work of this comparison, or this Where."""
        dtype = node.input(1).type.dtype
        if node.op == "Where":  # An infinite constant can come of a division, so that nothing multiplies it.
            ends = (value for value in node.inputs[1:] if value and not self.is_infinity(value))
            return bool(dtype) and dtype != TensorProto.STRING and self.are_finite(*ends)
        # onnxruntime has few kernels for the other integers.
        is_exact = dtype in (TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64)
        return is_exact or (dtype in FLOATS and self.are_finite(*node.reads))

    def is_infinity(self, value: Value) -> bool:
        return value.rank == 0 and self._graph.evaluator.scalar(value) in (-math.inf, math.inf)

    def of(self, value: Value) -> Interval:
        behind = reach([value], lambda each: () if each in self._known else self._sources(each))
        for each in sorted(behind, key=lambda each: each.producer.order if each.producer else ()):
            if each not in self._known:
                self._known[each] = self._held_in(self._interval(each), each.type.dtype)
        return self._known[value]

    def _sources(self, value: Value) -> list[Value]:
        node = value.producer
        if node is None or node.has_bodies or not _is_real(value) or value.content is not None:
            return []
        return list(filter(_is_real, node.sources))

    def _interval(self, value: Value) -> Interval:
        node = value.producer
        if not _is_real(value):
            return Interval(0, 1) if value.type.dtype == TensorProto.BOOL else Interval(-_ORDINARY, _ORDINARY)
        if value.is_stored_constant or value.content is not None:
            array = self._graph.evaluator.stored(value)
            return Interval(float(array.min()), float(array.max())) if array.size else Interval(0, 0)
        if node is None:
            return Interval(-_ORDINARY, _ORDINARY) if value.scope is self._graph.graphs[0] else _ANYTHING
        if node.has_bodies or node.op not in ops.STANDARD:
            return _ANYTHING
        given = [self._known.get(each, _ANYTHING) for each in self._sources(value)]
        with np.errstate(all="ignore"):
            found = self._result(node, given)
        # An end at the bound stands for any ordinary number, and so does what is computed from it.
        is_ordinary = all(each.is_within(_ORDINARY) for each in given) and any(
            _ORDINARY in map(abs, each) for each in given
        )
        if is_ordinary and all(map(math.isfinite, found)):
            return Interval(*np.clip(found, -_ORDINARY, _ORDINARY))
        return found

    def _result(self, node: Node, given: list[Interval]) -> Interval:
        if self._may_divide_by_nothing(node):
            return _ANYTHING
        operands = [self.of(each) for each in node.inputs if each and node.op in _ARITHMETIC]
        if operands:
            return _ARITHMETIC[node.op](*operands)
        if node.op in _WITHIN and self._graph.setting(node, "reduction") in (None, "none"):
            return _hull(given or [self.of(node.input(0))])
        if node.op == "ConstantOfShape":
            fill = fill_of(node).astype(float).item()
            return _hull([Interval(fill, fill)])
        if node.op in ops.SOFTMAXES and self._masks_in(node.input(0)) > 1:
            return _ANYTHING
        if node.op == "Softmax" and self._has_a_finite_place_in_each_row(node):
            return Interval(0, 1)
        if node.op in ops.SATURATING - {"Softplus"} and all(math.isfinite(end) for each in given for end in each):
            return Interval(0 if node.op in _NEVER_NEGATIVE else -1, 1)
        if node.op in _WILD or not all(each.is_within(_ORDINARY) for each in given):
            return _ANYTHING
        if node.op in ("ReduceMean", "ReduceSum") and given and given[0].low >= 0:
            return Interval(given[0].low, _ORDINARY)
        return Interval(0 if node.op in _NEVER_NEGATIVE else -_ORDINARY, _ORDINARY)

    def _may_divide_by_nothing(self, node: Node) -> bool:
        """A mean or an extreme of no elements, or a norm of a flat row with no epsilon."""
        if node.op in _NEEDING_ELEMENTS:
            before, after = node.input(0).sizes, node.output.sizes or ()
            return before is None or not all(size in after or node.facts.is_positive(size) for size in before)
        epsilon = self._graph.setting(node, "epsilon") if node.op in ops.NORMS else None
        return epsilon is not None and epsilon <= 0

    def _masks_in(self, value: Value, steps_left: int = _LONGEST_MASKING) -> int:
        """How many of the terms that it is a sum of may be the least float. An input of the model may."""
        node = value.producer
        if node is None or value.constant or node.op not in _WITHIN | {"Add", "Sum"} or not steps_left:
            return int(
                _is_real(value) and ((node is None and not value.constant) or not self.of(value).is_within(_ORDINARY))
            )
        counts = [self._masks_in(each, steps_left - 1) for each in node.inputs if each]
        return max(counts) if node.op in _WITHIN else sum(counts)

    def _has_a_finite_place_in_each_row(self, softmax: Node) -> bool:
        """As with a causal mask of minus infinity."""
        add, rank = softmax.input(0).made_by("Add"), softmax.input(0).rank
        if add is None or not rank or self._graph.setting(softmax, "axis") % rank != rank - 1:
            return False
        for scores, mask in (add.inputs, add.inputs[::-1]):
            array = (
                self._graph.evaluator.probe(mask) if scores and mask and self.of(scores).is_within(_ORDINARY) else None
            )
            if array is not None and array.ndim and array.size:
                return bool((np.abs(array.astype(np.float64).max(axis=-1)) <= _ORDINARY).all())
        return False

    def _held_in(self, interval: Interval, dtype: int) -> Interval:
        """A huge number may overflow, and a tiny one become 0. In 16 bits, any sum with the least one overflows."""
        if dtype not in FLOATS:
            return interval
        with np.errstate(over="ignore", under="ignore"):
            ends = np.where(
                np.abs(interval) == _ORDINARY, interval, np.array(interval).astype(to_numpy(dtype)).astype(float)
            )
        return _ANYTHING if dtype == TensorProto.FLOAT16 and _LARGEST_HALF in np.abs(ends) else Interval(*ends)


def _is_real(value: Value) -> bool:
    return not value.type.dtype or value.type.dtype in FLOATS


def _hull(intervals: list[Interval]) -> Interval:
    return Interval(float(np.min(intervals)), float(np.max(intervals))) if intervals else Interval(0, 0)


def _at_corners(function: np.ufunc) -> Callable[..., Interval]:
    def apply(a: Interval, b: Interval) -> Interval:
        corners = function.outer(np.array(a, float), np.array(b, float))
        return Interval(corners.min(), corners.max())

    return lambda *operands: reduce(apply, operands)


def _product(a: Interval, b: Interval) -> Interval:
    """The same interval twice is that of a square."""
    if not all(map(math.isfinite, (*a, *b))):
        return _ANYTHING
    found = _at_corners(np.multiply)(a, b)
    return found._replace(low=max(found.low, 0)) if a is b else found


def _quotient(a: Interval, b: Interval) -> Interval:
    return _at_corners(np.divide)(a, b) if b.low > 0 or b.high < 0 else _ANYTHING


def _power(base: Interval, exponent: Interval) -> Interval:
    if exponent.low != exponent.high or not 0 < exponent.low <= 4 or not base.is_within(_ORDINARY):
        return _ANYTHING
    if base.low >= 0 or exponent.low % 2 == 0:
        return Interval(max(base.low, 0) ** exponent.low, _ORDINARY)
    return Interval(-_ORDINARY, _ORDINARY) if exponent.low % 1 == 0 else _ANYTHING


def _clipped(x: Interval, *bounds: Interval) -> Interval:
    """A lone bound may be either."""
    return _hull([*bounds] if len(bounds) == 2 and x.low <= x.high else [x, *bounds])


_ARITHMETIC: dict[str, Callable[..., Interval]] = {
    "Add": _at_corners(np.add),
    "Sum": _at_corners(np.add),
    "Sub": _at_corners(np.subtract),
    "Max": _at_corners(np.maximum),
    "Min": _at_corners(np.minimum),
    "Mul": _product,
    "Div": _quotient,
    "Pow": _power,
    "Clip": _clipped,
    "Abs": lambda x: Interval(max(x.low, -x.high, 0), float(np.max(np.abs(x)))),
    "Relu": lambda x: Interval(*np.maximum(x, 0)),
    "Sign": lambda x: Interval(*np.sign(x)),
    "Neg": lambda x: Interval(-x.high, -x.low),
    "Reciprocal": lambda x: _quotient(Interval(1, 1), x),
    "Sqrt": lambda x: Interval(*np.sqrt(x)),
    "Log": lambda x: Interval(*np.log(x)),
    "Exp": lambda x: Interval(*np.exp(x)) if x.high <= _LARGEST_EXPONENT else _ANYTHING,
}
