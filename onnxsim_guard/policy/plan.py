"""Which folds to make. The rules, and their order, are those of docs/policy.md."""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.staleness import Discardable
from onnxsim_guard.options import PRICE_PER_NODE, Options
from onnxsim_guard.policy.accounts import projected_size
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.policy.cost_model import REACH, CostModel, FoldCost
from onnxsim_guard.policy.fit import misfit
from onnxsim_guard.policy.obstacles import Clearance, clear
from onnxsim_guard.policy.overrides import Overrides
from onnxsim_guard.policy.regions import separate_folds, worth_folding
from onnxsim_guard.report import Reason

# The most elements in a result that counts as shape arithmetic.
SHAPE_INTEGERS = 64
SHAPE_FLOATS = 8


@dataclass
class Plan(Discardable):
    analysis: Analysis
    options: Options
    budget: Budget
    costs: CostModel
    clearance: Clearance
    folds: list[tuple[FoldCost, Reason]] = field(default_factory=list)
    # The nodes that would be held, and that the next tool cannot take, with the reason in words.
    misfits: dict[Node, str] = field(default_factory=dict)
    # Whether the next tool's turn is still to come, after these folds are made.
    defers_target: bool = False

    @cached_property
    def _size_without_folds(self) -> int:
        """Worked out late: most models have no fold that grows, and never need it."""
        return projected_size(self.analysis, self.costs) - self.costs.added

    @property
    def size(self) -> int:
        return self._size_without_folds + self.costs.added

    def foldable(self) -> list[Node]:
        return [node for node in self.costs.kept if node not in self.clearance.obstacles]

    def fold(self, nodes: Sequence[Node], reason: Reason) -> FoldCost:
        cost = self.costs.cost_of(nodes)
        self.costs.commit(cost)
        self.folds.append((cost, reason))
        return cost

    def objection(self, cost: FoldCost) -> Reason | None:
        """The first of the size rules that the fold breaks."""
        if cost.added <= 0:
            return None
        if not self.budget.fits_max_size(self.size, cost.added):
            return Reason.MAX_SIZE
        if cost.added > self.options.fold_limit(len(cost.removed)):
            return Reason.OVERSIZED
        return None if self.budget.fits(self.size, cost.added) else Reason.MAX_GROWTH


def make_plan(analysis: Analysis, overrides: Overrides, budget: Budget, *, folds: bool, is_whole: bool) -> Plan:
    """Unless `is_whole`, the next tool waits for all other folds, so that its rewrites can be checked on their own."""
    costs = CostModel(analysis)
    plan = Plan(analysis, overrides.options, budget, costs, clear(analysis, costs, overrides, folds=folds))
    _fold_shape_arithmetic(plan)
    _fold_what_adds_nothing(plan)
    if plan.clearance.forced:
        _fold_as_ordered(plan)
        _fold_what_adds_nothing(plan)
    _spend_budget(plan)
    plan.defers_target = bool(costs.removed) and not is_whole
    if plan.options.target and not plan.defers_target:
        _fold_for_target(plan)
    return plan


def _fold_shape_arithmetic(plan: Plan) -> None:
    nodes = [node for node in plan.foldable() if all(map(_is_shape_like, node.outputs))]
    plan.costs.commit(plan.costs.cost_of(nodes))


def _is_shape_like(value: Value) -> bool:
    content = value.content
    if content is None or content.dtype == object:
        return False
    return content.size <= (SHAPE_INTEGERS if content.dtype.kind in "iub" else SHAPE_FLOATS)


def _fold_what_adds_nothing(plan: Plan) -> None:
    for nodes in separate_folds(worth_folding(plan.costs, plan.foldable(), price=0)):
        if nodes := plan.costs.among_kept(nodes):
            plan.fold(nodes, Reason.NO_GROWTH)


def _fold_as_ordered(plan: Plan) -> None:
    # Last nodes first, so that the values in between are never stored.
    for node, reason in reversed(plan.clearance.forced.items()):
        if node in plan.costs.kept and plan.budget.fits_as_ordered(plan.size, plan.costs.cost_of([node], REACH).added):
            plan.budget = plan.budget.with_ordered(plan.fold([node], reason).added)


def _fold_for_target(plan: Plan) -> None:
    """Last, so that the tool's folds neither use up the budget nor take credit for those that fit it."""
    plan.misfits = {node: why for node in plan.foldable() if (why := misfit(plan.options.target, node))}
    for node in reversed(plan.misfits):
        if node in plan.costs.kept and plan.budget.fits_as_ordered(plan.size, plan.costs.cost_of([node], REACH).added):
            plan.budget = plan.budget.with_ordered(plan.fold([node], Reason.TARGET).added)
    if plan.misfits:
        _fold_what_adds_nothing(plan)


def _spend_budget(plan: Plan) -> None:
    """Fold the best nodes per byte first. A fold that is refused is tried again in parts."""
    costs, candidates = plan.costs, plan.foldable()
    if plan.options.tensor_size_threshold is None:
        candidates = worth_folding(costs, candidates, PRICE_PER_NODE)
    untried = set(candidates)
    queue: list[tuple[float, int, list[Node]]] = []
    arrival = itertools.count()

    def price(nodes: list[Node]) -> FoldCost:
        return costs.cost_of(nodes, REACH if len(nodes) == 1 else None)

    def offer(nodes: list[Node]) -> None:
        cost = price(nodes)
        heapq.heappush(queue, (cost.added / len(cost.removed), next(arrival), nodes))

    def offer_each(nodes: Iterable[Node | None]) -> None:
        for node in nodes:
            if node and node in untried and node in costs.kept:
                untried.remove(node)
                offer([node])

    for nodes in separate_folds(candidates):
        offer(nodes)
    while queue:
        nodes = costs.among_kept(heapq.heappop(queue)[2])
        if not nodes:
            continue
        if plan.objection(price(nodes)) is None:
            plan.fold(nodes, Reason.WITHIN_BUDGET)
        elif len(nodes) > 1:
            offer_each(_ends(nodes, costs))
        else:
            offer_each(value.producer for value in nodes[0].sources)


def _ends(nodes: list[Node], costs: CostModel) -> list[Node]:
    """The nodes whose results are needed outside the group."""
    inner_uses = costs.cost_of(nodes).released
    return [node for node in nodes if any(costs.uses(value) > inner_uses.get(value, 0) for value in node.outputs)]
