"""The rule engine: it matches patterns, keeps the worklist, and takes each rule's replacement to the gate."""

import heapq
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.gate.verdicts import Evidence
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import Switches
from onnxsim_guard.passes.engine.builder import Builder, Operand
from onnxsim_guard.passes.engine.commits import commit, note_declined
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.engine.manager import PassResult, Step
from onnxsim_guard.passes.engine.patterns import NODES, Bindings, Pattern
from onnxsim_guard.report import Decision

# What equals the root's first output, or what equals each of several values. None leaves the match alone.
Rewritten = Operand | Mapping[Value, Operand]

# One rewrite may lead to a few more of the same node, and never to an endless series.
_MOST_REWRITES_OF_A_NODE = 8
# Even a model of one node may become so many, when an op is replaced with its definition.
_LONGEST_BODY = 128


@dataclass(frozen=True)
class Rule:
    """`rewrite` takes a builder and then, by name, any of the pattern's names, and `node` for its root."""

    name: str
    # A pattern, or the ops of a single node. None for any node.
    pattern: Pattern | Collection[str] | None
    rewrite: Callable[..., Rewritten]
    wanted: Callable[[Options], bool] = lambda options: True
    since_opset: int = 0
    # Whether the values inside the pattern may have other readers, which then keep their nodes alive.
    shares: bool = False
    # The user asked for the loss, so the gate waives it, and the rule is never blamed for a difference.
    lossy: bool = False
    # A quick test of the root, for a rule that is tried on many nodes.
    when: Callable[[Node], object] | None = None

    @cached_property
    def glance(self) -> Callable[[Node], object] | None:
        return self.when or (self.pattern.may_match if isinstance(self.pattern, Pattern) else None)

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.rewrite).parameters)[1:]

    def is_for(self, op: str) -> bool:
        return self.pattern is None or op in (self.pattern.ops if isinstance(self.pattern, Pattern) else self.pattern)


def rule(
    pattern: str | Pattern | Collection[str] | None, **settings: Any
) -> Callable[[Callable[..., Rewritten]], Rule]:
    """Make a rule of a function, under the function's name."""
    parsed = Pattern(pattern) if isinstance(pattern, str) else pattern
    return lambda rewrite: Rule(rewrite.__name__, parsed, rewrite, **settings)


def unless_skipped(*onnxsim_passes: str) -> Callable[[Options], bool]:
    """For a rule that does the same work as these."""
    return lambda options: options.optimizes(*onnxsim_passes)


def folds(options: Options) -> bool:
    """For a rule that stores what was computed."""
    return Switches(options).folds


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
        waiting, rewrites_left = set(starts), _MOST_REWRITES_OF_A_NODE * (len(graph.nodes) + _LONGEST_BODY)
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
            self._by_op[op] = [rule for rule in self._rules if rule.is_for(op) and opset >= rule.since_opset]
        return self._by_op[op]

    def _rewrite(self, node: Node) -> list[Node] | None:
        """Returns the nodes that may match now and did not before, or None if the node stays."""
        context, graph = self._context, self._context.graph
        rules = [rule for rule in self._rules_for(node.op) if rule.glance is None or rule.glance(node)]
        is_live = rules and any(value.consumers or value.exported for value in node.outputs)
        for rule in rules if is_live and self._admits(node) else ():
            for replacement, op in () if (rule.name, node.name) in context.declined else self._proposals(rule, node):
                readers, first = [reader for old in replacement.values for reader in old.consumers], len(graph.nodes)
                verdict = commit(context, replacement, Evidence.WAIVED if rule.lossy else None)
                if not verdict.evidence:
                    context.declined.add((rule.name, node.name))
                    note_declined(context, replacement.matched, verdict, rule.name)
                    break
                self.counts[rule.name] += 1
                self.decisions |= {decision.node: decision for decision in op.decisions}
                freed = (value for value in graph.collect() if len(value.consumers) == 1)
                return [*graph.nodes[first:], *readers, *(reader for value in freed for reader in value.consumers)]
        return None

    def _proposals(self, rule: Rule, node: Node) -> Iterator[tuple[Replacement, Builder]]:
        graph, pattern = self._context.graph, rule.pattern
        matches: Iterable[Bindings] = (
            pattern.matches(graph, node) if isinstance(pattern, Pattern) else [{NODES: (node,)}]
        )
        for match in matches:
            inner, match["node"] = match[NODES][1:], node
            if inner and not (all(map(self._admits, inner)) and (rule.shares or _is_closed(match[NODES]))):
                continue
            op = Builder(self._context, node.scope, node.output.name)
            if (result := rule.rewrite(op, *[match[name] for name in rule.parameters])) is not None:
                replacement = op.replacing(
                    result if isinstance(result, Mapping) else {node.output: result}, match[NODES]
                )
                if not graph.changes_nothing(replacement):
                    yield replacement, op

    def _admits(self, node: Node) -> bool:
        return self._table.admits(self._context, node)


def _is_closed(nodes: Sequence[Node]) -> bool:
    """Whether only the root's results are needed outside."""
    inner = (value for node in nodes[1:] for value in node.outputs)
    return all(not value.exported and all(reader in nodes for reader in value.consumers) for value in inner)
