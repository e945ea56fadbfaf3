"""Bringing a draft to rest: every fold that the policy wants is made, and the rest are held."""

from dataclasses import dataclass, field

from onnxsim_guard import logs
from onnxsim_guard.model.draft import Draft
from onnxsim_guard.passes.branches import inline_constant_ifs
from onnxsim_guard.passes.cheapen import cheapen
from onnxsim_guard.passes.dedupe import dedupe
from onnxsim_guard.passes.fold import fold
from onnxsim_guard.passes.narrow import narrow
from onnxsim_guard.passes.prune import prune
from onnxsim_guard.passes.share import share_constants
from onnxsim_guard.planning.accounts import unguarded_snapshot
from onnxsim_guard.planning.budget import Budget
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.evaluation import is_small
from onnxsim_guard.planning.explanation import explain_folds, explain_kept
from onnxsim_guard.planning.orders import Orders, Strength
from onnxsim_guard.planning.policy import Plan, make_plan
from onnxsim_guard.planning.projection import Projection, project
from onnxsim_guard.report import Decision, Snapshot

# Each edit can reveal another. Real models come to rest in three or four.
_MOST_EDITS = 32


@dataclass(frozen=True)
class Settled:
    plan: Plan
    kept: dict[Step, Decision]
    # Whether getting here edited the draft.
    changed: bool

    @property
    def projection(self) -> Projection:
        return self.plan.projection


@dataclass
class Marker:
    draft: Draft
    orders: Orders
    budget: Budget
    # What has been done to the draft so far.
    decisions: list[Decision] = field(default_factory=list)
    unguarded: Snapshot | None = None
    # The size that the last fold that added bytes was projected to leave. None if none did.
    projected_size: int | None = None
    # Values that are stored because the user named their nodes.
    stored_by_name: set[str] = field(default_factory=set)

    def settle(self, *, dry_run: bool = False) -> Settled:
        """A dry run stops at the plan, before anything large is computed."""
        edits, merged = 0, False
        while True:
            merges = dedupe(self.draft, small_across_scopes=False)
            self.record(merges)
            merged |= merges is not None
            logs.progress.info("projecting the cost of each fold")
            projection = project(self.draft)
            may_edit = edits < _MOST_EDITS
            if not (may_edit and self._restructure(projection)):
                plan = make_plan(projection, self.orders, self.budget)
                kept = explain_kept(plan)
                if not (may_edit and self._carry_out(plan, kept, dry_run)):
                    return Settled(plan, kept, changed=merged or edits > 0)
            prune(self.draft)
            edits += 1

    def record(self, decisions: list[Decision] | None) -> bool:
        self.decisions += decisions or []
        return bool(decisions)

    def _restructure(self, projection: Projection) -> bool:
        if inline_constant_ifs(projection, self.orders) or share_constants(projection, self.orders):
            return True
        if any(step.constant and not all(map(is_small, step.outputs)) for step in projection.steps):
            snapshot = unguarded_snapshot(projection)
            if self.unguarded is None or snapshot.bytes > self.unguarded.bytes:
                self.unguarded = snapshot
        return self.record(narrow(projection))

    def _carry_out(self, plan: Plan, kept: dict[Step, Decision], dry_run: bool) -> bool:
        if self.record(cheapen(plan, kept, self.orders)):
            return True
        if dry_run or not plan.ledger.removed:
            return False
        if fold(plan):
            self.budget = plan.budget
            self.record(explain_folds(plan))
            if any(quote.added > 0 for quote, _ in plan.folds):
                self.projected_size = plan.size
            for step in plan.clearance.forced:
                if (order := self.orders.given(step)) and order.strength >= Strength.NAME:
                    self.stored_by_name.update(value.name for value in step.outputs)
        return True
