"""Which constant nodes may fold at all, before any question of size."""

from dataclasses import dataclass, field
from typing import NamedTuple

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.policy.cost_model import REACH, CostModel
from onnxsim_guard.policy.overrides import Override, Overrides, Priority
from onnxsim_guard.report import Reason
from onnxsim_guard.sizes import GIB, MIB, format_size

# How far a tensor on the way to a result may outgrow the result's sources.
INTERMEDIATE_LIMIT = 512 * MIB
INTERMEDIATE_LIMIT_IF_FORCED = 4 * GIB

_BLOAT = Override(True, Priority.DEFAULT, Reason.ALLOW_BLOAT)


class Hindrance(NamedTuple):
    """What keeps a node from folding. It passes on to the nodes that read it."""

    priority: Priority
    reason: Reason
    origin: Node
    detail: str


@dataclass
class Clearance:
    obstacles: dict[Node, Hindrance] = field(default_factory=dict)
    forced: dict[Node, Reason] = field(default_factory=dict)


def clear(analysis: Analysis, costs: CostModel, overrides: Overrides | None, *, folds: bool) -> Clearance:
    """Without `overrides`, this is what plain onnxsim would do."""
    clearance = Clearance()
    passed_on: dict[Node | None, Hindrance] = {}
    source_bytes: dict[Node | None, int] = {}
    all_stored = sum(value.nbytes for value in analysis.values.values() if value.tensor is not None)
    allow_bloat = overrides is not None and overrides.options.allow_bloat
    for node in costs.kept:
        found = [passed_on[value.producer] for value in node.sources if value.producer in passed_on]
        if own := _own_obstacle(analysis, node, overrides, folds):
            found.insert(0, own)
        override = None
        if overrides is not None:
            if all(obstacle.priority < Priority.CALLBACK for obstacle in found):
                overrides.ask(node, lambda node=node: costs.cost_of([node], REACH).added)  # type: ignore[misc]
            override = overrides.given(node) or (_BLOAT if allow_bloat else None)
        if override and not override.fold:
            said = "should_fold returned False" if override.reason is Reason.SHOULD_FOLD else "--never-fold names it"
            clearance.obstacles[node] = Hindrance(override.priority, override.reason, node, said)
            found.insert(0, clearance.obstacles[node])
        strongest = max(found, key=lambda obstacle: obstacle.priority) if found else None
        if strongest and not (override and override.fold and override.priority > strongest.priority):
            clearance.obstacles.setdefault(node, strongest)
            passed_on[node] = strongest
            continue
        if override:
            clearance.forced[node] = override.reason
        sources = sum(source_bytes.get(value.producer, value.nbytes) for value in node.sources)
        source_bytes[node] = min(sources, all_stored)
        if overrides is not None and (heavy := _too_heavy(node, node.output_bytes - source_bytes[node])):
            passed_on[node] = heavy
    return clearance


def _own_obstacle(analysis: Analysis, node: Node, overrides: Overrides | None, folds: bool) -> Hindrance | None:
    inference = analysis.inference
    is_function = node.op in inference.functions

    def obstacle(priority: Priority, reason: Reason, detail: str) -> Hindrance:
        return Hindrance(priority, reason, node, detail)

    if not folds:
        return obstacle(Priority.IMPOSSIBLE, Reason.FOLDING_OFF, "constant folding is off")
    if not is_function and not inference.is_standard(node.proto, node.op):
        return obstacle(Priority.IMPOSSIBLE, Reason.DECLINED, "it is a custom op, with no known meaning")
    if any(value.type.other for value in node.outputs):
        return obstacle(Priority.IMPOSSIBLE, Reason.DECLINED, "its result is not a tensor, so it cannot be stored")
    if error := analysis.evaluator.unrunnable.get(node.output.name):
        return obstacle(Priority.IMPOSSIBLE, Reason.CANNOT_RUN, f"onnxruntime cannot run it ({error})")
    if not node.is_sized:
        return obstacle(Priority.IMPOSSIBLE, Reason.UNKNOWN_SIZE, "its size cannot be known without building it")
    if overrides and node.output.name in overrides.cast_backs:
        return obstacle(Priority.OP_TYPE, Reason.CAST_BACK, "folding it would undo --downcast-float64")
    if node.depth and not (overrides and overrides.options.include_subgraph):
        return obstacle(Priority.DEFAULT, Reason.IN_SUBGRAPH, "it is in an If, Loop or Scan body")
    if is_function:
        return obstacle(Priority.DEFAULT, Reason.DECLINED, "onnxsim does not fold calls of functions")
    if node.op in ops.QUANTIZING or not inference.is_plain(node.proto, node.op):
        return obstacle(Priority.DEFAULT, Reason.DECLINED, f"onnxsim never folds {node.op}")
    return None


def _too_heavy(node: Node, excess: int) -> Hindrance | None:
    if excess <= INTERMEDIATE_LIMIT:
        return None
    hopeless = excess > INTERMEDIATE_LIMIT_IF_FORCED
    limit = format_size(INTERMEDIATE_LIMIT_IF_FORCED if hopeless else INTERMEDIATE_LIMIT)
    detail = f"folding it must build {node.name}, {format_size(node.output_bytes)}, over {limit} more than its sources"
    return Hindrance(Priority.IMPOSSIBLE if hopeless else Priority.MEMORY, Reason.LARGE_INTERMEDIATE, node, detail)
