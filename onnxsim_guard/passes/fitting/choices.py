"""Finding the constants that the next tool would store at full size, and rewriting all their readers."""

from collections.abc import Callable, Collection

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Builder, Context, Node, Operand, Rewritten, Rule, RuleSet, Value
from onnxsim_guard.passes.fitting import forms
from onnxsim_guard.passes.fitting.forms import Chain, Use
from onnxsim_guard.passes.fitting.repeats import core_of
from onnxsim_guard.policy.fit import refolded
from onnxsim_guard.report import NOTICEABLE_BYTES, Action, Decision, Reason

# A form must store no more than this share of what it replaces.
_LARGEST_SHARE = 1 / 2

FORMS: dict[str, tuple[Collection[str], Callable[[Use], Chain | None]]] = {
    "gather_core": ({"GatherElements"}, forms.gather_core),
    "add_in_turn": ({"Add", "Sub"}, forms.add_in_turn),
    "broadcast_period": (forms.ARITHMETIC, forms.broadcast_period),
    "broadcast_core": (forms.ARITHMETIC, forms.broadcast_core),
}


class Fitting:
    """A constant is only saved if no reader needs it, so the forms are chosen for all its readers at once."""

    def __init__(self, context: Context) -> None:
        self.context, self.analysis, self.options = context, context.graph, context.options
        self.chosen: dict[Node, tuple[str, Chain, Value]] = {}
        self._spent = 0
        broadcasts = self.analysis.inference.opset >= ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS
        for value in self._costly() if broadcasts and not context.plan.defers_target else ():
            readers = [node for node in value.consumers if not node.constant]
            if readers and not value.exported and all(map(self._may_rewrite, readers)):
                self._choose(value, readers)

    def _costly(self) -> list[Value]:
        """The results of the nodes that the tool refuses or folds again, and the constants computed from them."""
        plan, is_named = self.context.plan, self.context.overrides.given
        stored = {*plan.misfits, *refolded(self.options.next_tool, plan.costs.kept)}
        costly: dict[Value, None] = {}
        named: set[Value] = set()
        for node in filter(lambda node: node.constant, self.analysis.nodes):
            if is_named(node) or not named.isdisjoint(node.sources):
                named.update(node.outputs)
            elif node in stored or any(value in costly for value in node.sources):
                costly.update(dict.fromkeys(node.outputs))
        return [value for value in costly if value.nbytes >= NOTICEABLE_BYTES]

    def _may_rewrite(self, node: Node) -> bool:
        is_declined = any((name, node.name) in self.context.declined for name in FORMS)
        is_free = not is_declined and not self.context.overrides.given(node)
        return is_free and any(node.op in matched for matched, _ in FORMS.values())

    def _choose(self, value: Value, readers: list[Node]) -> None:
        if (core := core_of(self.analysis.evaluator, value)) is None:
            return
        chosen = {}
        for node in readers:
            use = Use(node, value, core, self.options.next_tool, self.analysis.evaluator)
            allowed = (name for name in FORMS if node.op in FORMS[name][0] and self.context.switches.allows(name))
            chains = [(name, chain, value) for name in allowed if (chain := FORMS[name][1](use))]
            if not chains:
                return
            chosen[node] = min(chains, key=lambda entry: _stored_bytes([entry[1]]))
        size = _stored_bytes([chain for _, chain, _ in chosen.values()])
        if size <= value.nbytes * _LARGEST_SHARE and self._afford(value, size):
            self.chosen |= chosen

    def _afford(self, value: Value, size: int) -> bool:
        """In place of a fold that the tool demands, a form is only a saving. Otherwise it comes out of the budget."""
        context, plan = self.context, self.context.plan
        if value.producer is None or value.producer not in plan.costs.kept:
            context.budget = context.budget.with_ordered(size)
            return True
        added = size - (value.nbytes - plan.costs.cost_of([value.producer]).added)
        if fits := plan.budget.fits(plan.size + self._spent, added):
            self._spent += max(added, 0)
            # The form takes over the operands that were about to be folded for the tool.
            demanded = (
                each for each in value.producer.sources if each.producer and each.producer not in plan.costs.kept
            )
            context.budget = context.budget.with_ordered(min(size, sum(each.nbytes for each in demanded)))
        return fits


def _stored_bytes(chains: list[Chain]) -> int:
    """Equal constants are merged afterwards, and so count once."""
    constants = (link.constant for chain in chains for link in chain.links if link.constant is not None)
    return sum({(array.shape, hash(array.tobytes())): array.nbytes for array in constants}.values())


def _rule(name: str) -> Rule:
    def rewrite(op: Builder, node: Node) -> Rewritten:
        choice = op.context.cached(Fitting).chosen.get(node)
        if choice is None or choice[0] != name:
            return None
        _, (current, links), value = choice
        for link in links:
            operands: list[Operand] = [current]
            if link.constant is not None:
                operands.insert(0 if link.constant_first else 1, np.array(link.constant, order="C"))
            current = op.node(link.op, *operands, **(link.attributes or {}))
        if origin := value.producer:
            detail = (
                f"{node.name} became {', '.join(link.op for link in links)}, so that the next tool need not store it"
            )
            op.decisions.append(Decision(origin.name, origin.op, Action.REWRITTEN, Reason.TARGET, value.nbytes, detail))
        return current

    return Rule(name, FORMS[name][0], rewrite)


fit_target = RuleSet(
    "fit_target",
    list(map(_rule, FORMS)),
    wanted=lambda options: bool(options.target) and options.optimizes("eliminate_deadend"),
    starts=lambda context: context.cached(Fitting).chosen,
)
