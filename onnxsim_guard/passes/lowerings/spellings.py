"""The same nodes, spelt as a tool's reader expects."""

from itertools import accumulate, pairwise

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.legality.features import defaults_in
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import ints, like

_MIRRORED = {"Greater": "Less", "Less": "Greater"}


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


@rule(ops.RECURRENT)
def name_every_result(op: Builder, node: Node) -> Rewritten:
    count = 3 if node.op == "LSTM" else 2
    if len(node.outputs) == count:
        return None
    settings = scopes.attribute_values(node.proto)
    results = dict(zip(node.proto.output, op.node_with(count, node.op, *node.inputs, **settings), strict=False))
    return {value: results[value.name] for value in node.outputs}


@rule("MatMul(a, b)")
def multiply_transposed(op: Builder, a: Value, b: Value) -> Rewritten:
    """A constant goes on the right, where tools expect a weight."""
    if not a.constant or b.constant or min(a.rank or 0, b.rank or 0) < 2:
        return None

    def turned(tensor: Operand, rank: int | None) -> str:
        *leading, rows, columns = range(rank or 0)
        return op.node("Transpose", tensor, perm=[*leading, columns, rows])

    return turned(op.MatMul(turned(b, b.rank), turned(a, a.rank)), max(a.rank or 0, b.rank or 0))


@rule(ops.MOVING - {"Squeeze"})
def squeeze_the_direction(op: Builder, node: Node) -> Rewritten:
    steps, shape = node.input(0), node.output.type.static
    if not steps.made_by(*ops.RECURRENT) or not steps.sizes or steps.rank != 4 or steps.sizes[1] != 1:
        return None
    squeezed = op.Squeeze(steps, axes=[1])
    if node.op in ops.RESHAPING and shape and all(shape):
        return op.Reshape(squeezed, ints(*shape))
    return op.copy(node, op.Unsqueeze(squeezed, axes=[1]), *node.inputs[1:])


@rule("Split(MatMul(x, weight), ..., axis=axis)")
def split_the_weight(op: Builder, node: Node, x: Value, weight: Value, axis: int) -> Rewritten:
    widths = [value.sizes[-1] for value in node.outputs if value.sizes and isinstance(value.sizes[-1], int)]
    is_by_columns = weight.constant and weight.rank == 2 and axis in (-1, (x.rank or 0) - 1)
    if not is_by_columns or len(widths) != len(node.proto.output):
        return None
    ends = list(accumulate(widths, initial=0))
    return [op.MatMul(x, op.Slice(weight, starts=[start], ends=[end], axes=[1])) for start, end in pairwise(ends)]


@rule(_MIRRORED)
def mirror_comparison(op: Builder, node: Node) -> Rewritten:
    return op.node(_MIRRORED[node.op], node.input(1), node.input(0))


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


RULES = [
    write_out_defaults,
    leave_out_defaults,
    write_out_bias,
    name_every_result,
    multiply_transposed,
    squeeze_the_direction,
    split_the_weight,
    mirror_comparison,
    respell_gelu,
]
