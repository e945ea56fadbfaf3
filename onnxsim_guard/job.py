"""One model from input to output: read, prepare, simplify, verify, save, report."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from onnxsim_guard import extras, logs, pipeline
from onnxsim_guard.describing import cautions, describe
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.links import is_stream, leads_to_blob
from onnxsim_guard.model.draft import Draft
from onnxsim_guard.model.encoding import encode
from onnxsim_guard.model.reading import ModelLike, read
from onnxsim_guard.model.weights import Weights
from onnxsim_guard.model.writing import Destination
from onnxsim_guard.options import Options
from onnxsim_guard.passes.prepare import prepare
from onnxsim_guard.passes.shapes import forget_shapes
from onnxsim_guard.planning import accounts
from onnxsim_guard.planning.budget import Budget
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.projection import Projection, project
from onnxsim_guard.recovery import Trials
from onnxsim_guard.report import Check, Report, Verdict
from onnxsim_guard.staging import as_text, check_writable
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.verify.compare import Comparer, random_outputs


class Job:
    """A context manager: the result's weights live in files that are closed when it ends."""

    def __init__(self, model: ModelLike, options: Options, output: Path | None = None) -> None:
        self.options = options
        simplifier.check_options(options)
        simplifier.import_schemas(options)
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

    def _load(self, model: ModelLike, output: Path | None) -> None:
        options = self.options
        logs.progress.info("reading the model")
        weights = Weights(output.absolute().parent if output and not is_stream(output) else None)
        self._cleanup.callback(weights.close)
        source = self.source = read(model, weights)
        inline_limit = 0 if options.save_as_external_data else options.external_data_threshold
        self._destination = Destination.choose(output, source, inline_limit) if output else None
        start = (
            extras.optimize_in_onnxruntime(source, self.scratch) if options.onnxruntime_optimization else source.model
        )
        self._prepared = prepare(start, weights, options)
        draft = self._prepared.draft
        self._orders = Orders(options, self._prepared.former_names)
        extras.convert_opset(draft)
        self._budget = Budget.of(options, source.size, source.external_bytes)
        if options.inline_functions or options.target_opset_version:  # The user asked for what these add.
            self._budget = self._budget.with_ordered(encode(draft.model, weights).size - source.size)

    def plan(self) -> Report:
        marker, settled, decisions = pipeline.rehearse(self._prepared, self.options, self._orders, self._budget)
        after = accounts.projected_snapshot(settled.projection, settled.plan.ledger)
        report = describe(self.source, marker, settled.projection, decisions, after, self._misspellings())
        return replace(report, dry_run=True)

    def run(self, follow_up: Callable[[Draft], None] | None = None) -> tuple[Draft, Report]:
        """`follow_up` may change the result after it is checked and before it is saved."""
        trials = Trials(self.source.model, self._prepared, self._orders, self._budget, self._measure, self._comparer())
        attempt, warnings = trials.best(self.options)
        result, size, check = attempt.result, attempt.size, attempt.check
        assert result is not None
        draft = result.marker.draft
        warnings = self._misspellings() + warnings + cautions(result, self._prepared, self.source)
        if draft.options.wants_analysis or follow_up:
            extras.analyse(draft, self._prepared)
            warnings += extras.certify(self.source, draft)
            if follow_up:
                follow_up(draft)
            size = self._measure(draft)
            check = self._verify_again(draft, trials, check, quantized=follow_up is not None)
        elif (smaller := self._size_without_shapes(result.projection, size)) is not None:
            size = smaller
            warnings.append("the saved shapes were dropped, since only that meets --max-size")
        after = accounts.measured_snapshot(draft.model, size)
        report = describe(self.source, result.marker, result.projection, result.decisions, after, warnings)
        return draft, replace(report, check=check, skipped_steps=attempt.options.left_out)

    def _verify_again(self, draft: Draft, trials: Trials, check: Check, *, quantized: bool) -> Check:
        """The steps after the check may have rewritten the model."""
        if breach := trials.breach(draft, full=False):
            raise GuardError(f"after the steps that follow simplification, {breach}; drop their flags")
        if check.verdict is not Verdict.SAME or not trials.comparer:
            return check
        if quantized:
            return replace(check, detail=f"{check.detail}, before any quantizing")
        if self.options.range_opt and (last := trials.comparer.check(draft)).verdict is not Verdict.SAME:
            detail = f"{check.detail} before range_opt; after it {last.detail}, on inputs that ignore declared ranges"
            return replace(check, verdict=Verdict.UNCHECKED, detail=detail)
        return check

    def _misspellings(self) -> list[str]:
        unmatched = self._orders.unmatched(self._prepared.draft.model, self.source.model)
        return unmatched + simplifier.unknown_skips(self.options)

    def _comparer(self) -> Comparer | None:
        if not self.options.check_n:
            return None
        random = random_outputs(project(self._prepared.draft.fork(self.options)))
        return Comparer(self.source, self.options, self.scratch, random)

    def _measure(self, draft: Draft) -> int:
        return (self._destination.encode if self._destination else encode)(draft.model, draft.weights).size

    def _size_without_shapes(self, projection: Projection, size: int) -> int | None:
        """Drop the saved shapes if they are all that stands between the result and --max-size."""
        draft, max_size = projection.draft, self.options.max_size
        if max_size is None or size <= max_size:
            return None
        bare = draft.fork(draft.options)
        forget_shapes(bare.model.graph, projection)
        if (smaller := self._measure(bare)) > max_size:
            return None
        draft.model.CopyFrom(bare.model)
        return smaller

    def save(self, draft: Draft, report: Report) -> Report:
        if (destination := self._destination) is None:
            return report
        logs.progress.info("writing %s", destination.path)
        warnings = report.warnings
        if leads_to_blob(destination.path):
            warnings += (
                f"{destination.path} was a link to a shared blob; the link is now a file, and the blob is untouched",
            )
        side_file = destination.save(draft.model, draft.weights)
        if side_file and side_file.name != f"{as_text(destination.path.name)}.data":
            warnings += (f"another model uses {destination.path.name}.data, so the side file is {side_file.name}",)
        return replace(
            report, output=str(destination.path), side_file=str(side_file) if side_file else None, warnings=warnings
        )
