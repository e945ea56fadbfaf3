"""Element-wise ops, reductions and products in plainer ones."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.passes.engine import Builder, Node, Operand, Replacement, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import cast, ints, length, like, precise, reduced_axes
from onnxsim_guard.passes.lowerings.indexing import mixed_along

_Number = Callable[[float], np.ndarray]
# The side of a stored matrix.
_LARGEST_SQUARE = 1024

# Each takes the builder, the operand, and a maker of constants of its type.
_FORMULAS: dict[str, Callable[[Builder, Value, _Number], str]] = {
    "Abs": lambda op, x, n: op.Max(x, op.Mul(x, n(-1))),
    "Ceil": lambda op, x, n: op.Neg(op.Floor(op.Neg(x))),
    "Floor": lambda op, x, n: op.Neg(op.Ceil(op.Neg(x))),
    "HardSwish": lambda op, x, n: op.Mul(x, op.HardSigmoid(x, alpha=1 / 6)),
    "Neg": lambda op, x, n: op.Mul(x, n(-1)),
    "Reciprocal": lambda op, x, n: op.Div(n(1), x),
    "Relu": lambda op, x, n: op.Max(x, n(0)),
    "Sigmoid": lambda op, x, n: op.Div(n(1), op.Add(op.Exp(op.Mul(x, n(-1))), n(1))),
    "Softplus": lambda op, x, n: op.Add(op.Relu(x), op.Log(op.Add(op.Exp(op.Mul(op.Abs(x), n(-1))), n(1)))),
    "Softsign": lambda op, x, n: op.Div(x, op.Add(op.Abs(x), n(1))),
    "Sqrt": lambda op, x, n: op.Pow(x, n(0.5)),
    "Tan": lambda op, x, n: op.Div(op.Sin(x), op.Cos(x)),
    "Tanh": lambda op, x, n: op.Sub(op.Mul(op.Sigmoid(op.Mul(x, n(2))), n(2)), n(1)),
}
# Where their results are near 0, so are the formulas', but not to many digits. A root or a logarithm would show that.
_LOSING_SMALL_RESULTS = ("Softplus", "Tanh")


@rule(_FORMULAS, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def spell_out_function(op: Builder, node: Node) -> Rewritten:
    x, steps = node.input(0), op.context.verifier.steps
    is_watched = node.op in _LOSING_SMALL_RESULTS and steps.strictness(op.graph, Replacement({node.output: ""}))
    if x.type.dtype not in FLOATS or is_watched:
        return None
    return _FORMULAS[node.op](op, x, lambda number: like(x, number))


@rule("(Elu | Selu)(x, alpha=alpha)", since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def spell_out_elu(op: Builder, node: Node, x: Value, alpha: float) -> Rewritten:
    if x.type.dtype not in FLOATS:
        return None
    elu = op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(op.Min(x, like(x, 0))), like(x, 1)), like(x, alpha)))
    return op.Mul(elu, like(x, op.graph.setting(node, "gamma"))) if node.op == "Selu" else elu


@rule("(Softmax | LogSoftmax)(x, axis=axis)")
def spell_out_softmax(op: Builder, node: Node, x: Value, axis: int) -> Rewritten:
    if not x.rank:
        return None
    is_on_one_axis = op.opset >= ops.FIRST_OPSET_WITH_SOFTMAX_ON_ONE_AXIS
    axes = [axis % x.rank] if is_on_one_axis else list(range(axis % x.rank, x.rank))
    lowered = op.Sub(x, op.ReduceMax(x, axes=axes))
    total = op.ReduceSum(powers := op.Exp(lowered), axes=axes)
    return op.Div(powers, total) if node.op == "Softmax" else op.Sub(lowered, op.Log(total))


@rule("HardSigmoid(x, alpha=alpha, beta=beta)", since_opset=11)
def spell_out_hard_sigmoid(op: Builder, x: Value, alpha: float, beta: float) -> Rewritten:
    if not x.type.dtype:
        return None
    return op.Clip(op.Add(op.Mul(x, like(x, alpha)), like(x, beta)), like(x, 0), like(x, 1))


@rule({"LeakyRelu", "PRelu"}, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def spell_out_leaky_relu(op: Builder, node: Node) -> Rewritten:
    if (x := node.input(0)).type.dtype not in FLOATS:
        return None
    slope = node.optional(1) or like(x, op.graph.setting(node, "alpha"))
    return op.Add(op.Relu(x), op.Mul(op.Min(x, like(x, 0)), slope))


@rule("Clip(x, ...)", since_opset=11)
def clip_by_extremes(op: Builder, node: Node, x: Value) -> Rewritten:
    raised = op.Max(x, node.input(1)) if node.has_input(1) else x
    return op.Min(raised, node.input(2)) if node.has_input(2) else raised


@rule("(Max | Min)(x, bound)", since_opset=11)
def bound_by_clip(op: Builder, node: Node, x: Value, bound: Value) -> Rewritten:
    if bound.rank != 0 or not bound.constant or x.type.dtype not in FLOATS:
        return None
    return op.Clip(x, bound) if node.op == "Max" else op.Clip(x, None, bound)


@rule(ops.VARIADIC, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def combine_in_pairs(op: Builder, node: Node) -> Rewritten:
    pairwise, operands = node.op if node.op in ("Max", "Min") else "Add", list[Operand](node.inputs)
    if (pairwise == node.op and len(operands) == 2) or not node.output.type.dtype:
        return None
    total = reduce(lambda a, b: op.node(pairwise, a, b), operands)
    return op.Div(total, like(node.output, len(operands))) if node.op == "Mean" else total


@rule("Sub(a, b)")
def subtract_by_adding(op: Builder, a: Value, b: Value) -> Rewritten:
    return op.Add(a, op.Mul(b, like(b, -1))) if b.type.dtype in FLOATS else None


@rule("Div(a, b)")
def divide_by_reciprocal(op: Builder, a: Value, b: Value) -> Rewritten:
    return op.Mul(a, op.Reciprocal(b)) if b.type.dtype in FLOATS else None


@rule("Pow(x, exponent)")
def power_by_products(op: Builder, node: Node, x: Value, exponent: float) -> Rewritten:
    if x.type.dtype not in FLOATS or not node.keeps_shape or abs(exponent) not in (0.5, 1, 2, 3, 4):
        return None
    power = op.Sqrt(x) if abs(exponent) == 0.5 else reduce(op.Mul, [x.name] * int(abs(exponent)))
    return op.Div(like(x, 1), power) if exponent < 0 else power


@rule("CastLike(x, other)")
def cast_to_known_type(op: Builder, node: Node, x: Value, other: Value) -> Rewritten:
    settings = scopes.attribute_values(node.proto)
    return op.Cast(x, to=other.type.dtype, **settings) if other.type.dtype else None


@rule("Gemm(a, b, ..., alpha=alpha, beta=beta)")
def gemm_as_matmul(op: Builder, node: Node, a: Value, b: Value, alpha: float, beta: float) -> Rewritten:
    if not a.type.dtype:
        return None
    turned = (
        op.Transpose(v, perm=[1, 0]) if op.graph.setting(node, name) else v
        for v, name in ((a, "transA"), (b, "transB"))
    )

    def scaled(tensor: Operand, factor: float) -> Operand:
        return tensor if factor == 1 else op.Mul(tensor, like(a, factor))

    product = scaled(op.MatMul(*turned), alpha)
    return op.Add(product, scaled(node.input(2), beta)) if node.has_input(2) and beta else product


@rule("MatMul(a, b)", since_opset=11)
def matmul_as_gemm(op: Builder, node: Node, a: Value, b: Value) -> Rewritten:
    if b.rank != 2 or not a.rank or a.rank < 2:
        return None
    if a.rank == 2:
        return op.Gemm(a, b)
    result = op.Concat(op.Slice(op.Shape(a), ints(0), ints(-1)), op.Slice(op.Shape(b), ints(1), ints(2)), axis=0)
    return op.Reshape(op.Gemm(op.Flatten(a, axis=a.rank - 1), b), result)


# What is done to each element before the sum, and to the sum.
_SUMS = {
    "ReduceL1": ("Abs", ""),
    "ReduceL2": ("Mul", "Sqrt"),
    "ReduceLogSum": ("", "Log"),
    "ReduceSumSquare": ("Mul", ""),
}


@rule(_SUMS.keys() | {"ReduceMean"})
def reduce_by_sum(op: Builder, node: Node) -> Rewritten:
    x, (before, after) = node.input(0), _SUMS.get(node.op, ("", ""))
    if (axes := reduced_axes(op, node)) is None or x.type.dtype not in FLOATS:
        return None
    dtype = precise(x)
    terms = cast(op, x, x.type.dtype, dtype)
    terms = op.node(before, *[terms] * (1 + (before == "Mul"))) if before else terms
    total = op.ReduceSum(terms, axes=axes, keepdims=op.graph.setting(node, "keepdims"))
    if node.op == "ReduceMean":
        count = reduce(op.Mul, [length(op, x, axis) for axis in axes])
        total = op.Div(total, op.Cast(count, to=dtype))
    return cast(op, op.node(after, total) if after else total, dtype, x.type.dtype)


@rule(ops.REDUCING)
def reduce_named_axes(op: Builder, node: Node) -> Rewritten:
    """With each axis named, and kept."""
    is_kept = op.graph.setting(node, "keepdims")
    if (axes := reduced_axes(op, node)) is None or (is_kept and op.graph.setting(node, "axes")):
        return None
    reduced = op.node(node.op, node.input(0), axes=axes, keepdims=1)
    return reduced if is_kept else op.Squeeze(reduced, axes=axes)


@rule({"ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"})
def reduce_axis_by_axis(op: Builder, node: Node) -> Rewritten:
    if len(axes := reduced_axes(op, node) or []) < 2 or not op.graph.setting(node, "keepdims"):
        return None
    return reduce(lambda tensor, axis: op.node(node.op, tensor, axes=[axis]), axes, node.input(0).name)


@rule({"ReduceSum"})
def sum_by_mean(op: Builder, node: Node) -> Rewritten:
    x, axes = node.input(0), reduced_axes(op, node)
    count = math.prod((x.sizes or ())[axis] for axis in axes or ())
    if (
        axes is None
        or not isinstance(count, int)
        or not count
        or x.type.dtype not in FLOATS
        or precise(x) != x.type.dtype
    ):
        return None
    return op.Mul(op.ReduceMean(x, axes=axes, keepdims=op.graph.setting(node, "keepdims")), like(x, count))


@rule("OneHot(index, depth, values, axis=axis)", since_opset=11)
def one_hot_by_gather(op: Builder, node: Node, index: Value, depth: float, values: Value, axis: int) -> Rewritten:
    """From a table with a row for each class, counted from either end, and one for all others."""
    count, pair = int(depth), op.graph.evaluator.content(values)
    if pair is None or axis not in (-1, index.rank) or count > _LARGEST_SQUARE or index.type.dtype != TensorProto.INT64:
        return None
    rows = np.concatenate([np.zeros((1, count), int), *[np.eye(count, dtype=int)] * 2, np.zeros((1, count), int)])
    row = op.Add(op.Min(op.Max(index, like(index, -count - 1)), like(index, count)), like(index, count + 1))
    return op.Gather(pair[rows], row)


@rule({"ReduceMax", "ReduceMin"})
def reduce_by_opposite(op: Builder, node: Node) -> Rewritten:
    x, opposite = node.input(0), "ReduceMin" if node.op == "ReduceMax" else "ReduceMax"
    if (axes := reduced_axes(op, node)) is None or x.type.dtype not in FLOATS:
        return None
    return op.Neg(op.node(opposite, op.Neg(x), axes=axes, keepdims=op.graph.setting(node, "keepdims")))


@rule("CumSum(x, axis, exclusive=exclusive, reverse=reverse)")
def running_sum_by_product(op: Builder, x: Value, axis: float, exclusive: int, reverse: int) -> Rewritten:
    size = x.sizes[int(axis)] if x.sizes else None
    if (
        not isinstance(size, int)
        or size > _LARGEST_SQUARE
        or x.type.dtype not in FLOATS
        or not op.graph.magnitudes.are_finite(x)
    ):
        return None
    summed, rank = np.triu(np.ones((size, size)), exclusive), x.rank or 0
    return mixed_along(op, x, int(axis) % rank, like(x, summed.T if reverse else summed), rank)


RULES = [
    spell_out_function,
    spell_out_elu,
    spell_out_softmax,
    spell_out_hard_sigmoid,
    spell_out_leaky_relu,
    clip_by_extremes,
    bound_by_clip,
    combine_in_pairs,
    subtract_by_adding,
    divide_by_reciprocal,
    power_by_products,
    cast_to_known_type,
    gemm_as_matmul,
    matmul_as_gemm,
    reduce_named_axes,
    reduce_by_sum,
    reduce_axis_by_axis,
    sum_by_mean,
    one_hot_by_gather,
    reduce_by_opposite,
    running_sum_by_product,
]
