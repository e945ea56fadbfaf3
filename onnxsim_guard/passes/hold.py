"""Marking nodes so that onnxsim can neither fold, merge nor damage them, and releasing them after.

A marked node is swapped for a stand-in from a private domain. Its outputs keep their saved
shapes, so that everything after it is still inferred and folded. A random op only needs to look
unlike its twins, so it gets a seed of its own instead, and onnxsim still infers through it.
"""

from collections.abc import Iterable, Mapping

from onnx import ModelProto, NodeProto, helper

from onnxsim_guard.model import scopes
from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.pitfalls import misleads_onnxsim
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Action, Decision

DOMAIN = "onnxsim_guard.held"
# From here to twice this, float32 holds every integer.
_FIRST_SEED = 1 << 23


def steps_to_mark(projection: Projection, kept: Mapping[Step, Decision], orders: Orders) -> list[Step]:
    """As few as will do, since a mark also keeps its node out of fusions."""
    from_shapes: set[Value] = set()
    marked = []
    for step in projection.steps:
        # onnxsim works out symbolic shapes, and may find a constant where the projection found none.
        may_fold = step.op in ("Shape", "Size") or all(v.constant or v in from_shapes for v in step.reads)
        if may_fold:
            from_shapes.update(step.outputs)
        # What reads a held node cannot be folded anyway.
        is_first_held = step in kept and kept[step].action is Action.HELD
        is_first_held = is_first_held and all(value.tensor for value in step.sources)
        needs_mark = is_first_held or step.random or (may_fold and orders.forbids(step))
        if step.outputs and not step.has_bodies and (needs_mark or misleads_onnxsim(projection, step)):
            marked.append(step)
    return marked


class Marks:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._outputs = {step.output.name for step in steps}
        self._originals: list[bytes] = []

    def apply(self, model: ModelProto) -> None:
        if not self._outputs:
            return
        for node in scopes.nodes(model.graph):
            if not self._outputs.isdisjoint(node.output[:]):
                self._originals.append(node.SerializeToString())
                _mark(node, len(self._originals) - 1)
        model.opset_import.append(helper.make_opsetid(DOMAIN, 1))

    def release(self, model: ModelProto) -> None:
        if not scopes.keep_only(model.opset_import, lambda entry: entry.domain != DOMAIN):
            return
        for node in scopes.nodes(model.graph):
            number = _number_of(node)
            if 0 <= number < len(self._originals):
                inputs, outputs = node.input[:], node.output[:]
                node.ParseFromString(self._originals[number])
                node.input[:], node.output[:] = inputs, outputs
                self._outputs.update(filter(None, outputs))  # onnxsim may have renamed them.


def _takes_seed(node: NodeProto) -> bool:
    op = scopes.op_of(node)
    return op in ops.RANDOM or (op == "Dropout" and len(node.input) > 2)


def _mark(node: NodeProto, number: int) -> None:
    if _takes_seed(node):
        seed = _FIRST_SEED + number
        scopes.keep_only(node.attribute, lambda entry: entry.name != "seed")
        node.attribute.append(helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed)))
    else:
        node.CopyFrom(helper.make_node("Held", node.input, node.output, node.name, domain=DOMAIN, number=number))


def _number_of(node: NodeProto) -> int:
    """Negative for a node with no mark."""
    if node.domain == DOMAIN:
        return scopes.int_attribute(node, "number")
    seed = scopes.attribute(node, "seed") if _takes_seed(node) else None
    return int(seed.i or seed.f) - _FIRST_SEED if seed else -1
