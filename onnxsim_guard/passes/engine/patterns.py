"""The pattern language. A pattern is a formula in Python's syntax, read from top to bottom; its last line is the root.

    Add(product := MatMul(a, b), bias)     names stand for values; one name twice is one value, and `_` is any
    squares = Pow(x, 2) | Mul(x, x)        a step with two spellings, for the lines below
    line = Add(x, shift) | x               a step that may be left out
    Pow(x, 2)                              a number is a constant of one element, to within rounding
    (Mul | Div)(x, y)                      either op
    Softmax(x, axis=-1), Softmax(x, axis=axis)
                                           a setting, to compare or to name. It may be an attribute, its default, or
                                           a constant input of that name. Settings that are not mentioned are free
    Conv(x, w, ...), Conv(x, w, *rest)     further inputs may follow, and `rest` lists them

The operands of a commutative op match in either order, and only nodes of one scope match.
"""

import ast
import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir.schemas import input_places, schema_at
from onnxsim_guard.symbolic import dispatch

# What each name stands for. The matched nodes are under `NODES`, the root first.
Bindings = dict[str, Any]
NODES = " nodes"
_NEARNESS = 1e-4


class RuleError(Exception):
    """A mistake in a rule, found as its module is imported."""


def known_ops(names: Iterable[str]) -> frozenset[str]:
    if unknown := set(names) - ops.STANDARD - dispatch.OPS:
        raise RuleError(f"there is no op {min(unknown)}")
    return frozenset(names)


@dataclass(frozen=True, slots=True)
class _Term:
    """One spelling of a value: any value, a number, or the result of a node."""

    names: tuple[str, ...] = ()
    number: float | None = None
    op_types: frozenset[str] = frozenset()
    operands: Sequence[list["_Term"]] = ()
    # The value that each must have, or the name that it gets.
    settings: dict[str, Any] = field(default_factory=dict)
    # The name for the further inputs. None if there must be none.
    rest: str | None = None


class Pattern:
    def __init__(self, text: str) -> None:
        self._steps: dict[str, list[_Term]] = {}
        read, last = set[str](), ""
        for line in ast.parse(textwrap.dedent(text).strip()).body:
            assert isinstance(line, ast.Assign | ast.Expr)
            read.update(part.id for part in ast.walk(line.value) if isinstance(part, ast.Name))
            last = ast.unparse(line.targets[0]) if isinstance(line, ast.Assign) else "_"
            if last in self._steps or (last in read and last != "_"):
                raise RuleError(f"the step {last} must stand once, above the lines that use it")
            self._steps[last] = _named(last, self._terms(line.value))
        self._roots = self._steps.pop(last)
        if unused := self._steps.keys() - read:
            raise RuleError(f"no line uses the step {min(unused)}")
        if not all(root.op_types for root in self._roots):
            raise RuleError("each spelling in the last line must start with an op")
        self.ops = frozenset(op for root in self._roots for op in root.op_types)
        self.names, self.sure_names = (_names_in(self._roots, merge) for merge in (set.union, set.intersection))

    def may_match(self, node: Node) -> bool:
        """A look at the ops alone, which rules most nodes out."""
        return bool(node.outputs) and _has_ops(self._roots, node.output)

    def matches(self, graph: Graph, value: Value) -> Iterator[Bindings]:
        return _match(graph, self._roots, value, {NODES: ()})

    def _terms(self, part: ast.expr) -> list[_Term]:
        if isinstance(part, ast.BinOp):
            return self._terms(part.left) + self._terms(part.right)
        if isinstance(part, ast.NamedExpr):
            return _named(part.target.id, self._terms(part.value))
        if isinstance(part, ast.Name):
            return self._steps.get(part.id) or _named(part.id, [_Term()])
        if not isinstance(part, ast.Call):
            return [_Term(number=ast.literal_eval(part))]
        op_types, operands, rest = known_ops(ast.unparse(part.func).split(" | ")), part.args, None
        if operands and (last := ast.unparse(operands[-1])).startswith(("*", "...")):
            operands, rest = operands[:-1], last.lstrip("*.")
        settings = {entry.arg or "": entry.value for entry in part.keywords}
        for name in (name for name in settings if not any(_has_setting(op, name) for op in op_types)):
            raise RuleError(f"{ast.unparse(part.func)} has no setting {name}")
        wanted = {name: v if isinstance(v, ast.Name) else ast.literal_eval(v) for name, v in settings.items()}
        return [_Term((), None, op_types, list(map(self._terms, operands)), wanted, rest)]


