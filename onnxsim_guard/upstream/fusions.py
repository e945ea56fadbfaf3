"""What onnxsim's fusions need of the stored constants, and what they would add."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir.types import Type
from onnxsim_guard.policy.explanation import budget_remedy
from onnxsim_guard.policy.plan import Plan
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.sizes import KIB, format_size

_MATRIX_PRODUCTS = ("MatMul", "Gemm")
_BETWEEN_PROJECTION_AND_SOFTMAX = frozenset({"Add", "Div", "MatMul", "Mul", "Reshape", "Transpose"})
_ATTENTION_DEPTH = 10


@dataclass(frozen=True)
class CostlyFusion:
    """A fusion at `node` that stores more than it frees, unless `weight` is hidden from it."""

    weight: Value
    node: Node
    added: int
    nodes_removed: int


def shields(plan: Plan) -> dict[str, Decision]:
    """The constants to hide, so that the fusions still to come keep within the budget."""
    analysis = plan.analysis
    if not plan.options.perform_optimization:
        return {}
    growths = [growth for growth in (*_copied_kernels(analysis), *_outer_products(analysis)) if growth.added > KIB]
    hidden, spent = {}, 0
    for growth in sorted(growths, key=lambda growth: growth.added / growth.nodes_removed):
        if plan.budget.fits(plan.size + spent, growth.added):
            spent += growth.added
            continue
        detail = f"fusing it with {growth.weight.name} adds {format_size(growth.added)}, more than the budget has left"
        remedy = budget_remedy(plan.budget, plan.size + spent + growth.added + plan.budget.reserve)
        hidden[growth.weight.name] = Decision(
            growth.node.name, growth.node.op, Action.HELD, Reason.FUSION_GROWTH, growth.added, detail, remedy
        )
    return hidden


def scaling_of(conv: Node) -> Node | None:
    """The BatchNormalization or constant Mul that would be multiplied into this convolution's weight."""
    if conv.op not in ops.CONVOLUTIONS or not conv.has_input(1) or not conv.outputs:
        return None
    after = _only_reader(conv.output)
    if after and after.op == "Add" and _stored_operand(after):  # It becomes the bias first.
        after = _only_reader(after.output)
    if after and (after.op == "BatchNormalization" or (after.op == "Mul" and _stored_operand(after))):
        return after
    before = conv.input(0).producer
    is_scaled = before and before.op == "Mul" and _stored_operand(before) and _only_reader(before.output)
    return before if is_scaled else None


def is_matrix_weight(value: Value) -> bool:
    """Read only as the right side of matrix products. Fusions ask that it be constant, not what it holds."""
    return not value.exported and all(
        node.op in _MATRIX_PRODUCTS and node.has_input(0) and not node.input(0).constant and node.inputs[2:] != [value]
        for node in value.consumers
    )


def attention_weights(analysis: Analysis) -> Iterator[list[Value]]:
    """The query, key and value weights of each unmasked self-attention, which onnxsim packs into one."""
    for node in analysis.nodes:
        scores = node.input(0).producer if node.op == "Softmax" and node.has_input(0) else None
        mix = _only_reader(node.output) if scores and scores.op in ("Div", "MatMul", "Mul") else None
        if mix and mix.op == "MatMul":
            by_input: defaultdict[Value, list[Value]] = defaultdict(list)
            for product in _products_behind(mix):
                source = product.input(0)
                reshape = source.producer if product.op == "Gemm" else None
                by_input[reshape.input(0) if reshape and reshape.op == "Reshape" else source].append(product.input(1))
            yield from (weights for weights in by_input.values() if len(weights) == 3)


def has_free_batched_product(analysis: Analysis) -> bool:
    """To make a Gemm of such a product, onnxsim adds nodes that compute shapes, and that fail on an empty axis."""
    products = (node for node in analysis.nodes if node.op == "MatMul" and node.has_input(1) and node.input(1).constant)
    return any(node.input(0).type.static is None and len(node.input(0).sizes or ()) > 2 for node in products)


def is_scale_in_chain(value: Value) -> bool:
    """An operand of one of two Muls in a row, which onnxsim multiplies together."""
    return any(
        _inner_mul(node) or ((after := _only_reader(node.output)) and _inner_mul(after))
        for node in value.consumers
        if node.op == "Mul" and node.outputs
    )


def merged_scales(node: Node) -> list[Value]:
    """The two constants that onnxsim would multiply together, if this is the second of two Muls."""
    inner = _inner_mul(node)
    return [scale for mul in (inner, node) if mul and (scale := _stored_operand(mul))] if inner else []


def _copied_kernels(analysis: Analysis) -> Iterator[CostlyFusion]:
    for value in analysis.values.values():
        if value.is_stored_constant and len(value.consumers) + value.exported > 1:
            fused = [scale for node in value.consumers if (scale := scaling_of(node)) and node.input(1) is value]
            if fused:
                copies = len(fused) - (len(fused) == len(value.consumers) + value.exported)
                yield CostlyFusion(value, fused[0], copies * value.nbytes, len(fused))


def _outer_products(analysis: Analysis) -> Iterator[CostlyFusion]:
    merged: dict[Node, Type] = {}
    for node in analysis.nodes:
        inner = _inner_mul(node)
        first, second = (_stored_operand(inner), _stored_operand(node)) if inner else (None, None)
        if inner and first and second:
            so_far = merged.get(inner, first.type)
            try:
                shape = np.broadcast_shapes(so_far.static or (), second.type.static or ())
            except ValueError:
                continue
            merged[node] = Type(second.type.dtype, shape)
            freed = (so_far.nbytes or 0) * (inner in merged or len(first.consumers) == 1)
            freed += second.nbytes * (len(second.consumers) == 1)
            yield CostlyFusion(second, node, (merged[node].nbytes or 0) - freed, 1)


def _inner_mul(node: Node) -> Node | None:
    if node.op != "Mul" or not _stored_operand(node):
        return None
    inner = next((value.producer for value in node.reads if not value.constant and _only_reader(value)), None)
    return inner if inner and inner.op == "Mul" and _stored_operand(inner) else None


def _products_behind(node: Node) -> list[Node]:
    """The nearest matrix products with a stored float weight on each path back from `node`."""
    found: dict[Node, None] = {}
    frontier = {node: None}
    for _ in range(_ATTENTION_DEPTH):
        producers = [value.producer for current in frontier for value in current.reads if value.producer]
        frontier = {}
        for producer in producers:
            weight = producer.input(1) if producer.op in _MATRIX_PRODUCTS and producer.has_input(1) else None
            if weight and weight.is_stored_constant and weight.type.dtype == TensorProto.FLOAT:
                found[producer] = None
            elif producer.op in _BETWEEN_PROJECTION_AND_SOFTMAX:
                frontier[producer] = None
    return list(found)


def _only_reader(value: Value) -> Node | None:
    reader = value.only_reader
    return reader if reader and reader.outputs else None


def _stored_operand(node: Node) -> Value | None:
    return next((value for value in node.reads if value.is_stored_constant), None)
