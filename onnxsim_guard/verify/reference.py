"""CHECK_N's runs in onnxruntime. The input model's outputs are kept on disk, and each result is held to them."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxsim_guard.analysis.runtime import RunError, Session
from onnxsim_guard.errors import explained
from onnxsim_guard.gate.difference import NO_TOLERANCE, Difference, Tolerance, difference
from onnxsim_guard.gate.samples import is_float
from onnxsim_guard.options import Options
from onnxsim_guard.report import FLOAT16_TOLERANCE
from onnxsim_guard.verify.bench import Arrays, open_session
from onnxsim_guard.verify.deviation import has_values
from onnxsim_guard.verify.inputs import InputMaker, styles

# The optimizer's own rounding must be this much within the tolerance, or it could be taken for a fault.
_SELF_AGREEMENT = 4
# Two draws of a few numbers, or of labels, may be equal by chance. Such an output is run more often.
_FEWEST_TELLING, _MOST_REPEATS = 16, 24
# A float32 mask is below the first. Converters to float16 make it any number below the second.
_MASK, _HALF_MASK = -1e8, -9e3


class Failure(NamedTuple):
    message: str
    was_loaded: bool


class Gravity(IntEnum):
    # Only with the optimizer on, and no more than the input model moves under rounding.
    MAGNIFIED = 0
    ROUNDING = 1
    FAULT = 2


class Finding(NamedTuple):
    difference: Difference
    gravity: Gravity = Gravity.FAULT
    # Empty if the result does not run.
    output: str = ""
    run: int = 0
    is_optimized: bool = False
    was_loaded: bool = True


class _TestRun(NamedTuple):
    feeds: Arrays
    expected: Arrays
    # The outputs on which the input model agrees with itself when onnxruntime's optimizer is on.
    steady: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Reference:
    options: Options
    scratch: Path
    makers: list[InputMaker]
    # The outputs that a random op may reach.
    suspects: tuple[str, ...]
    in_float16: bool

    def record(self, path: Path) -> Failure | tuple[str, ...]:
        """Returns the outputs that came out random."""
        try:
            session = open_session(path, self.options.custom_lib)
        except RunError as error:
            way_out = "; custom ops need --custom-lib" if "regist" in str(error).lower() else ""
            pinned = " with what you pinned" if self.options.changes_inputs else ""
            return Failure(f"onnxruntime cannot load the input model{pinned} ({error}){way_out}", was_loaded=False)
        try:
            random = self._record_plainly(session)
        except RunError as error:
            way_out = "give it some with --check-dim, --test-input-shape or --input-data-path"
            way_out = "check the arrays of --input-data-path" if self.options.input_data else way_out
            return Failure(f"the input model does not run on the test inputs ({error}); {way_out}", was_loaded=True)
        del session
        if not self.in_float16:  # The optimizer would take out the Casts that round.
            with suppress(RunError):
                self._find_steady_outputs(open_session(path, self.options.custom_lib, optimized=True))
        return tuple(name for name in self.suspects if name in random)

    def gravest(self, path: Path, random: tuple[str, ...], sway: Mapping[str, float]) -> Finding | None:
        """With the optimizer off, and then on, as users run a model. There an output may differ by its `sway`."""
        gravest = None
        for optimized in (False, True):
            for found in self._findings(path, random, sway if optimized else {}, optimized=optimized):
                if found.gravity is Gravity.FAULT:
                    return found
                gravest = max(gravest or found, found, key=lambda each: each.gravity)
        return gravest

    def has_values(self, random: tuple[str, ...]) -> bool:
        """Whether the input model gave anything to compare."""
        runs = (self.load(number).expected for number in range(len(self.makers)))
        return any(has_values(output) for outputs in runs for name, output in outputs.items() if name not in random)

    def distances(self, session: Session) -> dict[str, float]:
        """How far each output of another model is from the input model's, where the two can be subtracted."""
        found: dict[str, float] = {}
        for trial in map(self.load, range(len(self.makers))):
            for name, actual in self.input_outputs(session, trial.feeds).items():
                if (moved := difference(trial.expected[name], actual, NO_TOLERANCE)) and np.isfinite(moved.gap):
                    found[name] = max(found.get(name, 0), moved.gap)
        return found

    def difference(self, expected: Any, actual: Any) -> Difference | None:
        is_floats = isinstance(expected, np.ndarray) and is_float(expected.dtype)
        if not (self.in_float16 and self.options.has_default_tolerances and is_floats):
            return difference(expected, actual, self._tolerance)
        if isinstance(actual, np.ndarray) and actual.shape == expected.shape and is_float(actual.dtype):
            expected, actual = expected.astype(np.float32), actual.astype(np.float32)
            is_masked = (expected < _MASK) & (actual < _HALF_MASK)
            expected, actual = np.where(is_masked, 0, expected), np.where(is_masked, 0, actual)
        peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        return difference(expected, actual, Tolerance(0, FLOAT16_TOLERANCE * peak))

    def first_run(self, session: Session, number: int, maker: InputMaker) -> tuple[Arrays, Arrays]:
        """Inputs on which the input model runs, and its outputs."""
        feeds, outputs = maker.first_run(session, number, styles(number))
        return feeds, dict(zip(session.output_names, outputs, strict=True))

    def input_outputs(self, session: Session, feeds: Arrays) -> Arrays:
        """What a result must give, by a session of the input model."""
        return _outputs(session, feeds)

    def _record_plainly(self, session: Session) -> set[str]:
        """Each run has its own search, since one branch of an If may need other inputs than the other."""
        random = set[str]()
        for number, maker in enumerate(self.makers):
            feeds, expected = self.first_run(session, number, maker)
            self._store(number, _TestRun(feeds, expected))
            doubtful = set(self.suspects) - random
            for _ in range(_MOST_REPEATS):
                if doubtful:
                    again = _outputs(session, feeds)
                    random.update(name for name in doubtful if difference(expected[name], again[name], NO_TOLERANCE))
                    doubtful = {name for name in doubtful - random if not _is_telling(expected[name])}
        return random

    def _find_steady_outputs(self, session: Session) -> None:
        strict = Tolerance(*(limit / _SELF_AGREEMENT for limit in self._tolerance))
        for number in range(len(self.makers)):
            trial = self.load(number)
            outputs = self.input_outputs(session, trial.feeds)
            steady = (name for name, actual in outputs.items() if not difference(trial.expected[name], actual, strict))
            self._store(number, trial._replace(steady=frozenset(steady)))

    def _findings(
        self, path: Path, random: tuple[str, ...], sway: Mapping[str, float], *, optimized: bool
    ) -> Iterator[Finding]:
        session, how = None, " with onnxruntime's optimizer on" if optimized else ""
        for number in range(len(self.makers)):
            if not (trial := self.load(number)).steady and optimized:
                continue
            try:
                session = session or open_session(path, self.options.custom_lib, optimized=optimized)
                outputs = _outputs(session, trial.feeds)
            except RunError as error:
                failure = Difference(f"the result does not run{how} ({error})")
                yield Finding(failure, run=number, was_loaded=optimized or session is not None)
                return
            for name, actual in outputs.items():
                is_compared = name not in random and (not optimized or name in trial.steady)
                if is_compared and (found := self.difference(trial.expected[name], actual)):
                    gravity = Gravity.ROUNDING if found.may_be_rounding else Gravity.FAULT
                    gravity = Gravity.MAGNIFIED if found.gap <= sway.get(name, 0) else gravity
                    found = found._replace(description=f"output {name!r} {found.description}{f',{how}' if how else ''}")
                    yield Finding(found, gravity, name, number, optimized)

    @property
    def _tolerance(self) -> Tolerance:
        return Tolerance(self.options.check_rtol, self.options.check_atol)

    def _store(self, number: int, trial: _TestRun) -> None:
        with explained("write scratch data", "free some space, or set TMPDIR"), self._path(number).open("wb") as file:
            pickle.dump(trial, file, pickle.HIGHEST_PROTOCOL)

    def load(self, number: int) -> _TestRun:
        with self._path(number).open("rb") as file:
            return pickle.load(file)  # type: ignore[no-any-return]

    def _path(self, number: int) -> Path:
        return self.scratch / f"trial-{number}.pickle"


def _outputs(session: Session, feeds: Arrays) -> Arrays:
    return dict(zip(session.output_names, session.run(feeds), strict=True))


def _is_telling(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f" and np.unique(output).size >= _FEWEST_TELLING
