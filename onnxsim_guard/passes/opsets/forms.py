"""A node by the names of its inputs and attributes, and how another version of its op spells the same."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, defs, helper

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.schemas import defaults_of
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Graph, Node, Operand, Value
from onnxsim_guard.symbolic.expressions import Expr

_FORMER_NAMES = {"input_mean": "mean", "input_var": "var", "constant_value": "value", "K": "k"}
_Kind = defs.OpSchema.AttrType
_REQUIRED = defs.OpSchema.FormalParameterOption.Single


class ObstacleError(Exception):
    """Why an opset cannot say what a node does. With `sizes` fixed, it could."""

    def __init__(self, why: str, sizes: Iterable[object] = ()) -> None:
        super().__init__(why)
        self.symbols = {name for size in sizes if isinstance(size, Expr) for name in size.symbols}


class Form:
    def __init__(self, graph: Graph, node: Node, schema: defs.OpSchema) -> None:
        self.graph, self.node, self.op_type = graph, node, node.proto.op_type
        self.source = graph.inference.opset
        names = input_names(schema)
        self.inputs: dict[str, Operand] = {n: value for n, value in zip(names, node.inputs, strict=False) if value}
        self.further: Sequence[Operand] = node.inputs[len(names) :]
        self.outputs = node.proto.output[:]
        self.attributes = {entry.name: entry for entry in node.proto.attribute[:]}
        self._defaults = dict(defaults_of(schema))
        # Whether it is the same node by definition, with its settings spelt otherwise.
        self.is_structural = True

    def has(self, name: str) -> bool:
        return name in self.inputs or name in self.attributes

    def get(self, name: str) -> Any:
        """An attribute, its default, or a constant input, as plain Python. None if there is none."""
        if name not in self.inputs:
            return scopes.plain(self.attributes[name]) if name in self.attributes else self._defaults.get(name)
        operand = self.inputs[name]
        content = self.graph.evaluator.probe(operand) if isinstance(operand, Value) else operand
        if not isinstance(content, np.ndarray):
            sizes = operand.held_sizes if isinstance(operand, Value) else None
            raise ObstacleError(f"its input {name!r} is not constant", sizes or ())
        return content.tolist()

    def set(self, **attributes: Any) -> None:
        self.attributes |= {name: helper.make_attribute(name, value) for name, value in attributes.items()}

    def change(self, name: str, setting: int | list[int]) -> None:
        """An input stays an input, of its own type."""
        if setting == self.get(name):
            return
        if isinstance(operand := self.inputs.get(name), Value):
            self.inputs[name] = np.array(setting, to_numpy(operand.type.dtype))
        else:
            self.set(**{name: setting})

    def drop(self, *names: str) -> None:
        """For settings that have no effect on this node."""
        for name in names:
            for table in (self.inputs, self.attributes, self._defaults):
                table.pop(name, None)

    def spelt_for(self, schema: defs.OpSchema, op: Builder) -> NodeProto:
        """A setting becomes an input or an attribute as the schema wants it, and a default that changed is written."""
        names, defaults = input_names(schema), defaults_of(schema)
        self.set(**{n: v for n, v in self._defaults.items() if defaults.get(n, v) != v and n not in self.attributes})
        for name in [name for name in self.inputs if name not in names]:
            self._to_attribute(name, schema)
        for name in [name for name in self.attributes if name not in schema.attributes]:
            if name in names:
                self.inputs[name] = self._as_tensor(name, schema)
            elif self.get(name) != self._defaults.get(name):
                raise ObstacleError(f"it has {name}={self.get(name)!r}")
            del self.attributes[name]
        for name, formal in zip(names, schema.inputs, strict=True):
            if formal.option == _REQUIRED and name not in self.inputs:
                raise ObstacleError(f"it has no input {name!r}")
        inputs = [op.name_of(operand) for operand in (*map(self.inputs.get, names), *self.further)]
        outputs = _trimmed(self.outputs)
        if len(_trimmed(inputs)) < schema.min_input:
            raise ObstacleError(f"it has fewer than {schema.min_input} inputs")
        if len(outputs) > schema.max_output:
            raise ObstacleError(f"it has {len(outputs)} outputs")
        proto = make_node(self.op_type, _trimmed(inputs), outputs, self.node.proto.name, schema.domain)
        proto.attribute.extend(self.attributes.values())
        return proto

    def is_spelt_as(self, proto: NodeProto) -> bool:
        old = self.node.proto
        return (old.op_type, old.attribute[:], old.input[:], old.output[:]) == (
            proto.op_type,
            proto.attribute[:],
            proto.input[:],
            proto.output[:],
        )

    def _to_attribute(self, name: str, schema: defs.OpSchema) -> None:
        if name not in schema.attributes:
            raise ObstacleError(f"it has the input {name!r}")
        kind, numbers = schema.attributes[name].type, np.ravel(self.get(name)).tolist()
        del self.inputs[name]
        if numbers:
            numbers = list(map(float if kind in (_Kind.FLOAT, _Kind.FLOATS) else int, numbers))
            self.set(**{name: numbers if kind in (_Kind.FLOATS, _Kind.INTS) else numbers[0]})

    def _as_tensor(self, name: str, schema: defs.OpSchema) -> np.ndarray:
        entry, formal = self.attributes[name], schema.inputs[input_names(schema).index(name)]
        dtype: Any = np.int64 if entry.type in (AttributeProto.INT, AttributeProto.INTS) else np.float32
        if formal.type_str == schema.inputs[0].type_str:
            if not self.node.input(0).type.dtype:
                raise ObstacleError("the type of its input is unknown")
            dtype = to_numpy(self.node.input(0).type.dtype)
        with np.errstate(over="ignore"):  # A bound that float16 lacks is an infinite one.
            return np.array([entry.i] if name == "k" else scopes.plain(entry)).astype(dtype)


def input_names(schema: defs.OpSchema) -> list[str]:
    """An input that was renamed, or that was an attribute once, goes by its first name."""
    is_renamed = schema.name in ("BatchNormalization", "Pad", "TopK")
    return [_FORMER_NAMES.get(formal.name, formal.name) if is_renamed else formal.name for formal in schema.inputs]


def _trimmed(names: list[str]) -> list[str]:
    return names[: max((place + 1 for place, name in enumerate(names) if name), default=0)]
