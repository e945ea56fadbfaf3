"""Converting a finished model to float16, with a Cast wherever a reader needs the other type."""

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Builder, Context, Evidence, Node, Operand, Value, commit
from onnxsim_guard.passes.float16.choice import FLOAT, FLOAT16, INDIFFERENT, Choice, Halved, retyping
from onnxsim_guard.storage.halving import halved_tensor

FIRST_OPSET = ops.FIRST_OPSET_WITH_NUMBERED_CASTS


def convert(context: Context, choice: Choice) -> None:
    """Each value gets a Cast back to float32, which goes again if all its readers come to look past it."""
    if choice.stored and "" not in scopes.opsets(
        context.model
    ):  # A model of ai.onnx.ml alone lacks the domain of Cast.
        scopes.set_opsets(context.model, {"": FIRST_OPSET})
    for value in choice.stored:
        assert value.tensor is not None
        op = Builder(context, value.scope, value.name)
        _commit(op, {value: op.stored(halved_tensor(value.tensor, context.weights), like=value)}, [])
    casts: dict[tuple[Value, int], str] = {}
    for node, halved in choice.nodes.items():
        op = Builder(context, node.scope, node.outputs[0].name if node.outputs else node.name)
        operands = [_operand(op, node, halved, place, casts) for place in range(len(node.inputs))]
        is_idle_cast = node.op == "Cast" and halved.outputs and node.input(0).type.dtype == FLOAT16
        if (halved.outputs or operands != node.inputs) and not is_idle_cast:
            results = op.copy(node, *operands, **retyping(node.proto) if halved.outputs else {})
            _commit(op, dict(zip(node.outputs, results, strict=True)), [node], halved)
    context.settle()


def _operand(op: Builder, node: Node, halved: Halved, place: int, casts: dict[tuple[Value, int], str]) -> Operand:
    value = node.inputs[place]
    if value is None or value.type.dtype != FLOAT or not (place in halved.inputs or node.op in INDIFFERENT):
        return value
    if (widening := value.producer) and widening.op == "Cast" and widening.input(0).type.dtype == FLOAT16:
        op.rely_on(widening)
        return widening.input(0)
    if node.op in INDIFFERENT:
        return value
    if (key := (value, id(node.scope))) not in casts:
        casts[key] = op.Cast(value, to=FLOAT16)
    return casts[key]


def _commit(op: Builder, results: dict[Value, str], matched: list[Node], halved: Halved | None = None) -> None:
    """A value keeps its name in its new type, unless it is declared as float32."""
    for value, name in results.items():
        if halved is None or value in halved.outputs:
            results[value] = op.Cast(name, to=TensorProto.FLOAT)
    replacement = op.replacing(results, matched)
    if not any(value.exported for value in results):
        replacement.readers = dict.fromkeys(reader for value in results for reader in value.consumers)
    commit(op.context, replacement, Evidence.WAIVED)
