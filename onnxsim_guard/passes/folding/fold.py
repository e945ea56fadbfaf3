"""Storing the values that a plan chose, one at a time, and removing the nodes that computed them."""

from onnx import TensorProto

from onnxsim_guard import logs, ops
from onnxsim_guard.passes.engine import UNCHANGED, Context, Evidence, PassResult, Replacement, Value, as_pass, commit
from onnxsim_guard.policy.explanation import explain_folds
from onnxsim_guard.policy.overrides import Priority
from onnxsim_guard.policy.plan import Plan
from onnxsim_guard.storage.weights import is_external


@as_pass(lambda options: not options.skip_constant_folding)
def fold_constants(context: Context) -> PassResult:
    plan, findings = context.plan, context.findings
    if not plan.costs.values_to_store():
        return UNCHANGED
    if not _store(context, plan):
        return PassResult(modified=True, summary="a node does not run, so the plan must be made again")
    context.budget = plan.budget
    if any(cost.added > 0 for cost, _ in plan.folds):
        findings.projected_size = plan.size
    for node in plan.clearance.forced:
        if (override := context.overrides.given(node)) and override.priority >= Priority.NAME:
            findings.stored_by_name.update(value.name for value in node.outputs)
    return PassResult.counting(len(plan.costs.removed), "nodes folded", explain_folds(plan))


def _store(context: Context, plan: Plan) -> bool:
    """Returns False, and changes nothing, if a node would not run; the evaluator then knows which."""
    values = plan.costs.values_to_store()
    tensors = {value: tensor for value in values if (tensor := _relabelled(plan, value))}
    for value, array in context.evaluator.evaluate([value for value in values if value not in tensors]):
        if value.content is None:
            logs.progress.info("folding constants: %d of %d", len(tensors) + 1, len(values))
        tensors[value] = context.weights.tensor(array, value.name)
        del array  # It may be gigabytes, and the next is computed before the loop would drop it.
    if len(tensors) < len(values):
        return False
    replacement = Replacement(matched=set(plan.costs.removed))
    for value in values:
        tensors[value].name = replacement.values[value] = context.names.fresh(f"{value.name}_folded")
        replacement.tensors.append((tensors[value], value.scope))
    commit(context, replacement, Evidence.EXACT)
    return True


def _relabelled(plan: Plan, value: Value) -> TensorProto | None:
    """A lazy tensor under another shape needs none of its bytes read."""
    origin = value
    while origin.producer and origin.producer.op in ops.RESHAPING:
        origin = origin.producer.input(0)
    if origin.tensor is None or not is_external(origin.tensor) or origin.type.nbytes != value.type.nbytes:
        return None
    weights = plan.analysis.evaluator.weights
    tensor = TensorProto(name=value.name, data_type=value.type.dtype, dims=value.type.static)
    weights.defer(tensor, weights.span(origin.tensor))
    return tensor
