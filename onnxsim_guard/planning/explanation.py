"""A plan in words: each node, its bytes, the limit that it met, and the way out."""

import shlex

from onnxsim_guard.planning.budget import Budget
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.ledger import REACH, Quote
from onnxsim_guard.planning.obstacles import Obstacle
from onnxsim_guard.planning.orders import Orders, Strength
from onnxsim_guard.planning.policy import Plan
from onnxsim_guard.report import NOTICEABLE_BYTES, Action, Decision, Reason
from onnxsim_guard.sizes import KIB, MIB, format_size

HELD_FOR_SIZE = frozenset({Reason.MAX_SIZE, Reason.OVERSIZED, Reason.MAX_GROWTH, Reason.LARGE_INTERMEDIATE})
_HELD = HELD_FOR_SIZE | {Reason.NEVER_FOLD, Reason.SHOULD_FOLD, Reason.CAST_BACK}
_WHY_FOLDED = {
    Reason.NO_GROWTH: "it stores less than it frees",
    Reason.WITHIN_BUDGET: "it fits the budget",
    Reason.ALWAYS_FOLD: "--always-fold names it",
    Reason.ALLOW_BLOAT: "--allow-bloat is on",
    Reason.SHOULD_FOLD: "should_fold returned True",
}


def explain_folds(plan: Plan) -> list[Decision]:
    """The folds that moved a noticeable number of bytes, each under its largest result."""
    decisions = []
    for quote, reason in plan.folds:
        if abs(quote.added) >= NOTICEABLE_BYTES:
            step = max(reversed(quote.steps), key=lambda step: step.output_bytes * plan.ledger.is_stored(step.output))
            count = len(quote.removed)
            detail = f"{_WHY_FOLDED[reason]}, and removes {count} node{'s' * (count != 1)}"
            decisions.append(Decision(step.name, step.op, Action.FOLDED, reason, quote.added, detail))
    return decisions


def explain_kept(plan: Plan) -> dict[Step, Decision]:
    """Why each constant step that the plan keeps is kept."""
    return {step: _explain(plan, step) for step in plan.ledger.kept}


def explain_named(plan: Plan, orders: Orders) -> list[Decision]:
    """The nodes that --always-fold names, but that are not constant."""
    decisions = []
    for step in plan.projection.steps:
        order = None if step.constant else orders.given(step)
        if order and order.fold and order.strength is Strength.NAME:
            varying = next((value.name for value in step.reads if not value.constant), None)
            detail = f"it reads {varying}, which is not constant" if varying else "its result is not constant"
            decisions.append(Decision(step.name, step.op, Action.LEFT, Reason.NOT_CONSTANT, None, detail))
    return decisions


def budget_remedy(budget: Budget, size: int) -> str:
    """The flag under which a model of `size` bytes is allowed."""
    if size > budget.max_size:
        return f"--max-size {_rounded_up(size)}"
    return f"--max-growth {_rounded_up(size - budget.input_size - budget.ordered)}"


def _explain(plan: Plan, step: Step) -> Decision:
    quote = plan.ledger.quote([step], REACH)
    obstacle = plan.clearance.obstacles.get(step)
    if obstacle is None:
        reason, detail, remedy = _explain_size(plan, step, quote)
    else:
        reason, detail, remedy = _explain_obstacle(plan, step, obstacle)
    action = Action.HELD if reason in _HELD else Action.LEFT
    return Decision(step.name, step.op, action, reason, quote.added if step.is_sized else None, detail, remedy)


def _explain_size(plan: Plan, step: Step, quote: Quote) -> tuple[Reason, str, str]:
    budget, adds = plan.budget, f"folding it adds {format_size(quote.added)}"
    reason = plan.objection(quote) or Reason.MAX_GROWTH
    if reason is Reason.MAX_SIZE:
        detail = f"{adds}, taking the model past the {format_size(budget.max_size)} of --max-size"
        remedy = budget_remedy(budget, plan.size + quote.added + budget.reserve)
        if order := plan.clearance.forced.get(step):
            overruled = "should_fold" if order is Reason.SHOULD_FOLD else f"--{order}"
            return reason, f"{detail}, which overrules {overruled}", remedy
        return reason, detail, f"{remedy} {_always_fold(step)}"
    if reason is Reason.OVERSIZED:
        limit = format_size(plan.projection.draft.options.fold_limit(len(quote.removed)))
        return reason, f"{adds}, over the {limit} limit for this fold", _always_fold(step)
    allowed = format_size(budget.limit - budget.input_size - budget.ordered)
    return reason, f"{adds}, more than is left of the {allowed} that --max-growth allows", _always_fold(step)


def _explain_obstacle(plan: Plan, step: Step, obstacle: Obstacle) -> tuple[Reason, str, str]:
    reason, detail = obstacle.reason, obstacle.detail
    if obstacle.origin is not step and reason not in (Reason.LARGE_INTERMEDIATE, Reason.FOLDING_OFF):
        reason, detail = Reason.READS_UNFOLDED, f"it needs {obstacle.origin.name}, which stays: {detail}"
    if obstacle.reason is Reason.IN_SUBGRAPH:
        return reason, detail, "--include-subgraph"
    if obstacle.reason is Reason.DECLINED and obstacle.origin.op in plan.projection.inference.functions:
        return reason, detail, "--inline-functions"
    return reason, detail, _always_fold(step) if obstacle.strength < Strength.NAME else ""


def _always_fold(step: Step) -> str:
    separator = "=" if step.name.startswith("-") else " "
    return f"--always-fold{separator}{shlex.quote(step.name)}"


def _rounded_up(size: int) -> str:
    """With a little to spare, for the size is a projection."""
    size += size // 100 + KIB
    return f"{-(-size // MIB)}MB" if size > MIB else f"{-(-size // KIB)}KB"
