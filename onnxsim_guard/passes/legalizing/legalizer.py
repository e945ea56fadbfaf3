"""The one legalizer: a target says which nodes it takes, and the lowerings rewrite the others until it takes all.

A rewrite for --for, --without or --max-rank that leads to a node with no way on is taken back, and the next is tried.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxsim_guard.gate.verdicts import Ruling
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
from onnxsim_guard.passes.engine.manager import Fixpoint, Pass, Step
from onnxsim_guard.passes.legalizing.checkpoint import Checkpoint
from onnxsim_guard.policy.accounts import projected_size
from onnxsim_guard.policy.unrolling import MOST_NODES
from onnxsim_guard.report import IllegalNode
from onnxsim_guard.storage.weights import stored_bytes

# Each try rules out the last rewrite of every chain that got stuck.
_MOST_TRIES = 12


def _rule_sets() -> list[RuleSet]:
    # Most runs have no target, and need not wait for these to load.
    from onnxsim_guard.passes.lowerings import FIRST_LOWERINGS, LOWERINGS

    in_turn = (FIRST_LOWERINGS, LOWERINGS)
    return [RuleSet("rewrite_for_target", rules, lambda options: True, most_new_nodes=MOST_NODES) for rules in in_turn]


def lowering_steps(options: Options) -> Iterator[Step]:
    """A rule can be skipped by name. None is left out in search of a fault, since the target needs it."""
    return (replace(step, is_suspect=False) for rules in _rule_sets() for step in rules.steps(options))


class _Hop(NamedTuple):
    """One rewrite on the way from a node of the model to what takes its place."""

    origin: str
    rule: str
    op: str


class Lowering:
    """Rewrites the nodes that a target does not take, and their successors. A chain repeats few hops, so it ends."""

    # A Reshape is rid of its zeros one axis at a time.
    _most_repeats = 8

    def __init__(self, takes: Callable[[Node], bool]) -> None:
        self._takes = takes
        # For each new node, by its name: the rewrites that led to it.
        self._chains: dict[str, tuple[_Hop, ...]] = {}

    def passes(self) -> list[RuleSet]:
        return [replace(rules, admits=self._admits, wants=self._wants, commits=self._commits) for rules in _rule_sets()]

    def _wants(self, match: Sequence[Node]) -> bool:
        return not all(map(self._takes, match))

    def _admits(self, context: Context, node: Node) -> bool:
        """No node can stay behind at another opset, whatever --never-fold says."""
        return True

    def _commits(self, context: Context, rule: Rule, node: Node, replacement: Replacement) -> Ruling | None:
        chain = self._chains.get(node.name, ())
        hop = _Hop(chain[0].origin if chain else node.name, rule.name, node.op)
        ruling = (
            None
            if chain.count(hop) >= self._most_repeats
            else self._make(context, rule, hop, replace(replacement, is_lowering=True))
        )
        if ruling and ruling.evidence:
            self._chains |= {proto.name: (*chain, hop) for proto, _ in replacement.nodes}
        return ruling

    def _make(self, context: Context, rule: Rule, hop: _Hop, replacement: Replacement) -> Ruling | None:
        return commit(context, replacement)


class _Try(Lowering):
    """One try at rewriting all that the limits object to."""

    _most_repeats = 1

    def __init__(self, context: Context, dead_ends: set[_Hop]) -> None:
        super().__init__(lambda node: not self._objections(node))
        self._context, self._dead_ends = context, dead_ends
        # The objections that each hop was to meet.
        self._met: dict[_Hop, list[Objection]] = {}
        self._size, self.added = projected_size(context.graph, context.plan.costs), 0
        self.outgrew_budget = False

    def stuck(self) -> set[_Hop]:
        """The rewrites whose results are illegal, and no nearer to the target than what they replaced."""
        made = ((node, self._chains[node.name][-1]) for node in self._context.graph.nodes if node.name in self._chains)
        return {hop for node, hop in made if (left := self._objections(node)) and not _is_better(left, self._met[hop])}

    def _admits(self, context: Context, node: Node) -> bool:
        return not context.overrides.forbids(node)

    def _make(self, context: Context, rule: Rule, hop: _Hop, replacement: Replacement) -> Ruling | None:
        if hop in self._dead_ends or self._leads_back(hop, replacement):
            return None
        if not self._affords(added := _bytes_added(replacement)):
            self.outgrew_budget = True
            return None
        matched = sorted(replacement.matched, key=lambda node: node.order)
        cured = [(node, objection) for node in matched for objection in self._objections(node)]
        originals = [
            IllegalNode(n.name, n.op, why.by, why.form, rule.name) for n, why in cured if n.name not in self._chains
        ]
        ruling = commit(context, replace(replacement, assumes_finite=True), Evidence.WAIVED if rule.lossy else None)
        if ruling.evidence:
            self._met[hop] = [objection for _, objection in cured]
            self.added += added
            context.findings.legalized += originals
        return ruling

    def _leads_back(self, hop: _Hop, replacement: Replacement) -> bool:
        """To another op of its chain that is illegal in any form."""
        earlier = (each for node in replacement.producers for each in self._chains.get(node.name, ()))
        outlawed = {each.op for each in earlier if any(why.form == each.op for why in self._met[each])} - {hop.op}
        return any(proto.op_type in outlawed for proto, _ in replacement.nodes)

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

    def __init__(self, tidy: Pass, wanted: Callable[[Options], bool] = lambda options: True) -> None:
        """`tidy` folds what the rules draft from constants and sizes."""
        self._tidy, self._wanted = tidy, wanted

    def __call__(self, context: Context) -> PassResult:
        nodes = context.graph.nodes if context.limits and self._wanted(context.options) else ()
        if not any(context.limits.objections(context.graph, node) for node in nodes):
            return UNCHANGED
        first, dead_ends, outgrew_budget = context.revision, set[_Hop](), False
        restore = Checkpoint(context).restore
        for tries_left in reversed(range(_MOST_TRIES)):
            attempt = _Try(context, dead_ends)
            manager.run(Fixpoint("legalizing", *attempt.passes(), tidy=self._tidy), context)
            outgrew_budget |= attempt.outgrew_budget
            if not tries_left or not (stuck := attempt.stuck()):
                break
            dead_ends |= stuck
            restore()
        context.budget = context.budget.with_ordered(attempt.added)
        context.findings.outgrew_budget |= outgrew_budget
        return PassResult(context.revision != first, summary=f"{len(context.findings.legalized)} nodes rewritten")

    def steps(self, options: Options) -> Iterator[Step]:
        return lowering_steps(options)
