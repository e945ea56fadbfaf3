"""Arithmetic on the elements of small tensors.

Sizes, and what a model computes from them, are assumed not to overflow a signed integer type of 32 bits or more.
`floats` says which of them a float holds exactly.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.floats import EXACT_FLOATS, fits_float64
from onnxsim_guard.symbolic.tensors import INTEGER_RANGES, MOST_ELEMENTS, Ratio, Tensor

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
_LARGEST_FACTOR = 2**12
_FINEST_STEP = 8


def fitted(facts: Facts, size: Size | None, dtype: int) -> Size | None:
    """The element, unless it may wrap around in this type."""
    if size is None:
        return None
    least, most = INTEGER_RANGES[dtype]
    if isinstance(size, int):
        return size if least <= size <= most else None
    if most < 2**31 - 1:
        return size if facts.at_most(least, size) and facts.at_most(size, most) else None
    is_modest = all(abs(factor) <= most >> (8 if monomial else 1) for monomial, factor in size.terms)
    return size if is_modest and (least < 0 or facts.at_most(0, size)) else None


def grid(tensor: Tensor) -> np.ndarray | None:
    """The carried content as an array of objects, for numpy to rearrange."""
    content = tensor.elements if tensor.elements is not None else ratios_of(tensor)
    if content is None or (shape := tensor.static_shape) is None:
        return None
    return np.fromiter(content, object, len(content)).reshape(shape)


def is_carried(tensor: Tensor) -> bool:
    return tensor.elements is not None or tensor.ratios is not None


def grid_or_blanks(tensor: Tensor) -> np.ndarray:
    content = grid(tensor)
    return np.full(tensor.static_shape or (), None, object) if content is None else content


def holding(result: Tensor, dtype: int, content: Sequence[Any]) -> Tensor:
    if dtype in INTEGER_RANGES:
        return Tensor(dtype, result.shape, tuple(content))
    return Tensor(dtype, result.shape, ratios=tuple(content)) if dtype in FLOATS else result


def rearranged(result: Tensor, sources: Sequence[Tensor], move: Callable[..., np.ndarray]) -> Tensor:
    """The result, with the content that `move` makes of its sources' contents."""
    if not any(map(is_carried, sources)) or not result.is_small or not all(source.is_small for source in sources):
        return result
    content = move(*map(grid_or_blanks, sources))
    return holding(result, sources[0].dtype, content.ravel().tolist()) if content.shape == result.shape else result


