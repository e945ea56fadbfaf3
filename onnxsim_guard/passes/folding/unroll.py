"""Unrolling the Loops that the policy allows. onnxsim's own pass takes every Loop or none, so it stays off."""

from onnx import NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.unrolling import unroll
from onnxsim_guard.options.switches import ONNXSIM_UNROLLING
from onnxsim_guard.passes.engine import UNCHANGED, Context, Evidence, PassResult, Replacement, as_pass, commit
from onnxsim_guard.policy.accounts import plus
from onnxsim_guard.policy.unrolling import LoopPlan, plan_loops
from onnxsim_guard.report import GRAPH, NOTICEABLE_BYTES


@as_pass(lambda options: options.optimizes(ONNXSIM_UNROLLING))
def unroll_loops(context: Context) -> PassResult:
    loops = loop_plan(context)
    if loops is None or not loops.chosen:
        return UNCHANGED
    names, opset = context.names, context.graph.inference.opset
    for unrolling, _ in loops.chosen:
        loop, copy = unrolling.loop, NodeProto.FromString(unrolling.loop.proto.SerializeToString())
        results = {value: names.fresh(f"{value.name}_unrolled") for value in loop.outputs}
        scopes.rename_in(copy.output, {value.name: name for value, name in results.items()})
        unrolled = unroll(copy, unrolling.turns, names, opset)
        commit(context, Replacement.by_graph(results, unrolled.graph, loop.scope), Evidence.EXACT)
        for name, original in unrolled.originals.items():
            context.overrides.inherit(name, original)
            if original.name in context.origins:
                context.origins[name] = context.origins[original.name]
    _account_for(context, loops)
    decisions = [decision for unrolling, decision in loops.chosen if unrolling.added_bytes >= NOTICEABLE_BYTES]
    return PassResult.counting(len(loops.chosen), "Loops unrolled", decisions)


def _account_for(context: Context, loops: LoopPlan) -> None:
    findings, chosen = context.findings, [unrolling for unrolling, _ in loops.chosen]
    # In a dry run, the plan's budget also counts folds that are never made.
    context.budget = context.budget.with_ordered(loops.budget.ordered - context.plan.budget.ordered)
    if any(unrolling.added_bytes > 0 for unrolling in chosen):
        findings.projected_size = loops.size
    if findings.unguarded:
        findings.unguarded = plus(findings.unguarded, GRAPH, sum(unrolling.unguarded_bytes for unrolling in chosen))


def loop_plan(context: Context) -> LoopPlan | None:
    """None if unrolling is off, or the model has no body at all."""
    if len(context.graph.graphs) == 1 or not unroll_loops.is_on(context):
        return None
    loops = (node for node in context.graph.nodes if node.op == "Loop")
    illegal = {
        loop for loop in loops if not all(why.is_binding for why in context.limits.objections(context.graph, loop))
    }
    return plan_loops(context.plan, context.overrides, context.frozen, illegal)
