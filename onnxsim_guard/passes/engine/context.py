"""The model under work, and all that the passes share about it."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from onnx import ModelProto, ValueInfoProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.result import Premises
from onnxsim_guard.analysis.runtime import Kernels
from onnxsim_guard.analysis.sweep import analyse
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.gate.tally import Tally
from onnxsim_guard.gate.verifier import Verifier
from onnxsim_guard.ir.dead_code import prune
from onnxsim_guard.ir.debug_info import Origin
from onnxsim_guard.ir.naming import BodyNames
from onnxsim_guard.ir.scopes import Names, copy_of
from onnxsim_guard.legality.limits import Limits
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import DEAD_CODE, Switches
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.policy.explanation import explain_kept
from onnxsim_guard.policy.overrides import Overrides
from onnxsim_guard.policy.plan import Plan, make_plan
from onnxsim_guard.report import BlankStart, Conversion, Decision, Float16, IllegalNode, Snapshot, Unfused
from onnxsim_guard.storage.weights import Weights

T = TypeVar("T")


@dataclass(frozen=True)
class Declared:
    """What the result owes the input, whatever the passes do."""

    # The model as it was before the pipeline.
    model: ModelProto
    inputs: list[ValueInfoProto]
    outputs: list[ValueInfoProto]
    body_names: BodyNames


@dataclass
class Findings:
    """What the passes have to tell the driver, and through it the user."""

    decisions: list[Decision] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unguarded: Snapshot | None = None
    # The large constant nodes that `unguarded` has counted.
    projected_nodes: set[str] = field(default_factory=set)
    # What plain onnxsim would add by unrolling the Loops that are held.
    held_loop_bytes: int = 0
    unknown_shapes: list[str] = field(default_factory=list)
    blank_starts: list[BlankStart] = field(default_factory=list)
    shrinkable_bytes: int = 0
    tally: Tally = field(default_factory=Tally)
    # By the name of the last node of each formula.
    unfused: dict[str, Unfused] = field(default_factory=dict)
    conversions: list[Conversion] = field(default_factory=list)
    # Weights of MatMul, Gemm and Conv that a held or shrunk node computes, and that quantizers therefore pass over.
    computed_weights: list[str] = field(default_factory=list)
    # Outputs of custom ops, whose shapes inference cannot find again.
    custom_outputs: set[str] = field(default_factory=set)
    contradicted_outputs: list[str] = field(default_factory=list)
    # The size that the last fold that added bytes was projected to leave. None if none did.
    projected_size: int | None = None
    # Values that are stored because the user named their nodes.
    stored_by_name: set[str] = field(default_factory=set)
    # Whether a rewriter or pass of the user's choosing changed the inputs or outputs.
    redeclared: bool = False
    float16: Float16 | None = None
    # The nodes that were rewritten for a target, and those that it still does not take.
    legalized: list[IllegalNode] = field(default_factory=list)
    illegal: list[IllegalNode] = field(default_factory=list)

    def warn_of_bound(self, loop: str) -> None:
        warning = (
            f"{loop} stopped at its bound, with work left; the result is right, and a second run may simplify more"
        )
        self.warnings += [] if warning in self.warnings else [warning]


@dataclass
class Context:
    """The model's nodes are sorted and named, and no two of its values share a name, in any scope.

    Only the gate changes it. The graph follows each change; the plan is made when it is asked for, and lasts a pass.
    """

    model: ModelProto
    weights: Weights
    switches: Switches
    premises: Premises
    overrides: Overrides
    budget: Budget
    declared: Declared
    findings: Findings = field(default_factory=Findings)
    # Where the exporter says that each node came from, by its name.
    origins: dict[str, Origin] = field(default_factory=dict)
    # The names of the nodes whose rewrite by onnxsim was declined, and that it does not see again.
    frozen: set[str] = field(default_factory=set)
    # Likewise for our own rules: the rule's name, and the node's.
    declined: set[tuple[str, str]] = field(default_factory=set)
    # Counts the edits, so that a pass can tell whether anything happened since it last ran.
    revision: int = 0
    # No plan will be carried out, so each must cover every fold.
    is_dry_run: bool = False

    @property
    def options(self) -> Options:
        return self.switches.options

    @cached_property
    def evaluator(self) -> Evaluator:
        options = self.options
        return Evaluator(self.weights, Kernels(self.model, self.weights, options.providers, options.ort_profile))

    @cached_property
    def symbols(self) -> Symbols:
        return Symbols(self.model.graph)

    @cached_property
    def names(self) -> Names:
        """A name is never given out twice, since what is known of a size may be tied to it."""
        return Names.of(self.model.graph)

    @cached_property
    def graph(self) -> Graph:
        logs.progress.info("working out shapes and constants")
        self.prune()
        analysis = analyse(self.model, self.evaluator, self.symbols, self.premises)
        return Graph(analysis, self.names, keeps_dead=self._keeps_dead)

    @cached_property
    def verifier(self) -> Verifier:
        return Verifier(self.model, self.weights, self.symbols)

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.options)

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.graph, self.overrides, self.budget, folds=self.switches.folds, is_whole=self.is_dry_run)

    @cached_property
    def kept(self) -> dict[Node, Decision]:
        """The constant nodes that the plan does not fold, and why."""
        return explain_kept(self.plan)

    @cached_property
    def _cache(self) -> dict[object, Any]:
        return {}

    def cached(self, work_out: Callable[["Context"], T]) -> T:
        """What the rules of a pass share. Like the plan, it describes the graph as the pass found it."""
        if work_out not in self._cache:
            self._cache[work_out] = work_out(self)
        return self._cache[work_out]  # type: ignore[no-any-return]

    def prune(self) -> None:
        """Dead code never enters the graph, since the analysis would learn from what it needs."""
        prune(self.model.graph, {"", *self.premises.protected}, self._keeps_dead)

    @property
    def _keeps_dead(self) -> bool:
        return not (self.options.optimizes("eliminate_deadend") and self.switches.allows(DEAD_CODE))

    def settle(self) -> None:
        """After changes: the protobuf catches up with the graph, and what was worked out before them is dropped."""
        self._drop("_cache", "kept", "plan")
        if "graph" in vars(self) and not self.graph.settle():
            self._drop("graph")

    def start_over(self) -> None:
        """For a model whose names may now stand for other values."""
        self._drop("_cache", "kept", "plan", "graph", "verifier", "names")
        self.revision += 1

    def _drop(self, *names: str) -> None:
        for stale in (vars(self).pop(name, None) for name in names):
            if isinstance(stale, Graph | Plan):
                stale.discard()

    def fork(self, switches: Switches, budget: Budget) -> "Context":
        """A copy for one attempt, which shares only what is known of constants and what the user has answered."""
        findings = Findings(warnings=list(self.findings.warnings), tally=copy(self.findings.tally))
        fork = replace(self, model=copy_of(self.model), switches=switches, budget=budget, findings=findings)
        fork.frozen, fork.declined = set(), set()
        fork.evaluator.memo = self.evaluator.memo
        return fork
