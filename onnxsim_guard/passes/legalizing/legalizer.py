"""The one legalizer: a target says which nodes it takes, and the lowerings rewrite the others until it takes all.

A rewrite for --for, --without or --max-rank that leads to a node with no way on is taken back, and the next is tried.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Protocol

from onnxsim_guard.gate.verdicts import Ruling
from onnxsim_guard.ir import scopes
from onnxsim_guard.legality.limits import Objection
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import (
    UNCHANGED,
    Context,
    Evidence,
    Node,
    PassResult,
    Replacement,
    Rule,
    RuleSet,
    commit,
    manager,
)
from onnxsim_guard.passes.engine.commits import Overhaul
from onnxsim_guard.passes.engine.manager import Fixpoint, Pass, Step
from onnxsim_guard.passes.lowerings import LOWERINGS
from onnxsim_guard.policy.accounts import projected_size
from onnxsim_guard.policy.unrolling import MOST_NODES
from onnxsim_guard.report import IllegalNode
from onnxsim_guard.storage.weights import stored_bytes

_LOWERING = RuleSet("rewrite_for_target", LOWERINGS, wanted=lambda options: True, most_new_nodes=MOST_NODES)
# Each try rules out the last rewrite of every chain that got stuck.
_MOST_TRIES = 12


class Target(Protocol):
    def takes(self, node: Node) -> bool: ...


def lowering_for(target: Target) -> RuleSet:
    def commits(context: Context, rule: Rule, node: Node, replacement: Replacement) -> Ruling:
        return commit(context, replace(replacement, is_lowering=True))

    return replace(
        _LOWERING,
        admits=lambda context, node: True,
        wants=lambda nodes: not all(map(target.takes, nodes)),
        commits=commits,
    )


def lowering_steps(options: Options) -> Iterator[Step]:
    """A rule can be skipped by name. None is left out in search of a fault, since the target needs it."""
    return (replace(step, is_suspect=False) for step in _LOWERING.steps(options))


class _Hop(NamedTuple):
    """One rewrite on the way from a node of the model to what takes its place."""

    origin: str
    rule: str
    op: str


class _Try:
    """One try at rewriting all that the limits object to."""

    def __init__(self, context: Context, dead_ends: set[_Hop]) -> None:
        self._context, self._dead_ends = context, dead_ends
        # For each new node, by its name: the rewrites that led to it, and the objections that the last one was to meet.
        self._chains: dict[str, tuple[tuple[_Hop, ...], list[Objection]]] = {}
        self._size, self.added = projected_size(context.graph, context.plan.costs), 0

    def takes(self, node: Node) -> bool:
        return not self._objections(node)

    def commits(self, context: Context, rule: Rule, node: Node, replacement: Replacement) -> Ruling | None:
        matched = sorted(replacement.matched, key=lambda each: each.order)
        chain = max((self._chains[each.name][0] for each in matched if each.name in self._chains), key=len, default=())
        hop = _Hop(chain[0].origin if chain else node.name, rule.name, node.op)
        added = _bytes_added(replacement)
        if hop in chain or hop in self._dead_ends or not self._affords(added):
            return None
        cured = [(each, objection) for each in matched for objection in self._objections(each)]
        originals = [
            IllegalNode(each.name, each.op, why.by, why.form, rule.name) for each, why in cured if each.name not in self._chains
        ]
        lowering = replace(replacement, is_lowering=True, assumes_finite=True)
        if (ruling := commit(context, lowering, Evidence.WAIVED if rule.lossy else None)).evidence:
            made = (*chain, hop), [objection for _, objection in cured]
            self._chains |= {proto.name: made for proto, _ in replacement.nodes}
            self.added += added
            context.findings.legalized += originals
        return ruling

    def stuck(self) -> set[_Hop]:
        """The rewrites whose results are illegal, and no nearer to the target than what they replaced."""
        made = ((node, *self._chains[node.name]) for node in self._context.graph.nodes if node.name in self._chains)
        return {
            chain[-1] for node, chain, met in made if (left := self._objections(node)) and not _is_better(left, met)
        }

    def _objections(self, node: Node) -> list[Objection]:
        return self._context.limits.objections(self._context.graph, node)

    def _affords(self, added: int) -> bool:
        """Legalizing may add as much as folding may."""
        budget, total = self._context.budget, self.added + added
        return added <= 0 or (total <= budget.max_growth and budget.fits_max_size(self._size, total))


def _is_better(left: list[Objection], before: list[Objection]) -> bool:
    """With several tools, it is better to suit one more."""
    frees_a_flag = any(each.is_binding for each in before) and not any(each.is_binding for each in left)
    return frees_a_flag or {each.by for each in left} < {each.by for each in before}


def _bytes_added(replacement: Replacement) -> int:
    going = replacement.matched
    read = {name for proto, _ in replacement.nodes for name in proto.input}
    constants = {value for node in going for value in node.reads if value.tensor is not None and value.name not in read}
    freed = sum(value.nbytes for value in constants if going.issuperset(value.consumers))
    stored = sum(stored_bytes(tensor) for tensor, _ in replacement.tensors)
    return (
        stored
        - freed
        + sum(proto.ByteSize() for proto, _ in replacement.nodes)
        - sum(node.proto.ByteSize() for node in going)
    )


class Legalize:
    name = "legalize"

    def __init__(self, tidy: Pass) -> None:
        """`tidy` folds what the rules draft from constants and sizes."""
        self._tidy = tidy

    def __call__(self, context: Context) -> PassResult:
        limits = context.limits
        if not limits or not any(limits.objections(context.graph, node) for node in context.graph.nodes):
            return UNCHANGED
        first, dead_ends = context.revision, set[_Hop]()
        restore = _Checkpoint(context).restore
        for tries_left in reversed(range(_MOST_TRIES)):
            attempt = _Try(context, dead_ends)
            rules = replace(lowering_for(attempt), admits=_LOWERING.admits, commits=attempt.commits)
            manager.run(Fixpoint("legalizing", rules, tidy=self._tidy), context)
            if not tries_left or not (stuck := attempt.stuck()):
                break
            dead_ends |= stuck
            restore()
        context.budget = context.budget.with_ordered(attempt.added)
        return PassResult(context.revision != first, summary=f"{len(context.findings.legalized)} nodes rewritten")

    def steps(self, options: Options) -> Iterator[Step]:
        return lowering_steps(options)


class _Checkpoint:
    def __init__(self, context: Context) -> None:
        self._context, self._model = context, scopes.copy_of(context.model)
        self._state = _copies({"declined": context.declined, "budget": context.budget})
        self._findings = _copies(vars(context.findings))

    def restore(self) -> None:
        commit(self._context, Overhaul(self._model), Evidence.EXACT)
        vars(self._context).update(_copies(self._state))
        vars(self._context.findings).update(_copies(self._findings))


def _copies(fields: dict[str, object]) -> dict[str, object]:
    return {name: copy(field) for name, field in fields.items()}
