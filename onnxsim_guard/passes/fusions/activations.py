"""Rules that make HardSigmoid, HardSwish and Gelu."""

import math

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.passes.alternatives import Forms
from onnxsim_guard.passes.builder import Builder
from onnxsim_guard.passes.fusions.operands import has_kernels, is_near, keeps_rank, makes, number, ratio
from onnxsim_guard.passes.rewriting import Rewritten, rule

_CLIPPED = [
    "Clip(line, min=0, max=top)",
    "Min(Relu(line), ceiling)",
    "Min(Max(line, 0), ceiling)",
    "Max(Min(line, ceiling), 0)",
    "Relu(Min(line, ceiling))",
]
_SHIFTED = ["Add(x, shift)", "x"]


def _height(op: Builder, top: object, ceiling: Value | None) -> float:
    return top if isinstance(top, float) else number(op, ceiling)


def _hard_sigmoid(op: Builder, clipped: Value, x: Value, alpha: float, beta: float) -> str | None:
    fits = has_kernels(x) and keeps_rank(clipped, x) and alpha > 0 and math.isfinite(beta)
    return op.HardSigmoid(x, alpha=alpha, beta=beta) if fits else None


@rule(
    Forms("Mul(clipped, factor)", "Div(clipped, divisor)", clipped=_CLIPPED, line=_SHIFTED),
    wanted=makes("HardSigmoid"),
    since_opset=7,
)
def fuse_hard_sigmoid(
    op: Builder, node: Node, x: Value, shift: Value, top: object, ceiling: Value, factor: Value, divisor: Value
) -> Rewritten:
    """clip(x + shift, 0, height) / height"""
    slope = ratio(op, factor, divisor)
    is_unit = is_near(slope * _height(op, top, ceiling), 1, x)
    return _hard_sigmoid(op, node.output, x, slope, slope * number(op, shift, 0)) if is_unit else None


@rule(
    Forms(
        *(form.replace("max=top", "max=1").replace("ceiling", "1") for form in _CLIPPED),
        line=["Add(scaled, after)", "scaled"],
        scaled=["Mul(shifted, factor)", "Div(shifted, divisor)"],
        shifted=_SHIFTED,
    ),
    wanted=makes("HardSigmoid"),
    since_opset=7,
)
def fuse_clipped_line(
    op: Builder, node: Node, x: Value, shift: Value, after: Value, factor: Value, divisor: Value
) -> Rewritten:
    """clip(slope * x + offset, 0, 1), where the offset may be added before the slope or after it."""
    slope = ratio(op, factor, divisor)
    offset = slope * number(op, shift, 0) + number(op, after, 0)
    return _hard_sigmoid(op, node.output, x, slope, offset) if shift or after else None


@rule(
    Forms(
        "Mul(Mul(y, clipped), factor)",
        "Div(Mul(y, clipped), divisor)",
        "Mul(Mul(y, factor), clipped)",
        "Mul(Div(y, divisor), clipped)",
        clipped=_CLIPPED,
        line=_SHIFTED,
    ),
    wanted=makes("HardSigmoid"),
    since_opset=7,
)
def fuse_hard_gate(
    op: Builder,
    node: Node,
    y: Value,
    clipped: Value,
    x: Value,
    shift: Value,
    top: object,
    ceiling: Value,
    factor: Value,
    divisor: Value,
) -> Rewritten:
    """y * clip(x + shift, 0, height) / height, where y is multiplied first."""
    slope = ratio(op, factor, divisor)
    if not is_near(slope * _height(op, top, ceiling), 1, x) or node.output.rank not in (x.rank, y.rank):
        return None
    gate = _hard_sigmoid(op, clipped, x, slope, slope * number(op, shift, 0))
    return gate and op.Mul(y, gate)


@rule("Mul(x, HardSigmoid(x, alpha=alpha, beta=beta))", wanted=makes("HardSwish"), since_opset=14)
def fuse_hard_swish(op: Builder, x: Value, alpha: float, beta: float) -> Rewritten:
    return op.HardSwish(x) if has_kernels(x) and is_near(alpha, 1 / 6, x) and is_near(beta, 1 / 2, x) else None


RULES = [fuse_hard_sigmoid, fuse_clipped_line, fuse_hard_gate, fuse_hard_swish]
