"""Passes that edit nothing, and note what the report will need while the analysis is at hand."""

from onnxsim_guard.analysis.blanks import find_blanks
from onnxsim_guard.analysis.evaluation import is_small
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import UNCHANGED, PassResult, bookkeeping
from onnxsim_guard.passes.shrink.rebuild import shrinkable_bytes
from onnxsim_guard.policy.accounts import unguarded_snapshot


@bookkeeping
def project_unguarded(context: Context) -> PassResult:
    """The largest that the model would be with every fold made, before any is narrowed or cheapened."""
    analysis, findings = context.analysis, context.findings
    large = {node.name for node in analysis.nodes if node.constant and not all(map(is_small, node.outputs))}
    if not large <= findings.projected_nodes:
        findings.projected_nodes |= large
        snapshot = unguarded_snapshot(analysis, folds=context.switches.folds)
        if findings.unguarded is None or snapshot.bytes > findings.unguarded.bytes:
            findings.unguarded = snapshot
    return UNCHANGED


@bookkeeping
def survey(context: Context) -> PassResult:
    analysis, findings = context.analysis, context.findings
    for node in analysis.nodes:
        if not analysis.inference.is_standard(node.proto, node.op):
            findings.custom_outputs.update(value.name for value in node.outputs)
    findings.unknown_shapes, findings.blank_starts = find_blanks(analysis)
    findings.shrinkable_bytes = 0 if context.options.shrink else shrinkable_bytes(context)
    return UNCHANGED
