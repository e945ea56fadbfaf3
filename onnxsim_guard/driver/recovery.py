"""Measuring and verifying each result, and going again without the step at fault when one fails."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx
from onnx import ModelProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.runtime import fails_to_load
from onnxsim_guard.driver import faults
from onnxsim_guard.driver.faults import Fault, FaultKind
from onnxsim_guard.errors import CrashError, GuardError, WorkError
from onnxsim_guard.options.switches import FOLDING, ONNXSIM, Switches, label_of
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.opsets.messages import OpsetError
from onnxsim_guard.pipeline import pipeline
from onnxsim_guard.report import Check
from onnxsim_guard.verify import contract
from onnxsim_guard.verify.compare import Comparer

_REPLANS = 2
_MOST_CULPRITS = 8


@dataclass(frozen=True)
class Attempt:
    switches: Switches
    result: Context | None = None
    size: int = 0
    check: Check = field(default_factory=Check)
    fault: Fault | None = None


@dataclass(frozen=True)
class Recovery:
    original: ModelProto
    start: Context
    measure: Callable[[Context], int]
    comparer: Comparer | None

    def best_attempt(self) -> tuple[Attempt, list[str]]:
        """The first attempt with no fault, and a warning for each step left out on the way."""
        first = attempt = self._attempt(self.start.switches)
        warnings: list[str] = []
        for _ in range(_MOST_CULPRITS):
            if attempt.fault is None or (found := self._blame(attempt.switches, attempt.fault)) is None:
                break
            culprit, fault = found
            self._refuse_if_hopeless(culprit, fault)
            is_a_distance = fault.finding and fault.finding.difference.is_of_floats
            way_out = " (a wider --check-atol keeps it)" if is_a_distance else ""
            warnings.append(f"left out {label_of(culprit)}: with it, {fault.description}{way_out}")
            try:
                attempt = self._attempt(attempt.switches.without([culprit]))
            except OpsetError:
                break
        if not (attempt.fault and (fault_of_all := first.fault)):
            return attempt, warnings
        if fault_of_all.finding and first.result and self.comparer:
            first = replace(first, check=self.comparer.located(first.check, fault_of_all.finding, first.result.model))
        return first, _incurable(fault_of_all)

    def _blame(self, switches: Switches, fault: Fault) -> tuple[str, Fault] | None:
        """Bisect for the step whose addition brings the fault. None if it is there without any."""
        steps = _suspects(switches)
        found = {len(steps): fault}

        def fails_with_first(count: int) -> bool:
            logs.progress.info("looking for the step at fault: trying %d of %d", count, len(steps))
            # Without the steps that clear the way to the target opset, there is no result to have the fault.
            with suppress(OpsetError):
                if fault := self._attempt(switches.without(steps[count:])).fault:
                    found[count] = fault
            return count in found

        count = bisect_left(range(len(steps)), True, key=fails_with_first)
        return (steps[count - 1], found[count]) if count else None

    def _refuse_if_hopeless(self, culprit: str, fault: Fault) -> None:
        if culprit != ONNXSIM:
            return
        if fault.kind is FaultKind.CRASH:
            raise CrashError(f"{fault.description}, even with every pass off; check the model with onnx.checker")
        error = contract.checker_error(self.original, full=False)
        if error and fails_to_load(self.original, self.start.weights):
            if self.original.ir_version > onnx.IR_VERSION:
                raise GuardError(f"the model is newer than onnx {onnx.__version__} ({error}); upgrade onnx")
            raise GuardError(f"the model is not valid ONNX ({error}); correct it, or export it again")

    def _attempt(self, switches: Switches) -> Attempt:
        try:
            result, size = self._within_budget(switches)
        except WorkError as error:
            fault = (
                Fault(FaultKind.CRASH, str(error))
                if error.crashed
                else Fault(FaultKind.FAILURE, f"onnxsim failed ({error})")
            )
            return Attempt(switches, fault=fault)
        if breach := faults.reshaped_output(self.start, result) or faults.breach(self.original, result, full=True):
            return Attempt(switches, fault=breach)
        check, finding = self.comparer.check(result) if self.comparer else (Check(), None)
        if finding:
            return Attempt(switches, result, size, check, Fault(FaultKind.DIFFERENCE, check.detail, finding))
        return Attempt(switches, result, size, check, faults.overgrowth(self.original, result, size, self.start.budget))

    def _within_budget(self, switches: Switches) -> tuple[Context, int]:
        """Fold less, by as much as the projection missed, until the measured size fits."""
        budget = self.start.budget
        for replan in range(_REPLANS + 2):
            context = self.start.fork(switches, budget)
            manager.run(pipeline(), context)
            size, projected = self.measure(context), context.findings.projected_size
            if size <= context.budget.limit or projected is None:
                break
            missed = max(size - projected, 2 * budget.reserve)
            budget = replace(budget, reserve=missed if replan < _REPLANS else budget.max_size)
            budget = replace(budget, missed_max_size=budget.missed_max_size or size > budget.max_size)
        return context, size


def _incurable(fault: Fault) -> list[str]:
    """What to say of a fault that leaving steps out does not cure."""
    if fault.is_fatal:
        error = CrashError if fault.kind is FaultKind.CRASH else GuardError
        way_out = "correct that part of the model, or try with fewer options"
        raise error(f"{fault.description}, and leaving steps out does not help; {way_out}")
    return [] if fault.kind is FaultKind.DIFFERENCE else [f"{fault.description}, whichever step is left out"]


def _suspects(switches: Switches) -> list[str]:
    """Everything that can be left out, with what later steps rest on first: folding, our passes, then onnxsim."""
    names = [step.name for step in pipeline().steps(switches.options) if step.is_suspect and switches.allows(step.name)]
    return sorted(dict.fromkeys(names), key=lambda name: name != FOLDING)
