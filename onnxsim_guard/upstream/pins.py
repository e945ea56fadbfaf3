"""Stand-ins for the declarations that onnxsim refuses, and for names that it must not take away.

An input with no rank is computed from a dummy input, by a node from the private domain. An output
with no type or rank, and a value that a training graph reads, feed such a node, whose result is a dummy output.
"""

from collections.abc import Iterable

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.naming import bind
from onnxsim_guard.ir.types import Type


class Pins:
    def __init__(self, protected: Iterable[str] = (), domain: str = "onnxsim_guard.pinned") -> None:
        self._protected, self._domain = frozenset(protected), domain
        self._added: set[str] = set()
        # By the dummy's name.
        self._inputs: dict[str, ValueInfoProto] = {}
        self._outputs: dict[str, ValueInfoProto] = {}

    def apply(self, model: ModelProto) -> None:
        graph = model.graph
        declared = {value.name for value in graph.output}
        self._added = {*self._protected} - declared
        graph.output.extend(ValueInfoProto(name=name) for name in sorted(self._added))
        self._inputs = dict(_swap_for_dummy(value, f"{self._domain}.in") for value in graph.input if _is_refused(value))
        self._outputs = dict(
            _swap_for_dummy(value, f"{self._domain}.out{k}")
            for k, value in enumerate(graph.output)
            if _is_refused(value)
        )
        if not self._inputs and not self._outputs:
            return
        graph.value_info.extend(value for value in self._inputs.values() if value.HasField("type"))
        ends = [(dummy, value.name, dummy) for dummy, value in self._inputs.items()]
        ends += [(value.name, dummy, dummy) for dummy, value in self._outputs.items()]
        graph.node.extend(make_node("Pin", [a], [b], dummy, domain=self._domain, of=dummy) for a, b, dummy in ends)
        scopes.sort_nodes(graph)
        model.opset_import.append(helper.make_opsetid(self._domain, 1))

    def release(self, model: ModelProto) -> None:
        if not self._inputs and not self._outputs:
            return
        graph, names = model.graph, scopes.Names.of(model.graph)
        scopes.keep_only(model.opset_import, lambda entry: entry.domain != self._domain)
        for value in graph.input:
            if value.name in self._inputs:
                value.CopyFrom(self._inputs[value.name])
        for node in graph.node:
            if node.domain == self._domain and node.input[0] in self._inputs:
                name, current = self._inputs[node.input[0]].name, node.output[0]
                node.CopyFrom(make_node("Identity", [name], [current] if current != name else [], node.name))
        scopes.keep_only(graph.node, lambda node: node.output)
        for value in graph.output:
            if value.name in self._outputs:
                self._release_output(graph, value, names)
        scopes.keep_only(graph.node, lambda node: node.domain != self._domain)
        scopes.keep_only(graph.output, lambda value: value.name not in self._added)

    def _release_output(self, graph: GraphProto, value: ValueInfoProto, names: scopes.Names) -> None:
        pin, original = next(node for node in graph.node if value.name in node.output), self._outputs[value.name]
        bind(graph, pin.input[0], original.name, names)
        value.CopyFrom(original)


def _is_refused(value: ValueInfoProto) -> bool:
    type_ = Type.from_proto(value.type)
    return not type_.other and (not type_.dtype or type_.shape is None)


def _swap_for_dummy(value: ValueInfoProto, prefix: str) -> tuple[str, ValueInfoProto]:
    original = ValueInfoProto.FromString(value.SerializeToString())
    value.CopyFrom(helper.make_tensor_value_info(f"{prefix}.{value.name}", TensorProto.FLOAT, []))
    return value.name, original
