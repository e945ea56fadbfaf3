"""The target that --for, --without and --max-rank make together, and its objections to a node."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.legality.bans import Bans
from onnxsim_guard.legality.features import DEFAULTS_LEFT_OUT, DEFAULTS_WRITTEN, HIGH_RANKS, features_of, rank_feature
from onnxsim_guard.legality.quirks import QUIRKS
from onnxsim_guard.options import Options
from onnxsim_guard.options.support import EVERY_OP, has_form
from onnxsim_guard.options.targets import PROFILES


class Objection(NamedTuple):
    # A tool, or a flag.
    by: str
    form: str
    is_of_spelling: bool = False

    @property
    def is_binding(self) -> bool:
        """A flag's is. What a tool lacks may stay, with a warning."""
        return self.by not in PROFILES


class Limits:
    def __init__(self, options: Options) -> None:
        self._options, self.bans = options, Bans(options)

    def __bool__(self) -> bool:
        return self._options.has_limits

    @cached_property
    def max_rank(self) -> int | None:
        """The most axes that every node may have."""
        refused = [form for each in self._options.next_tool.supports for form in each.refuses.get(EVERY_OP, ())]
        bounds = [rank - 1 for rank in HIGH_RANKS if [rank_feature(rank)] in refused]
        bounds += [HIGH_RANKS[0] - 1] * self.keeps_batch  # The batch is then never needed to make room.
        return min(filter(None, (self.bans.max_rank, *bounds)), default=None)

    @property
    def keeps_batch(self) -> bool:
        """Whether a leading axis of size 1 is worth more nodes."""
        return self._options.next_tool.strips_batch

    def objections(self, graph: Graph, node: Node) -> list[Objection]:
        banned = (Objection(*each) for each in self.bans.broken_by(graph, node))
        return [*banned, *dict.fromkeys(self._of_tools(graph, node))]

    def object_to_form_only(self, graph: Graph, node: Node) -> bool:
        """Whether the same op may be legal on the same types and ranks, if it is spelt otherwise."""
        return not any(each.is_binding or each.form == node.op for each in self.objections(graph, node))

    def are_broken_by(self, graph: Graph, replacement: Replacement) -> bool:
        """Whether the new nodes, or their readers, meet an objection that the old ones do not."""
        if not self:
            return False
        new = {each for node in graph.preview(replacement) for each in self.objections(graph, node)}
        old = (node for node in (*replacement.matched, *replacement.producers, *replacement.plain_readers) if new)
        return bool(new.difference(each for node in old for each in self.objections(graph, node)))

    def are_eased_by(self, graph: Graph, node: Node, dtypes: Mapping[Value, int]) -> bool:
        """Whether the node would meet fewer objections if these of its values had these element types."""

        def twin(wanted: Mapping[Value, int]) -> Node:
            twins = {value: replace(value, type=value.type._replace(dtype=dtype)) for value, dtype in wanted.items()}
            inputs = [value and twins.get(value, value) for value in node.inputs]
            reads, outputs = ([twins.get(value, value) for value in values] for values in (node.reads, node.outputs))
            return replace(node, inputs=inputs, reads=reads, outputs=outputs)

        if set(dtypes.values()) != {TensorProto.FLOAT}:  # In any other type, a tool's silence may only be untried.
            return len([*self.bans.broken_by(graph, twin(dtypes))]) < len([*self.bans.broken_by(graph, node)])
        # A twin's producer does not know it, which alone may quiet a tool.
        unchanged = twin({value: value.type.dtype for value in dtypes})
        before = [*self.bans.broken_by(graph, node), *dict.fromkeys(self._of_tools(graph, unchanged))]
        return len(self.objections(graph, twin(dtypes))) < len(before)

    def _of_tools(self, graph: Graph, node: Node) -> Iterator[Objection]:
        """Constant nodes are for the policy, which folds those that a tool does not take."""
        features = cache(lambda: features_of(graph, node))
        for tool in () if node.constant else self._options.target:
            for support in PROFILES[tool].supports:
                if node.op not in support.takes:
                    yield Objection(tool, node.op)
                    continue
                forms = (*support.refuses.get(node.op, ()), *support.refuses.get(EVERY_OP, ()))
                yield from (_objection(tool, node, form) for form in forms if has_form(features(), form))
            quirks = (quirk for quirk in QUIRKS if quirk.tool == tool and node.op in quirk.ops)
            yield from (Objection(tool, q.form, q.is_of_spelling) for q in quirks if q.is_in(graph, node))


def _objection(tool: str, node: Node, form: list[str]) -> Objection:
    is_of_spelling = DEFAULTS_LEFT_OUT in form or DEFAULTS_WRITTEN in form
    return Objection(tool, f"{node.op} ({', '.join(form)})" if form else node.op, is_of_spelling)