@dataclass(frozen=True)
class Search:
    """A pattern of no fixed length. `find` yields the nodes of each match, the root first, and the rule's arguments.

    With `after`, it is asked only where one of those ops makes an input of the root.
    """

    ops: Collection[str]
    find: Callable[[Graph, Node], Iterator[tuple[Any, ...]]]
    after: Collection[str] = ()

    def may_match(self, node: Node) -> bool:
        return not self.after or any(value.producer and value.producer.op in self.after for value in node.reads)


def _named(name: str, terms: list[_Term]) -> list[_Term]:
    return terms if name == "_" else [replace(term, names=(*term.names, name)) for term in terms]


def _has_setting(op: str, name: str) -> bool:
    """In any version. Of an op that this onnx lacks, nothing is known."""
    schemas = (schema_at(op, version) for version in range(ops.NEWEST_OPSET, 0, -1))
    is_known = schema_at(op, ops.NEWEST_OPSET) is not None
    return not is_known or any(name in each.attributes or name in input_places(each) for each in schemas if each)


def _names_in(terms: list[_Term], merge: Callable[..., set[str]]) -> set[str]:
    def own(term: _Term) -> set[str]:
        settings = (wanted.id for wanted in term.settings.values() if isinstance(wanted, ast.Name))
        return {*term.names, *settings, term.rest or ""}.union(*(_names_in(each, merge) for each in term.operands))

    return merge(*map(own, terms))


def _has_ops(terms: list[_Term], value: Value | None) -> bool:
    node = value.producer if value else None
    for term in terms:
        if not term.op_types:
            return True
        if node and node.op in term.op_types:
            if all(map(_has_ops, term.operands, node.inputs)):
                return True
            if node.op in ops.COMMUTATIVE and all(map(_has_ops, term.operands, node.inputs[::-1])):
                return True
    return False


def _match(graph: Graph, terms: list[_Term], value: Value | None, bound: Bindings) -> Iterator[Bindings]:
    for term in terms:
        if value is None:
            yield from [bound] * (term == _Term())
        elif all(bound.get(name, value) is value for name in term.names):
            named = bound | dict.fromkeys(term.names, value)
            if node := value.made_by(*term.op_types):
                yield from _match_node(graph, term, node, named)
            elif not term.op_types and (term.number is None or _is_near(graph.evaluator.scalar(value), term.number)):
                yield named


def _is_near(found: object, wanted: float) -> bool:
    return isinstance(found, int | float) and math.isclose(found, wanted, rel_tol=_NEARNESS)


def _match_node(graph: Graph, term: _Term, node: Node, bound: Bindings) -> Iterator[Bindings]:
    if bound[NODES] and node.scope is not bound[NODES][0].scope:
        return
    bound[NODES], count = (*bound[NODES], node), len(term.operands)
    spoken_for = [graph.input_called(node, name) for name in term.settings]
    for (name, wanted), given in zip(term.settings.items(), spoken_for, strict=True):
        found = graph.setting(node, name)
        wanted = bound.setdefault(wanted.id, found) if isinstance(wanted, ast.Name) else wanted
        if (given and found is None) or found != wanted:
            return
    operands, further = node.inputs[:count], node.inputs[count:]
    if len(operands) < count or (term.rest is None and any(value and value not in spoken_for for value in further)):
        return
    bound[term.rest or ""] = further
    yield from _match_all(graph, term.operands, operands, bound)
    if node.op in ops.COMMUTATIVE and len(node.reads) == count == 2:
        yield from _match_all(graph, term.operands, operands[::-1], bound)


def _match_all(
    graph: Graph, parts: Sequence[list[_Term]], values: list[Value | None], bound: Bindings
) -> Iterator[Bindings]:
    if not parts:
        yield bound
        return
    for further in _match(graph, parts[0], values[0], bound):
        yield from _match_all(graph, parts[1:], values[1:], further)
