"""Common-subexpression elimination for large constants, so that the plan counts equal ones once."""

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import fingerprint, is_small
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import PassResult, as_pass
from onnxsim_guard.policy.overrides import Overrides, Priority

_NO_OP_IF_SAME_TYPE = ops.RESHAPING | ops.SPREADING | {"Cast"}


@as_pass(lambda options: options.optimizes("eliminate_common_subexpression"))
def merge_constant_nodes(context: Context) -> PassResult:
    """Point the consumers of a repeated or no-op constant node at the original."""
    analysis, overrides = context.analysis, context.overrides
    originals: dict[Value, Value] = {}
    firsts: dict[object, Node] = {}

    def identity(value: Value | None) -> object:
        content = value and analysis.evaluator.content(value)
        return originals.get(value, value) if value and content is None else _by_content(value)

    for node in analysis.nodes:
        if not node.constant or all(map(is_small, node.outputs)) or not _may_go(analysis, node, overrides):
            continue
        if node.op in _NO_OP_IF_SAME_TYPE and node.has_input(0) and node.output.type == node.input(0).type:
            originals[node.output] = originals.get(node.input(0), node.input(0))
            continue
        key = (id(node.graph), node.signature, *map(identity, node.inputs))
        first = firsts.setdefault(key, node)
        if first is not node:
            originals.update(zip(node.outputs, first.outputs, strict=True))
    renames = {value.name: original.name for value, original in originals.items() if _is_read_directly(value)}
    scopes.redirect_reads(context.model.graph, renames)
    return PassResult.counting(len(renames), "merged")


def _by_content(value: Value | None) -> object:
    return None if value is None or value.content is None else (value.type, fingerprint(value.content))


def _is_read_directly(value: Value) -> bool:
    return any(value in node.inputs for node in value.consumers)


def _may_go(analysis: Analysis, node: Node, overrides: Overrides) -> bool:
    order = overrides.given(node)
    is_named = order is not None and (order.priority > Priority.OP_TYPE or not order.fold)
    # Each quantized reader is meant to have a DequantizeLinear of its own.
    is_plain = analysis.inference.is_plain(node.proto, node.op) and node.op not in ops.QUANTIZING
    return node.is_sized and is_plain and not is_named
