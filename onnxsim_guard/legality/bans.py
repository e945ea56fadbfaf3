"""What --without and --max-rank forbid."""

from collections.abc import Iterator

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import type_name
from onnxsim_guard.options import Options

WITHOUT, MAX_RANK = "--without", "--max-rank"
# The types that can be forbidden, and what takes the place of each.
STAND_INS: dict[int, int] = {
    TensorProto.BOOL: TensorProto.FLOAT,
    TensorProto.INT64: TensorProto.INT32,
    TensorProto.DOUBLE: TensorProto.FLOAT,
}


class Bans:
    def __init__(self, options: Options) -> None:
        self._names, self.max_rank = options.without, options.max_rank
        self.types = {dtype for dtype in STAND_INS if type_name(dtype) in self._names}

    def __bool__(self) -> bool:
        return bool(self._names or self.max_rank)

    def broken_by(self, graph: Graph, node: Node) -> Iterator[tuple[str, str]]:
        """Each flag that forbids the node, with the form that it forbids."""
        if not self._names.isdisjoint((node.op, node.proto.op_type, _domain(graph, node))):
            yield WITHOUT, node.op
        values = [*filter(None, node.inputs), *node.outputs]
        for dtype in sorted({v.type.dtype for v in values if v.type.dtype in self.types and not _is_excused(node, v)}):
            yield WITHOUT, f"{node.op} with {type_name(dtype)}"
        if self.max_rank and (rank := max((value.rank or 0 for value in values), default=0)) > self.max_rank:
            yield MAX_RANK, f"{node.op} of rank {rank}"


def _domain(graph: Graph, node: Node) -> str:
    """onnxruntime saves two norms of its own in ONNX's domain, where the model's opset has no such op."""
    is_norm = node.op in ("LayerNormalization", "SimplifiedLayerNormalization")
    is_stray = is_norm and graph.inference.schema(node.proto, node.op) is None
    return "com.microsoft" if is_stray else scopes.domain_of(node.proto)


def _is_excused(node: Node, value: Value) -> bool:
    """Whether the standard leaves this node no other type for this value."""
    return node.op == "Cast" or (node.op in ops.COMPARING and value in node.outputs)
