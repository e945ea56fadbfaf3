"""Which constant steps may fold at all, before any question of size."""

from dataclasses import dataclass, field
from typing import NamedTuple

from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.ledger import Ledger
from onnxsim_guard.planning.orders import Order, Orders, Strength
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Reason
from onnxsim_guard.sizes import GIB, MIB, format_size

# How far a tensor on the way to a result may outgrow the result's sources.
INTERMEDIATE_LIMIT = 512 * MIB
INTERMEDIATE_LIMIT_IF_FORCED = 4 * GIB

_BLOAT = Order(True, Strength.DEFAULT, Reason.ALLOW_BLOAT)


class Obstacle(NamedTuple):
    """What keeps a step from folding. It passes on to the steps that read it."""

    strength: Strength
    reason: Reason
    origin: Step
    detail: str


@dataclass
class Clearance:
    obstacles: dict[Step, Obstacle] = field(default_factory=dict)
    forced: dict[Step, Reason] = field(default_factory=dict)


def clear(projection: Projection, ledger: Ledger, orders: Orders | None) -> Clearance:
    """Without `orders`, this is what plain onnxsim would do."""
    clearance = Clearance()
    passed_on: dict[Step | None, Obstacle] = {}
    source_bytes: dict[Step | None, int] = {}
    all_stored = sum(value.nbytes for value in projection.values.values() if value.tensor is not None)
    allow_bloat = orders is not None and projection.draft.options.allow_bloat
    for step in ledger.kept:
        found = [passed_on[value.producer] for value in step.sources if value.producer in passed_on]
        if own := _own_obstacle(projection, step, guarded=orders is not None):
            found.insert(0, own)
        order = None
        if orders is not None:
            if all(obstacle.strength < Strength.CALLBACK for obstacle in found):
                orders.ask(step, ledger)
            order = orders.given(step) or (_BLOAT if allow_bloat else None)
        if order and not order.fold:
            said = "should_fold returned False" if order.reason is Reason.SHOULD_FOLD else "--never-fold names it"
            clearance.obstacles[step] = Obstacle(order.strength, order.reason, step, said)
            found.insert(0, clearance.obstacles[step])
        strongest = max(found, key=lambda obstacle: obstacle.strength) if found else None
        if strongest and not (order and order.fold and order.strength > strongest.strength):
            clearance.obstacles.setdefault(step, strongest)
            passed_on[step] = strongest
            continue
        if order:
            clearance.forced[step] = order.reason
        sources = sum(source_bytes.get(value.producer, value.nbytes) for value in step.sources)
        source_bytes[step] = min(sources, all_stored)
        if orders is not None and (heavy := _too_heavy(step, step.output_bytes - source_bytes[step])):
            passed_on[step] = heavy
    return clearance


def _own_obstacle(projection: Projection, step: Step, guarded: bool) -> Obstacle | None:
    draft, inference = projection.draft, projection.inference
    is_function = step.op in inference.functions

    def obstacle(strength: Strength, reason: Reason, detail: str) -> Obstacle:
        return Obstacle(strength, reason, step, detail)

    if draft.options.skip_constant_folding:
        return obstacle(Strength.IMPOSSIBLE, Reason.FOLDING_OFF, "constant folding is off")
    if not is_function and not inference.is_standard(step.node, step.op):
        return obstacle(Strength.IMPOSSIBLE, Reason.DECLINED, "it is a custom op, with no known meaning")
    if any(value.type.other for value in step.outputs):
        return obstacle(Strength.IMPOSSIBLE, Reason.DECLINED, "its result is not a tensor, so it cannot be stored")
    if error := draft.unrunnable.get(step.output.name):
        return obstacle(Strength.IMPOSSIBLE, Reason.CANNOT_RUN, f"onnxruntime cannot run it ({error})")
    if not step.is_sized:
        return obstacle(Strength.IMPOSSIBLE, Reason.UNKNOWN_SIZE, "its size cannot be known without building it")
    if guarded and step.output.name in draft.cast_backs:
        return obstacle(Strength.OP_TYPE, Reason.CAST_BACK, "folding it would undo --downcast-float64")
    if step.depth and not (guarded and draft.options.include_subgraph):
        return obstacle(Strength.DEFAULT, Reason.IN_SUBGRAPH, "it is in an If, Loop or Scan body")
    if is_function:
        return obstacle(Strength.DEFAULT, Reason.DECLINED, "onnxsim does not fold calls of functions")
    if step.op in ops.QUANTIZING or not inference.is_plain(step.node, step.op):
        return obstacle(Strength.DEFAULT, Reason.DECLINED, f"onnxsim never folds {step.op}")
    return None


def _too_heavy(step: Step, excess: int) -> Obstacle | None:
    if excess <= INTERMEDIATE_LIMIT:
        return None
    hopeless = excess > INTERMEDIATE_LIMIT_IF_FORCED
    limit = format_size(INTERMEDIATE_LIMIT_IF_FORCED if hopeless else INTERMEDIATE_LIMIT)
    detail = f"folding it must build {step.name}, {format_size(step.output_bytes)}, over {limit} more than its sources"
    return Obstacle(Strength.IMPOSSIBLE if hopeless else Strength.MEMORY, Reason.LARGE_INTERMEDIATE, step, detail)
