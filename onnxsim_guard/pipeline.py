"""The product's steps, in order."""

from dataclasses import dataclass

from onnxsim_guard import logs
from onnxsim_guard.handoff.rounds import Handoffs
from onnxsim_guard.marking import Marker, Settled
from onnxsim_guard.options import ONNXSIM, Options
from onnxsim_guard.passes.dedupe import dedupe
from onnxsim_guard.passes.finish import finish
from onnxsim_guard.passes.prepare import Prepared
from onnxsim_guard.passes.prune import prune
from onnxsim_guard.passes.sink import sink_constants
from onnxsim_guard.planning import fusions
from onnxsim_guard.planning.budget import Budget
from onnxsim_guard.planning.explanation import explain_folds, explain_named
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.projection import Projection, project
from onnxsim_guard.report import Decision
from onnxsim_guard.shrink.rebuild import shrink

# onnxsim and the plan each uncover work for the other. Real models need two or three rounds.
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Simplified:
    marker: Marker
    projection: Projection
    decisions: list[Decision]
    contradicted_outputs: list[str]


def simplify(prepared: Prepared, options: Options, orders: Orders, budget: Budget) -> Simplified:
    marker = _start(prepared, options, orders, budget)
    draft, handoffs = marker.draft, Handoffs(orders, marker.draft.model.graph)

    # 1 and 2: narrow, then fold what is cheap and hold what is not.
    settled = marker.settle()
    if options.include_subgraph and sink_constants(settled.projection):
        settled = marker.settle()

    # 3: the real onnxsim, until neither it nor the plan has more to do.
    rounds = 0
    # Each further batch holds at least one weight that has not had its turn.
    for _ in range(0 if ONNXSIM in options.left_out else _MOST_ROUNDS + 2 * len(settled.projection.values)):
        logs.progress.info("running onnxsim")
        changed = handoffs.simplify(settled.projection, settled.kept, list(fusions.shields(settled.plan)))
        if changed:
            settled = marker.settle()
        if handoffs.has_more(settled.projection):
            continue
        rounds += 1
        if not (changed and settled.changed) or rounds == _MOST_ROUNDS:
            break
    kept = _explain_kept(settled, orders)

    # 4: rebuild patterned constants if asked, and merge the equal ones that settling has not.
    projection = settled.projection
    shrunk = options.shrink and marker.record(shrink(projection, marker.stored_by_name))
    merges = dedupe(draft, small_across_scopes=True) if shrunk or len(projection.graphs) > 1 else None
    marker.record(merges)
    if shrunk or merges is not None:
        projection = project(draft)
    return Simplified(marker, projection, kept + marker.decisions, finish(projection, prepared))


def rehearse(
    prepared: Prepared, options: Options, orders: Orders, budget: Budget
) -> tuple[Marker, Settled, list[Decision]]:
    """Steps 1 and 2 as far as the plan, for a dry run."""
    marker = _start(prepared, options, orders, budget)
    settled = marker.settle(dry_run=True)
    return marker, settled, _explain_kept(settled, orders) + marker.decisions + explain_folds(settled.plan)


def _start(prepared: Prepared, options: Options, orders: Orders, budget: Budget) -> Marker:
    marker = Marker(prepared.draft.fork(options), orders, budget)
    prune(marker.draft)
    return marker


def _explain_kept(settled: Settled, orders: Orders) -> list[Decision]:
    return [*settled.kept.values(), *fusions.shields(settled.plan).values(), *explain_named(settled.plan, orders)]
