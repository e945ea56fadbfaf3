"""Patterns of several nodes, written as Python expressions, and matching them against the graph.

    Add(product := MatMul(a, b), bias)     names stand for values; one name twice is one value, and `_` is any
    Pow(x, 2)                              a number is a constant of one element, to within rounding
    (Mul | Div)(x, y)                      either op
    Softmax(x, axis=-1), Softmax(x, axis=axis)
                                           a setting, to compare or to name. It may be an attribute, its default, or
                                           a constant input of that name. Settings that are not mentioned are free
    Conv(x, w, ...), Conv(x, w, *rest)     further inputs may follow, and `rest` lists them

The operands of a commutative op match in either order.
"""

import ast
import math
from collections.abc import Iterator
from functools import cache
from typing import Any

from onnx import AttributeProto, helper

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes

# What each name stands for. The matched nodes are under `NODES`, the root first.
Bindings = dict[str, Any]
NODES = " nodes"

_COMMUTATIVE = frozenset("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Min Mul Or Sum Xor".split())
_NEARNESS = 1e-4


class Pattern:
    def __init__(self, text: str) -> None:
        root = ast.parse(f"({text})", mode="eval").body
        assert isinstance(root, ast.Call), "a pattern starts with an op"
        self._root, self.ops = root, _ops_of(root)
        operands = (part.value if isinstance(part, ast.NamedExpr) else part for part in root.args)
        self._ops_before = [_ops_of(part) for part in operands if isinstance(part, ast.Call)]

    def may_match(self, node: Node) -> bool:
        """A glance at the nodes before it, which rules most nodes out."""
        before = [value.producer.op for value in node.reads if value.producer] if self._ops_before else []
        return not any(ops.isdisjoint(before) for ops in self._ops_before)

    def matches(self, graph: Graph, node: Node) -> Iterator[Bindings]:
        """Only nodes of one scope match."""
        return _match_node(graph, self._root, node, {NODES: ()})


def setting(graph: Graph, node: Node, name: str) -> Any:
    """An attribute, its default, or the constant input of that name, as plain Python. None if there is none."""
    schema, entry = graph.inference.schema(node.proto, node.op), scopes.attribute(node.proto, name)
    if entry is None and schema and name in schema.attributes:
        entry = schema.attributes[name].default_value
    if entry is not None:
        found = helper.get_attribute_value(entry) if entry.type != AttributeProto.UNDEFINED else None
        return found.decode(errors="replace") if isinstance(found, bytes) else found
    value = _input_called(graph, node, name)
    content = graph.evaluator.content(value) if value and value.constant else None
    return None if content is None else content.tolist()


def _input_called(graph: Graph, node: Node, name: str) -> Value | None:
    schema = graph.inference.schema(node.proto, node.op)
    formals = schema.inputs if schema else ()
    return next((value for formal, value in zip(formals, node.inputs, strict=False) if formal.name == name), None)


@cache
def _ops_of(call: ast.Call) -> frozenset[str]:
    return frozenset(part.id for part in ast.walk(call.func) if isinstance(part, ast.Name))


def _match_node(graph: Graph, call: ast.Call, node: Node, bound: Bindings) -> Iterator[Bindings]:
    if node.op not in _ops_of(call) or (bound[NODES] and node.scope is not bound[NODES][0].scope):
        return
    bound, parts = bound | {NODES: (*bound[NODES], node)}, call.args
    spoken_for = []
    for keyword in call.keywords:
        found, given = setting(graph, node, keyword.arg or ""), _input_called(graph, node, keyword.arg or "")
        is_name = isinstance(keyword.value, ast.Name)
        wanted = bound.setdefault(keyword.value.id, found) if isinstance(keyword.value, ast.Name) else None
        if (given and found is None) or found != (wanted if is_name else ast.literal_eval(keyword.value)):
            return
        spoken_for.append(given)
    last = parts[-1] if parts else None
    if isinstance(last, ast.Starred) or (isinstance(last, ast.Constant) and last.value is ...):
        parts = parts[:-1]
        if isinstance(last, ast.Starred):
            bound[ast.unparse(last.value)] = node.inputs[len(parts) :]
    elif any(value and value not in spoken_for for value in node.inputs[len(parts) :]):
        return
    operands = node.inputs[: len(parts)]
    if len(operands) == len(parts):
        yield from _match_all(graph, parts, operands, bound)
        if node.op in _COMMUTATIVE and len(node.reads) == len(parts) == 2:
            yield from _match_all(graph, parts, operands[::-1], bound)


def _match_all(graph: Graph, parts: list[ast.expr], values: list[Value | None], bound: Bindings) -> Iterator[Bindings]:
    if not parts:
        yield bound
        return
    for further in _match_value(graph, parts[0], values[0], bound):
        yield from _match_all(graph, parts[1:], values[1:], further)


def _match_value(graph: Graph, part: ast.expr, value: Value | None, bound: Bindings) -> Iterator[Bindings]:
    if isinstance(part, ast.Name) and part.id == "_":
        yield bound
    elif value is None:
        return
    elif isinstance(part, ast.Name):
        if bound.get(part.id, value) is value:
            yield bound | {part.id: value}
    elif isinstance(part, ast.NamedExpr):
        for named in _match_value(graph, part.target, value, bound):
            yield from _match_value(graph, part.value, value, named)
    elif isinstance(part, ast.Call):
        if value.producer and value is value.producer.output:
            yield from _match_node(graph, part, value.producer, bound)
    elif isinstance(number := graph.evaluator.scalar(value), int | float) and math.isclose(
        number, ast.literal_eval(part), rel_tol=_NEARNESS
    ):
        yield bound
