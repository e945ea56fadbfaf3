"""CHECK_N: running the user's model and the result in onnxruntime, and comparing their outputs."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from onnxsim_guard import logs, ops
from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.errors import CrashError, WorkError
from onnxsim_guard.gate.difference import Difference
from onnxsim_guard.ir import naming
from onnxsim_guard.ir.scopes import copy_of
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.preparing import signature
from onnxsim_guard.report import FLOAT16_TOLERANCE, Check, Verdict
from onnxsim_guard.storage import formats
from onnxsim_guard.storage.links import is_stream
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.storage.writing import save_scratch
from onnxsim_guard.verify import instruments
from onnxsim_guard.verify.bench import Bench
from onnxsim_guard.verify.deviation import NO_VALUES
from onnxsim_guard.verify.inputs import makers_for
from onnxsim_guard.verify.parting import find_parting
from onnxsim_guard.verify.reference import Failure, Finding, Gravity, Reference
from onnxsim_guard.verify.samples import refuse_uneven_sizes
from onnxsim_guard.workers.calls import run_native

# To see how far rounding moves the input model, it is run with so many bits less in the results that round anyway.
_BITS_LOST = (2, 3, 4)
_ROUNDING_OPS = ops.IRRATIONAL | ops.BLENDING | {"ReduceMean"}
# Another rounding may move it so many times as far as the ones that were tried.
_SWAY_MARGIN = 2


def random_outputs(analysis: Analysis) -> tuple[str, ...]:
    tainted: set[Value] = set()
    for node in analysis.nodes:
        if node.random or not tainted.isdisjoint(node.sources):
            tainted.update(node.outputs)
    return tuple(value.name for value in analysis.model.graph.output if analysis.values[value.name] in tainted)


class Comparer:
    """Runs the user's model once, keeps its outputs on disk, and compares any number of results."""

    def __init__(
        self, source: Source, options: Options, scratch: Path, analysis: Analysis, *, in_float16: bool = False
    ) -> None:
        """`analysis` is of the user's model, with what they pinned."""
        self._source, self._options, self._scratch, self._analysis = source, options, scratch, analysis
        self._reference, self._random = copy_of(source.model), random_outputs(analysis)
        signature.apply(self._reference, options, source.weights)
        makers = makers_for(analysis, options, options.check_n, self._reference.graph)
        self._runs = Reference(options, scratch, makers, self._random, in_float16)
        self._findings: dict[bytes | None, Finding | None] = {}
        self._sway: dict[str, float] | None = None

    def check(self, result: Context) -> tuple[Check, Finding | None]:
        """The finding, if it makes the result different."""
        if result.findings.redeclared:
            return self._verdict(Verdict.UNCHECKED, "a pass that you chose changed the inputs or outputs"), None
        options = result.options
        is_vouched_for = options.check_rewrites and not (
            result.switches.has_foreign_rewrites or options.downcast_float64
        )
        excuse = "which is rounding, since each rewrite passed its own check"
        if TensorProto.DOUBLE in result.findings.narrowed_types:
            excuse = "which is the rounding of float32"
        return self._check(result.model, excuse * is_vouched_for)

    def compare(self, model: ModelProto, as_written: ModelProto) -> Check:
        """For a model of any origin, with its weights among the user's. `as_written` lacks our instruments."""
        check, finding = self._check(model, "which is as little as rounding does to a deep model")
        if finding and not finding.was_loaded:
            return replace(check, verdict=Verdict.UNCHECKED)
        return self.located(check, finding, model, as_written) if finding else check

    def located(self, check: Check, finding: Finding, model: ModelProto, as_written: ModelProto | None = None) -> Check:
        """With the place where the two models part."""
        parting = None
        if finding.output and not finding.is_optimized:
            logs.progress.info("looking for the place where the models part")
            feeds = self._runs.load(finding.run).feeds
            with suppress(WorkError, CrashError), self._bench() as first, self._bench(model) as second:
                parting = find_parting(self._analysis, first, second, feeds, self._inner_difference, finding.output)
        name, difference = parting or (finding.output, finding.difference)
        maker = next((node for node in (as_written or model).graph.node if name and name in node.output), None)
        if parting and maker:
            place = f"{name!r}, the result of node {maker.name!r} [{maker.op_type}]"
            detail = f"{check.detail}; the first value that differs is {place}: it {difference.description}"
            check = replace(check, detail=detail)
        return replace(check, value=name or None, node=maker.name if maker else None, distance=difference.gap)

    def _inner_difference(self, expected: Any, actual: Any) -> Difference | None:
        """Under --without, a value may keep its name in another type."""
        if self._options.without and isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
            actual = actual.astype(expected.dtype)
        return self._runs.difference(expected, actual)

    def _check(self, model: ModelProto, excuse: str) -> tuple[Check, Finding | None]:
        """`excuse` says why a difference that may be rounding is taken for that, if it is."""
        if self._why_unchecked:
            return self._verdict(Verdict.UNCHECKED, self._why_unchecked), None
        logs.progress.info("checking the result")
        try:
            with self._bench(model) as bench:
                finding = self._finding_on(bench.path)
        except CrashError as error:
            return self._verdict(Verdict.UNCHECKED, str(error)), None
        if finding is None and not self._runs.has_values(self._random):
            return self._verdict(Verdict.UNCHECKED, f"{NO_VALUES}; give it other inputs with --input-data-path"), None
        if finding is None:
            count, is_loose = len(self._runs.makers), self._runs.in_float16 and self._options.has_default_tolerances
            how = f", to within the {FLOAT16_TOLERANCE:.0%} of float16" * is_loose
            return self._verdict(
                Verdict.SAME, f"the outputs match on {count} test input{'s' * (count != 1)}{how}"
            ), None
        if finding.gravity is Gravity.MAGNIFIED:
            moved = (self._sway or {})[finding.output] / _SWAY_MARGIN
            excuse = f"and not with it off; rounding alone moves the input model's own output by {moved:.3g}"
        if finding.gravity is Gravity.FAULT or not (excuse and self._options.has_default_tolerances):
            return self._verdict(Verdict.DIFFERENT, finding.difference.description), finding
        detail = f"{finding.difference.description}, {excuse} (a --check-atol that you give is held to)"
        return self._verdict(Verdict.SAME, detail), None

    def _bench(self, model: ModelProto | None = None) -> Bench:
        """Of the input model, unless another is given."""
        if model is not None and self._options.without:
            model = instruments.with_types_of(model, self._reference.graph)
        model, name = (self._runnable_reference, "reference.onnx") if model is None else (model, "result.onnx")
        return Bench(model, self._source.weights, self._scratch / name, self._options.custom_lib)

    def _finding_on(self, path: Path) -> Finding | None:
        """Most steps of a bisection give a model that was already compared. A run with no fault hashes nothing."""
        digest = _digest(path) if self._findings else None
        if digest in self._findings:
            return self._findings[digest]
        finding = self._gravest(path)
        may_be_magnified = finding and finding.is_optimized and finding.gravity is Gravity.FAULT
        if may_be_magnified and self._sway is None and self._options.has_default_tolerances:
            self._sway = self._measure_sway()
            finding = self._gravest(path)
        if finding or digest:
            self._findings[digest or _digest(path)] = finding
        return finding

    def _gravest(self, path: Path) -> Finding | None:
        try:
            return run_native("onnxruntime", partial(self._runs.gravest, path, self._random, self._sway or {}))
        except WorkError as error:
            return Finding(Difference(f"the result does not run ({error})"))

    def _measure_sway(self) -> dict[str, float]:
        """How far each output may move by rounding alone. A dynamic quantizer turns the last bit into a whole step."""
        logs.progress.info("measuring how far rounding moves the input model")
        nodes = (node for node in self._analysis.nodes if node.op in _ROUNDING_OPS and not node.constant)
        rounded = {node.output.name for node in nodes if node.output.type.dtype == instruments.FLOAT}
        sway: dict[str, float] = {}
        with suppress(WorkError), self._bench() as bench:
            for lost in _BITS_LOST:
                moved = bench.use(instruments.with_fewer_bits(bench.model, rounded, lost), self._runs.distances)
                sway |= {name: max(_SWAY_MARGIN * distance, sway.get(name, 0)) for name, distance in moved.items()}
        return sway

    def _verdict(self, verdict: Verdict, detail: str) -> Check:
        return Check(verdict, detail, self._random)

    @cached_property
    def _why_unchecked(self) -> str | None:
        logs.progress.info("running the input model")
        try:
            for path in self._reference_files():
                outcome = run_native("onnxruntime", partial(self._runs.record, path))
                if not isinstance(outcome, Failure) or outcome.was_loaded:
                    break
        except (WorkError, CrashError) as error:
            return f"{error} on the input model; give it valid inputs with --input-data-path"
        if isinstance(outcome, Failure):
            refuse_uneven_sizes(self._options.input_data * outcome.was_loaded, self._reference.graph.input)
            return outcome.message
        self._random = outcome
        is_all_random = len(outcome) == len(self._reference.graph.output)
        return "every output is random; if an input turns the noise off, give it with --input-data-path" * is_all_random

    def _reference_files(self) -> Iterator[Path]:
        """The user's own file where onnxruntime can take it as it is, and otherwise a copy."""
        path = self._source.path
        is_binary_file = path and path.is_file() and not is_stream(path) and not formats.text_format(path)
        if path and is_binary_file and not self._options.changes_inputs:
            yield path
        yield save_scratch(self._runnable_reference, self._source.weights, self._scratch / "input.onnx")

    @cached_property
    def _runnable_reference(self) -> ModelProto:
        graph = self._reference.graph
        naming.name_nodes(graph)
        body_names = naming.body_names(graph)
        naming.separate_scopes(graph)
        naming.restore_body_names(graph, body_names)
        return self._reference


def _digest(model: Path) -> bytes:
    digests = []
    for path in sorted(model.parent.glob(f"{model.name}*")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)
