"""The replacements that are exact, and need no run: structural identities, and proved sizes."""

from collections.abc import Hashable

from onnx import TensorProto

from onnxsim_guard.analysis.constness import known_content
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.gate.regions import Region
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage.weights import Weights

# With the dtype and the shape of their input, these give that input.
_IDLE_IF_SAME_TYPE = ops.RESHAPING | ops.SPREADING


def is_passed_on(old: Value, new: object) -> bool:
    """The commonest identity, which needs no region: the old value's node gives its input as it is."""
    node = old.producer
    return node is not None and node.has_input(0) and node.input(0) is new and _is_idle(node)


def is_proved_size(old: Value, new: Value | TensorProto | None, weights: Weights) -> bool:
    """Whether the analysis knows every element of the old value, and the new one holds the same."""
    if isinstance(new, Value) and not new.is_stored_constant:
        return old.type == new.type and old.held_sizes is not None and old.held_sizes == new.held_sizes
    tensor = new.tensor if isinstance(new, Value) else new
    if tensor is None or Type.of_tensor(tensor) != old.type:
        return False
    content = known_content(old) if old.content is None else old.content
    return content is not None and content.dtype != object and content.tobytes() == weights.array(tensor).tobytes()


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
