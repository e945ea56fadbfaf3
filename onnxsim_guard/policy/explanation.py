"""A plan in words: each node, its bytes, the limit that it met, and the way out."""

import shlex

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.policy.cost_model import REACH, FoldCost
from onnxsim_guard.policy.obstacles import Hindrance
from onnxsim_guard.policy.overrides import Overrides, Priority
from onnxsim_guard.policy.plan import Plan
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
    for cost, reason in plan.folds:
        if abs(cost.added) >= NOTICEABLE_BYTES:
            node = max(reversed(cost.nodes), key=lambda node: node.output_bytes * plan.costs.is_stored(node.output))
            count = len(cost.removed)
            if reason is Reason.TARGET:
                detail = plan.misfits[node]
            else:
                detail = f"{_WHY_FOLDED[reason]}, and removes {count} node{'s' * (count != 1)}"
            decisions.append(Decision(node.name, node.op, Action.FOLDED, reason, cost.added, detail))
    return decisions


def explain_kept(plan: Plan) -> dict[Node, Decision]:
    """Why each constant node that the plan keeps is kept."""
    return {node: _explain(plan, node) for node in plan.costs.kept}


def explain_named(plan: Plan, overrides: Overrides) -> list[Decision]:
    """The nodes that --always-fold names, but that are not constant. Loops have a plan of their own."""
    decisions = []
    for node in plan.analysis.nodes:
        order = None if node.constant or node.op == "Loop" else overrides.given(node)
        if order and order.fold and order.priority is Priority.NAME:
            varying = next((value.name for value in node.reads if not value.constant), None)
            detail = f"it reads {varying}, which is not constant" if varying else "its result is not constant"
            decisions.append(Decision(node.name, node.op, Action.LEFT, Reason.NOT_CONSTANT, None, detail))
    return decisions


def budget_remedy(budget: Budget, size: int) -> str:
    """The flag under which a model of `size` bytes is allowed."""
    if size > budget.max_size:
        return f"--max-size {_rounded_up(size)}"
    return f"--max-growth {_rounded_up(size - budget.input_size - budget.ordered)}"


def _explain(plan: Plan, node: Node) -> Decision:
    cost = plan.costs.cost_of([node], REACH)
    obstacle = plan.clearance.obstacles.get(node)
    if obstacle is None:
        reason, detail, remedy = _explain_size(plan, node, cost)
    else:
        reason, detail, remedy = _explain_obstacle(plan, node, obstacle)
    action = Action.HELD if reason in _HELD else Action.LEFT
    return Decision(node.name, node.op, action, reason, cost.added if node.is_sized else None, detail, remedy)


def _explain_size(plan: Plan, node: Node, cost: FoldCost) -> tuple[Reason, str, str]:
    budget, adds = plan.budget, f"folding it adds {format_size(cost.added)}"
    reason = plan.objection(cost) or Reason.MAX_GROWTH
    if reason is Reason.MAX_SIZE:
        detail = f"{adds}, taking the model past the {format_size(budget.max_size)} of --max-size"
        remedy = budget_remedy(budget, plan.size + cost.added + budget.reserve)
        if order := plan.clearance.forced.get(node):
            overruled = "should_fold" if order is Reason.SHOULD_FOLD else f"--{order}"
            return reason, f"{detail}, which overrules {overruled}", remedy
        if node in plan.misfits:
            return reason, f"{detail}, which overrules --for", remedy
        return reason, detail, f"{remedy} {always_fold_flag(node)}"
    if reason is Reason.OVERSIZED:
        limit = format_size(plan.options.fold_limit(len(cost.removed)))
        return reason, f"{adds}, over the {limit} limit for this fold", always_fold_flag(node)
    allowed = format_size(budget.limit - budget.input_size - budget.ordered)
    return reason, f"{adds}, more than is left of the {allowed} that --max-growth allows", always_fold_flag(node)


def _explain_obstacle(plan: Plan, node: Node, obstacle: Hindrance) -> tuple[Reason, str, str]:
    reason, detail = obstacle.reason, obstacle.detail
    if obstacle.origin is not node and reason not in (Reason.LARGE_INTERMEDIATE, Reason.FOLDING_OFF):
        reason, detail = Reason.READS_UNFOLDED, f"it needs {obstacle.origin.name}, which stays: {detail}"
    if obstacle.reason is Reason.IN_SUBGRAPH:
        return reason, detail, "--include-subgraph"
    if obstacle.reason is Reason.DECLINED and obstacle.origin.op in plan.analysis.inference.functions:
        return reason, detail, "--inline-functions"
    return reason, detail, always_fold_flag(node) if obstacle.priority < Priority.NAME else ""


def always_fold_flag(node: Node) -> str:
    separator = "=" if node.name.startswith("-") else " "
    return f"--always-fold{separator}{shlex.quote(node.name)}"


def _rounded_up(size: int) -> str:
    """With a little to spare, for the size is a projection."""
    size += size // 100 + KIB
    return f"{-(-size // MIB)}MB" if size > MIB else f"{-(-size // KIB)}KB"
