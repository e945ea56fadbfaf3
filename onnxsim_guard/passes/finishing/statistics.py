"""Passes that edit nothing, and note what the report will need while the analysis is at hand."""

from onnxsim_guard.analysis.blanks import find_blanks
from onnxsim_guard.analysis.evaluation import is_small
from onnxsim_guard.ir import debug_info
from onnxsim_guard.options.targets import CONVERTERS, PROFILES, Profile
from onnxsim_guard.passes.engine import UNCHANGED, Context, Node, PassResult, bookkeeping
from onnxsim_guard.passes.shrink.rebuild import shrinkable_bytes
from onnxsim_guard.policy import fit
from onnxsim_guard.policy.accounts import plus, projected_size, unguarded_snapshot
from onnxsim_guard.policy.cost_model import CostModel
from onnxsim_guard.report import GRAPH, Action, Conversion

_QUANTIZED_OPS = ("Conv", "Gemm", "MatMul")


@bookkeeping
def project_unguarded(context: Context) -> PassResult:
    """The largest that the model would be with every fold made, before any is narrowed or cheapened."""
    analysis, findings = context.graph, context.findings
    large = {node.name for node in analysis.nodes if node.constant and not all(map(is_small, node.outputs))}
    if not large <= findings.projected_nodes:
        findings.projected_nodes |= large
        snapshot = unguarded_snapshot(analysis, folds=context.switches.folds)
        if context.options.keep_debug_info:  # onnxsim drops it.
            graph, staying = context.model.graph, (node.proto for node in analysis.nodes if not node.constant)
            snapshot = plus(snapshot, GRAPH, -debug_info.bytes_in([graph, *graph.input, *graph.output, *staying]))
        if findings.unguarded is None or snapshot.bytes > findings.unguarded.bytes:
            findings.unguarded = snapshot
    return UNCHANGED


@bookkeeping
def note_statistics(context: Context) -> PassResult:
    analysis, findings = context.graph, context.findings
    for node in analysis.nodes:
        if not analysis.inference.is_standard(node.proto, node.op):
            findings.custom_outputs.update(value.name for value in node.outputs)
    findings.unknown_shapes, findings.blank_starts = find_blanks(analysis)
    findings.shrinkable_bytes = 0 if context.options.shrink else shrinkable_bytes(context)
    return UNCHANGED


def work_ahead(context: Context) -> None:
    """The slow parts of `note_statistics`, for a time when this process would only wait."""
    if not context.options.shrink:
        shrinkable_bytes(context)


@bookkeeping
def note_fit(context: Context) -> PassResult:
    """What the next tool will make of the constant nodes that are left."""
    return _note_fit(context, CostModel(context.graph))


@bookkeeping
def note_planned_fit(context: Context) -> PassResult:
    """The same, for those that the plan would leave."""
    return _note_fit(context, context.plan.costs)


def _note_fit(context: Context, costs: CostModel) -> PassResult:
    findings, targets = context.findings, context.options.target
    ours = {decision.node for decision in findings.decisions if decision.action in (Action.HELD, Action.SHRUNK)}
    held = [node for node in costs.kept if node.name in ours or node.output.name in ours]
    findings.computed_weights = [v.name for node in held for v in node.outputs if fit.weight_reader(v, _QUANTIZED_OPS)]
    findings.conversions = [_conversion(context, costs, name) for name in targets if name in CONVERTERS]
    if misfits := [(node, why) for node in held if (why := fit.misfit(targets, node))]:
        findings.warnings.append(_overruled(misfits))
    return UNCHANGED


def _conversion(context: Context, costs: CostModel, name: str) -> Conversion:
    analysis, tool, gone = context.graph, PROFILES[name], set(costs.removed)
    # The converter's graph is taken to weigh what ours does.
    graph = projected_size(analysis, costs) - fit.stored_bytes_without(Profile(), analysis, gone)
    before = fit.stored_bytes_without(tool, analysis, gone)
    after = fit.stored_bytes_without(tool, analysis, gone.union(fit.refolded(tool, costs.kept)))
    return Conversion(name, max(graph, 0) + after, max(after - before, 0))


def _overruled(misfits: list[tuple[Node, str]]) -> str:
    (node, why), *others = misfits
    more = f" (and {len(others)} more)" if others else ""
    return f"{node.name}{more} is still held, though {why}; --explain says what holds it"
