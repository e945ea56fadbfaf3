"""The pass that converts a finished model to float16, with a Cast wherever a reader needs the other type."""

from onnx import NodeProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.errors import GuardError
from onnxsim_guard.gate.verdicts import Evidence
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes import constants, gate
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.finish import finish
from onnxsim_guard.passes.float16.choice import FLOAT, FLOAT16, INDIFFERENT, Choice, retype
from onnxsim_guard.passes.manager import PassResult, bookkeeping
from onnxsim_guard.report import Float16
from onnxsim_guard.storage.halving import halve

# Before it, a Cast names its type in words.
_FIRST_OPSET = 6


@bookkeeping
def convert_to_float16(context: Context) -> PassResult:
    if scopes.opsets(context.model).get("", _FIRST_OPSET) < _FIRST_OPSET:
        raise GuardError(f"--fp16-quantize needs opset {_FIRST_OPSET} or later; add --target-opset 11")
    logs.progress.info("converting to float16")
    draft = context.fork(context.switches, context.budget)
    naming.make_names_unique(draft.model.graph)
    constants.lift(draft.model.graph, draft.weights)
    choice = Choice(draft)
    context.findings.float16 = _summary(choice)
    _Conversion(draft, choice).apply()
    draft.start_over()
    gate.commit(context, gate.Overhaul(draft.model), Evidence.WAIVED)
    finish(context)
    return PassResult(modified=True, summary=f"{len(choice.stored)} constants halved")


def _summary(choice: Choice) -> Float16:
    def stays(node: Node) -> bool:
        return any(value.type.dtype == FLOAT for value in node.outputs) and not choice.nodes[node].outputs

    return Float16(
        saved_bytes=sum(value.nbytes // 2 for value in choice.stored),
        too_large=tuple(value.name for value in choice.hazards.too_large),
        float32_nodes=tuple(node.name for node in choice.nodes if stays(node)),
    )


class _Conversion:
    """Edits a draft's protobuf. A value keeps its name in its new type, unless it is declared as float32."""

    def __init__(self, draft: Context, choice: Choice) -> None:
        self._draft, self._choice = draft, choice
        self._halved = {*choice.stored, *(value for halved in choice.nodes.values() for value in halved.outputs)}
        # The name of each value in each type that it is needed in.
        self._names: dict[tuple[Value, int], str] = {}

    def apply(self) -> None:
        draft, choice = self._draft, self._choice
        for value in choice.stored:
            assert value.tensor is not None
            halve(value.tensor, draft.weights)
        for node, halved in choice.nodes.items():
            for place, operand in enumerate(node.inputs):
                if operand and operand.type.dtype == FLOAT:
                    is_half = operand in self._halved if node.op in INDIFFERENT else place in halved.inputs
                    node.proto.input[place] = self._name(operand, FLOAT16 if is_half else FLOAT)
            if halved.outputs:
                retype(node.proto)
            for value in node.outputs:
                if value in halved.outputs and value.name in choice.declared:
                    half = self._names[value, FLOAT16] = draft.names.fresh(f"{value.name}_float16")
                    scopes.rename_in(node.proto.output, {value.name: half})
                    self._names[value, FLOAT] = value.name
                    value.scope.node.append(self._cast(half, value.name, FLOAT))
                elif value in halved.outputs and node.op == "Cast" and node.input(0).type.dtype == FLOAT16:
                    self._names[value, FLOAT16] = node.input(0).name  # It has nothing left to do.
        retyped = {value.name for value in self._halved} - choice.declared
        for graph in reversed(draft.graph.graphs):
            for entry in graph.value_info:
                if entry.name in retyped:
                    entry.type.tensor_type.elem_type = FLOAT16
            scopes.sort_nodes(graph)
        if self._names:  # A model of ai.onnx.ml alone need not import the domain of Cast.
            scopes.set_opsets(draft.model, {"": scopes.opsets(draft.model).get("", _FIRST_OPSET)})

    def _name(self, value: Value, dtype: int) -> str:
        if (value, dtype) in self._names:
            return self._names[value, dtype]
        if (value in self._halved) == (dtype == FLOAT16):
            return value.name
        source = self._names.get((value, FLOAT16), value.name)
        name = self._names[value, dtype] = self._draft.names.fresh(f"{value.name}_{to_numpy(dtype)}")
        value.scope.node.append(self._cast(source, name, dtype))
        return name

    def _cast(self, source: str, result: str, dtype: int) -> NodeProto:
        return make_node("Cast", [source], [result], self._draft.names.fresh(f"{result}/Cast"), to=dtype)
