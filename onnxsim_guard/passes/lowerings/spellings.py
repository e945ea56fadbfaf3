"""The same nodes, spelt as a tool's reader expects."""

import numpy as np

from onnxsim_guard.legality.features import defaults_in
from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import like


def _trips_on_defaults(op: Builder, node: Node) -> bool:
    return any(each.is_of_spelling for each in op.context.limits.objections(op.graph, node))


@rule(None)
def write_out_defaults(op: Builder, node: Node) -> Rewritten:
    left_out, _ = defaults_in(op.graph, node)
    return op.copy(node, *node.inputs, **left_out) if left_out and _trips_on_defaults(op, node) else None


@rule(None)
def leave_out_defaults(op: Builder, node: Node) -> Rewritten:
    _, written = defaults_in(op.graph, node)
    return op.copy(node, *node.inputs, **dict.fromkeys(written)) if written and _trips_on_defaults(op, node) else None


@rule("LayerNormalization(x, scale)")
def write_out_bias(op: Builder, node: Node, x: Value, scale: Value) -> Rewritten:
    shape = scale.type.static
    return op.copy(node, x, scale, like(scale, np.zeros(shape))) if shape and scale.constant else None


@rule(
    """
    step = Add(Erf(Div(x, divisor) | Mul(x, factor)), 1)
    Mul(Mul(x, step), 0.5) | Mul(Mul(x, 0.5), step) | Mul(x, Mul(step, 0.5))
    """
)
def respell_gelu(op: Builder, node: Node, x: Value, divisor: float = 1, factor: float = 1) -> Rewritten:
    """As no tool's matcher knows it."""
    if not divisor or not x.type.dtype or node.output.rank != x.rank:
        return None
    half = like(x, 0.5)
    return op.Mul(x, op.Add(op.Mul(op.Erf(op.Mul(x, like(x, factor / divisor))), half), half))


RULES = [write_out_defaults, leave_out_defaults, write_out_bias, respell_gelu]
