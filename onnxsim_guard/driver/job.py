"""One model from input to output: read, prepare, simplify, verify, save, report."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from onnx import ModelProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.runtime import fails_to_load
from onnxsim_guard.driver import cut, faults
from onnxsim_guard.driver.batching import Batching
from onnxsim_guard.driver.float16 import convert_to_float16
from onnxsim_guard.driver.misfits import check_pinned_sizes
from onnxsim_guard.driver.onnxruntime_rewrites import optimize_in_onnxruntime
from onnxsim_guard.driver.recovery import Recovery
from onnxsim_guard.driver.reporting import cautions, describe, unguarded
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.ir import debug_info, scopes
from onnxsim_guard.ir.scopes import copy_of
from onnxsim_guard.legality.names import check_names
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.engine.manager import FunctionPass, Pass
from onnxsim_guard.passes.finishing.finish import finish
from onnxsim_guard.passes.finishing.save_shapes import forget_shapes
from onnxsim_guard.passes.legalizing.conversion import raise_opset
from onnxsim_guard.passes.legalizing.leftovers import illegal_in, note_illegal, require_legal, warnings_of_illegal
from onnxsim_guard.passes.opsets.versions import target_of, with_opset_for_tools
from onnxsim_guard.passes.preparing.pinning import overruled_dims
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.pipeline import dry_run, pipeline
from onnxsim_guard.policy import accounts
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.policy.explanation import explain_folds
from onnxsim_guard.report import Check, IllegalNode, Report, Snapshot, Verdict
from onnxsim_guard.storage.encoding import encode
from onnxsim_guard.storage.links import is_stream, leads_to_blob
from onnxsim_guard.storage.reading import ModelLike, read
from onnxsim_guard.storage.staging import as_text, check_writable
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.storage.writing import Destination
from onnxsim_guard.upstream import simplifier, worker
from onnxsim_guard.upstream.analyses import analyse_ranges, certify
from onnxsim_guard.verify import contract
from onnxsim_guard.verify.compare import Comparer
from onnxsim_guard.verify.samples import fitted_samples
from onnxsim_guard.workers.calls import dismiss_standby


class Job:
    """A context manager: the result's weights live in files that are closed when it ends."""

    def __init__(self, model: ModelLike, options: Options, output: Path | None = None) -> None:
        self.options = options
        simplifier.check_options(options)
        worker.start(options)
        if output:
            check_writable(output)
        self._cleanup = ExitStack()
        with ExitStack() as on_failure:
            on_failure.push(self._cleanup)
            self._load(model, output)
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    @cached_property
    def scratch(self) -> Path:
        with explained("make a scratch folder", "free some space, or set TMPDIR"):
            return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="onnxsim-guard-")))

    def _load(self, given: ModelLike, output: Path | None) -> None:
        options = self.options
        logs.progress.info("reading the model")
        weights = Weights(output.absolute().parent if output and not is_stream(output) else None)
        self._cleanup.callback(weights.close)
        source = read(given, weights)
        inline_limit = 0 if options.save_as_external_data else options.external_data_threshold
        self._destination = Destination.choose(output, source, inline_limit) if output else None
        self._whole = source
        source, options, cut_warnings = cut.select(source, options)
        check_names(options.without, source.model)
        options = with_opset_for_tools(options, source.model)
        self.source, self.options = source, options
        model = optimize_in_onnxruntime(source, self.scratch) if options.onnxruntime_optimization else source.model
        # Growth counts from the model without its debugging metadata, so that dropping that makes no room for folds.
        self._baseline, self._debug_bytes = _without_debug_info(source.model, options)
        size = source.size - self._debug_bytes
        start = self._start = prepare(model, weights, options, Budget.of(options, size, source.external_bytes))
        start.findings.warnings += [*cut_warnings, *overruled_dims(model.graph, options)]
        start.findings.warnings += check_pinned_sizes(model, start)
        former_inputs = {value.name for value in self._whole.model.graph.input}
        self._batching = Batching(source, model, start, former_inputs, lambda: self.scratch) if options.batch else None
        if self._batching:
            start = self._start = self._batching.start
            self.options = self._batching.result_options()
        else:
            samples, unused = fitted_samples(options, start.declared.inputs, former_inputs)
            self.options = replace(options, input_data=samples)
            start.findings.warnings += unused
        manager.run(raise_opset, start)
        # The user asked for what these add.
        if (
            options.inline_functions
            or options.has_limits
            or target_of(options)
            or options.constant_inputs
            or options.batch
        ):
            start.budget = start.budget.with_ordered(encode(start.model, weights).size - size)

    def plan(self) -> Report:
        context = self._start.fork(self._start.switches, self._start.budget)
        context.is_dry_run = True
        manager.run(dry_run(), context)
        context.findings.decisions += explain_folds(context.plan)
        after = accounts.projected_snapshot(context.graph, context.plan.costs)
        return replace(self._describe(context, after, []), dry_run=True)

    def illegal_nodes(self) -> tuple[list[IllegalNode], list[IllegalNode]]:
        """Those of the model as it is, and those that would be left in the result."""
        context = self._start.fork(self._start.switches, self._start.budget)
        before = illegal_in(context, scopes.opsets(self.source.model).get(""))
        manager.run(pipeline(), context)
        return before, context.findings.illegal

    def run(self, follow_up: Pass | None = None) -> tuple[Context, Report]:
        """`follow_up` may change the result after it is checked and before it is saved. It includes any float16."""
        follow_up = follow_up or (self.float16_pass() if self.options.fp16_quantize else None)
        comparer = self._comparer()
        attempt, warnings = Recovery(self._baseline, self._start, self._measure, comparer).best_attempt()
        context, size, check = attempt.result, attempt.size, attempt.check
        assert context is not None
        require_legal(context)
        check = self._batching.confirmed(check) if self._batching else check
        warnings += cautions(self.source, context)
        if self.options.wants_analysis or follow_up:
            context.findings.unguarded = unguarded(context, accounts.measured_snapshot(context.model, size))
            simplified = copy_of(context.model)
            if manager.run(analyse_ranges, context):
                manager.run(finish, context)
            warnings += certify(
                replace(self.source, model=self._start.model) if self._batching else self.source, context
            )
            if follow_up:
                manager.run(follow_up, context)
                manager.run(note_illegal, context)
                require_legal(context)
            contract.require_valid(simplified, context.model, "a step that follows simplification")
            size = self._measure(context)
            check = self._verify_again(context, comparer, check, quantized=follow_up is not None)
        elif (smaller := self._size_without_shapes(context, size)) is not None:
            size = smaller
            warnings.append("the saved shapes were dropped, since only that meets --max-size")
        after = accounts.measured_snapshot(context.model, size)
        return context, replace(self._describe(context, after, warnings), check=check)

    def float16_pass(self) -> Pass:
        return FunctionPass("convert_to_float16", partial(convert_to_float16, self.options, lambda: self.scratch), None)

    def _describe(self, context: Context, after: Snapshot, warnings: list[str]) -> Report:
        warnings = [*warnings, *warnings_of_illegal(context)]
        report = replace(describe(self._whole, context, after, warnings), dropped_debug_bytes=self._debug_bytes)
        return replace(report, batch=self._batching.summary()) if self._batching else report

    def _verify_again(self, context: Context, comparer: Comparer | None, check: Check, *, quantized: bool) -> Check:
        """The steps after the check may have rewritten the model."""
        if breach := faults.breach(self.source.model, context, full=False):
            raise GuardError(f"after the steps that follow simplification, {breach.description}; drop their flags")
        if check.verdict is not Verdict.SAME or not comparer:
            return check
        if half := context.findings.float16:
            fault = half.fault or "in float16, onnxruntime cannot load it" * fails_to_load(
                context.model, context.weights
            )
            detail = fault or f"{check.detail}, before the conversion to float16"
            return replace(check, verdict=Verdict.DIFFERENT if fault else check.verdict, detail=detail)
        if quantized:
            return replace(check, detail=f"{check.detail}, before any quantizing")
        if self.options.range_opt and (last := comparer.check(context)[0]).verdict is not Verdict.SAME:
            detail = f"{check.detail} before range_opt; after it {last.detail}, on inputs that ignore declared ranges"
            return replace(check, verdict=Verdict.UNCHECKED, detail=detail)
        return check

    def _comparer(self) -> Comparer | None:
        if self._batching:
            return self._batching.comparer()
        if not self.options.check_n:
            return None
        return Comparer(self.source, self.options, self.scratch, self._start.graph)

    def _measure(self, context: Context) -> int:
        return (self._destination.encode if self._destination else encode)(context.model, context.weights).size

    def _size_without_shapes(self, context: Context, size: int) -> int | None:
        """Drop the saved shapes if they are all that stands between the result and --max-size."""
        max_size = self.options.max_size
        if max_size is None or size <= max_size:
            return None
        bare = context.fork(context.switches, context.budget)
        forget_shapes(bare.model.graph, context.findings.custom_outputs)
        if (smaller := self._measure(bare)) > max_size:
            return None
        context.model.CopyFrom(bare.model)
        return smaller

    def save(self, context: Context, report: Report) -> Report:
        if (destination := self._destination) is None:
            return report
        dismiss_standby()
        logs.progress.info("writing %s", destination.path)
        warnings = report.warnings
        if leads_to_blob(destination.path):
            warnings += (
                f"{destination.path} was a link to a shared blob; the link is now a file, and the blob is untouched",
            )
        side_file = destination.save(context.model, context.weights)
        if side_file and side_file.name != f"{as_text(destination.path.name)}.data":
            warnings += (f"another model uses {destination.path.name}.data, so the side file is {side_file.name}",)
        return replace(
            report, output=str(destination.path), side_file=str(side_file) if side_file else None, warnings=warnings
        )


def _without_debug_info(model: ModelProto, options: Options) -> tuple[ModelProto, int]:
    """With the bytes that this saves."""
    if options.keep_debug_info or not debug_info.bytes_in(debug_info.holders(model)):
        return model, 0
    lean = copy_of(model)
    debug_info.drop(lean)
    return lean, model.ByteSize() - lean.ByteSize()  # Both are small, with their weights lazy.
