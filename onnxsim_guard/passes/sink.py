"""Bringing outer constants into the bodies that read them, where onnxsim's fusions can see them."""

from onnxsim_guard.model import scopes
from onnxsim_guard.model.weights import is_external
from onnxsim_guard.planning.projection import Projection


def sink_constants(projection: Projection) -> bool:
    """Small constants are copied, and merged again at the end. Large ones move if one body owns them."""
    names = None
    dropped: set[int] = set()
    for value in list(projection.values.values()):
        if not value.is_stored_constant or value.tensor is None:
            continue
        readers = [step for step in value.readers if value in step.inputs]
        bodies = {id(step.graph): step.graph for step in readers}
        moves = len(bodies) == 1 and not value.exported
        if not moves and (
            is_external(value.tensor) or not projection.draft.options.runs("eliminate_duplicate_initializer")
        ):
            continue
        copies = {}
        for key, body in bodies.items():
            if body is not value.graph:
                names = names or scopes.Names.of(projection.draft.model.graph)
                body.initializer.append(value.tensor)
                copies[key] = body.initializer[-1].name = value.name if moves else names.fresh(value.name)
        for step in readers:
            scopes.rename_in(step.node.input, {value.name: copies.get(id(step.graph), value.name)})
        if moves and copies:
            dropped.add(id(value.tensor))
    for graph in projection.graphs if dropped else ():
        scopes.keep_only(graph.initializer, lambda tensor: id(tensor) not in dropped)
    return names is not None
