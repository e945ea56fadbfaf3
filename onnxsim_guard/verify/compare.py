"""CHECK_N: running the user's model and the result in onnxruntime, and comparing their outputs."""

import hashlib
import pickle
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onnxsim_guard import logs
from onnxsim_guard.errors import CrashError, GuardError, explained
from onnxsim_guard.isolation import WorkError, isolated
from onnxsim_guard.model import formats
from onnxsim_guard.model.draft import Draft, copy_of
from onnxsim_guard.model.reading import Source
from onnxsim_guard.model.runtime import RunError, Session, session_options
from onnxsim_guard.model.writing import save_scratch
from onnxsim_guard.options import Options
from onnxsim_guard.passes import overrides
from onnxsim_guard.passes.naming import make_names_unique
from onnxsim_guard.planning.dataflow import Value
from onnxsim_guard.planning.orders import nearest
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Check, Verdict
from onnxsim_guard.verify.inputs import InputMaker, styles


def random_outputs(projection: Projection) -> tuple[str, ...]:
    tainted: set[Value] = set()
    for step in projection.steps:
        if step.random or not tainted.isdisjoint(step.sources):
            tainted.update(step.outputs)
    return tuple(
        value.name for value in projection.draft.model.graph.output if projection.values[value.name] in tainted
    )


class Comparer:
    """Runs the user's model once, keeps its outputs on disk, and compares any number of results."""

    def __init__(self, source: Source, options: Options, scratch: Path, random: tuple[str, ...]) -> None:
        self._source, self._options, self._scratch, self._random = source, options, scratch, random
        self._reference = copy_of(source.model)
        overrides.apply(self._reference, options)
        inputs = [value.name for value in self._reference.graph.input]
        for name in sorted(set(options.input_data or ()).difference(inputs)):
            raise GuardError(f"--input-data-path: the model has no input {name!r}{nearest(name, inputs)}")
        self._maker = InputMaker(self._reference.graph, options)
        self._differences: dict[bytes | None, str | None] = {}

    def check(self, result: Draft) -> Check:
        if len(self._random) == len(self._reference.graph.output):
            return self._verdict(Verdict.UNCHECKED, "every output is random")
        if result.redeclared:
            return self._verdict(Verdict.UNCHECKED, "a pass that you chose changed the inputs or outputs")
        if self._why_unchecked:
            return self._verdict(Verdict.UNCHECKED, self._why_unchecked)
        logs.progress.info("checking the result")
        path = save_scratch(result.model, result.weights, self._scratch / "result.onnx")
        try:
            difference = self._difference_of(path)
        except CrashError as error:
            return self._verdict(Verdict.UNCHECKED, str(error))
        finally:
            for file in self._scratch.glob("result.onnx*"):
                file.unlink()
        if difference:
            return self._verdict(Verdict.DIFFERENT, difference)
        count = self._options.check_n
        return self._verdict(Verdict.SAME, f"the outputs match on {count} test input{'s' * (count != 1)}")

    def _difference_of(self, path: Path) -> str | None:
        """Most steps of a bisection give a model that was already compared. A run with no fault hashes nothing."""
        digest = _digest(path) if self._differences else None
        if digest in self._differences:
            return self._differences[digest]
        try:
            difference = isolated(lambda: self._first_difference(path), "onnxruntime")
        except WorkError as error:
            difference = f"the result does not run ({error})"
        if difference or digest:
            self._differences[digest or _digest(path)] = difference
        return difference

    def _verdict(self, verdict: Verdict, detail: str) -> Check:
        return Check(verdict, detail, self._random)

    @cached_property
    def _why_unchecked(self) -> str | None:
        logs.progress.info("running the input model")
        try:
            return isolated(self._record_trials, "onnxruntime")
        except (WorkError, CrashError) as error:
            return f"{error} on the input model; give it valid inputs with --input-data-path"

    def _record_trials(self) -> str | None:
        session, failure = None, None
        for path in self._reference_files():
            try:
                session = self._open(path)
                break
            except RunError as error:
                failure = error
        if session is None:
            way_out = "; custom ops need --custom-lib" * ("regist" in str(failure).lower())
            return f"onnxruntime cannot load the input model ({failure}){way_out}"
        failures = []
        for style in styles():
            try:
                for trial in range(self._options.check_n):
                    feeds = self._maker.make(style, trial)
                    expected = dict(zip(session.output_names, session.run(feeds), strict=True))
                    with (
                        explained("write scratch data", "free some space, or set TMPDIR"),
                        self._trial(trial).open("wb") as file,
                    ):
                        pickle.dump((feeds, expected), file, pickle.HIGHEST_PROTOCOL)
                return None
            except RunError as error:
                failures.append(error)
        return (
            f"the input model does not run on the test inputs ({failures[0]}); "
            "give it some with --input-data-path or --test-input-shape"
        )

    def _reference_files(self) -> Iterator[Path]:
        """The user's own file where onnxruntime can take it as it is, and otherwise a copy."""
        path = self._source.path
        if path and path.is_file() and not formats.text_format(path) and not self._options.overwrite_input_shapes:
            yield path
        make_names_unique(self._reference.graph)
        yield save_scratch(self._reference, self._source.weights, self._scratch / "input.onnx")

    def _open(self, path: Path) -> Session:
        settings = session_options()
        settings.add_session_config_entry("session.disable_prepacking", "1")  # It copies every weight.
        if self._options.custom_lib:
            try:
                settings.register_custom_ops_library(self._options.custom_lib)
            except Exception as error:
                raise GuardError(f"cannot load --custom-lib {self._options.custom_lib}; check the path") from error
        return Session(str(path), settings)

    def _trial(self, number: int) -> Path:
        return self._scratch / f"trial-{number}.pickle"

    def _first_difference(self, path: Path) -> str | None:
        session = self._open(path)
        for trial in range(self._options.check_n):
            with self._trial(trial).open("rb") as file:
                feeds, expected = pickle.load(file)
            for name, actual in zip(session.output_names, session.run(feeds), strict=True):
                if name not in self._random and (how := difference(expected[name], actual, self._options)):
                    return f"output {name!r} {how}"
        return None


def _digest(model: Path) -> bytes:
    digests = []
    for path in sorted(model.parent.glob(f"{model.name}*")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)


def difference(expected: Any, actual: Any, options: Options) -> str | None:
    """How two outputs differ, or None. NaNs in the same places are equal."""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        expected, actual = np.array(list(expected.values())), np.array([actual[key] for key in expected])
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return next(filter(None, (difference(a, b, options) for a, b in zip(expected, actual, strict=True))), None)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return None if expected is None and actual is None else "has a different kind or length"
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return f"is {actual.dtype}{list(actual.shape)} instead of {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "OUS":
        return None if np.array_equal(expected, actual) else "has different strings"
    if expected.dtype.isbuiltin == 2 or expected.dtype == np.float16:
        expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    with np.errstate(all="ignore"):
        exact = expected.dtype.kind in "iub"
        same = (
            expected == actual if exact else np.isclose(actual, expected, options.check_rtol, options.check_atol, True)
        )
        if same.all():
            return None
        wide = np.result_type(expected.dtype, np.float64)
        gaps = np.abs(expected[~same].astype(wide) - actual[~same].astype(wide))
    where = f"in {gaps.size} of {expected.size} elements"
    return (
        f"has NaN on one side only, {where}"
        if np.isnan(gaps).all()
        else f"differs by up to {np.nanmax(gaps):.3g}, {where}"
    )
