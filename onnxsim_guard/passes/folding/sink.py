"""Bringing outer constants into the bodies that read them, where onnxsim's fusions can see them."""

from onnxsim_guard.passes.engine import Context, Evidence, Node, PassResult, Replacement, as_pass, commit
from onnxsim_guard.passes.folding.duplicates import merge_duplicates_across_scopes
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
            commit(context, replacement, Evidence.EXACT)
            count += 1
    return PassResult.counting(count, "sunk")
