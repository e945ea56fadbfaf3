"""Running a table of rewrite rules over a graph."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.options import Options
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import UNCHANGED, PassResult, Step
from onnxsim_guard.report import Decision


class Editor:
    """What the rules of one table share during one walk over the nodes."""

    def __init__(self, context: Context) -> None:
        self.context, self.analysis, self.options = context, context.analysis, context.options
        self.build = context.builder()
        # By the node that each is about, so that a later rule can replace an earlier one's.
        self.decisions: dict[Node, Decision] = {}

    def nodes(self) -> Iterator[Node]:
        """The nodes that the rules are tried on, in running order."""
        return iter(self.analysis.nodes)

    def finish(self) -> None:
        self.build.splice()


E = TypeVar("E", bound=Editor)
M = TypeVar("M")


@dataclass(frozen=True)
class Rule(Generic[E, M]):
    """A node matches by its op. `check` returns what `rewrite` needs, or None to leave the node alone."""

    name: str
    ops: Collection[str]
    check: Callable[[E, Node], M | None]
    rewrite: Callable[[E, Node, M], object]
    wanted: Callable[[Options], bool] = lambda options: True
    # The user asked for the loss, so the rule is never blamed for a difference.
    lossy: bool = False


@dataclass(frozen=True)
class Rewrite(Generic[E]):
    """The first rule whose check passes rewrites the node. The table can be skipped whole, or rule by rule."""

    name: str
    rules: Sequence[Rule[E, Any]]
    editor: Callable[[Context], E]
    wanted: Callable[[Options], bool]

    def __call__(self, context: Context) -> PassResult:
        options, switches = context.options, context.switches
        by_op: dict[str, list[Rule[E, Any]]] = {}
        for rule in self.rules if self.wanted(options) and switches.allows(self.name) else ():
            for op in rule.ops if rule.wanted(options) and switches.allows(rule.name) else ():
                by_op.setdefault(op, []).append(rule)
        if not by_op:
            return UNCHANGED
        editor, applied = self.editor(context), list[tuple[str, str]]()
        for node in editor.nodes():
            for rule in () if context.frozen and node.name in context.frozen else by_op.get(node.op, ()):
                if (match := rule.check(editor, node)) is not None:
                    applied.append((node.name, rule.name))
                    rule.rewrite(editor, node, match)
                    break
        if not applied:
            return UNCHANGED
        editor.finish()
        summary = ", ".join(f"{count} {name}" for name, count in Counter(rule for _, rule in applied).items())
        return PassResult(True, list(editor.decisions.values()), summary, dict(applied))

    def steps(self, options: Options) -> Iterator[Step]:
        yield Step(self.name, is_suspect=False)
        for rule in self.rules:
            yield Step(rule.name, self.wanted(options) and rule.wanted(options) and not rule.lossy)
