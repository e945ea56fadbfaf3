"""The replacements that are exact, and need no run: structural identities, and proved sizes."""

from collections.abc import Hashable

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import SMALL_ELEMENTS, fingerprint
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.gate.regions import Region
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.tensors import Tensor

# With the dtype and the shape of their input, these give that input.
_IDLE_IF_SAME_TYPE = ops.RESHAPING | ops.SPREADING


def is_passed_on(old: Value, new: object) -> bool:
    """The commonest identity, which needs no region: the old value's node gives its input as it is."""
    node = old.producer
    return node is not None and node.has_input(0) and node.input(0) is new and _is_idle(node)


def are_proved_sizes(replacement: Replacement, graph: Graph) -> bool:
    """Whether the analysis knows every element of the old values, and the new ones hold the same."""
    if not all(
        old.content is not None or (old.symbolic and old.symbolic.elements) or old.held_sizes
        for old in replacement.values
    ):
        return False
    drafts = {
        tensor.name: tensor
        for tensor, _ in replacement.tensors
        if (Type.of_tensor(tensor).elements or 0) <= SMALL_ELEMENTS
    }
    made = {
        name: Tensor.of_array(graph.evaluator.weights.array(tensor), tensor.data_type)
        for name, tensor in drafts.items()
    }

    def known(name: str) -> Tensor:
        return made.get(name) or (graph.evaluator.symbolic(graph.values[name]) if name in graph.values else Tensor())

    for node, _ in replacement.nodes:
        # On a few known sizes, the rules of these two need no fact, and teach none.
        operands = list(map(known, node.input))
        if scopes.op_of(node) not in ("Concat", "Gather") or not all(operand.elements for operand in operands):
            return False
        facts = Facts()
        made[node.output[0]] = (
            dispatch.infer(node, node.op_type, graph.inference.opset, operands, facts) or [Tensor()]
        )[0]
    return all(_hold_the_same(graph.evaluator.symbolic(old), known(name)) for old, name in replacement.values.items())


def _hold_the_same(old: Tensor, new: Tensor) -> bool:
    if old.shape != new.shape or new.dtype not in (0, old.dtype):
        return False
    if old.array is not None and new.array is not None:
        return fingerprint(old.array) == fingerprint(new.array)
    held = old.elements or old.ratios
    return bool(held and None not in held and held == (new.elements or new.ratios))


def is_same_expression(region: Region, weights: Weights) -> bool:
    """Whether the sides are equal but for names, copies of constants, and nodes that pass their input on."""
    stored = {value.name: value.tensor for value in region.inputs if value.constant and value.tensor is not None}
    numbers: dict[str, Hashable] = {}
    firsts: dict[Type, list[TensorProto]] = {}
    for name, tensor in (stored | region.tensors).items():
        alike = firsts.setdefault(Type.of_tensor(tensor), [])
        numbers[name] = next((other.name for other in alike if weights.are_equal(tensor, other)), name)
        alike += [tensor] if numbers[name] == name else []
    known = {id(node.proto): node for node in region.inside}
    expressions: dict[Hashable, int] = {}
    for proto in (*region.old.nodes, *region.new.nodes):
        reads, node = [numbers.get(name, name) for name in scopes.reads(proto)], known.get(id(proto))
        for place, name in enumerate(proto.output[:]):
            if scopes.op_of(proto) == "Identity" or (node and _is_idle(node)):
                numbers[name] = reads[0]
            else:
                numbers[name] = expressions.setdefault((scopes.signature(proto), place, *reads), len(expressions))
    pairs = zip(region.old.outputs, region.new.outputs, strict=True)
    return all(numbers.get(old, old) == numbers.get(new, new) for old, new in pairs)


def _is_idle(node: Node) -> bool:
    if node.op == "Cast":
        return node.input(0).type.dtype == node.output.type.dtype != 0
    return node.op == "Identity" or (node.op in _IDLE_IF_SAME_TYPE and node.keeps_shape)
