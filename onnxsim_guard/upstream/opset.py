"""--target-opset, by onnxsim's converter."""

from onnxsim_guard.errors import GuardError, WorkError
from onnxsim_guard.gate.verdicts import Evidence
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes import gate
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import UNCHANGED, PassResult, bookkeeping
from onnxsim_guard.upstream import internals
from onnxsim_guard.upstream.differences import Differences
from onnxsim_guard.upstream.exchange import run_only


@bookkeeping
def convert_opset(context: Context) -> PassResult:
    """It comes before the pipeline, because the converter passes over marked nodes, and changes what can fold."""
    target = context.options.target_opset_version
    target = internals.LATEST_OPSET if target == "latest" else target
    if target is None or target == scopes.opsets(context.model).get(""):
        return UNCHANGED
    try:
        converted = run_only(context, needs_weights=False, target_opset_version=target)
    except WorkError as error:
        way_out = "add --inline-functions" if context.model.functions else "choose another --target-opset"
        raise GuardError(f"the model cannot be converted to opset {target} ({error}); {way_out}") from error
    # A node cannot stay behind at the old opset, so one that the gate declines stops the whole conversion.
    for replacement, verdict in Differences(context, converted.model, gate.judge).offer_all():
        node = replacement.producers[0]
        cause = f"at {node.name} [{node.op}], {verdict.why}"
        raise GuardError(f"the model cannot be converted to opset {target}: {cause}; choose another --target-opset")
    gate.commit(context, converted, Evidence.TESTED)
    context.evaluator.memo.clear()
    return PassResult(modified=True, summary=f"now at {target}")
