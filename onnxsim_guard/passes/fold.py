"""Storing the values that a plan chose, one at a time, and removing the nodes that computed them."""

from onnx import TensorProto

from onnxsim_guard import logs
from onnxsim_guard.model import scopes
from onnxsim_guard.model.weights import is_external
from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Value
from onnxsim_guard.planning.evaluation import evaluate
from onnxsim_guard.planning.policy import Plan


def fold(plan: Plan) -> bool:
    """Returns False, and changes nothing, if a node would not run; the draft then knows which."""
    draft = plan.projection.draft
    values = plan.ledger.values_to_store()
    tensors = {value: tensor for value in values if (tensor := _relabelled(plan, value))}
    for value, array in evaluate(draft, [value for value in values if value not in tensors]):
        if value.content is None:
            logs.progress.info("folding constants: %d of %d", len(tensors) + 1, len(values))
        tensors[value] = draft.weights.tensor(array, value.name)
        del array  # It may be gigabytes, and the next is computed before the loop would drop it.
    if len(tensors) < len(values):
        return False
    for value in values:
        value.graph.initializer.append(tensors[value])
    gone = {id(step.node) for step in plan.ledger.removed}
    for graph in plan.projection.graphs:
        scopes.keep_only(graph.node, lambda node: id(node) not in gone)
    return True


def _relabelled(plan: Plan, value: Value) -> TensorProto | None:
    """A parked tensor under another shape needs none of its bytes read."""
    origin = value
    while origin.producer and origin.producer.op in ops.RESHAPING:
        origin = origin.producer.input(0)
    if origin.tensor is None or not is_external(origin.tensor) or origin.type.nbytes != value.type.nbytes:
        return None
    weights = plan.projection.draft.weights
    tensor = TensorProto(name=value.name, data_type=value.type.element, dims=value.type.static)
    weights.park(tensor, weights.span(origin.tensor))
    return tensor
