"""Norms, activations and comparisons in older ops, in the forms that exporters wrote and toolchains recognize."""

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard.gate.samples import is_float
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import (
    cast,
    index,
    ints,
    like,
    positions,
    precise,
    results_of,
)
from onnxsim_guard.passes.lowerings.reshaping import restored


def axes_from(axis: int, x: Value) -> list[int] | None:
    return list(range(axis, 0)) if axis < 0 else None if x.rank is None else list(range(axis - x.rank, 0))


def root_mean_square(op: Builder, tensor: Operand, dtype: int, axes: list[int], epsilon: float) -> str:
    two, small = np.array(2, to_numpy(dtype)), np.array(epsilon, to_numpy(dtype))
    return op.node("Sqrt", op.Add(op.ReduceMean(op.Pow(tensor, two), axes=axes), small))


class Normalized(NamedTuple):
    scaled: str
    mean: str
    deviation: str


def layer_norm(op: Builder, tensor: Operand, x: Value, scale: Value, axes: list[int], epsilon: float) -> Normalized:
    """Without its bias. The tensor has the type of `x`, here and in the next two."""
    dtype = precise(x)
    wide = cast(op, tensor, x.type.dtype, dtype)
    mean = op.ReduceMean(wide, axes=axes)
    centred = op.Sub(wide, mean)
    deviation = root_mean_square(op, centred, dtype, axes, epsilon)
    return Normalized(op.Mul(cast(op, op.Div(centred, deviation), dtype, x.type.dtype), scale), mean, deviation)


def rms_norm(op: Builder, tensor: Operand, x: Value, scale: Value, axes: list[int], epsilon: float) -> str:
    dtype = precise(x)
    wide = cast(op, tensor, x.type.dtype, dtype)
    normal = op.Div(wide, root_mean_square(op, wide, dtype, axes, epsilon))
    return op.Mul(cast(op, normal, dtype, scale.type.dtype), scale)


def gelu(op: Builder, tensor: Operand, x: Value, approximate: str) -> str:
    if approximate == "tanh":
        cubic = op.Add(tensor, op.Mul(op.Pow(tensor, like(x, 3)), like(x, 0.044715)))
        step = op.Tanh(op.Mul(cubic, like(x, math.sqrt(2 / math.pi))))
    else:
        step = op.Erf(op.Div(tensor, like(x, math.sqrt(2))))
    return op.Mul(op.Mul(tensor, op.Add(step, like(x, 1))), like(x, 0.5))


@rule("LayerNormalization(x, scale, ..., axis=axis, epsilon=epsilon)", since_opset=17)
def decompose_layer_norm(op: Builder, node: Node, x: Value, scale: Value, axis: int, epsilon: float) -> Rewritten:
    if (axes := axes_from(axis, x)) is None or not x.type.dtype:
        return None
    dtype, stash = precise(x), op.graph.setting(node, "stash_type") or TensorProto.FLOAT
    scaled, mean, deviation = layer_norm(op, x, x, scale, axes, epsilon)
    return results_of(
        node,
        lambda: op.Add(scaled, node.input(2)) if node.has_input(2) else scaled,
        lambda: cast(op, mean, dtype, stash),
        lambda: cast(op, op.Reciprocal(deviation), dtype, stash),
    )


@rule("RMSNormalization(x, scale, axis=axis, epsilon=epsilon)", since_opset=23)
def decompose_rms_norm(op: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> Rewritten:
    if (axes := axes_from(axis, x)) is None or not x.type.dtype or not scale.type.dtype:
        return None
    return rms_norm(op, x, x, scale, axes, epsilon)


@rule("GroupNormalization(x, scale, bias, num_groups=groups, epsilon=epsilon)")
def decompose_group_norm(
    op: Builder, node: Node, x: Value, scale: Value, bias: Value, groups: int, epsilon: float
) -> Rewritten:
    """Each group is one instance. Before opset 21, the scale and the bias are by group too."""
    if x.rank is None or not x.type.dtype:
        return None
    grouped = op.Reshape(x, ints(0, groups, -1))
    if op.opset < 21:
        return restored(op, node, op.InstanceNormalization(grouped, scale, bias, epsilon=epsilon), kept=1)
    normal = op.InstanceNormalization(grouped, like(x, [1] * groups), like(x, [0] * groups), epsilon=epsilon)
    by_channel = ints(-1, *[1] * (x.rank - 2))
    scaled = op.Mul(restored(op, node, normal, kept=1), op.Reshape(scale, by_channel))
    return op.Add(scaled, op.Reshape(bias, by_channel))


@rule("Gelu(x, approximate=approximate)", since_opset=20)
def decompose_gelu(op: Builder, x: Value, approximate: str) -> Rewritten:
    return gelu(op, x, x, approximate) if x.type.dtype else None


@rule("ReduceLogSumExp(x, axes=axes, keepdims=keepdims)", since_opset=9)
def decompose_log_sum_exp(op: Builder, node: Node, x: Value, axes: list[int] | None, keepdims: int) -> Rewritten:
    """The largest element is taken out first."""
    if not x.type.dtype or not is_float(to_numpy(x.type.dtype)) or op.graph.setting(node, "noop_with_empty_axes"):
        return None
    over = {"axes": axes} if axes else {}
    peak = op.ReduceMax(x, **over)
    shift = op.Where(op.Less(op.Abs(peak), like(x, np.inf)), peak, like(x, 0))
    result = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, shift)), **over)), shift)
    return result if keepdims else op.Squeeze(result, **over)


@rule("(GreaterOrEqual | LessOrEqual)(a, b)", since_opset=12)
def decompose_comparison(op: Builder, node: Node, a: Value, b: Value) -> Rewritten:
    """With a NaN, neither a comparison nor its opposite holds."""
    strict, opposite = ("Greater", "Less") if node.op == "GreaterOrEqual" else ("Less", "Greater")
    if a.type.dtype and not is_float(to_numpy(a.type.dtype)):
        return op.Not(op.node(opposite, a, b))
    return op.Or(op.node(strict, a, b), op.Equal(a, b))


@rule("Trilu(x, ..., upper=upper)", since_opset=14)
def decompose_trilu(op: Builder, node: Node, x: Value, upper: int) -> Rewritten:
    if not x.type.dtype or x.type.dtype == TensorProto.STRING:
        return None
    shift = node.optional(1)
    diagonal = op.Add(op.Unsqueeze(positions(op, x, -2), axes=[1]), index(0) if shift is None else shift)
    is_cut = op.node("Less" if upper else "Greater", positions(op, x, -1), diagonal)
    if x.type.dtype == TensorProto.BOOL:  # onnxruntime's Where takes no booleans.
        return op.And(x, op.Not(is_cut))
    return op.Where(is_cut, like(x, 0), x)


@rule("BitwiseNot(x)", since_opset=18)
def decompose_bitwise_not(op: Builder, x: Value) -> Rewritten:
    return op.Sub(like(x, -1), x) if x.type.dtype else None


RULES = [
    decompose_layer_norm,
    decompose_rms_norm,
    decompose_group_norm,
    decompose_gelu,
    decompose_log_sum_exp,
    decompose_comparison,
    decompose_trilu,
    decompose_bitwise_not,
]
