"""A pass whose rewrites are each checked, and undone where they are wrong."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from onnx import GraphProto

from onnxsim_guard.analysis.runtime import Kernels
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.dead_code import remove_dead_code
from onnxsim_guard.passes.manager import Pass, PassResult, Step
from onnxsim_guard.report import Undone
from onnxsim_guard.verify.rewrites.blame import Judge, Judged
from onnxsim_guard.verify.rewrites.matching import Match, Side
from onnxsim_guard.verify.rewrites.regions import Cutter
from onnxsim_guard.verify.rewrites.sizes import SizePicker
from onnxsim_guard.verify.rewrites.trials import Laboratory, Outcome
from onnxsim_guard.verify.rewrites.undo import undo

# Names the part of a pass that made a wrong rewrite, or returns "".
Detective = Callable[[Context, Judged, Cutter], str]

# Verdicts are remembered, so a session serves only the sizes and seeds of one region, and its near twins.
_SESSIONS_KEPT = 32
# One for each attempt, for as long as its symbols live.
_laboratories: WeakKeyDictionary[Symbols, Laboratory] = WeakKeyDictionary()


class Checked:
    def __init__(
        self,
        pass_: Pass,
        *,
        is_exempt: Callable[[Context], bool] = lambda context: False,
        detective: Detective = lambda context, wrong, cutter: "",
    ) -> None:
        self.name, self._pass, self._is_exempt, self._detective = pass_.name, pass_, is_exempt, detective

    def steps(self, options: Options) -> Iterator[Step]:
        return self._pass.steps(options)

    def __call__(self, context: Context) -> PassResult:
        if not context.options.check_rewrites or self._is_exempt(context):
            return self._pass(context)
        analysis, before = context.analysis, context.pristine
        graphs = list(analysis.graphs)
        result = self._pass(context)
        if not result.modified:
            return result
        remove_dead_code(context)
        # The copy's graphs, in the analysis's order.
        copies = dict(zip(map(id, graphs), _in_running_order(before.graph), strict=True))
        facts = {id(copy): context.symbols.facts for copy in copies.values()}
        facts |= {id(copies[id(node.graph)]): node.facts for node in analysis.nodes}
        match = Match(Side(before), Side(context.model), context.weights)
        cutter = Cutter(match, analysis.values)
        outcomes, wrongs = Judge(cutter, _laboratory(context), facts).verdicts()
        undone = [self._account_for(context, wrong, cutter, result.rules) for wrong in wrongs]
        tally = context.findings.rewrites
        context.findings.rewrites = replace(
            tally,
            checked=tally.checked + outcomes.total() - outcomes[Outcome.NOT_RUN] + len(wrongs),
            by_shape_only=tally.by_shape_only + outcomes[Outcome.SAME_SHAPE],
            not_run=tally.not_run + outcomes[Outcome.NOT_RUN],
            undone=(*tally.undone, *undone),
        )
        if not wrongs:
            return result
        undo(match, wrongs)
        remove_dead_code(context)
        restored = {name for entry in undone for name in entry.nodes}
        decisions = [decision for decision in result.decisions if decision.node not in restored]
        return PassResult(True, decisions, f"{result.summary}; {len(wrongs)} undone")

    def _account_for(self, context: Context, wrong: Judged, cutter: Cutter, rules: Mapping[str, str]) -> Undone:
        """The region's last node is frozen, so that the pass does not make the same rewrite again."""
        shared = cutter.match.shared
        nodes = [node.name for node in wrong.region.before.nodes if shared.isdisjoint(filter(None, node.output))]
        nodes = nodes or [user.name for user, _ in wrong.claim.uses]
        context.frozen.add(nodes[-1])
        suspects = {rules[name] for name in nodes if name in rules}
        culprit = suspects.pop() if len(suspects) == 1 else self._detective(context, wrong, cutter)
        return Undone(tuple(nodes), wrong.verdict.description, culprit or self.name)


def _laboratory(context: Context) -> Laboratory:
    if (laboratory := _laboratories.get(context.symbols)) is None:
        kernels = Kernels(context.model, context.weights, sessions_kept=_SESSIONS_KEPT)
        names = [*context.symbols.named, *context.symbols.made_up]
        laboratory = _laboratories[context.symbols] = Laboratory(kernels, context.weights, SizePicker(names))
    return laboratory


def _in_running_order(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in scopes.bodies(node) if node.attribute else ():
            yield from _in_running_order(body)
