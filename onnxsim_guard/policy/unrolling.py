"""Which Loops to unroll. The rules are those for folds, with a limit on nodes; docs/policy.md has them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.policy.explanation import always_fold_flag, budget_remedy
from onnxsim_guard.policy.loops import Unrolling, unrollings
from onnxsim_guard.policy.overrides import Overrides
from onnxsim_guard.policy.plan import Plan
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.sizes import format_size

# What one Loop may add unasked.
MOST_ADDED_NODES = 300
# Whoever asks. Nested Loops of a few KiB reach billions of nodes, and time and memory run out long before --max-size.
MOST_NODES = 250_000

_ORDERS = {
    Reason.ALWAYS_FOLD: "--always-fold",
    Reason.ALLOW_BLOAT: "--allow-bloat",
    Reason.SHOULD_FOLD: "should_fold",
}


@dataclass
class LoopPlan:
    budget: Budget
    # The model's projected size and node count, with the chosen Loops unrolled.
    size: int = 0
    nodes: int = 0
    chosen: list[tuple[Unrolling, Decision]] = field(default_factory=list)
    kept: dict[Node, Decision] = field(default_factory=dict)
    # What plain onnxsim would add by unrolling those that are kept.
    unguarded_bytes: int = 0


def plan_loops(plan: Plan, overrides: Overrides, frozen: Collection[str], illegal: Collection[Node]) -> LoopPlan:
    """The cheapest first, from what the folds leave of the budget. A Loop waits while one inside it is unrolled.

    The `illegal` ones are those that a tool of --for does not take.
    """
    loops, possible = LoopPlan(plan.budget), []
    for loop, found in unrollings(plan.analysis):
        if loop.name in frozen or (loop.constant and loop not in plan.costs.kept):
            continue
        if isinstance(found, Unrolling):
            overrides.ask(loop, lambda found=found: found.added_bytes)  # type: ignore[misc]
            possible.append(found)
        elif not loop.constant and (order := overrides.given(loop)) and order.reason is Reason.ALWAYS_FOLD:
            loops.kept[loop] = Decision(loop.name, loop.op, Action.LEFT, Reason.NOT_CONSTANT, None, found)
    if possible:
        loops.size, loops.nodes = plan.size, len(plan.analysis.nodes)
    waiting: set[int] = set()
    for unrolling in sorted(possible, key=lambda each: (-each.loop.depth, each.added_bytes)):
        if not any(id(graph) in waiting for graph in unrolling.graphs) and _decide(
            loops, unrolling, overrides, unrolling.loop in illegal
        ):
            waiting.add(id(unrolling.loop.scope))
    return loops


def _decide(loops: LoopPlan, unrolling: Unrolling, overrides: Overrides, is_illegal: bool) -> bool:
    """Returns whether it is chosen."""
    loop, added = unrolling.loop, unrolling.added_bytes
    said = overrides.given(loop)
    order = said.reason if said and said.fold else _general_order(unrolling, overrides, is_illegal)
    if not unrolling.is_usual and not order:
        return False
    refusal: tuple[Reason, str, str] | None
    if said and not said.fold:
        by = "should_fold returned False" if said.reason is Reason.SHOULD_FOLD else "--never-fold names it"
        refusal = said.reason, by, ""
    else:
        refusal = _past_hard_limits(loops, unrolling, _flag(order, overrides) if order else "")
        refusal = refusal or (None if order else _past_default_limits(loops, unrolling, overrides))
    if refusal:
        loops.kept[loop] = Decision(loop.name, loop.op, Action.HELD, refusal[0], added, *refusal[1:])
        loops.unguarded_bytes += unrolling.unguarded_bytes
        return False
    reason = order or (Reason.WITHIN_BUDGET if added > 0 else Reason.NO_GROWTH)
    why = f"{_flag(order, overrides)} asks for it" if order else "it fits the budget"
    if order is Reason.TARGET and "Loop" not in overrides.options.without:
        why = "a tool of --for does not take this Loop"
    detail = f"{why}; its {unrolling.turns:,} turns are unrolled into {max(unrolling.added_nodes, 0):,} more nodes"
    loops.chosen.append((unrolling, Decision(loop.name, loop.op, Action.FOLDED, reason, added, detail)))
    loops.size += added
    loops.nodes += unrolling.added_nodes
    if order:
        loops.budget = loops.budget.with_ordered(added)
    return True


def _general_order(unrolling: Unrolling, overrides: Overrides, is_illegal: bool) -> Reason | None:
    options = overrides.options
    if is_illegal or "Loop" in options.without:
        return Reason.TARGET
    return Reason.ALLOW_BLOAT if options.allow_bloat and unrolling.is_made_by_onnxsim else None


def _flag(order: Reason, overrides: Overrides) -> str:
    if order is Reason.TARGET:
        return "--without" if "Loop" in overrides.options.without else "--for"
    return _ORDERS[order]


def _past_hard_limits(loops: LoopPlan, unrolling: Unrolling, order: str) -> tuple[Reason, str, str] | None:
    budget, added = loops.budget, unrolling.added_bytes
    if unrolling.added_nodes > 0 and loops.nodes + unrolling.added_nodes > MOST_NODES:
        return Reason.UNROLLING, f"{_adds(unrolling)}, and no unrolling takes a model past {MOST_NODES:,} nodes", ""
    if budget.fits_as_ordered(loops.size, added):
        return None
    detail = f"{_adds(unrolling)}, taking the model past the {format_size(budget.max_size)} of --max-size"
    remedy = budget_remedy(budget, loops.size + added + budget.reserve)
    if order:
        return Reason.MAX_SIZE, f"{detail}, which overrules {order}", remedy
    return Reason.MAX_SIZE, detail, f"{remedy} {always_fold_flag(unrolling.loop)}"


def _past_default_limits(loops: LoopPlan, unrolling: Unrolling, overrides: Overrides) -> tuple[Reason, str, str] | None:
    budget, adds, remedy = loops.budget, _adds(unrolling), always_fold_flag(unrolling.loop)
    flat_limit = overrides.options.tensor_size_threshold
    if unrolling.added_nodes > MOST_ADDED_NODES:
        return Reason.UNROLLING, f"{adds}, over the limit of {MOST_ADDED_NODES} nodes for one Loop", remedy
    if weight := unrolling.weight:
        copies = "which many converters then copy" if weight.tensor else "which would be stored anew"
        detail = f"its body has the {format_size(weight.nbytes)} weight {weight.name}, {copies}"
        return Reason.UNROLLING, f"{detail} for each of {unrolling.turns:,} unrolled turns", remedy
    if flat_limit is not None and unrolling.added_bytes > flat_limit:
        return Reason.OVERSIZED, f"{adds}, over the {format_size(flat_limit)} limit for this fold", remedy
    if not budget.fits(loops.size, unrolling.added_bytes):
        allowed = format_size(budget.limit - budget.input_size - budget.ordered)
        return Reason.MAX_GROWTH, f"{adds}, more than is left of the {allowed} that --max-growth allows", remedy
    return None


def _adds(unrolling: Unrolling) -> str:
    nodes, size = max(unrolling.added_nodes, 0), format_size(unrolling.added_bytes)
    return f"unrolling its {unrolling.turns:,} turns adds {nodes:,} nodes and {size}"
