"""Patterns of no fixed length, which a function finds by walking the graph."""

from collections.abc import Callable, Collection, Iterator

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.passes.engine.patterns import NODES, Bindings, Pattern


class Search(Pattern):
    """`find` yields the bindings of each match at a root, with all of its nodes under `NODES`, the root first.

    With `after`, it is asked only where one of those ops makes an input of the root.
    """

    def __init__(
        self, ops: Collection[str], find: Callable[[Graph, Node], Iterator[Bindings]], after: Collection[str] = ()
    ) -> None:
        self.ops, self._find, self._ops_before = frozenset(ops), find, [frozenset(after)] if after else []

    def matches(self, graph: Graph, node: Node) -> Iterator[Bindings]:
        return (found for found in self._find(graph, node) if all(n.scope is node.scope for n in found[NODES]))


def sole_producer(value: Value) -> Node | None:
    """The node that makes the value, if that node goes when the value's one reader does."""
    node = value.producer
    return node if node and value.only_reader and len(node.outputs) == 1 else None