def truncated(facts: Facts, dividend: Size, divisor: Size) -> Size | None:
    """The quotient, rounded towards zero."""
    if not facts.at_most(0, divisor):
        return truncated(facts, -dividend, -divisor) if facts.at_most(divisor, 0) else None
    if divisor == 0:
        return None
    if facts.at_most(0, dividend):
        return dividend // divisor
    if facts.at_most(dividend, 0):
        return -(-dividend // divisor)
    # Towards zero is down for a positive quotient and up for a negative one.
    return ex.maximum(dividend // divisor, ex.minimum(-(-dividend // divisor), 0))


def _modulo(dividend: Size, divisor: Size) -> Size | None:
    return None if divisor == 0 else dividend % divisor


def _remainder(facts: Facts, dividend: Size, divisor: Size) -> Size | None:
    # onnxruntime takes this one in double precision.
    is_exact = all(isinstance(size, ex.Expr) or abs(size) < 2**53 for size in (dividend, divisor))
    quotient = truncated(facts, dividend, divisor) if is_exact else None
    return None if quotient is None else dividend - divisor * quotient


def _decided(is_true: bool, is_false: bool) -> int | None:
    return 1 if is_true else 0 if is_false else None


def _at_most(facts: Facts, left: Size, right: Size) -> int | None:
    return _decided(facts.at_most(left, right), facts.at_most(right + 1, left))


def _power(facts: Facts, base: Size, exponent: Size) -> Size | None:
    is_exact = isinstance(base, ex.Expr) or abs(base) < _LARGEST_FACTOR
    return ex.product([base] * exponent) if is_exact and isinstance(exponent, int) and 0 <= exponent <= 3 else None


# Each takes the facts and known elements.
INTEGER_OPS: dict[str, Callable[..., Size | None]] = {
    "Add": lambda facts, a, b: a + b,
    "Sub": lambda facts, a, b: a - b,
    "Mul": lambda facts, a, b: a * b,
    "Div": truncated,
    "Mod": lambda facts, a, b: _modulo(a, b),
    "Fmod": _remainder,
    "Pow": _power,
    "Neg": lambda facts, a: -a,
    "Abs": lambda facts, a: ex.maximum(a, -a),
    "Relu": lambda facts, a: ex.maximum(a, 0),
    "Sign": lambda facts, a: ex.maximum(ex.minimum(a, 1), -1),
    "Min": lambda facts, *sizes: ex.minimum(*sizes),
    "Max": lambda facts, *sizes: ex.maximum(*sizes),
    "Equal": lambda facts, a, b: _decided(facts.are_equal(a, b), facts.differ(a, b)),
    "Less": lambda facts, a, b: _at_most(facts, a + 1, b),
    "Greater": lambda facts, a, b: _at_most(facts, b + 1, a),
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda facts, a, b: _at_most(facts, b, a),
    "Not": lambda facts, a: 1 - a,
    "Xor": lambda facts, a, b: a + b - 2 * a * b,
}
# These can have a known result although an element is unknown.
PARTIAL_OPS: dict[str, Callable[..., Any]] = {
    "And": lambda a, b: _decided(a == b == 1, 0 in (a, b)),
    "Or": lambda a, b: _decided(1 in (a, b), a == b == 0),
    "Where": lambda condition, a, b: a if condition == 1 or a == b else b if condition == 0 else None,
}


def ratios_of(tensor: Tensor) -> tuple[Ratio | None, ...] | None:
    if tensor.array is None or tensor.dtype not in FLOATS or tensor.array.size > MOST_ELEMENTS:
        return tensor.ratios
    return tuple(map(_exact_ratio, tensor.array.ravel().tolist()))


def _exact_ratio(number: float) -> Ratio | None:
    """Only a number with few digits, such as 8 or 0.25: a product with any other is rounded."""
    if not math.isfinite(number):
        return None
    numerator, denominator = number.as_integer_ratio()
    is_short = max(abs(numerator), denominator) <= _LARGEST_FACTOR and min(abs(numerator), denominator) <= _FINEST_STEP
    return Ratio(numerator, denominator) if is_short else None


def reduced(numerator: Size, denominator: Size) -> Ratio | None:
    whole = ex.exact_quotient(numerator, denominator)
    ratio = Ratio(numerator, denominator) if whole is None else Ratio(whole)
    factors = [abs(factor) for size in ratio for _, factor in ex.terms_of(size)]
    is_constant = all(isinstance(size, int) for size in ratio)
    is_modest = max(factors) < (EXACT_FLOATS if is_constant else EXACT_FLOATS >> 8)
    return ratio if is_modest and sum(map(ex.weight, ratio)) <= ex.WEIGHT_LIMIT else None


def is_exact(ratio: Ratio) -> bool:
    return isinstance(ratio.denominator, int) and ratio.denominator.bit_count() == 1


def representable(facts: Facts, ratio: Ratio | None, dtype: int) -> Ratio | None:
    """The element, unless its numerator may have more digits than this type."""
    size = ratio and facts.simplify(ratio.numerator)
    if ratio is None or not isinstance(size, ex.Expr) or (dtype == TensorProto.DOUBLE and fits_float64(size)):
        return ratio
    shared = math.gcd(ex.stride_of(size), ex.constant_of(size))
    # A power of two changes only the exponent.
    options = dict.fromkeys([size, ex.cancel(size, (), shared & -shared) if is_exact(ratio) else size])
    if any(isinstance(each, ex.Expr) and facts.floats.fits_float32(each, facts.at_most) for each in options):
        return ratio
    if not facts.floats.is_likely_to_fit(size):
        return None
    facts.floats.doubted.add(size)
    return ratio if facts.takes_hints else None


def _sum(first: Ratio, second: Ratio, sign: int) -> Ratio | None:
    scale = ex.maximum(first.denominator, second.denominator)
    total = first.numerator * (scale // first.denominator) + sign * second.numerator * (scale // second.denominator)
    return reduced(total, scale)


def _quotient(facts: Facts, first: Ratio, second: Ratio) -> Ratio | None:
    if not facts.is_positive(second.numerator):
        return None
    return reduced(first.numerator * second.denominator, first.denominator * second.numerator)


def _extremum(pick: Callable[..., Size], ratios: Sequence[Ratio]) -> Ratio | None:
    scale = reduce(ex.maximum, [ratio.denominator for ratio in ratios])
    return reduced(pick(*[ratio.numerator * (scale // ratio.denominator) for ratio in ratios]), scale)


# One rounded division cannot carry a quotient of such numbers across a whole number, so these take any ratio.
ROUNDING_OPS: dict[str, Callable[..., Ratio | None]] = {
    "Floor": lambda facts, a: Ratio(a.numerator // a.denominator),
    "Ceil": lambda facts, a: Ratio(ex.ceil_divide(a.numerator, a.denominator)),
    "Neg": lambda facts, a: Ratio(-a.numerator, a.denominator),
}
# These take exact ratios only.
FLOAT_OPS: dict[str, Callable[..., Ratio | None]] = {
    "Add": lambda facts, a, b: _sum(a, b, 1),
    "Sub": lambda facts, a, b: _sum(a, b, -1),
    "Mul": lambda facts, a, b: reduced(a.numerator * b.numerator, a.denominator * b.denominator),
    "Div": _quotient,
    "Reciprocal": lambda facts, a: _quotient(facts, Ratio(1), a),
    "Min": lambda facts, *ratios: _extremum(ex.minimum, ratios),
    "Max": lambda facts, *ratios: _extremum(ex.maximum, ratios),
}
