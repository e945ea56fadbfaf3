"""Putting a run's report together."""

from collections.abc import Iterable
from dataclasses import replace

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxsim_guard.analysis.runtime import fails_to_load
from onnxsim_guard.errors import GuardError, nearest
from onnxsim_guard.ir import debug_info, scopes
from onnxsim_guard.ir.types import Type, type_name
from onnxsim_guard.options.switches import label_of
from onnxsim_guard.options.targets import unwanted_fusions
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.pipeline import pipeline
from onnxsim_guard.policy.accounts import measured_snapshot, plus
from onnxsim_guard.report import GRAPH, Action, Cut, Decision, Declaration, Reason, Report, Snapshot, Unfused
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.symbolic.expressions import symbol
from onnxsim_guard.verify import contract


def describe(source: Source, context: Context, after: Snapshot, warnings: list[str]) -> Report:
    options, findings = context.options, context.findings
    decisions, graph = findings.decisions, context.model.graph
    warnings = [*_misspellings(source, context), *warnings, *findings.warnings]
    if any(decision.reason is Reason.DOWNCAST for decision in decisions):
        warnings.append("--downcast-float64 is lossy: some float64 constants now have float32 precision")
    units = _unit_dimensions(context)
    return Report(
        before=measured_snapshot(source.model, source.size),
        after=after,
        unguarded=plus(_with_fusions(unguarded(context, after), decisions), GRAPH, findings.held_loop_bytes),
        decisions=tuple(_located(decision, context) for decision in decisions),
        warnings=(*warnings, *_unobeyed(options.always_fold, decisions)),
        skipped_steps=tuple(map(label_of, context.switches.left_out)),
        unknown_shapes=tuple(findings.unknown_shapes),
        blank_starts=tuple(findings.blank_starts),
        rewrites=findings.tally.summary(),
        unfused=_still_there(findings.unfused, graph),
        free_dimensions=tuple(name for name in _free_dimensions(context) if name not in units),
        unit_dimensions=units,
        shrinkable_bytes=findings.shrinkable_bytes,
        max_size=options.max_size,
        max_size_met=options.max_size is None or after.bytes <= options.max_size,
        input=str(source.path) if source.path else None,
        targets=options.target,
        conversions=tuple(findings.conversions),
        computed_weights=tuple(findings.computed_weights),
        strict_check=options.strict_check,
        cut=Cut(declarations(graph.input), declarations(graph.output)) if options.cuts else None,
        float16=findings.float16,
        legalized=tuple(findings.legalized),
        illegal=tuple(findings.illegal),
        opset_for_tools=None if options.target_opset_version else options.opset_for_tools,
        retyped=tuple(findings.retyped),
        narrowed_types=tuple(sorted(map(type_name, findings.narrowed_types))),
    )


def declarations(values: Iterable[ValueInfoProto]) -> tuple[Declaration, ...]:
    def declaration(value: ValueInfoProto) -> Declaration:
        type_, kind = Type.from_proto(value.type), value.type.WhichOneof("value") or "unknown"
        dims = tuple(dim if dim is None or isinstance(dim, int) else str(dim) for dim in type_.shape or ())
        shape = None if type_.shape is None else dims
        return Declaration(value.name, type_name(type_.dtype) if type_.dtype else kind.removesuffix("_type"), shape)

    return tuple(map(declaration, values))


def unguarded(context: Context, result: Snapshot) -> Snapshot:
    """Where no large fold was in question, it is the result as it was before --shrink."""
    findings = context.findings
    saved = sum(decision.bytes or 0 for decision in findings.decisions if decision.action is Action.SHRUNK)
    if findings.unguarded:
        return findings.unguarded
    if context.options.keep_debug_info:  # onnxsim drops it.
        result = plus(result, GRAPH, -debug_info.bytes_in(debug_info.holders(context.model)))
    return plus(result, "(patterned constants)", -saved)


