"""Drafting the nodes and constants of a replacement. Nothing is in the graph until the gate commits it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.schemas import input_places, schema_at
from onnxsim_guard.passes.engine import annotations
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.report import Decision
from onnxsim_guard.symbolic.expressions import Size

# A value of the graph, the name of any value, a constant to store, or an omitted input.
Operand = Value | str | np.ndarray | None


class Builder:
    """`op.Gemm(a, b, transB=1)` drafts a node, and returns the name of its result.

    A keyword that is an input in the model's opset, as `axes` may be, becomes a constant there.
    """

    def __init__(self, context: Context, scope: GraphProto, stem: str) -> None:
        """New values are named after the `stem`."""
        self.context, self.graph, self.opset = context, context.graph, context.graph.inference.opset
        self.decisions: list[Decision] = []
        self._scope, self._stem = scope, stem

    @cached_property
    def _draft(self) -> Replacement:
        """Most rules look at a node, and draft nothing."""
        return Replacement()

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.node, op_type)

    def node(self, op_type: str, *operands: Operand, name: str = "", **settings: Any) -> str:
        return self.node_with(1, op_type, *operands, name=name, **settings)[0]

    def node_with(self, outputs: int, op_type: str, *operands: Operand, name: str = "", **settings: Any) -> list[str]:
        """A node with several outputs."""
        inputs = self._inputs(op_type, operands, settings)
        results = [self.graph.names.fresh(f"{self._stem}_{op_type.lower()}") for _ in range(outputs)]
        self._draft.nodes.append((make_node(op_type, inputs, results, name, **settings), self._scope))
        return results

    def copy(self, node: Node, *operands: Operand, **settings: Any) -> list[str]:
        """The same node, under its own name, on other operands and with other settings, of which None drops one.

        Its results take the old ones' names if those go.
        """
        proto = NodeProto.FromString(node.proto.SerializeToString())
        scopes.keep_only(proto.attribute, lambda entry: entry.name not in settings)
        settings = {name: setting for name, setting in settings.items() if setting is not None}
        proto.input[:] = self._inputs(node.op, operands, settings)
        proto.attribute.extend(make_node(node.op, [], [], **settings).attribute if settings else ())
        renames = {value.name: self.graph.names.fresh(f"{value.name}_new") for value in node.outputs}
        scopes.rename_in(proto.output, renames)
        self._draft.nodes.append((proto, self._scope))
        self._draft.namesakes |= {new: old for old, new in renames.items()}
        return list(renames.values())

    def _inputs(self, op_type: str, operands: Sequence[Operand], settings: dict[str, Any]) -> list[str]:
        """The settings that are inputs in this opset are taken out."""
        inputs, schema = list(map(self.name_of, operands)), schema_at(op_type, self.opset)
        for name, place in input_places(schema).items() if settings and schema else ():
            if name in settings:
                inputs += [""] * (place + 1 - len(inputs))
                given = np.asarray(setting := settings.pop(name))
                # On Windows, numpy 1 makes int32 of Python's integers.
                is_plain = given.dtype.kind == "i" and not isinstance(setting, np.ndarray | np.generic)
                inputs[place] = self.name_of(given.astype(np.int64) if is_plain else given)
        return inputs

    def stored(self, tensor: TensorProto, *, like: Value) -> str:
        """A constant that is made already. It takes the other's name if that goes."""
        tensor.name = self.graph.names.fresh(f"{like.name}_new")
        self._draft.tensors.append((tensor, self._scope))
        self._draft.namesakes[tensor.name] = like.name
        return tensor.name

    def add(self, proto: NodeProto) -> None:
        """A node that is made already. Its results must have fresh names."""
        self._draft.nodes.append((proto, self._scope))

    def add_graph(self, graph: GraphProto) -> None:
        """The same for all of a graph's nodes, with its constants and saved shapes."""
        self._draft.nodes += [(proto, self._scope) for proto in graph.node]
        self._draft.tensors += [(tensor, self._scope) for tensor in graph.initializer]
        self._draft.saved_shapes += [(entry, self._scope) for entry in graph.value_info]

    def assume_nonzero(self, sizes: Iterable[Size]) -> None:
        """The gate leaves out the tests in which one of these is 0, so the user must be told."""
        self._draft.nonzero += tuple(sizes)

    def warn(self, warning: str) -> None:
        self._draft.warnings.append(warning)

    def rely_on(self, *nodes: Node) -> None:
        """For nodes outside the pattern, without which the gate cannot see that the rewrite is right."""
        self._draft.matched.update(nodes)

    def name_of(self, operand: Operand) -> str:
        if isinstance(operand, np.ndarray):
            name = self.graph.names.fresh(f"{self._stem}_constant")
            self._draft.tensors.append((self.context.weights.tensor(operand, name), self._scope))
            return name
        return operand.name if isinstance(operand, Value) else operand or ""

    def replacing(self, values: Mapping[Value, Operand], matched: Sequence[Node] = ()) -> Replacement:
        """A new node with no name takes the name and the annotations of the one whose result it gives."""
        draft = self._draft
        draft.values = {old: self.name_of(new) for old, new in values.items()}
        draft.matched.update(matched)
        taken = {proto.name for proto, _ in draft.nodes}
        former = {new: old.producer for old, new in draft.values.items() if old.producer}
        for proto, _ in draft.nodes:
            old = former.get(proto.output[0])
            if not proto.name and old and old.name not in taken:
                proto.name = old.name
                taken.add(old.name)
                annotations.copy(old.proto, proto)
            proto.name = proto.name or self.graph.names.fresh(f"{self._stem}/{proto.op_type}")
        return draft
