"""Building a few new nodes with onnx-graphsurgeon, and splicing them into a model.

Only the new, weightless piece goes through graphsurgeon: a round trip of a whole model is lossy.
"""

from functools import cached_property
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import GraphProto
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft


class Pieces:
    """New nodes and constants for any of a draft's graphs. `splice` puts the nodes in."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._pieces: dict[int, tuple[GraphProto, list[gs.Node]]] = {}

    @cached_property
    def _names(self) -> scopes.Names:
        return scopes.Names.of(self._draft.model.graph)

    def fresh(self, wish: str) -> str:
        return self._names.fresh(wish)

    def constant(self, graph: GraphProto, array: np.ndarray, name: str) -> str:
        graph.initializer.append(self._draft.weights.tensor(array, name))
        return name

    def node(
        self, graph: GraphProto, op_type: str, inputs: list[str], output: str, name: str = "", **attributes: Any
    ) -> str:
        _, piece = self._pieces.setdefault(id(graph), (graph, []))
        node = gs.Node(
            op=op_type,
            name=self.fresh(name or f"{output}/{op_type}"),
            inputs=[gs.Variable(name) if name else gs.Variable.empty() for name in inputs],
            outputs=[gs.Variable(output)],
            attrs=attributes,
        )
        piece.append(node)
        return output

    def splice(self) -> bool:
        """Returns whether there was anything to put in."""
        for graph, piece in self._pieces.values():
            graph.node.extend(map(OnnxExporter.export_node, piece))
        for graph, _ in self._pieces.values():
            scopes.sort_nodes(graph)
        return bool(self._pieces)
