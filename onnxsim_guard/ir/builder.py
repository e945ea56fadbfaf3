"""Building one new node with onnx-graphsurgeon. A round trip of a whole model through it is lossy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import NodeProto
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array


def make_node(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", domain: str = "", **attributes: Any
) -> NodeProto:
    """Every node that the guard adds to a model comes from here."""
    given, made = ([gs.Variable(n) if n else gs.Variable.empty() for n in names] for names in (inputs, outputs))
    node = gs.Node(op=op_type, name=name, inputs=given, outputs=made, attrs=attributes, domain=domain or None)
    return OnnxExporter.export_node(node)  # type: ignore[no-any-return]


class NodeWriter:
    """Lists bare nodes, for a graph that is not under analysis. A pass drafts with a `Builder` instead."""

    def __init__(self, names: scopes.Names, stem: str) -> None:
        self.names, self.nodes, self._stem = names, list[NodeProto](), stem

    def __call__(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = self.names.fresh(f"{self._stem}_{op_type.lower()}")
        self.nodes.append(make_node(op_type, inputs, [name], self.names.fresh(f"{name}/{op_type}"), "", **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        return self("Constant", value=from_array(array, ""))
