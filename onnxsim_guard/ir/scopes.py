"""Walking and editing a graph together with the graphs nested in it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    helper,
)

from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir.arrays import from_array

_GRAPH_KINDS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_SPARSE_KINDS = (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS)
_LITERALS = {"float": np.float32, "int": np.int64, "string": object}
_TENSOR_KINDS = (AttributeProto.TENSOR, AttributeProto.TENSORS)


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def op_of(node: NodeProto) -> str:
    """The op type, with its domain in front unless that is ONNX's own."""
    domain = node.domain
    return f"{domain}.{node.op_type}" if domain and domain != "ai.onnx" else node.op_type


def domain_of(item: NodeProto | OperatorSetIdProto) -> str:
    """ONNX's own domain has two spellings; this gives the empty one."""
    return "" if item.domain == "ai.onnx" else item.domain


def signature(node: NodeProto) -> tuple[object, ...]:
    """Equal for nodes that compute the same from the same inputs."""
    attributes = tuple([entry.SerializeToString() for entry in node.attribute[:]]) if node.attribute else ()
    return op_of(node), node.overload, attributes, tuple(map(bool, node.output[:]))


def attribute(node: NodeProto, name: str) -> AttributeProto | None:
    return next((entry for entry in node.attribute if entry.name == name), None)


def plain(entry: AttributeProto) -> Any:
    found = helper.get_attribute_value(entry) if entry.type != AttributeProto.UNDEFINED else None
    return found.decode(errors="replace") if isinstance(found, bytes) else found


def attribute_values(node: NodeProto) -> dict[str, Any]:
    """Those that the node spells out, by name."""
    return {entry.name: plain(entry) for entry in node.attribute}


def attribute_value(node: NodeProto, name: str, default: Any = None) -> Any:
    """For a bare node. `Analysis.setting` also knows defaults, and settings that are inputs."""
    return default if (entry := attribute(node, name)) is None else plain(entry)


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """What a Constant node holds, unless that is sparse."""
    for entry in node.attribute[:] if node.op_type == "Constant" == op_of(node) and any(node.output) else ():
        if entry.name == "value":
            return entry.t if entry.t.data_type else None
        if dtype := _LITERALS.get(entry.name.removeprefix("value_").removesuffix("s")):
            return from_array(np.array(helper.get_attribute_value(entry), dtype))
    return None


def lift_constants(graph: GraphProto) -> list[TensorProto]:
    """Constant nodes become initializers. Returns those that were lists of numbers, not tensors."""
    listed = []

    def stays(node: NodeProto) -> bool:
        if (tensor := constant_tensor(node)) is not None:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = node.output[0]
            listed.extend(graph.initializer[-1:] * (not node.attribute[0].HasField("t")))
        return tensor is None

    keep_only(graph.node, stays)
    return listed


def sharding_specs(node: NodeProto) -> list[Any]:
    return [spec for entry in getattr(node, "device_configurations", ()) for spec in entry.sharding_spec]


def opsets(model: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in model.opset_import}


def set_opsets(model: ModelProto, versions: Mapping[str, int]) -> None:
    old = opsets(model)
    for entry in model.opset_import:
        if versions.get(domain := domain_of(entry), old[domain]) != old[domain]:
            entry.version = versions[domain]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items() if entry[0] not in old)


def bodies(node: NodeProto) -> list[GraphProto]:
    found: list[GraphProto] = []
    for entry in node.attribute[:]:  # Slicing is much faster than protobuf's own iteration.
        if entry.type in _GRAPH_KINDS:
            found += [entry.g] if entry.HasField("g") else entry.graphs
    return found


def graphs(graph: GraphProto) -> list[GraphProto]:
    """The graph and every graph inside it, outer ones first."""
    found = [graph]
    for current in found:
        for node in current.node:
            if node.attribute:
                found += bodies(node)
    return found


def nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for scope in graphs(graph):
        yield from scope.node


def function_nodes(model: ModelProto) -> Iterator[NodeProto]:
    for function in model.functions:
        yield from with_nested(function.node)


