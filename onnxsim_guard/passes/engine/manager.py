"""The pass protocol, and the manager that runs passes: one, in sequence, or to a fixpoint."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from onnxsim_guard import logs
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.report import Decision

# Each edit can reveal another. Real models need three or four.
_MOST_EDITS = 32


@dataclass(frozen=True)
class PassResult:
    modified: bool
    decisions: list[Decision] = field(default_factory=list)
    # For --verbose.
    summary: str = ""

    @classmethod
    def counting(cls, count: int, what: str, decisions: list[Decision] | None = None) -> "PassResult":
        return cls(count > 0, decisions or [], f"{count} {what}")


UNCHANGED = PassResult(modified=False)


@dataclass(frozen=True)
class Step:
    """A name that --skip-optimization takes, and that a bisection may blame if the step is a suspect."""

    name: str
    is_suspect: bool


class Pass(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, context: Context) -> PassResult: ...

    def steps(self, options: Options) -> Iterator[Step]:
        """What can be switched off in this pass."""


@dataclass(frozen=True)
class FunctionPass:
    name: str
    function: Callable[[Context], PassResult]
    # None for bookkeeping, which cannot be switched off.
    wanted: Callable[[Options], bool] | None

    def __call__(self, context: Context) -> PassResult:
        return self.function(context) if self.is_on(context) else UNCHANGED

    def is_on(self, context: Context) -> bool:
        return self.wanted is None or (self.wanted(context.options) and context.switches.allows(self.name))

    def steps(self, options: Options) -> Iterator[Step]:
        if self.wanted:
            yield Step(self.name, self.wanted(options))


def as_pass(wanted: Callable[[Options], bool]) -> Callable[[Callable[[Context], PassResult]], FunctionPass]:
    """Make a pass of a function. It takes the function's name, and runs where `wanted` says so."""
    return lambda function: FunctionPass(function.__name__, function, wanted)


def bookkeeping(function: Callable[[Context], PassResult]) -> FunctionPass:
    """A pass that always runs."""
    return FunctionPass(function.__name__, function, None)


def run(pass_: Pass, context: Context) -> bool:
    """Returns whether the pass edited the model."""
    if isinstance(pass_, Sequence):
        return pass_(context).modified
    start = time.perf_counter()
    result = pass_(context)
    context.findings.decisions += result.decisions
    if result.modified:
        context.settle()
    change = (result.summary or "edited") if result.modified else "no change"
    logs.passes.debug("%-31s %6.0f ms  %s", pass_.name, 1000 * (time.perf_counter() - start), change)
    return result.modified


class Sequence:
    """Each pass once, in order."""

    name = "sequence"

    def __init__(self, *passes: Pass) -> None:
        self.passes = passes

    def __call__(self, context: Context) -> PassResult:
        return PassResult(any([run(pass_, context) for pass_ in self.passes]))  # noqa: C419 (each must run)

    def steps(self, options: Options) -> Iterator[Step]:
        for pass_ in self.passes:
            yield from pass_.steps(options)


class Fixpoint(Sequence):
    """After each edit, back to the first pass, until none has anything to do or `most_edits` are made.

    `tidy` runs first and after each edit, and its own edits start no new turn.
    """

    def __init__(self, name: str, *passes: Pass, tidy: Pass, most_edits: int = _MOST_EDITS) -> None:
        super().__init__(tidy, *passes)
        self.name = name
        self._tidy, self._turn, self._most_edits = tidy, passes, most_edits
        self._reached: tuple[int, int] | None = None

    def __call__(self, context: Context) -> PassResult:
        first = context.revision
        if self._reached == (id(context), first):
            return UNCHANGED
        run(self._tidy, context)
        for _ in range(self._most_edits):
            if not any(run(pass_, context) for pass_ in self._turn):
                break
            run(self._tidy, context)
        else:
            context.findings.warn_of_bound(self.name)
        self._reached = id(context), context.revision
        return PassResult(context.revision != first)
