"""The rule engine: it matches patterns, keeps the worklist, and takes each rule's replacement to the gate."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.gate.verdicts import Evidence, Ruling
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine.builder import Builder
from onnxsim_guard.passes.engine.commits import commit
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.engine.manager import PassResult, Step
from onnxsim_guard.passes.engine.rules import Refused, Rule
from onnxsim_guard.report import Decision, Unfused

# One rewrite may lead to a few more of the same node, and never to an endless series.
_MOST_REWRITES_OF_A_NODE = 8


def computes_at_run_time(context: Context, node: Node) -> bool:
    """Constant nodes are for the policy, and bodies for --include-subgraph."""
    is_in_reach = not node.depth or context.options.include_subgraph
    return is_in_reach and node.has_input(0) and not node.constant and not context.overrides.forbids(node)


def may_be_rearranged(context: Context, node: Node) -> bool:
    """Runtimes fuse a node with the DequantizeLinear before it and the QuantizeLinear after it, so it stays."""
    if not computes_at_run_time(context, node) or node.name in context.frozen or node.disputed:
        return False
    before = (value.producer for value in node.reads if value.producer)
    after = (reader for value in node.outputs for reader in value.consumers)
    return not any(other.proto.op_type == "DequantizeLinear" for other in before) and not any(
        other.proto.op_type == "QuantizeLinear" for other in after
    )


def _is_not_forbidden(context: Context, node: Node) -> bool:
    return not context.overrides.forbids(node)


def _commit(context: Context, rule: Rule, node: Node, replacement: Replacement) -> Ruling | None:
    return commit(context, replacement, Evidence.WAIVED if rule.lossy else None)


@dataclass(frozen=True)
class RuleSet:
    """A pass. The first rule that the gate lets through rewrites a node. It can be skipped whole, or rule by rule."""

    name: str
    rules: Sequence[Rule]
    wanted: Callable[[Options], bool] = lambda options: options.perform_optimization
    # Whether a node may be part of a match.
    admits: Callable[[Context, Node], bool] = _is_not_forbidden
    # The nodes to try first. The neighbours of each rewrite follow.
    starts: Callable[[Context], Iterable[Node]] = lambda context: context.graph.nodes
    # Whether a match, given by its nodes, is to be rewritten at all.
    wants: Callable[[Sequence[Node]], bool] = lambda nodes: True
    # Takes a rule's replacement of a node to the gate. None passes it over.
    commits: Callable[[Context, Rule, Node, Replacement], Ruling | None] = _commit
    # Even a model of one node may become so many.
    most_new_nodes: int = 128

    def __call__(self, context: Context) -> PassResult:
        options, switches = context.options, context.switches
        is_on = self.wanted(options) and switches.allows(self.name)
        rules = [rule for rule in self.rules if is_on and rule.wanted(options) and switches.allows(rule.name)]
        walk = _Walk(context, self, rules)
        if rules:
            walk.run()
        summary = ", ".join(f"{count} {name}" for name, count in walk.counts.items())
        return PassResult(bool(walk.counts), list(walk.decisions.values()), summary)

    def steps(self, options: Options) -> Iterator[Step]:
        yield Step(self.name, is_suspect=False)
        for rule in self.rules:
            yield Step(rule.name, self.wanted(options) and rule.wanted(options) and not rule.lossy)


class _Walk:
    def __init__(self, context: Context, table: RuleSet, rules: list[Rule]) -> None:
        self._context, self._table, self._rules = context, table, rules
        self._by_op: dict[str, list[Rule]] = {}
        self.counts: Counter[str] = Counter()
        # By the node that each is about, so that a later one can replace an earlier.
        self.decisions: dict[str, Decision] = {}

    def run(self) -> None:
        graph, serials = self._context.graph, itertools.count()
        starts = list(self._table.starts(self._context))
        ops = set(filter(self._rules_for, {node.op for node in starts}))
        starts = [node for node in starts if node.op in ops]
        worklist = sorted([(node.order, next(serials), node) for node in starts])
        waiting, rewrites_left = set(starts), _MOST_REWRITES_OF_A_NODE * (len(graph.nodes) + self._table.most_new_nodes)
        while worklist:
            node = heapq.heappop(worklist)[2]
            waiting.remove(node)
            graph.update(until=node.order)
            if node.is_removed or (neighbours := self._rewrite(node)) is None:
                continue
            if not (rewrites_left := rewrites_left - 1):
                self._context.findings.warn_of_bound(self._table.name)
                return
            for other in neighbours:
                if other not in waiting and self._rules_for(other.op):
                    waiting.add(other)
                    heapq.heappush(worklist, (other.order, next(serials), other))

    def _rules_for(self, op: str) -> list[Rule]:
        if op not in self._by_op:
            opset = self._context.graph.inference.opset
            self._by_op[op] = [
                rule for rule in self._rules if (rule.ops is None or op in rule.ops) and opset >= rule.since_opset
            ]
        return self._by_op[op]

    def _rewrite(self, node: Node) -> list[Node] | None:
        """Returns the nodes that may match now and did not before, or None if the node stays."""
        context, graph = self._context, self._context.graph
        rules = [rule for rule in self._rules_for(node.op) if rule.glance is None or rule.glance(node)]
        is_live = rules and any(value.consumers or value.exported for value in node.outputs)
        for rule in rules if is_live and self._table.admits(context, node) else ():
            for replacement, op in () if (rule.name, node.name) in context.declined else self._proposals(rule, node):
                readers, first = [reader for old in replacement.values for reader in old.consumers], len(graph.nodes)
                if (verdict := self._table.commits(context, rule, node, replacement)) is None:
                    continue
                if not verdict.evidence:
                    context.declined.add((rule.name, node.name))
                    context.findings.tally.decline(replacement.matched, verdict, rule.name)
                    break
                self.counts[rule.name] += 1
                self.decisions |= {decision.node: decision for decision in op.decisions}
                freed = (value for value in graph.collect() if len(value.consumers) == 1)
                return [*graph.nodes[first:], *readers, *(reader for value in freed for reader in value.consumers)]
        return None

    def _proposals(self, rule: Rule, node: Node) -> Iterator[tuple[Replacement, Builder]]:
        context, refusal = self._context, None
        for nodes, arguments in rule.matches(context.graph, node):
            admitted = all(self._table.admits(context, inner) for inner in nodes[1:])
            if not admitted or not (rule.shares or _is_closed(nodes)) or not self._table.wants(nodes):
                continue
            op = Builder(context, node.scope, node.output.name)
            if isinstance(result := rule.rewrite(op, *arguments), Refused):
                refusal = refusal or Unfused(node.name, node.op, rule.makes, result.why)
            elif result is not None:
                if not isinstance(result, Mapping):
                    result = dict(zip(node.outputs, result if isinstance(result, list) else [result], strict=False))
                if not context.graph.changes_nothing(replacement := op.replacing(result, nodes)):
                    yield replacement, op
        if refusal and rule.makes:
            context.findings.unfused[node.name] = refusal


def _is_closed(nodes: Sequence[Node]) -> bool:
    """Whether only the root's results are needed outside."""
    inner = (value for node in nodes[1:] for value in node.outputs)
    return all(not value.exported and all(reader in nodes for reader in value.consumers) for value in inner)
