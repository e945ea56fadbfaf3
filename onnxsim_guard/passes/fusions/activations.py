"""Rules that make HardSigmoid, HardSwish and Gelu."""

import math

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value
from onnxsim_guard.passes.engine.alternatives import Forms
from onnxsim_guard.passes.fusions.operands import fusion, has_kernels, is_near, keeps_rank, number, ratio
from onnxsim_guard.passes.leftovers.gates import hard_sigmoid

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
    return hard_sigmoid(op, x, alpha, beta) if fits else None


@fusion(
    Forms("Mul(clipped, factor)", "Div(clipped, divisor)", clipped=_CLIPPED, line=_SHIFTED),
    "HardSigmoid",
)
def fuse_hard_sigmoid(
    op: Builder, node: Node, x: Value, shift: Value, top: object, ceiling: Value, factor: Value, divisor: Value
) -> Rewritten:
    """clip(x + shift, 0, height) / height"""
    slope = ratio(op, factor, divisor)
    is_unit = is_near(slope * _height(op, top, ceiling), 1, x)
    return _hard_sigmoid(op, node.output, x, slope, slope * number(op, shift, 0)) if is_unit else None


@fusion(
    Forms(
        *(form.replace("max=top", "max=1").replace("ceiling", "1") for form in _CLIPPED),
        line=["Add(scaled, after)", "scaled"],
        scaled=["Mul(shifted, factor)", "Div(shifted, divisor)"],
        shifted=_SHIFTED,
    ),
    "HardSigmoid",
)
def fuse_clipped_line(
    op: Builder, node: Node, x: Value, shift: Value, after: Value, factor: Value, divisor: Value
) -> Rewritten:
    """clip(slope * x + offset, 0, 1), where the offset may be added before the slope or after it."""
    slope = ratio(op, factor, divisor)
    offset = slope * number(op, shift, 0) + number(op, after, 0)
    return _hard_sigmoid(op, node.output, x, slope, offset) if shift or after else None


@fusion(
    Forms(
        "Mul(Mul(y, clipped), factor)",
        "Div(Mul(y, clipped), divisor)",
        "Mul(Mul(y, factor), clipped)",
        "Mul(Div(y, divisor), clipped)",
        clipped=_CLIPPED,
        line=_SHIFTED,
    ),
    "HardSigmoid",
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


@fusion("Mul(x, HardSigmoid(x, alpha=alpha, beta=beta))", "HardSwish")
def fuse_hard_swish(op: Builder, x: Value, alpha: float, beta: float) -> Rewritten:
    return op.HardSwish(x) if has_kernels(x) and is_near(alpha, 1 / 6, x) and is_near(beta, 1 / 2, x) else None


def _gelu_of(curve: str, **parts: list[str]) -> Forms:
    """x * (1 + curve) / 2, with the half anywhere."""
    whole = f"Add({curve}, 1)"
    halved = [f"Mul({whole}, 0.5)", f"Div({whole}, 2)", f"Add(Mul({curve}, 0.5), 0.5)"]
    roots = f"Mul(Mul(x, 0.5), {whole})", f"Mul(Mul(x, {whole}), 0.5)", f"Div(Mul(x, {whole}), 2)", "Mul(x, halved)"
    return Forms(*roots, halved=halved, **parts)


@fusion(
    _gelu_of("Erf(scaled)", scaled=["Mul(x, factor)", "Div(x, divisor)"]),
    "Gelu",
    "fuse_gelu",
)
def fuse_erf_gelu(op: Builder, node: Node, x: Value, factor: Value, divisor: Value) -> Rewritten:
    """x * (1 + erf(x / sqrt(2))) / 2"""
    is_gelu = is_near(ratio(op, factor, divisor), math.sqrt(1 / 2), x)
    return op.Gelu(x) if is_gelu and has_kernels(x) and keeps_rank(node.output, x) else None


@fusion(
    _gelu_of(
        "Tanh(cubic)",
        cubic=["Mul(outer, Add(x, cube))", "Mul(Mul(x, outer), Add(square, 1))"],
        cube=["Mul(inner, Pow(x, 3))", "Mul(inner, Mul(Mul(x, x), x))", "Mul(square, x)"],
        square=["Mul(inner, Mul(x, x))", "Mul(inner, Pow(x, 2))", "Mul(Mul(inner, x), x)"],
    ),
    "Gelu",
    "fuse_gelu",
)
def fuse_tanh_gelu(op: Builder, node: Node, x: Value, outer: Value, inner: Value) -> Rewritten:
    """x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2"""
    is_gelu = is_near(number(op, outer), math.sqrt(2 / math.pi), x) and is_near(number(op, inner), 0.044715, x)
    return op.Gelu(x, approximate="tanh") if is_gelu and has_kernels(x) and keeps_rank(node.output, x) else None


RULES = [fuse_hard_sigmoid, fuse_clipped_line, fuse_hard_gate, fuse_hard_swish, fuse_erf_gelu, fuse_tanh_gelu]
