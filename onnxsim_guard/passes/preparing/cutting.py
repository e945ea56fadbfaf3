"""--inputs and --outputs: a model cut at the values that the user names."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxsim_guard.errors import GuardError, choices
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.dead_code import prune
from onnxsim_guard.ir.types import UNKNOWN, Type

_MOST_NAMED = 8


def values_named(graph: GraphProto, names: Iterable[str], flag: str) -> list[str]:
    """A node's name stands for its outputs, unless a value has that name too."""
    meanings = {node.name: list(filter(None, node.output)) for node in graph.node}
    meanings |= {name: [name] for name in scopes.defined_names(graph)}
    for name in (name for name in names if name not in meanings):
        for owner in graph.node:
            inner = (scope for body in scopes.bodies(owner) for scope in scopes.graphs(body))
            if any(name in (*scopes.defined_names(scope), *(node.name for node in scope.node)) for scope in inner):
                raise GuardError(f"{flag}: {name!r} is inside {owner.name} [{owner.op_type}]; cut before or after that")
        is_misplaced = name.isdecimal() or name.endswith(".onnx")
        hint = "; put INPUT, OUTPUT and CHECK_N before this flag" if is_misplaced else ""
        raise GuardError(f"{flag}: the model has no value or node {name!r}{choices(name, list(meanings))}{hint}")
    return list(dict.fromkeys(value for name in names for value in meanings[name]))


def end_at(model: ModelProto, outputs: Sequence[str], types: Mapping[str, Type]) -> None:
    """An output that the model had keeps its declaration. A new one gets its sizes when the result is saved."""
    graph = model.graph
    declared = {value.name: value for value in (*graph.input, *graph.output)}
    blank = {name: types.get(name, UNKNOWN).keeping_dims(lambda dim: False) for name in outputs}
    scopes.set_list(graph, "output", [declared.get(name) or _declaration(name, blank[name]) for name in outputs])
    model.ClearField("training_info")


def start_at(graph: GraphProto, inputs: Sequence[str], types: Mapping[str, Type], keeps_defaults: bool) -> None:
    """The other inputs stay, for `drop_unneeded` to look at."""
    declared, listed, names = {value.name: value for value in graph.input}, set(inputs), scopes.Names.of(graph)
    for name in (name for name in inputs if name not in declared):
        if not (types[name].dtype or types[name].other):
            raise GuardError(f"--inputs: the type of {name!r} is unknown; save it in value_info, or cut elsewhere")
    for node in graph.node:  # It stays if another of its results is needed.
        scopes.rename_in(node.output, {name: names.fresh(f"{name}_unused") for name in node.output if name in listed})
    scopes.keep_only(graph.initializer, lambda t: t.name not in listed or (keeps_defaults and t.name in declared))
    scopes.keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name not in listed)
    scopes.keep_only(graph.value_info, lambda entry: entry.name not in listed)
    first = [declared.get(name) or _declaration(name, types[name]) for name in inputs]
    scopes.set_list(graph, "input", [*first, *(value for name, value in declared.items() if name not in listed)])


def drop_unneeded(graph: GraphProto, listed: Collection[str], pinned: Collection[str]) -> list[str]:
    """Keep what the outputs need. Returns the `listed` inputs that they do not, which stay."""
    inputs, needed = GraphProto(input=graph.input).input, set[str]()
    graph.ClearField("input")
    prune(graph, needed, keep_nodes=False)
    needed = {*(name for node in graph.node for name in scopes.reads(node)), *(value.name for value in graph.output)}
    given = {*listed, *pinned, *scopes.given_names(graph)}
    missing = [repr(value.name) for value in inputs if value.name in needed and value.name not in given]
    if listed and missing:
        names = ", ".join(missing[:_MOST_NAMED]) + ", ..." * (len(missing) > _MOST_NAMED)
        raise GuardError(f"--inputs: the outputs also need {names}; add {'them' if missing[1:] else 'it'} to the list")
    graph.input.extend(value for value in inputs if value.name in needed or value.name in listed)
    defined = set(scopes.defined_names(graph))
    scopes.keep_only(graph.value_info, lambda entry: entry.name in defined)
    return [name for name in listed if name not in needed]


def _declaration(name: str, type_: Type) -> ValueInfoProto:
    return ValueInfoProto(name=name, type=None if type_ == UNKNOWN else type_.to_proto())
