"""Bringing outer constants into the bodies that read them, where onnxsim's fusions can see them."""

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.duplicates import merge_duplicates_across_scopes
from onnxsim_guard.passes.manager import PassResult, as_pass
from onnxsim_guard.storage.weights import is_external


@as_pass(lambda options: options.include_subgraph)
def sink_constants(context: Context) -> PassResult:
    """Small constants are copied, and merged again at the end. Large ones move if one body owns them."""
    analysis, names = context.analysis, None
    dropped: set[int] = set()
    for value in list(analysis.values.values()):
        if not value.is_stored_constant or value.tensor is None:
            continue
        readers = [node for node in value.consumers if value in node.inputs]
        bodies = {id(node.graph): node.graph for node in readers}
        moves = len(bodies) == 1 and not value.exported
        if not moves and (is_external(value.tensor) or not merge_duplicates_across_scopes.is_on(context)):
            continue
        copies = {}
        for key, body in bodies.items():
            if body is not value.graph:
                names = names or scopes.Names.of(context.model.graph)
                body.initializer.append(value.tensor)
                copies[key] = body.initializer[-1].name = value.name if moves else names.fresh(value.name)
        for node in readers:
            scopes.rename_in(node.proto.input, {value.name: copies.get(id(node.graph), value.name)})
        if moves and copies:
            dropped.add(id(value.tensor))
    for graph in analysis.graphs if dropped else ():
        scopes.keep_only(graph.initializer, lambda tensor: id(tensor) not in dropped)
    return PassResult(names is not None)
