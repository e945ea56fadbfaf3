"""Which operands and results of each node become float16, and which stored constants."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.evaluation import is_small
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array, to_array
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.schemas import formal_at
from onnxsim_guard.passes.engine import Context, Node, Value
from onnxsim_guard.passes.float16.hazards import Hazards
from onnxsim_guard.report import Float16, Float32Node, Float32Reason

FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16
# An attribute gives the result's type, and `retyping` changes it.
_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")
# These take their input in whichever type it comes.
INDIFFERENT = ("Cast", "Shape", "Size")
_LEFT_ALONE = ops.QUANTIZING | ops.RANDOM | {"BitCast", "Constant", "DynamicQuantizeLinear", "EyeLike"}


class Halved(NamedTuple):
    """The positions of a node's inputs, and its results, that become float16."""

    inputs: frozenset[int] = frozenset()
    outputs: frozenset[Value] = frozenset()


class Choice:
    def __init__(self, context: Context, hazards: Hazards, kept: Mapping[str, Float32Reason]) -> None:
        """`kept` names the nodes that stay float32 besides those of the fixed rules."""
        self._context, self._analysis, self._hazards, self._kept = context, context.graph, hazards, kept
        graphs = self._analysis.graphs
        # Something outside the nodes knows these by name, and as float32.
        self.declared = context.premises.protected.union(v.name for g in graphs for v in (*g.input, *g.output))
        owners = (node for node in self._analysis.nodes if node.sealed or (node.has_bodies and node.foreign))
        self._closed = {id(g) for node in owners for body in scopes.bodies(node.proto) for g in scopes.graphs(body)}
        self.nodes = {node: self._halved(node) for node in self._analysis.nodes}
        unfit = {*hazards.too_large, *hazards.too_fine, *hazards.exact}
        self.stored = [v for v in self._analysis.values.values() if v not in unfit and self._is_stored_halved(v)]

    def rounding(self) -> tuple[set[str], dict[str, list[int]]]:
        """The results that become float16, and by each node's first result the places of its other inputs that do."""
        results, stored = {value for halved in self.nodes.values() for value in halved.outputs}, set(self.stored)
        operands = {
            node.output.name: [
                place
                for place, value in enumerate(node.inputs)
                if value in stored or (place in halved.inputs and value not in results and node.op not in INDIFFERENT)
            ]
            for node, halved in self.nodes.items()
            if node.outputs
        }
        return {value.name for value in results}, operands

    def summary(self) -> Float16:
        def stays(node: Node) -> bool:
            return any(value.type.dtype == FLOAT for value in node.outputs) and not self.nodes[node].outputs

        kept = [Float32Node(n.name, n.op, self._reason(n) or Float32Reason.NO_FORM) for n in self.nodes if stays(n)]
        return Float16(
            saved_bytes=sum(value.nbytes // 2 for value in self.stored),
            too_large=tuple(value.name for value in self._hazards.too_large),
            float32_nodes=tuple(entry.node for entry in kept),
            kept=tuple(kept),
        )

    def _reason(self, node: Node) -> Float32Reason | None:
        given = self._kept.get(node.name)
        return given if given is Float32Reason.ASKED else self._hazards.reason(node) or given

    def _halved(self, node: Node) -> Halved:
        schema = self._analysis.inference.schema(node.proto, node.op)
        if schema is None or not self._may_halve(node):
            return Halved()
        allowed = {c.type_param_str for c in schema.type_constraints if "tensor(float16)" in c.allowed_type_strs}
        inputs = {
            place: kind
            for place, value in enumerate(node.inputs[: 1 if node.op in ops.SCALING else None])
            if value and value.type.dtype == FLOAT and (kind := formal_at(schema.inputs, place).type_str) in allowed
        }
        results = ((self._analysis.values[name], place) for place, name in enumerate(node.proto.output) if name)
        outputs = {
            value: formal_at(schema.outputs, place).type_str for value, place in results if value.type.dtype == FLOAT
        }
        following = allowed if node.op in _TYPED_BY_ATTRIBUTE else set(inputs.values())
        halved = Halved(frozenset(inputs), frozenset(value for value, kind in outputs.items() if kind in following))
        # Where no input gives a result its type, the op has a rule of its own for that.
        if (outputs and not halved.outputs) or halved == Halved() or (allowed - following) & set(outputs.values()):
            return Halved()
        return halved if node.op in INDIFFERENT or self._loads(node, halved) else Halved()

    def _may_halve(self, node: Node) -> bool:
        if node.has_bodies or scopes.domain_of(node.proto) or node.op in _LEFT_ALONE or id(node.scope) in self._closed:
            return False
        if not all(value.type.dtype for value in (*node.reads, *node.outputs)):
            return False
        # Runtimes run such a node on the integers, as long as no Cast comes between.
        if any(value.producer and value.producer.op == "DequantizeLinear" for value in node.reads):
            return False
        if node.constant and not self._context.options.next_tool.takes(node.op, "float16"):
            return False
        return self._reason(node) is None

    def _loads(self, node: Node, halved: Halved) -> bool:
        """A schema allows types that onnxruntime has no kernel for. One that it lacks in float32 too is no test."""
        kernels, trial = self._context.evaluator.kernels, node.proto
        if retyped := retyping(trial):
            trial = make_node(node.op, trial.input, trial.output, **retyped)
        dtypes = {value.name: value.type.dtype for value in node.reads}
        halves = dtypes | {node.input(place).name: FLOAT16 for place in halved.inputs}
        return kernels.supports(trial, halves) or not kernels.supports(node.proto, dtypes)

    def _is_stored_halved(self, value: Value) -> bool:
        if value.tensor is None or value.type.dtype != FLOAT or value.name in self.declared:
            return False
        whole = [node for node in value.consumers if self._reads_as_float32(node, value)]
        if not whole:
            return id(value.scope) not in self._closed
        # A matrix is worth a Cast back. A vector may hold a quantized op's scales.
        tool = self._context.options.next_tool
        takes_cast = tool.takes("Cast", "float", "float16") and tool.plain_weights.isdisjoint(n.op for n in whole)
        return takes_cast and not is_small(value) and (value.rank or 0) > 1 and id(value.scope) not in self._closed

    def _reads_as_float32(self, node: Node, value: Value) -> bool:
        places = (place for place, operand in enumerate(node.inputs) if operand is value)
        return not self.nodes[node].inputs.issuperset(places)


def retyping(node: NodeProto) -> dict[str, Any]:
    """The attributes that make the result float16, where they say that it is float32."""
    if node.op_type == "ConstantOfShape":
        fill = next((to_array(entry.t) for entry in node.attribute), np.zeros(1))
        return {"value": from_array(fill.astype(np.float16))}
    return {"to": FLOAT16} if node.op_type == "Cast" else {}
