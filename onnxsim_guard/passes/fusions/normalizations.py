"""Rules that make LayerNormalization and RMSNormalization.

None makes GroupNormalization: onnxruntime takes its variance as a difference of means, and gives NaN on a flat input.
"""

from collections.abc import Callable

import numpy as np

from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value
from onnxsim_guard.passes.engine.alternatives import Forms
from onnxsim_guard.passes.engine.patterns import setting
from onnxsim_guard.passes.fusions.operands import fusion, has_kernels, keeps_rank, number

Shape = tuple[int, ...]

# tf2onnx writes a mean over all axes but the first two as a pool.
_MEAN = "(GlobalAveragePool | ReduceMean)"
_INVERSES = [
    "Reciprocal(Sqrt(Add(variance, epsilon)))",
    "Div(1, Sqrt(Add(variance, epsilon)))",
    "Pow(Add(variance, epsilon), -0.5)",
]


def _divided(top: str) -> list[str]:
    return [f"Div({top}, Sqrt(Add(variance, epsilon)))", f"Mul({top}, inverse)", f"Mul({top}, Mul(inverse, scale))"]


def _squared(base: str) -> list[str]:
    return [f"Pow({base}, 2)", f"Mul({base}, {base})"]


def _averaged_shape(op: Builder, x: Value, *means: Value | None) -> Shape | None:
    """The last sizes of x, if each of these means is over just those axes, and keeps them."""
    found: set[tuple[int, ...]] = set()
    sizes = x.sizes or ()
    for node in (mean.producer for mean in means if mean and mean.producer and sizes):
        axes = setting(op.graph, node, "axes") if node.op == "ReduceMean" else range(2, len(sizes))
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
    if value.type.static == shape:
        return value
    assert value.tensor is not None
    return op.context.weights.array(value.tensor).reshape(shape)


def _is_normalization(op: Builder, node: Node, x: Value, shape: Shape, epsilon: Value, scale: Value | None) -> bool:
    is_scaled_well = scale is None or _is_weight(scale, shape)
    return is_scaled_well and number(op, epsilon) > 0 and has_kernels(x) and keeps_rank(node.output, x)


@fusion(
    Forms(
        *_divided("centred"),
        "Add(Mul(x, factor := Mul(inverse, scale)), offset)",
        offset=["Sub(bias, Mul(mean, factor))", "Add(bias, Mul(Neg(mean), factor))"],
        inverse=_INVERSES,
        # Keras takes off what rounding has left of the mean.
        variance=["spread", f"Max(Sub(spread, Mul(rest := {_MEAN}(centred, ...), rest)), 0)"],
        spread=[f"{_MEAN}(squares, ...)"],
        squares=_squared("centred"),
        centred=[f"Sub(x, mean := {_MEAN}(x, ...))"],
    ),
    "LayerNormalization",
    "fuse_layer_norm",
)
def fuse_layer_normalization(
    op: Builder,
    node: Node,
    x: Value,
    mean: Value,
    spread: Value,
    rest: Value | None,
    epsilon: Value,
    scale: Value | None,
    bias: Value | None,
) -> Rewritten:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias"""
    shape, y = _averaged_shape(op, x, mean, spread, rest), node.output
    if not shape or not _is_normalization(op, node, x, shape, epsilon, scale) or (bias and not _is_weight(bias, shape)):
        return None
    y, scale = (y, scale) if scale else _applied(op, y, "Mul", lambda value: _is_weight(value, shape))
    y, bias = (y, bias) if bias else _applied(op, y, "Add", lambda value: _is_weight(value, shape))
    weights = [_weight(op, scale, shape, x, 1), *([_weight(op, bias, shape, x, 0)] if bias else [])]
    return {y: op.LayerNormalization(x, *weights, axis=-len(shape), epsilon=number(op, epsilon))}


@fusion(
    Forms(*_divided("x"), inverse=_INVERSES, variance=[f"{_MEAN}(squares, ...)"], squares=_squared("x")),
    "RMSNormalization",
    "fuse_rms_norm",
)
def fuse_rms_normalization(
    op: Builder, node: Node, x: Value, variance: Value, epsilon: Value, scale: Value | None
) -> Rewritten:
    """x / sqrt(mean(x**2) + epsilon) * scale"""
    shape, y = _averaged_shape(op, x, variance), node.output
    if not shape or not _is_normalization(op, node, x, shape, epsilon, scale):
        return None
    y, scale = (y, scale) if scale else _applied(op, y, "Mul", lambda value: _is_weight(value, shape))
    return {y: op.RMSNormalization(x, _weight(op, scale, shape, x, 1), axis=-len(shape), epsilon=number(op, epsilon))}


RULES = [fuse_layer_normalization, fuse_rms_normalization]
