"""Putting a run's report together."""

from collections import Counter
from dataclasses import replace

from onnxsim_guard.marking import Marker
from onnxsim_guard.model import scopes
from onnxsim_guard.model.reading import Source
from onnxsim_guard.passes.prepare import Prepared
from onnxsim_guard.pipeline import Simplified
from onnxsim_guard.planning.accounts import measured_snapshot
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Action, Decision, Reason, Report, Snapshot
from onnxsim_guard.shrink.rebuild import shrinkable_bytes
from onnxsim_guard.verify import contract


def describe(
    source: Source,
    marker: Marker,
    projection: Projection,
    decisions: list[Decision],
    after: Snapshot,
    warnings: list[str],
) -> Report:
    options = marker.draft.options
    if any(decision.reason is Reason.DOWNCAST for decision in decisions):
        warnings = [*warnings, "--downcast-float64 is lossy: some float64 constants now have float32 precision"]
    unknown = (
        value.name
        for step in projection.steps
        for value in step.outputs
        if not value.type.other and (value.type.shape is None or None in value.type.shape)
    )
    return Report(
        before=measured_snapshot(source.model, source.size),
        after=after,
        unguarded=_with_fusions(marker.unguarded or _before_shrinking(after, decisions), decisions),
        decisions=tuple(decisions),
        warnings=(*warnings, *_unobeyed(marker, decisions)),
        unknown_shapes=tuple(unknown),
        shrinkable_bytes=0 if options.shrink else shrinkable_bytes(projection),
        max_size=options.max_size,
        max_size_met=options.max_size is None or after.bytes <= options.max_size,
        input=str(source.path) if source.path else None,
    )


def cautions(result: Simplified, prepared: Prepared, source: Source) -> list[str]:
    """What a user would not expect of the finished model."""
    draft = result.marker.draft
    warnings = [
        f"output {name!r} is declared with a shape that the graph does not give it"
        for name in result.contradicted_outputs
    ]
    warnings += prepared.repairs
    if draft.model.ir_version > max(prepared.draft.model.ir_version, 4):
        warnings.append(
            f"raised the IR version to {draft.model.ir_version}, the first that has all of the model's types"
        )
    misfit = draft.options.overwrite_input_shapes and contract.validity_breach(source.model, draft.model, full=True)
    if misfit:
        warnings.append(f"the graph does not fit the shapes of --overwrite-input-shape: {misfit}")
    added = scopes.opsets(draft.model).keys() - scopes.opsets(prepared.draft.model).keys()
    if added and not draft.options.has_foreign_rewrites:
        warnings.append(
            f"onnxsim fused attention into {', '.join(sorted(added))} ops, which many converters lack "
            "(--skip-optimization fuse_attention fuse_gqa prevents it)"
        )
    return warnings


def _unobeyed(marker: Marker, decisions: list[Decision]) -> list[str]:
    """A warning for each node that was ordered to fold and cannot."""
    named = marker.draft.options.always_fold
    return [
        f"--always-fold cannot fold {decision.node}: {decision.detail}"
        for decision in decisions
        if (decision.action is Action.LEFT or decision.reason is Reason.LARGE_INTERMEDIATE)
        and (decision.reason is Reason.NOT_CONSTANT or decision.node in named or decision.op_type in named)
    ]


def _before_shrinking(after: Snapshot, decisions: list[Decision]) -> Snapshot:
    saved = sum(decision.bytes or 0 for decision in decisions if decision.action is Action.SHRUNK)
    return _plus(after, "(patterned constants)", -saved)


def _with_fusions(snapshot: Snapshot, decisions: list[Decision]) -> Snapshot:
    added = sum(decision.bytes or 0 for decision in decisions if decision.reason is Reason.FUSION_GROWTH)
    return _plus(snapshot, "(fused copies)", added)


def _plus(snapshot: Snapshot, label: str, size: int) -> Snapshot:
    by_reader = Counter(snapshot.bytes_by_reader) + Counter({label: size})
    return replace(snapshot, bytes=snapshot.bytes + size, bytes_by_reader=dict(by_reader.most_common()))
