"""Rules that make LayerNormalization and RMSNormalization.

None makes GroupNormalization: onnxruntime takes its variance as a difference of means, and gives NaN on a flat input.
"""

from collections.abc import Callable

import numpy as np

from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Operand, Refused, Rewritten, Value
from onnxsim_guard.passes.fusions.operands import fusion, keeps_rank, unfusable

Shape = tuple[int, ...]


_NOT_LAST = Refused("the mean is not over the last axes, or those have no fixed sizes")


def _averaged_shape(op: Builder, x: Value, *means: Value | None) -> Shape | None:
    """The last sizes of x, if each of these means is over just those axes, and keeps them.

    tf2onnx writes a mean over all axes but the first two as a pool.
    """
    found: set[tuple[int, ...]] = set()
    sizes = x.sizes or ()
    for node in (mean.producer for mean in means if mean and mean.producer and sizes):
        axes = op.graph.setting(node, "axes") if node.op == "ReduceMean" else range(2, len(sizes))
        found.add(tuple(sorted(axis % len(sizes) for axis in axes or () if keeps_rank(node.output, x))))
    axes = found.pop() if len(found) == 1 else ()
    shape = tuple(size for axis in axes if isinstance(size := sizes[axis], int) and size)
    return shape if shape and axes == tuple(range(len(sizes) - len(shape), len(sizes))) else None


def _applied(op: Builder, value: Value, op_type: str, fits: Callable[[Value], bool]) -> tuple[Value, Value | None]:
    """The result and the other operand of the Mul or Add that alone reads the value. Else the value and None."""
    node = value.only_reader
    if node and node.op == op_type and node.scope is value.scope and not op.context.overrides.forbids(node):
        other = node.inputs[node.inputs[0] is value]
        if other and other is not value and fits(other) and keeps_rank(node.output, value):
            op.rely_on(node)
            return node.output, other
    return value, None


def _is_weight(value: Value, shape: Shape) -> bool:
    """A stored one may have further unit axes in front."""
    given = value.type.static or ()
    is_padded = given == (1,) * (len(given) - len(shape)) + shape
    return given == shape or (is_padded and value.is_stored_constant)


def _weight(op: Builder, value: Value | None, shape: Shape, x: Value, absent: int) -> Operand:
    if value is None:
        return np.full(shape, absent, to_numpy(x.type.dtype))
    return value if value.type.static == shape else op.graph.evaluator.stored(value).reshape(shape)


def _unfusable(y: Value, x: Value, shape: Shape, epsilon: float, *weights: Value | None) -> Refused | None:
    if not all(_is_weight(weight, shape) for weight in weights if weight):
        return Refused("its scale or bias does not have the shape of the averaged axes")
    return unfusable(y, x) if epsilon > 0 else Refused("its epsilon is not above 0")


@fusion("LayerNormalization", """
    mean     = (ReduceMean | GlobalAveragePool)(x, ...)
    centred  = Sub(x, mean)
    spread   = (ReduceMean | GlobalAveragePool)(Pow(centred, 2) | Mul(centred, centred), ...)
    rest     = (ReduceMean | GlobalAveragePool)(centred, ...)  # Keras takes off what rounding has left of the mean.
    variance = Add(spread | Max(Sub(spread, Mul(rest, rest)), 0), epsilon)
    inverse  = Reciprocal(Sqrt(variance)) | Div(1, Sqrt(variance)) | Pow(variance, -0.5)
    factor   = Mul(inverse, scale)
    offset   = Sub(bias, Mul(mean, factor)) | Add(bias, Mul(Neg(mean), factor))
    y        = Div(centred, Sqrt(variance)) | Mul(centred, inverse | factor) | Add(Mul(x, factor), offset)
""", "fuse_layer_norm")  # fmt: skip
def fuse_layer_normalization(
    op: Builder,
    y: Value,
    x: Value,
    mean: Value,
    spread: Value,
    rest: Value | None,
    epsilon: float,
    scale: Value | None,
    bias: Value | None,
) -> Rewritten:
    if not (shape := _averaged_shape(op, x, mean, spread, rest)):
        return _NOT_LAST
    if refusal := _unfusable(y, x, shape, epsilon, scale, bias):
        return refusal
    y, scale = (y, scale) if scale else _applied(op, y, "Mul", lambda value: _is_weight(value, shape))
    y, bias = (y, bias) if bias else _applied(op, y, "Add", lambda value: _is_weight(value, shape))
    weights = [_weight(op, scale, shape, x, 1), *([_weight(op, bias, shape, x, 0)] if bias else [])]
    return {y: op.LayerNormalization(x, *weights, axis=-len(shape), epsilon=epsilon)}


@fusion("RMSNormalization", """
    spread   = (ReduceMean | GlobalAveragePool)(Pow(x, 2) | Mul(x, x), ...)
    variance = Add(spread, epsilon)
    inverse  = Reciprocal(Sqrt(variance)) | Div(1, Sqrt(variance)) | Pow(variance, -0.5)
    y        = Div(x, Sqrt(variance)) | Mul(x, inverse | Mul(inverse, scale))
""", "fuse_rms_norm")  # fmt: skip
def fuse_rms_normalization(
    op: Builder, y: Value, x: Value, spread: Value, epsilon: float, scale: Value | None
) -> Rewritten:
    if not (shape := _averaged_shape(op, x, spread)):
        return _NOT_LAST
    if refusal := _unfusable(y, x, shape, epsilon, scale):
        return refusal
    y, scale = (y, scale) if scale else _applied(op, y, "Mul", lambda value: _is_weight(value, shape))
    return {y: op.RMSNormalization(x, _weight(op, scale, shape, x, 1), axis=-len(shape), epsilon=epsilon)}


RULES = [fuse_layer_normalization, fuse_rms_normalization]
