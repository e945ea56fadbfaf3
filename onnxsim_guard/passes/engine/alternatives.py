"""Patterns whose parts each have several forms, since exporters spell one formula in many ways."""

from collections.abc import Iterator
from functools import cached_property

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.passes.engine.patterns import NODES, Bindings, Pattern


class Forms(Pattern):
    """`Forms("Sqrt(square)", square=["Pow(x, 2)", "Mul(x, x)"])` matches either way to square.

    A form may be a bare name, for a part that can be left out. It may mention the parts that are listed after it.
    A name that the chosen forms lack stands for None.
    """

    def __init__(self, *roots: str, **parts: list[str]) -> None:
        self._roots, self._texts = [Pattern(root) for root in roots], parts
        self.ops = frozenset(op for root in self._roots for op in root.ops)

    def may_match(self, node: Node) -> bool:
        return any(root.may_match(node) for root in self._roots)

    @cached_property
    def _parts(self) -> list[tuple[str, list[Pattern | str]]]:
        return [
            (name, [form if form.isidentifier() else Pattern(form) for form in forms])
            for name, forms in self._texts.items()
        ]

    def matches(self, graph: Graph, node: Node) -> Iterator[Bindings]:
        for root in self._roots:
            for bound in root.matches(graph, node):
                yield from self._with_parts(graph, bound, 0)

    def _with_parts(self, graph: Graph, bound: Bindings, place: int) -> Iterator[Bindings]:
        while place < len(self._parts) and self._parts[place][0] not in bound:
            place += 1
        if place == len(self._parts):
            yield _OrNone(bound)
            return
        name, forms = self._parts[place]
        for form in forms:
            for found in _matches(graph, form, bound[name], bound[NODES][0]):
                nodes = (*bound[NODES], *found.pop(NODES, ()))
                if all(bound.get(key, value) == value for key, value in found.items()):
                    yield from self._with_parts(graph, bound | found | {NODES: nodes}, place + 1)


class _OrNone(Bindings):
    def __missing__(self, name: str) -> None:
        return None


def _matches(graph: Graph, form: Pattern | str, value: Value, root: Node) -> Iterator[Bindings]:
    if isinstance(form, str):
        yield {form: value}
    elif (node := value.producer) and node.op in form.ops and value is node.output and node.scope is root.scope:
        yield from form.matches(graph, node)
