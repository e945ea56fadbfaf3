"""Building a few new nodes with onnx-graphsurgeon, and splicing them into a model.

Only the new, weightless piece goes through graphsurgeon: a round trip of a whole model is lossy.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import GraphProto, NodeProto, TensorProto
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from onnxsim_guard.ir import scopes


def make_node(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", domain: str = "", **attributes: Any
) -> NodeProto:
    """Every node that the guard adds to a model comes from here."""
    given, made = ([gs.Variable(n) if n else gs.Variable.empty() for n in names] for names in (inputs, outputs))
    node = gs.Node(op=op_type, name=name, inputs=given, outputs=made, attrs=attributes, domain=domain or None)
    return OnnxExporter.export_node(node)  # type: ignore[no-any-return]


class Builder:
    """New nodes and constants for any of a model's graphs. `splice` puts the nodes in."""

    def __init__(self, main: GraphProto, store: Callable[[np.ndarray, str], TensorProto]) -> None:
        self._main, self._store = main, store
        self._pieces: dict[int, tuple[GraphProto, list[NodeProto]]] = {}

    @cached_property
    def _names(self) -> scopes.Names:
        return scopes.Names.of(self._main)

    def fresh(self, wish: str) -> str:
        return self._names.fresh(wish)

    def constant(self, graph: GraphProto, array: np.ndarray, name: str) -> str:
        graph.initializer.append(self._store(array, name))
        return name

    def integers(self, graph: GraphProto, values: object, wish: str) -> str:
        return self.constant(graph, np.array(values, np.int64), self.fresh(wish))

    def node(
        self, graph: GraphProto, op_type: str, inputs: list[str], output: str, name: str = "", **attributes: Any
    ) -> str:
        self.add(graph, make_node(op_type, inputs, [output], self.fresh(name or f"{output}/{op_type}"), **attributes))
        return output

    def add(self, graph: GraphProto, node: NodeProto) -> None:
        self._pieces.setdefault(id(graph), (graph, []))[1].append(node)

    def splice(self) -> bool:
        """Returns whether there was anything to put in."""
        for graph, piece in self._pieces.values():
            graph.node.extend(piece)
        for graph, _ in self._pieces.values():
            scopes.sort_nodes(graph)
        return bool(self._pieces)
