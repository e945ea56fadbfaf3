"""Making every name stand for one thing, and giving back the names that something outside relies on."""

from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node

# These pass values to their bodies by position. Any other op may look for them by name.
_POSITIONAL = ops.CONTROL_FLOW | {"SequenceMap"}

# The names of the inputs and outputs of each body of such an op, by the op's node and the body's place.
BodyNames = Mapping[tuple[str, int], tuple[list[str], list[str]]]


def make_names_unique(main: GraphProto) -> dict[str, str]:
    """Returns the former name of each node that had to give its name up."""
    former = name_nodes(main)
    separate_scopes(main)
    return former


def name_nodes(main: GraphProto) -> dict[str, str]:
    """Give nodes names that a flag can use. onnxruntime also refuses a graph with two of one name."""
    graphs = scopes.graphs(main)
    names = scopes.Names(node.name for graph in graphs for node in graph.node)
    former = {}
    owners: set[str] = set()
    for graph in graphs:
        seen = set()
        for position, node in enumerate(graph.node):
            name, is_owner = node.name, _finds_by_name(node)
            if not name:
                node.name = names.fresh(f"{node.op_type}_{position}")
            elif name in seen or (is_owner and name in owners):
                node.name = names.fresh(name)
                former[node.name] = name
            seen.add(name)
            if is_owner:
                owners.add(name)
    return former


def separate_scopes(main: GraphProto) -> None:
    """Rename the values of a body that another scope defines too, so that a name means one value."""
    if len(scopes.graphs(main)) > 1:
        _separate(main, scopes.Names.of(main), set(), {})


def body_names(main: GraphProto) -> BodyNames:
    return {
        (node.name, place): ([value.name for value in body.input], [value.name for value in body.output])
        for node in filter(_finds_by_name, scopes.nodes(main))
        for place, body in enumerate(scopes.bodies(node))
    }


def restore_body_names(main: GraphProto, declared: BodyNames) -> None:
    if not declared:
        return
    names = scopes.Names.of(main)
    for graph in reversed(scopes.graphs(main)):
        for node in list(filter(_finds_by_name, graph.node)):
            for place, body in enumerate(scopes.bodies(node)):
                if (node.name, place) in declared:
                    _restore(graph, node, body, *declared[node.name, place], names)
        scopes.sort_nodes(graph)


def bind(graph: GraphProto, current: str, wanted: str, names: scopes.Names) -> None:
    """Make `wanted` a name of the value `current`: in its place if nothing relies on that, and by an Identity if so."""
    if current == wanted:
        return
    if any(wanted in scopes.defined_names(scope) for scope in scopes.graphs(graph)):
        scopes.rename_values(graph, {wanted: names.fresh(wanted)})
    is_computed = any(current in node.output for node in graph.node)
    if is_computed and all(value.name != current for value in graph.output):
        scopes.rename_values(graph, {current: wanted})
    else:
        graph.node.append(make_node("Identity", [current], [wanted], names.fresh(f"{wanted}/Identity")))


def _finds_by_name(node: NodeProto) -> bool:
    return bool(node.attribute) and node.op_type not in _POSITIONAL and bool(scopes.bodies(node))


def _restore(
    outer: GraphProto, owner: NodeProto, body: GraphProto, inputs: list[str], outputs: list[str], names: scopes.Names
) -> None:
    own = {name for scope in scopes.graphs(body) for name in scopes.defined_names(scope)}
    for hidden in sorted({*inputs, *outputs}.intersection(scopes.reads(NodeProto(attribute=owner.attribute))) - own):
        alias = names.fresh(hidden)  # The body reads an outer value that one of its own names would shadow.
        outer.node.append(make_node("Identity", [hidden], [alias], names.fresh(f"{alias}/Identity")))
        scopes.rename_values(body, {hidden: alias})
    moves = {value.name: name for value, name in zip(body.input, inputs, strict=True) if value.name != name}
    scopes.rename_values(body, {name: names.fresh(name) for name in moves.values() if name in own} | moves)
    for value, name in zip(body.output, outputs, strict=True):
        current, value.name = value.name, ""
        bind(body, current, name, names)
        value.name = name


def _separate(graph: GraphProto, names: scopes.Names, taken: set[str], outer: Mapping[str, str]) -> None:
    defined = scopes.defined_names(graph)
    renames = {**outer, **{name: names.fresh(name) for name in defined if name in taken}}
    taken.update(defined)
    if renames:
        scopes.rename_in_scope(graph, renames)
        for node in graph.node:
            for spec in scopes.sharding_specs(node):
                spec.tensor_name = renames.get(spec.tensor_name, spec.tensor_name)
    for node in graph.node:
        for body in scopes.bodies(node) if node.attribute else ():
            _separate(body, names, taken, renames)
