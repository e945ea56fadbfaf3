"""Patterns of no fixed length, which a function finds by walking the graph."""

from collections.abc import Callable, Collection, Iterator

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.patterns import NODES, Bindings, Pattern
from onnxsim_guard.passes.shapes.table import computes_at_run_time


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


def may_be_rearranged(context: Context, node: Node) -> bool:
    """Runtimes fuse a node with the DequantizeLinear before it and the QuantizeLinear after it, so it stays."""
    if not computes_at_run_time(context, node) or node.name in context.frozen or node.disputed:
        return False
    before = (value.producer for value in node.reads if value.producer)
    after = (reader for value in node.outputs for reader in value.consumers)
    return not any(other.proto.op_type == "DequantizeLinear" for other in before) and not any(
        other.proto.op_type == "QuantizeLinear" for other in after
    )