def cautions(source: Source, context: Context) -> list[str]:
    """What a user would not expect of the finished model."""
    model, before = context.model, context.declared.model
    graph = "the rewritten graph" if context.switches.has_foreign_rewrites else "the input model"
    warnings = [
        f"output {name!r} is declared with a shape that {graph} does not give it"
        for name in context.findings.contradicted_outputs
    ]
    if model.ir_version > max(before.ir_version, 4):
        warnings.append(f"raised the IR version to {model.ir_version}, the first that has all of the model's types")
    options = context.options
    if misfit := options.changes_inputs and contract.validity_breach(source.model, model, full=True):
        cause = f"the graph does not fit the shapes of {' and '.join(options.pinning_flags)}: {misfit}"
        if fails_to_load(model, context.weights):
            raise GuardError(f"{cause}, so nothing was written; give sizes that the model takes")
        warnings.append(cause)
    fused = _foreign_ops(model) - _foreign_ops(before)
    if fused and not context.switches.has_foreign_rewrites:
        warnings.append(
            f"onnxsim fused nodes into {' and '.join(sorted(fused))}, which many converters lack "
            "(it does not without --for onnxruntime)"
        )
    return warnings


def _misspellings(source: Source, context: Context) -> list[str]:
    # Listing onnxsim's passes takes an import of it, which the names that we skip ourselves are not worth.
    skipped = context.options.skipped_optimizers - unwanted_fusions(context.options.target, context.options.without)
    known = [step.name for step in pipeline().steps(context.options)] if skipped else []
    unknown = sorted(skipped.difference(known))
    return context.overrides.unmatched(context.declared.model, source.model) + [
        f"--skip-optimization {name!r} matches no pass{nearest(name, known)}" for name in unknown
    ]


def _unobeyed(named: frozenset[str], decisions: list[Decision]) -> list[str]:
    """A warning for each node that was ordered to fold and cannot."""
    return [
        f"--always-fold cannot fold {decision.node}: {decision.detail}"
        for decision in decisions
        if (decision.action is Action.LEFT or decision.reason in (Reason.LARGE_INTERMEDIATE, Reason.UNROLLING))
        and (decision.reason is Reason.NOT_CONSTANT or decision.node in named or decision.op_type in named)
    ]


def _with_fusions(snapshot: Snapshot, decisions: list[Decision]) -> Snapshot:
    added = sum(decision.bytes or 0 for decision in decisions if decision.reason is Reason.FUSION_GROWTH)
    return plus(snapshot, "(fused copies)", added)


def _located(decision: Decision, context: Context) -> Decision:
    origin = context.origins.get(decision.node)
    return replace(decision, module=origin.module, source=origin.source) if origin else decision


def _foreign_ops(model: ModelProto) -> set[str]:
    return {scopes.op_of(node) for node in scopes.nodes(model.graph) if scopes.domain_of(node)}


def _free_dimensions(context: Context) -> tuple[str, ...]:
    dims = (dim for value in context.model.graph.input for dim in value.type.tensor_type.shape.dim)
    return tuple(dict.fromkeys(dim.dim_param for dim in dims if dim.dim_param))


def _unit_dimensions(context: Context) -> tuple[str, ...]:
    """A name may stand on several axes, and counts if one of them is proved to be 1."""
    symbols = context.symbols

    def is_one(name: str) -> bool:
        axes = [name, *(other for other, label in symbols.namesakes.items() if label == name)]
        return any(symbols.facts.are_equal(symbol(each), 1) for each in axes)

    return tuple(name for name in _free_dimensions(context) if name in symbols.named and is_one(name))


def _still_there(unfused: dict[str, Unfused], graph: GraphProto) -> tuple[Unfused, ...]:
    nodes = scopes.nodes(graph) if unfused else ()
    return tuple(entry for node in nodes if (entry := unfused.get(node.name)) and entry.op_type == node.op_type)
