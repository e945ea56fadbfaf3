"""What --without and --max-rank forbid.

Without a type, no input, output or activation has it, except between an op that the standard forces to it and a Cast,
and only where arithmetic cannot do that op's work. A constant has it only as an operand that is forced to it.
"""

from collections.abc import Iterator

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.schemas import formals_of, takes_type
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

    def broken_by(self, graph: Graph, node: Node) -> Iterator[tuple[str, str]]:
        """Each flag that forbids the node, with the form that it forbids."""
        if not self._names.isdisjoint((node.op, node.proto.op_type, _domain(graph, node))):
            yield WITHOUT, node.op
        values = [*filter(None, node.inputs), *node.outputs]
        if any(value.type.dtype in self.types for value in values):
            unexcused = (*_unforced(graph, node), *(value for value in values if _is_declared(graph, value)))
            for dtype in sorted(self.types.intersection(value.type.dtype for value in unexcused)):
                yield WITHOUT, f"{node.op} with {type_name(dtype)}"
        if self.max_rank and (rank := max((value.rank or 0 for value in values), default=0)) > self.max_rank:
            yield MAX_RANK, f"{node.op} of rank {rank}"


def _domain(graph: Graph, node: Node) -> str:
    """onnxruntime saves two norms of its own in ONNX's domain, where the model's opset has no such op."""
    is_norm = node.op in ("LayerNormalization", "SimplifiedLayerNormalization")
    is_stray = is_norm and graph.inference.schema(node.proto, node.op) is None
    return "com.microsoft" if is_stray else scopes.domain_of(node.proto)


def _is_declared(graph: Graph, value: Value) -> bool:
    """Whether it is an input or an output of the model. For those of a body, its owner answers."""
    return value.scope is graph.graphs[0] and (value.exported or (value.producer is None and value.tensor is None))


def _unforced(graph: Graph, node: Node) -> Iterator[Value]:
    """The node's values that need not have their type."""
    if node.op == "Cast":  # The node at its other end answers for the value, unless that is a Cast too.
        yield from (value for value in node.reads if value.tensor is not None or value.made_by("Cast"))
        return
    if node.op == "Identity" and node.depth and node.output.exported:  # As a Loop hands on its condition.
        return
    schema = graph.inference.schema(node.proto, node.op)
    if schema is None:
        yield from (*filter(None, node.inputs), *node.outputs)
        return
    inputs, outputs = formals_of(node.proto, schema)
    given = (formal for formal, name in zip(outputs, node.proto.output, strict=False) if name)
    for value, formal in (*zip(node.inputs, inputs, strict=False), *zip(node.outputs, given, strict=False)):
        if value and (dtype := value.type.dtype) in STAND_INS:
            has_arithmetic = dtype == TensorProto.BOOL and _has_arithmetic(graph, node)
            if has_arithmetic or takes_type(formal, STAND_INS[dtype]):
                yield value


def _has_arithmetic(graph: Graph, node: Node) -> bool:
    if node.op in ("IsInf", "IsNaN"):
        return graph.magnitudes.are_finite(node.input(0))
    return node.op in ops.LOGICAL or (node.op in ops.COMPARING | {"Where"} and graph.magnitudes.suits_arithmetic(node))
