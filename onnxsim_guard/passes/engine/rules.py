"""A rule: a pattern, and a function that drafts what replaces a match. A mistake in either is an error at import."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import Switches
from onnxsim_guard.passes.engine.builder import Operand
from onnxsim_guard.passes.engine.patterns import NODES, Bindings, Pattern, RuleError, Search, known_ops


@dataclass(frozen=True)
class Refused:
    """Why a match stays as it is, for --explain."""

    why: str


# What equals the root's first result, or each of its results, or each of any values. None leaves the match alone.
Rewritten = Operand | list[str] | Mapping[Value, Operand] | Refused


@dataclass(frozen=True)
class Rule:
    """`rewrite` takes a builder, and then by name any of the pattern's names, and `node` for its root.

    A value that it takes as a float must be a finite constant of one element. A name that a spelling lacks gets the
    parameter's default, or None if its type allows that.
    """

    name: str
    # Or the ops of a single node. None for any node.
    pattern: Pattern | Search | Collection[str] | None
    rewrite: Callable[..., Rewritten]
    wanted: Callable[[Options], bool] = lambda options: True
    since_opset: int = 0
    # Whether the values inside the pattern may have other readers, which then keep their nodes alive.
    shares: bool = False
    # The user asked for the loss, so the gate waives it, and the rule is never blamed for a difference.
    lossy: bool = False
    # A quick test of the root, for a rule that is tried on many nodes.
    when: Callable[[Node], object] | None = None
    # The op that it fuses the match into.
    makes: str = ""

    def __post_init__(self) -> None:
        pattern, taken = self.pattern, [each for each in self._parameters if each.name != "node"]
        known_ops([*(self.ops or ()), *filter(None, [self.makes])])
        if isinstance(pattern, Search):
            known_ops(pattern.after)
            _, *found = get_args(get_args(inspect.signature(pattern.find).return_annotation)[0])
            if found != [each.annotation for each in taken]:
                raise RuleError(f"{self.name} does not take what its search finds")
            return
        for each in taken:
            if not isinstance(pattern, Pattern) or each.name not in pattern.names:
                raise RuleError(f"{self.name} takes {each.name}, which its pattern lacks")
            is_optional = each.default is not each.empty or type(None) in get_args(each.annotation)
            if each.name not in pattern.sure_names and not is_optional:
                raise RuleError(f"{self.name} needs {each.name}, which some spelling lacks")

    @cached_property
    def ops(self) -> Collection[str] | None:
        return self.pattern.ops if isinstance(self.pattern, Pattern | Search) else self.pattern

    @cached_property
    def glance(self) -> Callable[[Node], object] | None:
        return self.when or (self.pattern.may_match if isinstance(self.pattern, Pattern | Search) else None)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.rewrite).parameters.values())[1:]

    def matches(self, graph: Graph, node: Node) -> Iterator[tuple[Sequence[Node], list[Any]]]:
        """The nodes of each, the root first, and the arguments for `rewrite`."""
        for bound in self._bindings(graph, node):
            bound["node"] = node
            arguments = [_argument(graph, each, bound) for each in self._parameters]
            if not any(argument is math.nan for argument in arguments):
                yield bound[NODES], arguments

    def _bindings(self, graph: Graph, node: Node) -> Iterator[Bindings]:
        if isinstance(self.pattern, Pattern):
            yield from self.pattern.matches(graph, node.output)
        elif isinstance(self.pattern, Search):
            names = [NODES, *(each.name for each in self._parameters if each.name != "node")]
            found = (match for match in self.pattern.find(graph, node) if all(n.scope is node.scope for n in match[0]))
            yield from (dict(zip(names, match, strict=True)) for match in found)
        else:
            yield {NODES: (node,)}


def _argument(graph: Graph, parameter: inspect.Parameter, bound: Bindings) -> Any:
    found = bound.get(parameter.name, None if parameter.default is parameter.empty else parameter.default)
    if parameter.annotation is not float:
        return found
    number = graph.evaluator.scalar(found) if isinstance(found, Value) else found
    return float(number) if isinstance(number, int | float) and math.isfinite(number) else math.nan


def rule(pattern: str | Search | Collection[str] | None, **settings: Any) -> Callable[[Callable[..., Rewritten]], Rule]:
    """Make a rule of a function, under the function's name."""
    parsed = Pattern(pattern) if isinstance(pattern, str) else pattern
    return lambda rewrite: Rule(rewrite.__name__, parsed, rewrite, **settings)


def unless_skipped(*onnxsim_passes: str) -> Callable[[Options], bool]:
    """For a rule that does the same work as these."""
    return lambda options: options.optimizes(*onnxsim_passes)


def folds(options: Options) -> bool:
    """For a rule that stores what was computed."""
    return Switches(options).folds
