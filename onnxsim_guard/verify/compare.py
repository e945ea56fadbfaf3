"""CHECK_N: running the user's model and the result in onnxruntime, and comparing their outputs."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from onnxsim_guard import logs
from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.errors import CrashError, GuardError, WorkError, nearest
from onnxsim_guard.gate.difference import Difference
from onnxsim_guard.ir import naming
from onnxsim_guard.ir.scopes import copy_of
from onnxsim_guard.options import Options
from onnxsim_guard.passes import signature
from onnxsim_guard.passes.context import Context
from onnxsim_guard.report import Check, OutputError, Verdict
from onnxsim_guard.storage import formats
from onnxsim_guard.storage.links import is_stream
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.storage.writing import save_scratch
from onnxsim_guard.verify.inputs import InputMaker
from onnxsim_guard.verify.reference import Reference
from onnxsim_guard.workers.calls import run_native


def random_outputs(analysis: Analysis) -> tuple[str, ...]:
    tainted: set[Value] = set()
    for node in analysis.nodes:
        if node.random or not tainted.isdisjoint(node.sources):
            tainted.update(node.outputs)
    return tuple(value.name for value in analysis.model.graph.output if analysis.values[value.name] in tainted)


class Comparer:
    """Runs the user's model once, keeps its outputs on disk, and compares any number of results."""

    def __init__(self, source: Source, options: Options, scratch: Path, analysis: Analysis) -> None:
        """`analysis` is of the user's model, with what they pinned."""
        self._source, self._options, self._scratch, self._random = source, options, scratch, random_outputs(analysis)
        self._reference = copy_of(source.model)
        signature.apply(self._reference, options, source.weights)
        inputs = [value.name for value in self._reference.graph.input]
        for name in sorted(set(options.input_data or ()).difference(inputs)):
            raise GuardError(f"--input-data-path: the model has no input {name!r}{nearest(name, inputs)}")
        maker = InputMaker(self._reference.graph, options, analysis.symbols)
        self._runs = Reference(options, scratch, maker, self._random)
        self._differences: dict[bytes | None, Difference | None] = {}

    def check(self, result: Context) -> tuple[Check, Difference | None]:
        if len(self._random) == len(self._reference.graph.output):
            return self._verdict(Verdict.UNCHECKED, "every output is random")
        if result.findings.redeclared:
            return self._verdict(Verdict.UNCHECKED, "a pass that you chose changed the inputs or outputs")
        if self._why_unchecked:
            return self._verdict(Verdict.UNCHECKED, self._why_unchecked)
        logs.progress.info("checking the result")
        try:
            with self._saved(result) as path:
                difference = self._difference_of(path)
        except CrashError as error:
            return self._verdict(Verdict.UNCHECKED, str(error))
        if difference and difference.may_be_rounding and _is_vouched_for(result):
            detail = f"{difference.description}, which is rounding, since each rewrite passed its own check"
            return self._verdict(Verdict.SAME, f"{detail} (a --check-atol that you give is held to)")
        if difference:
            return self._verdict(Verdict.DIFFERENT, difference.description, difference)
        count = self._runs.maker.runs
        return self._verdict(Verdict.SAME, f"the outputs match on {count} test input{'s' * (count != 1)}")

    def errors(self, result: Context) -> tuple[OutputError, ...]:
        """For a lossy result, once `check` has run the input model."""
        logs.progress.info("measuring the result's error")
        with self._saved(result) as path:
            return run_native("onnxruntime", partial(self._runs.errors, path))

    @contextmanager
    def _saved(self, result: Context) -> Iterator[Path]:
        try:
            yield save_scratch(result.model, result.weights, self._scratch / "result.onnx")
        finally:
            for file in self._scratch.glob("result.onnx*"):
                file.unlink()

    def _difference_of(self, path: Path) -> Difference | None:
        """Most steps of a bisection give a model that was already compared. A run with no fault hashes nothing."""
        digest = _digest(path) if self._differences else None
        if digest in self._differences:
            return self._differences[digest]
        try:
            difference = run_native("onnxruntime", partial(self._runs.gravest_difference, path))
        except WorkError as error:
            difference = Difference(f"the result does not run ({error})")
        if difference or digest:
            self._differences[digest or _digest(path)] = difference
        return difference

    def _verdict(
        self, verdict: Verdict, detail: str, difference: Difference | None = None
    ) -> tuple[Check, Difference | None]:
        return Check(verdict, detail, self._random), difference

    @cached_property
    def _why_unchecked(self) -> str | None:
        logs.progress.info("running the input model")
        try:
            return self._record_reference()
        except (WorkError, CrashError) as error:
            return f"{error} on the input model; give it valid inputs with --input-data-path"

    def _record_reference(self) -> str | None:
        for path in self._reference_files():
            failure = run_native("onnxruntime", partial(self._runs.record, path))
            if failure is None or failure.was_loaded:
                break
        return failure.message if failure else None

    def _reference_files(self) -> Iterator[Path]:
        """The user's own file where onnxruntime can take it as it is, and otherwise a copy."""
        path = self._source.path
        is_binary_file = path and path.is_file() and not is_stream(path) and not formats.text_format(path)
        if path and is_binary_file and not self._options.changes_inputs:
            yield path
        graph = self._reference.graph
        naming.name_nodes(graph)
        body_names = naming.body_names(graph)
        naming.separate_scopes(graph)
        naming.restore_body_names(graph, body_names)
        yield save_scratch(self._reference, self._source.weights, self._scratch / "input.onnx")


def _is_vouched_for(result: Context) -> bool:
    options = result.options
    is_all_checked = (
        options.check_rewrites and not result.switches.has_foreign_rewrites and not options.downcast_float64
    )
    return options.has_default_tolerances and is_all_checked


def _digest(model: Path) -> bytes:
    digests = []
    for path in sorted(model.parent.glob(f"{model.name}*")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)
