"""Measuring and verifying each result, and going again without the step at fault when one fails."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from onnxsim_guard import logs, pipeline
from onnxsim_guard.errors import CrashError, GuardError, WorkError
from onnxsim_guard.model.draft import Draft
from onnxsim_guard.model.encoding import encode
from onnxsim_guard.model.runtime import can_load
from onnxsim_guard.options import FOLDING, ONNXSIM, ONNXSIM_FOLDING, ONNXSIM_INFERENCE, SHRINKING, Options
from onnxsim_guard.passes.prepare import Prepared
from onnxsim_guard.planning.accounts import bookkeeping_bytes
from onnxsim_guard.planning.budget import Budget
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.report import Check, Verdict
from onnxsim_guard.sizes import KIB, MIB, format_size
from onnxsim_guard.upstream.simplifier import active_passes
from onnxsim_guard.verify import contract
from onnxsim_guard.verify.compare import Comparer

_REPLANS = 2
_MOST_CULPRITS = 8
# Past this size, onnxruntime is not asked whether a model that the checker refuses can be loaded.
_LARGEST_TRIED = 512 * MIB
# Shape arithmetic, and the small operands that fusions add, are allowed on any budget.
_TOLERATED_GROWTH = KIB


@dataclass(frozen=True)
class Attempt:
    options: Options
    result: pipeline.Simplified | None = None
    size: int = 0
    check: Check = field(default_factory=Check)
    fault: str | None = None
    # Whether the fault makes the result unfit to hand over even with a warning.
    unusable: bool = False
    crashed: bool = False


@dataclass(frozen=True)
class Trials:
    original: ModelProto
    prepared: Prepared
    orders: Orders
    budget: Budget
    measure: Callable[[Draft], int]
    comparer: Comparer | None

    def best(self, options: Options) -> tuple[Attempt, list[str]]:
        """The first attempt with no fault, and a warning for each step left out on the way."""
        first = attempt = self._attempt(options)
        warnings: list[str] = []
        while attempt.fault:
            steps = _steps(attempt.options)
            found = self._blame(attempt, steps) if len(warnings) < _MOST_CULPRITS else None
            if found is None:
                return first, _incurable(first)
            culprit, fault = found
            self._refuse_if_hopeless(culprit, fault)
            way_out = " (a wider --check-atol keeps it)" * ("differs by up to" in fault.check.detail)
            warnings.append(f"left out {culprit}: with it, {fault.fault}{way_out}")
            attempt = self._attempt(attempt.options.without([culprit]))
        return attempt, warnings

    def _blame(self, faulty: Attempt, steps: list[str]) -> tuple[str, Attempt] | None:
        """Bisect for the step whose addition brings the fault. None if it is there without any."""
        faults = {len(steps): faulty}

        def fails_with_first(count: int) -> bool:
            logs.progress.info("looking for the step at fault: trying %d of %d", count, len(steps))
            attempt = self._attempt(faulty.options.without(steps[count:]))
            faults[count] = replace(attempt, result=None)
            return attempt.fault is not None

        count = bisect_left(range(len(steps)), True, key=fails_with_first)
        return (steps[count - 1], faults[count]) if count else None

    def _refuse_if_hopeless(self, culprit: str, attempt: Attempt) -> None:
        if culprit != ONNXSIM:
            return
        if attempt.crashed:
            raise CrashError(f"{attempt.fault}, even with every pass off; check the model with onnx.checker")
        error = contract.checker_error(self.original, full=False)
        is_small = self.budget.input_size <= _LARGEST_TRIED
        if error and is_small and not can_load(self.original, self.prepared.draft.weights):
            raise GuardError(f"the model is not valid ONNX ({error}); correct it, or export it again")

    def _attempt(self, options: Options) -> Attempt:
        try:
            result, size = self._within_budget(options)
        except WorkError as error:
            failure = str(error) if error.crashed else f"onnxsim failed ({error})"
            return Attempt(options, fault=failure, unusable=True, crashed=error.crashed)
        attempt = Attempt(options, result, size)
        if breach := self.breach(result.marker.draft, full=not result.contradicted_outputs):
            return replace(attempt, fault=breach, unusable=True)
        check = self.comparer.check(result.marker.draft) if self.comparer else Check()
        fault = check.detail if check.verdict is Verdict.DIFFERENT else self._overgrowth(result, size)
        return replace(attempt, check=check, fault=fault)

    def _within_budget(self, options: Options) -> tuple[pipeline.Simplified, int]:
        """Fold less, by as much as the projection missed, until the measured size fits."""
        budget = self.budget
        for replan in range(_REPLANS + 2):
            result = pipeline.simplify(self.prepared, options, self.orders, budget)
            size, marker = self.measure(result.marker.draft), result.marker
            if size <= marker.budget.limit or marker.projected_size is None:
                break
            missed = max(size - marker.projected_size, 2 * budget.reserve)
            budget = replace(budget, reserve=missed if replan < _REPLANS else budget.max_size)
        return result, size

    def breach(self, draft: Draft, *, full: bool) -> str | None:
        """A wrong declaration, or a graph that never fitted the new shapes, is not the result's fault."""
        overridden, prepared = bool(draft.options.overwrite_input_shapes), self.prepared
        changed = (
            None
            if draft.redeclared
            else contract.signature_breach(prepared.inputs, prepared.outputs, draft.model, overridden)
        )
        return changed or contract.validity_breach(self.original, draft.model, full=full and not overridden)

    def _overgrowth(self, result: pipeline.Simplified, size: int) -> str | None:
        """Growth past the limit that no fold explains, such as a fusion's or an unrolled loop's."""
        budget = result.marker.budget
        if size <= budget.limit:
            return None
        bookkeeping = bookkeeping_bytes(result.marker.draft.model) - bookkeeping_bytes(self.original)
        draft = result.marker.draft
        content = encode(draft.model, draft.weights).size - max(bookkeeping, 0)
        if content <= max(budget.limit, budget.input_size + self.budget.ordered) + _TOLERATED_GROWTH:
            return None
        return f"the model grows to {format_size(size)}, past the limit of {format_size(budget.limit)}"


def _incurable(attempt: Attempt) -> list[str]:
    """What to say of a fault that leaving steps out does not cure."""
    if attempt.unusable:
        error = CrashError if attempt.crashed else GuardError
        way_out = "correct that part of the model, or try with fewer options"
        raise error(f"{attempt.fault}, and leaving steps out does not help; {way_out}")
    return [] if attempt.check.verdict is Verdict.DIFFERENT else [f"{attempt.fault}, whichever step is left out"]


def _steps(options: Options) -> list[str]:
    """Everything that can be left out, with what later steps rest on first."""
    steps = {
        FOLDING: not options.skip_constant_folding,
        SHRINKING: options.shrink,
        # The user's own rewrites run inside onnxsim, and are not ours to drop.
        ONNXSIM: not options.custom_rewriter and not options.function_rewrite_rules,
        ONNXSIM_INFERENCE: not options.skip_shape_inference,
        ONNXSIM_FOLDING: not options.skip_constant_folding,
    }
    return [step for step, runs in steps.items() if runs and step not in options.left_out] + active_passes(options)