def with_nested(outer: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in outer:
        yield node
        for body in bodies(node):
            yield from nodes(body)


def tensors(model: ModelProto) -> list[TensorProto]:
    """Every dense tensor in the model's graphs and functions."""
    found = list(model.graph.initializer)
    owners: list[Any] = [model.graph, *model.functions]
    for owner in owners:
        for node in owner.node:
            for entry in node.attribute[:] if node.attribute else ():
                kind = entry.type
                if kind in _TENSOR_KINDS:
                    found += [entry.t] if entry.HasField("t") else entry.tensors
                elif kind in _GRAPH_KINDS:
                    for body in [entry.g] if entry.HasField("g") else entry.graphs:
                        found += body.initializer
                        owners.append(body)
    return found


def rare_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The tensors that `tensors` leaves out: sparse ones' parts, functions' defaults, and training graphs'."""
    every_node = [*nodes(model.graph), *function_nodes(model)]
    attributes = [entry for node in every_node if node.attribute for entry in node.attribute[:]]
    every_graph = [
        model.graph,
        *(body for entry in attributes if entry.type in _GRAPH_KINDS for body in (entry.g, *entry.graphs)),
    ]
    holders: list[Message] = [entry for entry in attributes if entry.type in _SPARSE_KINDS]
    holders += [sparse for graph in every_graph for sparse in graph.sparse_initializer]
    holders += [*model.training_info, *(entry for function in model.functions for entry in function.attribute_proto)]
    return (inner for holder in holders for inner in messages(holder) if isinstance(inner, TensorProto))


def messages(message: Message) -> Iterator[Message]:
    """The message and all that are inside it. This is slow, so it suits only small ones and rare cases."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from messages(inner)


def given_names(graph: GraphProto) -> list[str]:
    """The values that exist before any of the graph's nodes runs."""
    names = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    return list(dict.fromkeys(names + [sparse.values.name for sparse in graph.sparse_initializer]))


def defined_names(graph: GraphProto) -> list[str]:
    return given_names(graph) + [name for node in graph.node for name in node.output[:] if name]


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, then the outer values that its bodies read."""
    names = node.input[:]
    for body in bodies(node) if node.attribute else ():
        inner = set(defined_names(body))
        wanted = [name for child in body.node for name in reads(child)]
        names += [name for name in wanted + [value.name for value in body.output] if name not in inner]
    return names


def rename_values(graph: GraphProto, renames: Mapping[str, str]) -> None:
    """Rename values where they are defined, declared and read, in this graph and all inside it."""
    for scope in graphs(graph) if renames else ():
        rename_in_scope(scope, renames)


def rename_in_scope(graph: GraphProto, renames: Mapping[str, str]) -> None:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    entries: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]
    for entry in entries:
        if entry.name in renames:
            entry.name = renames[entry.name]
    for node in graph.node:
        rename_in(node.input, renames)
        rename_in(node.output, renames)


def rename_in(names: Any, renames: Mapping[str, str]) -> None:
    for position, name in enumerate(names[:]):
        if name in renames:
            names[position] = renames[name]


def keep_only(items: Any, keep: Callable[[Any], object]) -> int:
    """Filter a repeated field in place, without copying what stays. Returns the number removed."""
    listed = list(items)
    dropped = {id(item) for item in listed if not keep(item)}
    if dropped:
        # Deleting one by one would shift the rest each time.
        items.sort(key=lambda item: id(item) in dropped)
        del items[len(listed) - len(dropped) :]
    return len(dropped)


def set_list(owner: Message, field: str, items: Iterable[Any]) -> None:
    """The items may be the field's own."""
    copies = getattr(type(owner)(**{field: items}), field)
    owner.ClearField(field)
    getattr(owner, field).extend(copies)


def needed_for(nodes: Sequence[NodeProto], names: Iterable[str], *, but: Container[str] = ()) -> set[str]:
    """These values, and all that the nodes make them from, `but` for what is only read by those ops."""
    found = set(names)
    for node in reversed(nodes) if found else ():
        if node.op_type not in but and not found.isdisjoint(node.output):
            found.update(filter(None, reads(node)))
    return found


def sort_nodes(graph: GraphProto) -> None:
    """Put each node after those that it reads, and otherwise leave the order alone."""
    listed = list(graph.node)
    producers = {name: index for index, node in enumerate(listed) for name in node.output[:] if name}
    needs = [[producers[name] for name in reads(node) if name in producers] for node in listed]
    if all(max(needed, default=-1) < index for index, needed in enumerate(needs)):
        return
    places: dict[int, int] = {}
    for start in range(len(listed)):
        path = {} if start in places else {start: iter(needs[start])}
        while path:
            index = next(reversed(path))
            need = next((other for other in path[index] if other not in places), None)
            if need is None:
                places[index] = len(places)
                path.popitem()
            elif need in path:
                name = listed[need].name or listed[need].output[0]
                raise GuardError(f"the graph has a cycle through {name!r}; export the model again")
            else:
                path[need] = iter(needs[need])
    place_of = {id(listed[index]): place for index, place in places.items()}
    graph.node.sort(key=lambda node: place_of[id(node)])


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._suffixes: dict[str, int] = {}

    @classmethod
    def of(cls, graph: GraphProto) -> "Names":
        """Free of every value name and node name in the graph."""
        scopes = graphs(graph)
        values = [name for scope in scopes for name in defined_names(scope)]
        return cls(values + [node.name for scope in scopes for node in scope.node])

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._suffixes[wish] = self._suffixes.get(wish, 0) + 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._taken.add(name)
        return name
