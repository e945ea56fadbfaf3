"""The target that --for, --without and --max-rank make together, and its objections to a node."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.legality.bans import Bans
from onnxsim_guard.options import Options
from onnxsim_guard.options.targets import PROFILES


class Objection(NamedTuple):
    # A tool, or a flag.
    by: str
    form: str

    @property
    def is_binding(self) -> bool:
        """A flag's is. What a tool lacks may stay, with a warning."""
        return self.by not in PROFILES


class Limits:
    def __init__(self, options: Options) -> None:
        self._options, self.bans = options, Bans(options)

    def __bool__(self) -> bool:
        return bool(self._options.target or self.bans)

    def objections(self, graph: Graph, node: Node) -> list[Objection]:
        return [*(Objection(*each) for each in self.bans.broken_by(graph, node)), *self._of_tools(graph, node)]

    def are_broken_by(self, graph: Graph, replacement: Replacement) -> bool:
        """Whether the new nodes meet an objection that the old ones do not."""
        if not self:
            return False
        new = {each for node in graph.preview(replacement) for each in self.objections(graph, node)}
        old = (node for node in (*replacement.matched, *replacement.producers) if new)
        return bool(new.difference(each for node in old for each in self.objections(graph, node)))

    def _of_tools(self, graph: Graph, node: Node) -> Iterator[Objection]:
        """Constant nodes are for the policy, which folds those that a tool does not take."""
        for tool in () if node.constant else self._options.target:
            if node.op in PROFILES[tool].lacks:
                yield Objection(tool, node.op)
