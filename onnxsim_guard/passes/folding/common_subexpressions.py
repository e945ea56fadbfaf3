"""Common-subexpression elimination."""

from onnxsim_guard import ops
from onnxsim_guard.analysis.evaluation import fingerprint, is_small
from onnxsim_guard.passes.engine import (
    Context,
    Evidence,
    Node,
    PassResult,
    Replacement,
    Value,
    as_pass,
    commit,
    computes_at_run_time,
)
from onnxsim_guard.policy.overrides import Priority

_NO_OP_IF_SAME_TYPE = ops.RESHAPING | ops.SPREADING | {"Cast"}


@as_pass(lambda options: options.optimizes("eliminate_common_subexpression"))
def merge_constant_nodes(context: Context) -> PassResult:
    """For large constants, so that the plan counts equal ones once."""
    return _merge(context, [node for node in context.graph.nodes if node.constant and _may_go(context, node)])


@as_pass(lambda options: options.optimizes("eliminate_common_subexpression"))
def merge_equal_nodes(context: Context) -> PassResult:
    """Each quantized reader is meant to have a DequantizeLinear of its own."""
    nodes = (
        node for node in context.graph.nodes if computes_at_run_time(context, node) and node.op not in ops.QUANTIZING
    )
    return _merge(
        context, [node for node in nodes if node.op in ops.STANDARD and not node.has_bodies and not node.random]
    )


def _merge(context: Context, nodes: list[Node]) -> PassResult:
    """Point the readers of a repeated or no-op node at the original. An output keeps its own node."""
    graph, firsts, count = context.graph, dict[object, Node](), 0

    def identity(value: Value | None) -> object:
        content = graph.evaluator.content(value) if value and value.constant else None
        return value if value is None or content is None else (value.type, fingerprint(content))

    for node in nodes:
        if node.constant and node.op in _NO_OP_IF_SAME_TYPE and node.output.type == node.input(0).type:
            originals = [node.input(0)]
        else:
            originals = firsts.setdefault((id(node.scope), node.signature, *map(identity, node.inputs)), node).outputs
        for value, original in zip(node.outputs, originals, strict=True):
            if value is not original and value.consumers:
                commit(context, Replacement({value: original.name}, readers=[*value.consumers]), Evidence.EXACT)
                count += 1
    return PassResult.counting(count, "merged")


def _may_go(context: Context, node: Node) -> bool:
    if all(map(is_small, node.outputs)):
        return False
    order = context.overrides.given(node)
    is_named = order is not None and (order.priority > Priority.OP_TYPE or not order.fold)
    # Each quantized reader is meant to have a DequantizeLinear of its own.
    is_plain = context.graph.inference.is_plain(node.proto, node.op) and node.op not in ops.QUANTIZING
    return node.is_sized and is_plain and not is_named
