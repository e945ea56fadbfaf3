"""Bringing outer constants into the bodies that read them, where onnxsim's fusions can see them."""

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.gate.verdicts import Evidence
from onnxsim_guard.passes import gate
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.duplicates import merge_duplicates_across_scopes
from onnxsim_guard.passes.manager import PassResult, as_pass
from onnxsim_guard.storage.weights import is_external


@as_pass(lambda options: options.include_subgraph)
def sink_constants(context: Context) -> PassResult:
    """Small constants are copied, and merged again at the end. Large ones move if one body owns them."""
    count = 0
    for value in list(context.graph.values.values()) if len(context.graph.graphs) > 1 else ():
        if not value.constant or value.tensor is None:
            continue
        by_scope: dict[int, list[Node]] = {}
        for node in (node for node in value.consumers if value in node.inputs):
            by_scope.setdefault(id(node.scope), []).append(node)
        moves = len(by_scope) == 1 and not value.exported
        if not moves and (is_external(value.tensor) or not merge_duplicates_across_scopes.is_on(context)):
            continue
        for readers in (readers for readers in by_scope.values() if readers[0].scope is not value.scope):
            replacement = Replacement.by_copy(value, readers[0].scope, context.names.fresh(value.name))
            replacement.readers = None if moves else readers
            gate.commit(context, replacement, Evidence.EXACT)
            count += 1
    return PassResult.counting(count, "sunk")
