"""The one function that rewrites the graph, and only with evidence that the model still computes the same."""

from typing import NamedTuple

from onnx import ModelProto

from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.gate.verdicts import ILLEGAL, Evidence, Ruling
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.passes.engine import annotations
from onnxsim_guard.passes.engine.context import Context


class Overhaul(NamedTuple):
    """A whole graph in place of ours. It needs its evidence given."""

    model: ModelProto
    # Whether its inputs and outputs are to replace the declared ones.
    redeclared: bool = False


def commit(context: Context, change: Replacement | Overhaul, evidence: Evidence | None = None) -> Ruling:
    """Make the change if it has evidence. Without any given, the verifier looks for some, and the change is counted."""
    if isinstance(change, Overhaul):
        assert evidence
        _adopt(context, change)
        return Ruling(evidence)
    if not evidence and not change.is_lowering and context.limits.are_broken_by(context.graph, change):
        return ILLEGAL
    verdict = Ruling(evidence) if evidence else judge(context, change)
    if verdict.evidence:
        context.verifier.steps.follow(change)
        context.graph.replace(change)
        context.revision += 1
        warnings = context.findings.warnings
        warnings += [warning for warning in dict.fromkeys(change.warnings) if warning not in warnings]
    return verdict


def judge(context: Context, replacement: Replacement) -> Ruling:
    if not context.options.check_rewrites:
        return Ruling(Evidence.WAIVED)
    return context.findings.tally.count(context.verifier.verdict(context.graph, replacement))


def _adopt(context: Context, overhaul: Overhaul) -> None:
    """Take its nodes and tensors. All that another tool drops or adds around them stays ours."""
    model, main, (result, redeclared) = context.model, context.model.graph, overhaul
    for tensor in scopes.tensors(result):
        context.weights.adopt(tensor)
    annotations.carry_over(main, result.graph)
    context.start_over()
    for name in ("node", "initializer", "value_info", *(("input", "output") if redeclared else ())):
        main.ClearField(name)
        getattr(main, name).extend(getattr(result.graph, name))
    context.findings.redeclared |= redeclared
    if redeclared:
        context.symbols = Symbols(main)
    scopes.set_opsets(model, scopes.opsets(result))
    if context.options.custom_rewriter:
        scopes.set_list(model, "functions", result.functions)
    naming.make_names_unique(main)
    context.prune()
    context.symbols.names_have_moved = True
