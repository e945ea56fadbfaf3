"""CHECK_N's runs in onnxruntime. The input model's outputs are kept on disk, and each result is held to them."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime as ort

from onnxsim_guard.analysis.runtime import RunError, Session, session_options
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.gate.difference import Difference, Tolerance, difference
from onnxsim_guard.options import Options
from onnxsim_guard.report import OutputError
from onnxsim_guard.verify.deviation import Deviations
from onnxsim_guard.verify.inputs import InputMaker

Arrays = dict[str, Any]

# The optimizer's own rounding must be this much within the tolerance, or it could be taken for a fault.
_SELF_AGREEMENT = 4


class Failure(NamedTuple):
    message: str
    was_loaded: bool


class _TestRun(NamedTuple):
    feeds: Arrays
    expected: Arrays
    # The outputs on which the input model agrees with itself when onnxruntime's optimizer is on.
    steady: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Reference:
    options: Options
    scratch: Path
    maker: InputMaker
    random: tuple[str, ...]

    def record(self, path: Path) -> Failure | None:
        try:
            session = self._open(path, optimized=False)
        except RunError as error:
            way_out = "; custom ops need --custom-lib" if "regist" in str(error).lower() else ""
            pinned = " with what you pinned" if self.options.changes_inputs else ""
            return Failure(f"onnxruntime cannot load the input model{pinned} ({error}){way_out}", was_loaded=False)
        if failure := self._record_plainly(session):
            way_out = "give it some with --check-dim, --test-input-shape or --input-data-path"
            return Failure(f"the input model does not run on the test inputs ({failure}); {way_out}", was_loaded=True)
        del session
        with suppress(RunError):
            self._find_steady_outputs(self._open(path, optimized=True))
        return None

    def gravest_difference(self, path: Path) -> Difference | None:
        """With the optimizer off, and then on, as users run a model. One that may be rounding comes last."""
        slight = None
        for optimized in (False, True):
            for found in self._differences_under(path, optimized=optimized):
                if not found.may_be_rounding:
                    return found
                slight = slight or found
        return slight

    def errors(self, path: Path) -> tuple[OutputError, ...]:
        session, deviations = self._open(path, optimized=False), Deviations()
        for trial in map(self._load, range(self.maker.runs)):
            for name, actual in _outputs(session, trial.feeds).items():
                if name not in self.random:
                    deviations.add(name, trial.expected[name], actual)
        return deviations.by_output()

    def _record_plainly(self, session: Session) -> RunError | None:
        """Each run has its own search, since one branch of an If may need other inputs than the other."""
        for number in range(self.maker.runs):
            failures = []
            for style in self.maker.distinct_styles(number):
                try:
                    feeds = self.maker.make(style, number)
                    self._store(number, _TestRun(feeds, _outputs(session, feeds)))
                    break
                except RunError as error:
                    failures.append(error)
            else:
                return failures[0]
        return None

    def _find_steady_outputs(self, session: Session) -> None:
        strict = Tolerance(*(limit / _SELF_AGREEMENT for limit in self._tolerance))
        for number in range(self.maker.runs):
            trial = self._load(number)
            outputs = _outputs(session, trial.feeds)
            steady = (name for name, actual in outputs.items() if not difference(trial.expected[name], actual, strict))
            self._store(number, trial._replace(steady=frozenset(steady)))

    def _differences_under(self, path: Path, *, optimized: bool) -> Iterator[Difference]:
        session, how = None, " with onnxruntime's optimizer on" if optimized else ""
        for trial in map(self._load, range(self.maker.runs)):
            if optimized and not trial.steady:
                continue
            try:
                session = session or self._open(path, optimized=optimized)
                outputs = _outputs(session, trial.feeds)
            except RunError as error:
                yield Difference(f"the result does not run{how} ({error})")
                return
            for name, actual in outputs.items():
                is_compared = name not in self.random and (not optimized or name in trial.steady)
                if is_compared and (found := difference(trial.expected[name], actual, self._tolerance)):
                    yield found._replace(description=f"output {name!r} {found.description}{f',{how}' if how else ''}")

    @property
    def _tolerance(self) -> Tolerance:
        return Tolerance(self.options.check_rtol, self.options.check_atol)

    def _open(self, path: Path, *, optimized: bool) -> Session:
        settings = session_options()
        settings.add_session_config_entry("session.disable_prepacking", "1")  # It copies every weight.
        if optimized:
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        if self.options.custom_lib:
            try:
                settings.register_custom_ops_library(self.options.custom_lib)
            except Exception as error:
                raise GuardError(f"cannot load --custom-lib {self.options.custom_lib}; check the path") from error
        return Session(str(path), settings)

    def _store(self, number: int, trial: _TestRun) -> None:
        with explained("write scratch data", "free some space, or set TMPDIR"), self._path(number).open("wb") as file:
            pickle.dump(trial, file, pickle.HIGHEST_PROTOCOL)

    def _load(self, number: int) -> _TestRun:
        with self._path(number).open("rb") as file:
            return pickle.load(file)  # type: ignore[no-any-return]

    def _path(self, number: int) -> Path:
        return self.scratch / f"trial-{number}.pickle"


def _outputs(session: Session, feeds: Arrays) -> Arrays:
    return dict(zip(session.output_names, session.run(feeds), strict=True))
