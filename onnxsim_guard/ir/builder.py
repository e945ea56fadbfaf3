"""Building one new node with onnx-graphsurgeon. A round trip of a whole model through it is lossy."""

from collections.abc import Sequence
from typing import Any

import onnx_graphsurgeon as gs
from onnx import NodeProto
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter


def make_node(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", domain: str = "", **attributes: Any
) -> NodeProto:
    """Every node that the guard adds to a model comes from here."""
    given, made = ([gs.Variable(n) if n else gs.Variable.empty() for n in names] for names in (inputs, outputs))
    node = gs.Node(op=op_type, name=name, inputs=given, outputs=made, attrs=attributes, domain=domain or None)
    return OnnxExporter.export_node(node)  # type: ignore[no-any-return]
