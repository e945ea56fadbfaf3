"""Rules that make HardSigmoid, HardSwish and Gelu."""

import math

from onnxsim_guard.passes.engine import Builder, Refused, Rewritten, Value
from onnxsim_guard.passes.fusions.operands import fusion, is_near, ratio, unfusable
from onnxsim_guard.passes.leftovers.gates import hard_sigmoid


def _hard_sigmoid(op: Builder, clipped: Value, x: Value, alpha: float, beta: float) -> str | None:
    fits = not unfusable(clipped, x) and alpha > 0 and math.isfinite(beta)
    return hard_sigmoid(op, x, alpha, beta) if fits else None


@fusion("HardSigmoid", """
    line    = Add(x, shift) | x
    capped  = Min(line, top)
    clipped = Clip(line, min=0, max=top) | Min(Relu(line) | Max(line, 0), top) | Max(capped, 0) | Relu(capped)
    y       = Mul(clipped, factor) | Div(clipped, divisor)
""")  # fmt: skip
def fuse_hard_sigmoid(
    op: Builder, y: Value, x: Value, top: float, shift: float = 0, factor: float = 1, divisor: float = 1
) -> Rewritten:
    slope = ratio(factor, divisor)
    return _hard_sigmoid(op, y, x, slope, slope * shift) if is_near(slope * top, 1, x) else None


@fusion("HardSigmoid", """
    shifted = Add(x, shift) | x
    scaled  = Mul(shifted, factor) | Div(shifted, divisor)
    line    = Add(scaled, after) | scaled
    y       = Clip(line, min=0, max=1) | Min(Relu(line) | Max(line, 0), 1) | Max(Min(line, 1), 0) | Relu(Min(line, 1))
""")  # fmt: skip
def fuse_clipped_line(
    op: Builder, y: Value, x: Value, shift: float = 0, after: float = 0, factor: float = 1, divisor: float = 1
) -> Rewritten:
    slope = ratio(factor, divisor)
    return _hard_sigmoid(op, y, x, slope, slope * shift + after) if shift or after else None


@fusion("HardSigmoid", """
    line    = Add(x, shift) | x
    capped  = Min(line, top)
    clipped = Clip(line, min=0, max=top) | Min(Relu(line) | Max(line, 0), top) | Max(capped, 0) | Relu(capped)
    gated   = Mul(a, clipped)
    y       = Mul(gated, factor) | Div(gated, divisor) | Mul(Mul(a, factor) | Div(a, divisor), clipped)
""")  # fmt: skip
def fuse_hard_gate(
    op: Builder,
    y: Value,
    a: Value,
    clipped: Value,
    x: Value,
    top: float,
    shift: float = 0,
    factor: float = 1,
    divisor: float = 1,
) -> Rewritten:
    slope = ratio(factor, divisor)
    if not is_near(slope * top, 1, x) or y.rank not in (x.rank, a.rank):
        return None
    gate = _hard_sigmoid(op, clipped, x, slope, slope * shift)
    return gate and op.Mul(a, gate)


@fusion("HardSwish", "y = Mul(x, HardSigmoid(x, alpha=alpha, beta=beta))")
def fuse_hard_swish(op: Builder, y: Value, x: Value, alpha: float, beta: float) -> Rewritten:
    if not (is_near(alpha, 1 / 6, x) and is_near(beta, 1 / 2, x)):
        return Refused("its slope and offset are not 1/6 and 1/2")
    return unfusable(y, x) or op.HardSwish(x)


@fusion("Gelu", """
    curve  = Erf(Mul(x, factor) | Div(x, divisor))
    whole  = Add(curve, 1)
    halved = Mul(whole, 0.5) | Div(whole, 2) | Add(Mul(curve, 0.5), 0.5)
    y      = Mul(Mul(x, 0.5), whole) | Mul(Mul(x, whole), 0.5) | Div(Mul(x, whole), 2) | Mul(x, halved)
""", "fuse_gelu")  # fmt: skip
def fuse_erf_gelu(op: Builder, y: Value, x: Value, factor: float = 1, divisor: float = 1) -> Rewritten:
    if not is_near(ratio(factor, divisor), math.sqrt(1 / 2), x):
        return Refused("the input is not divided by the root of 2")
    return unfusable(y, x) or op.Gelu(x)


@fusion("Gelu", """
    square = Mul(inner, Mul(x, x) | Pow(x, 2)) | Mul(Mul(inner, x), x)
    cube   = Mul(inner, Pow(x, 3) | Mul(Mul(x, x), x)) | Mul(square, x)
    curve  = Tanh(Mul(outer, Add(x, cube)) | Mul(Mul(x, outer), Add(square, 1)))
    whole  = Add(curve, 1)
    halved = Mul(whole, 0.5) | Div(whole, 2) | Add(Mul(curve, 0.5), 0.5)
    y      = Mul(Mul(x, 0.5), whole) | Mul(Mul(x, whole), 0.5) | Div(Mul(x, whole), 2) | Mul(x, halved)
""", "fuse_gelu")  # fmt: skip
def fuse_tanh_gelu(op: Builder, y: Value, x: Value, outer: float, inner: float) -> Rewritten:
    if not (is_near(outer, math.sqrt(2 / math.pi), x) and is_near(inner, 0.044715, x)):
        return Refused("its coefficients are not those of the standard's approximation")
    return unfusable(y, x) or op.Gelu(x, approximate="tanh")


RULES = [fuse_hard_sigmoid, fuse_clipped_line, fuse_hard_gate, fuse_hard_swish, fuse_erf_gelu, fuse_tanh_gelu]
