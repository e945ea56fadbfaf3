"""Which folds to make. The rules, and their order, are those of docs/policy.md."""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnxsim_guard.options import PRICE_PER_NODE
from onnxsim_guard.planning.accounts import projected_size
from onnxsim_guard.planning.budget import Budget
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.ledger import REACH, Ledger, Quote
from onnxsim_guard.planning.obstacles import Clearance, clear
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.planning.regions import separate_folds, worth_folding
from onnxsim_guard.report import Reason

# The most elements in a result that counts as shape arithmetic.
SHAPE_INTEGERS = 64
SHAPE_FLOATS = 8


@dataclass
class Plan:
    projection: Projection
    budget: Budget
    ledger: Ledger
    clearance: Clearance
    folds: list[tuple[Quote, Reason]] = field(default_factory=list)

    @cached_property
    def _size_without_folds(self) -> int:
        """Worked out late: most models have no fold that grows, and never need it."""
        return projected_size(self.projection, self.ledger) - self.ledger.added

    @property
    def size(self) -> int:
        return self._size_without_folds + self.ledger.added

    def foldable(self) -> list[Step]:
        return [step for step in self.ledger.kept if step not in self.clearance.obstacles]

    def fold(self, steps: Sequence[Step], reason: Reason) -> Quote:
        quote = self.ledger.quote(steps)
        self.ledger.commit(quote)
        self.folds.append((quote, reason))
        return quote

    def objection(self, quote: Quote) -> Reason | None:
        """The first of the size rules that the fold breaks."""
        if quote.added <= 0:
            return None
        if not self.budget.fits_max_size(self.size, quote.added):
            return Reason.MAX_SIZE
        if quote.added > self.projection.draft.options.fold_limit(len(quote.removed)):
            return Reason.OVERSIZED
        return None if self.budget.fits(self.size, quote.added) else Reason.MAX_GROWTH


def make_plan(projection: Projection, orders: Orders, budget: Budget) -> Plan:
    ledger = Ledger(projection)
    plan = Plan(projection, budget, ledger, clear(projection, ledger, orders))
    _fold_shape_arithmetic(plan)
    _fold_what_adds_nothing(plan)
    if plan.clearance.forced:
        _fold_as_ordered(plan)
        _fold_what_adds_nothing(plan)
    _spend_budget(plan)
    return plan


def _fold_shape_arithmetic(plan: Plan) -> None:
    steps = [step for step in plan.foldable() if all(map(_is_shape_like, step.outputs))]
    plan.ledger.commit(plan.ledger.quote(steps))


def _is_shape_like(value: Value) -> bool:
    content = value.content
    if content is None or content.dtype == object:
        return False
    return content.size <= (SHAPE_INTEGERS if content.dtype.kind in "iub" else SHAPE_FLOATS)


def _fold_what_adds_nothing(plan: Plan) -> None:
    for steps in separate_folds(worth_folding(plan.ledger, plan.foldable(), price=0)):
        if steps := plan.ledger.among_kept(steps):
            plan.fold(steps, Reason.NO_GROWTH)


def _fold_as_ordered(plan: Plan) -> None:
    # Last steps first, so that the values in between are never stored.
    for step, reason in reversed(plan.clearance.forced.items()):
        if step in plan.ledger.kept and plan.budget.fits_max_size(plan.size, plan.ledger.quote([step], REACH).added):
            plan.budget = plan.budget.with_ordered(plan.fold([step], reason).added)


def _spend_budget(plan: Plan) -> None:
    """Fold the best nodes per byte first. A fold that is refused is tried again in parts."""
    ledger, candidates = plan.ledger, plan.foldable()
    if plan.projection.draft.options.tensor_size_threshold is None:
        candidates = worth_folding(ledger, candidates, PRICE_PER_NODE)
    untried = set(candidates)
    queue: list[tuple[float, int, list[Step]]] = []
    arrival = itertools.count()

    def price(steps: list[Step]) -> Quote:
        return ledger.quote(steps, REACH if len(steps) == 1 else None)

    def offer(steps: list[Step]) -> None:
        quote = price(steps)
        heapq.heappush(queue, (quote.added / len(quote.removed), next(arrival), steps))

    def offer_each(steps: Iterable[Step | None]) -> None:
        for step in steps:
            if step and step in untried and step in ledger.kept:
                untried.remove(step)
                offer([step])

    for steps in separate_folds(candidates):
        offer(steps)
    while queue:
        steps = ledger.among_kept(heapq.heappop(queue)[2])
        if not steps:
            continue
        if plan.objection(price(steps)) is None:
            plan.fold(steps, Reason.WITHIN_BUDGET)
        elif len(steps) > 1:
            offer_each(_ends(steps, ledger))
        else:
            offer_each(value.producer for value in steps[0].sources)


def _ends(steps: list[Step], ledger: Ledger) -> list[Step]:
    """The steps whose results are needed outside the group."""
    inner_uses = ledger.quote(steps).released
    return [step for step in steps if any(ledger.uses(value) > inner_uses.get(value, 0) for value in step.outputs)]
