"""Making every name stand for one thing."""

from collections.abc import Mapping
from typing import Any

from onnx import GraphProto

from onnxsim_guard.model import scopes


def make_names_unique(main: GraphProto) -> dict[str, str]:
    """Returns the former name of each node that had to give its name up."""
    graphs = scopes.graphs(main)
    if len(graphs) > 1:
        _separate_scopes(main, scopes.Names.of(main), set(), {})
    return _name_nodes(graphs)


def _separate_scopes(graph: GraphProto, names: scopes.Names, taken: set[str], outer: Mapping[str, str]) -> None:
    """Rename the values of a body that another scope defines too, so that a name means one value."""
    defined = scopes.defined_names(graph)
    renames = {**outer, **{name: names.fresh(name) for name in defined if name in taken}}
    taken.update(defined)
    if renames:
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        entries: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]
        for entry in entries:
            entry.name = renames.get(entry.name, entry.name)
    for node in graph.node:
        scopes.rename_in(node.input, renames)
        scopes.rename_in(node.output, renames)
        for body in scopes.bodies(node):
            _separate_scopes(body, names, taken, renames)


def _name_nodes(graphs: list[GraphProto]) -> dict[str, str]:
    """Give nodes names that a flag can use. onnxruntime also refuses a graph with two of one name."""
    names = scopes.Names(node.name for graph in graphs for node in graph.node)
    former = {}
    for graph in graphs:
        seen = set()
        for position, node in enumerate(graph.node):
            name = node.name
            if not name:
                node.name = names.fresh(f"{node.op_type}_{position}")
            elif name in seen:
                node.name = names.fresh(name)
                former[node.name] = name
            seen.add(name)
    return former
