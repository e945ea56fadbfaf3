"""What the shape rules share: which values hold which sizes, and how one value takes another's place."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.rewriting import Editor
from onnxsim_guard.symbolic.expressions import Expr, Size

Content = tuple[Type, tuple[object, ...]]


class ShapeEditor(Editor):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._replaced: dict[Value | None, Value] = {}
        self._constants: dict[tuple[int, Type, bytes], Value] = {}
        # The first value in each graph with some content, and the first vector in each that holds some size.
        self._firsts: dict[tuple[int, Content], Value] = {}
        self._holders: dict[tuple[int, int, Size], tuple[Value, int]] = {}
        graphs = self.analysis.graphs
        self._scopes: dict[int, list[int]] = {id(graphs[0]): [id(graphs[0])]}
        for node in reversed(self.analysis.nodes):
            for body in scopes.bodies(node.proto) if node.has_bodies else ():
                self._scopes[id(body)] = [*self._scopes[id(node.graph)], id(body)]

    def nodes(self) -> Iterator[Node]:
        for node in self.analysis.nodes:
            if not self._replaced.keys().isdisjoint(node.inputs):
                self.set_inputs(node, [self._replaced.get(value, value) for value in node.inputs])
            is_free = node.outputs and node.inputs and (not node.depth or self.options.include_subgraph)
            if is_free and not node.constant and not self.context.overrides.forbids(node):
                yield node
            for value in node.outputs:
                if value.symbolic and value not in self._replaced:
                    self._remember(value)

    def finish(self) -> None:
        if len(self.analysis.graphs) > 1:
            renames = {old.name: new.name for old, new in self._replaced.items() if old}
            scopes.redirect_reads(self.context.model.graph, renames)
        super().finish()

    def elements(self, value: Value) -> tuple[Size | None, ...] | None:
        return self.analysis.evaluator.symbolic(value).elements

    def first_like(self, value: Value) -> Value | None:
        """An earlier value, visible from this one, that holds the same sizes."""
        content = _content(value)
        found = (self._firsts.get((scope, content)) for scope in self._scopes[id(value.graph)]) if content else ()
        return next(filter(None, found), None)

    def first_holding(self, graph: GraphProto, type_: Type, *sizes: Size) -> Value | None:
        found = (self._firsts.get((scope, (type_, sizes))) for scope in self._scopes[id(graph)])
        return next(filter(None, found), None)

    def holder_of(self, value: Value, size: Size) -> tuple[Value, int] | None:
        """The first vector of this value's dtype that holds the size, and its place there."""
        found = (self._holders.get((scope, value.type.dtype, size)) for scope in self._scopes[id(value.graph)])
        return next(filter(None, found), None)

    def constant(self, graph: GraphProto, array: np.ndarray, wish: str) -> Value:
        key = id(graph), Type.of_array(array), array.tobytes()
        if key not in self._constants:
            name = self.build.constant(graph, array, self.build.fresh(wish))
            self._constants[key] = Value(name, key[1], graph, constant=True, content=array)
        return self._constants[key]

    def can_replace(self, node: Node) -> bool:
        """An output keeps its name through an Identity, so one that is an Identity already stays."""
        return node.op != "Identity" if node.output.exported else bool(node.output.consumers)

    def replace(self, node: Node, by: Value) -> None:
        """The node's first output is `by`."""
        if node.output.exported:
            self.become(node, "Identity", [by])
        else:
            self._replaced[node.output] = by

    def become(self, node: Node, op: str, inputs: list[Value], **attributes: Any) -> None:
        """The node keeps its name and its first output."""
        node.proto.CopyFrom(
            make_node(op, [value.name for value in inputs], [node.output.name], node.name, **attributes)
        )
        node.op, node.inputs = op, list(inputs)

    def set_inputs(self, node: Node, inputs: list[Value | None]) -> None:
        node.inputs = inputs
        node.proto.input[:] = [value.name if value else "" for value in inputs]

    def _remember(self, value: Value) -> None:
        if content := _content(value):
            self._firsts.setdefault((id(value.graph), content), value)
        if value.producer and value.producer.op == "Shape":
            for place, size in enumerate(self.elements(value) or ()):
                if isinstance(size, Expr):
                    self._holders.setdefault((id(value.graph), value.type.dtype, size), (value, place))


def _content(value: Value) -> Content | None:
    known = value.symbolic
    content = known and (known.elements or known.ratios)
    return (value.type, content) if content and not value.constant and None not in content else None
