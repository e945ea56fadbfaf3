"""Rules for sizes that are computed the long way round."""

import bisect
from collections import defaultdict

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Order
from onnxsim_guard.passes.engine import Builder, Context, Node, Operand, Rewritten, Value, folds, rule
from onnxsim_guard.symbolic.expressions import Expr, Size

_ARITHMETIC = ops.ARITHMETIC | {"Max", "Min", "Mod"}
_DEEPEST_SUM = 8
_POWERS_OF_TWO = [1 << exponent for exponent in range(8)]


def _is_only_measured(value: Value) -> bool:
    return not value.exported and all(reader.op in ops.MEASURING for reader in value.consumers)


@rule(ops.MEASURING, wanted=folds)
def measure_source(op: Builder, node: Node) -> Rewritten:
    """A Cast, a Transpose or the like need not run for the sake of its shape."""
    measured = node.input(0)
    maker = measured.producer
    if not maker or not (maker.op in ops.UNARY or maker.op in ("Cast", "Transpose")) or not maker.has_input(0):
        return None
    if maker.random or len(maker.outputs) > 1 or not _is_only_measured(measured):
        return None
    x = maker.input(0)
    if maker.op != "Transpose" or node.op == "Size":
        return op.copy(node, x)[0]
    order = op.graph.setting(maker, "perm") or list(range(x.rank or 0))[::-1]
    axes = order[op.graph.setting(node, "start") : op.graph.setting(node, "end")]
    return op.Gather(op.Shape(x), np.array(axes, np.int64)) if axes and measured.only_reader else None


@rule("Gather(Shape((Add | And | Max | Min | Mul | Or | Sub)(x, _)), _)", wanted=folds, since_opset=15)
def measure_operand(op: Builder, node: Node, x: Value) -> Rewritten:
    """Nor need two values be broadcast for the sake of a size that one of them has."""
    sizes = op.graph.evaluator.symbolic(node.output).elements or ()
    if node.output.type.static != (1,) or not sizes or not x.sizes or sizes[0] not in x.sizes:
        return None
    axis = x.sizes.index(sizes[0])
    return op.Shape(x, start=axis, end=axis + 1)


@rule("""
    ratios = Div(Cast(new), Cast(old))
    scales = Concat(front, ratios) | Concat(front, ratios, back) | ratios
    y      = (Resize | Upsample)(x, scales) | Resize(x, _, scales)
""", wanted=folds, shares=True)  # fmt: skip
def constant_resize_scales(
    op: Builder, node: Node, scales: Value, front: Value | None, back: Value | None, new: Value, old: Value
) -> Rewritten:
    """2H / H is 2 however a float rounds H, which 3H / H is not. At 0 / 0 the Resize does not run."""
    evaluator = op.graph.evaluator
    wanted, given = (evaluator.symbolic(value).elements or () for value in (new, old))
    if not wanted or len(wanted) != len(given) or scales.type.dtype != TensorProto.FLOAT:
        return None
    ratios = [_power_of_two(node, *pair) for pair in zip(wanted, given, strict=True)]
    before, after = (evaluator.content(part) if part else np.zeros(0) for part in (front, back))
    if None in ratios or before is None or after is None:
        return None
    stored = np.array([*before, *ratios, *after], np.float32)
    return op.copy(node, *(stored if value is scales else value for value in node.inputs))[0]


def _power_of_two(node: Node, new: Size | None, old: Size | None) -> float | None:
    for power in _POWERS_OF_TWO if new and old else ():
        assert new is not None and old is not None
        if node.facts.are_equal(new, power * old):
            return power
        if node.facts.are_equal(power * new, old):
            return 1 / power
    return None


def _wraps_arithmetic(node: Node) -> bool:
    """Whether it makes a list of one out of a size that was computed as a scalar."""
    scalar = node.input(0)
    is_computed = scalar.producer is not None and scalar.producer.op in _ARITHMETIC
    return is_computed and scalar.rank == 0 and node.output.rank == 1 and node.output.held_sizes is not None


@rule({"Reshape", "Unsqueeze"}, wanted=folds)
def compute_sizes_as_lists(op: Builder, node: Node) -> Rewritten:
    """Sizes that go from [1] to scalars and back can stay lists on the way."""
    return _as_list(op, node.input(0), _DEEPEST_SUM) if _wraps_arithmetic(node) else None


def _as_list(op: Builder, scalar: Value, depth: int) -> Operand:
    """Only the last step may be needed as a scalar too, so that no node is added."""
    node = scalar.producer
    if scalar.constant or not node:
        return scalar if scalar.constant else None
    if node.op in ("Reshape", "Squeeze"):
        return node.input(0) if node.input(0).rank == 1 else None
    if node.op not in _ARITHMETIC or not depth or not (depth == _DEEPEST_SUM or scalar.only_reader):
        return None
    operands = [_as_list(op, value, depth - 1) for value in node.inputs if value]
    settings = {"fmod": op.graph.setting(node, "fmod")} if node.op == "Mod" else {}
    return None if any(operand is None for operand in operands) else op.node(node.op, *operands, **settings)


def _joints(context: Context) -> dict[Size, list[tuple[Order, str]]]:
    """The tensors at Concats that have each free size. One more reader there breaks up no runtime's fusion."""
    found: defaultdict[Size, list[tuple[Order, str]]] = defaultdict(list)
    for node in context.graph.nodes:
        is_joined = node.op == "Reshape" and any(reader.op == "Concat" for reader in node.output.consumers)
        for size in node.output.sizes or () if is_joined or node.op == "Concat" else ():
            if isinstance(size, Expr):
                found[size].append((node.order, node.output.name))
    return found


@rule({"Concat", "Reshape", "Unsqueeze"}, wanted=folds, since_opset=15)
def read_sizes_from_tensor(op: Builder, node: Node) -> Rewritten:
    """The sizes that a tensor already has take one Shape, and no arithmetic that retraces the layers."""
    sizes = op.graph.evaluator.symbolic(node.output).elements
    if not sizes or not isinstance(sizes[0], Expr) or node.output.type.dtype != TensorProto.INT64:
        return None
    is_of_shapes = all(value.only_reader and value.producer and value.producer.op == "Shape" for value in node.reads)
    if not (is_of_shapes if node.op == "Concat" else _wraps_arithmetic(node)):
        return None
    joints = op.context.cached(_joints).get(sizes[0], [])
    place = bisect.bisect_left(joints, (node.order, ""))
    tensor = op.graph.values.get(joints[place - 1][1]) if place else None
    if tensor is None or tensor.scope is not node.scope or not tensor.sizes or sizes[0] not in tensor.sizes:
        return None
    start = tensor.sizes.index(sizes[0])
    end = start + len(sizes)
    return op.Shape(tensor, start=start, end=end) if tensor.sizes[start:end] == sizes else None


RULES = [measure_source, measure_operand, constant_resize_scales, compute_sizes_as_lists, read_sizes_from_tensor]
