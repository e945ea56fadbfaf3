"""Giving a graph's inputs and outputs other element types, with a Cast beside each, so that its nodes stay valid."""

from collections.abc import Mapping

from onnx import GraphProto, ValueInfoProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import type_name


class Retyper:
    """The Casts go at the end of their graph, which the caller must sort."""

    def __init__(self, names: scopes.Names) -> None:
        self._names = names

    def signature(self, main: GraphProto, dtypes: Mapping[str, tuple[int, int]]) -> None:
        """`dtypes` has the old and the new type by name. The names stay, and inputs' defaults are for the caller."""
        inputs = {value.name for value in main.input}
        declared = [(value, value.name) for value in (*main.input, *main.output) if value.name in dtypes]
        defaults = [(tensor, tensor.name) for tensor in main.initializer if tensor.name in inputs]
        inner = {name: self._twin(name, old) for name, (old, _) in dtypes.items()}
        scopes.rename_values(main, inner)
        for tensor, name in defaults:
            tensor.name = name
        for value, name in declared:
            value.name, value.type.tensor_type.elem_type = name, dtypes[name][1]
        for name, (old, new) in dtypes.items():
            self._cast(main, *((name, inner[name], old) if name in inputs else (inner[name], name, new)))

    def body_input(self, body: GraphProto, value: ValueInfoProto, old: int, new: int) -> None:
        value.name, value.type.tensor_type.elem_type = self.made_as(body, value.name, old, new), new

    def body_output(self, body: GraphProto, value: ValueInfoProto, new: int) -> None:
        value.name, value.type.tensor_type.elem_type = self.read_as(body, value.name, new), new

    def read_as(self, scope: GraphProto, name: str, new: int) -> str:
        """The name of the value in the new type."""
        self._cast(scope, name, twin := self._twin(name, new), new)
        return twin

    def made_as(self, scope: GraphProto, name: str, old: int, new: int) -> str:
        """The name under which the value is to be made in the new type. Its readers get the old one."""
        self._cast(scope, twin := self._twin(name, new), name, old)
        return twin

    def _twin(self, name: str, dtype: int) -> str:
        return self._names.fresh(f"{name}_{type_name(dtype)}")

    def _cast(self, scope: GraphProto, source: str, result: str, dtype: int) -> None:
        scope.node.append(make_node("Cast", [source], [result], self._names.fresh(f"{result}/Cast"), to=dtype))
