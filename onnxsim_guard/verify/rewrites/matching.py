"""Which nodes a pass left alone, and which values it claims to be equal."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.outlines import Outline, outline_of
from onnxsim_guard.storage.weights import Weights, is_external


class Site(NamedTuple):
    node: NodeProto
    graph: GraphProto
    # In running order, across all scopes.
    place: int
    outline: Outline

    @property
    def reads(self) -> Sequence[str]:
        return scopes.reads(self.node) if self.outline.has_bodies else self.outline.inputs


class Side:
    """A model before or after a pass, by the names of its values."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.producers: dict[str, Site] = {}
        self.stored: dict[str, tuple[TensorProto, GraphProto]] = {}
        # Those of each graph, by its id. The graphs are kept, so that their ids last.
        self.sites: dict[int, list[Site]] = {}
        self._graphs: list[GraphProto] = []
        self._index(model.graph)

    def _index(self, graph: GraphProto) -> None:
        self._graphs.append(graph)
        self.sites[id(graph)] = []
        inputs = {value.name for value in graph.input}
        self.stored.update((tensor.name, (tensor, graph)) for tensor in graph.initializer if tensor.name not in inputs)
        for node in graph.node:
            outline = outline_of(node)
            for body in scopes.bodies(node) if outline.has_bodies else ():
                self._index(body)
            site = Site(node, graph, len(self.producers), outline)
            self.sites[id(graph)].append(site)
            for name in outline.outputs:
                self.producers[name] = site


@dataclass
class Claim:
    """That `after` equals `before`, since it took its place: in an input of an unchanged node, or as an output."""

    before: str
    after: str
    # The graph where that happened, as it was.
    graph: GraphProto
    # Those nodes, as they are now, each with the input's position. A graph stands for its own output.
    uses: list[tuple[NodeProto | GraphProto, int]] = field(default_factory=list)


class Match:
    """A node is unchanged if it has the same name, op, attributes, output names and constant inputs.

    Values are paired by where they are used, never by name: a fused node may keep a name and change its meaning.
    """

    def __init__(self, before: Side, after: Side, weights: Weights, demoted: Set[str] = frozenset()) -> None:
        """The nodes that make the `demoted` values count as changed."""
        self.before, self.after, self._weights, self._demoted = before, after, weights, demoted
        # The values that both sides have: inputs, and the outputs of unchanged nodes.
        self.shared: set[str] = {""}
        # For each graph that is still there, by its id before, what it is now.
        self.graphs: dict[int, GraphProto] = {}
        self._claims: dict[tuple[str, str, int], Claim] = {}
        self._equal: dict[tuple[str, str], bool] = {}
        self._pair_graphs(before.model.graph, after.model.graph)

    @property
    def claims(self) -> list[Claim]:
        """Earlier values first."""
        sites = self.before.producers
        return sorted(self._claims.values(), key=lambda c: sites[c.before].place if c.before in sites else -1)

    def demoting(self, names: Set[str]) -> "Match":
        return Match(self.before, self.after, self._weights, self._demoted | names)

    def are_equal_constants(self, before: str, after: str) -> bool:
        if before not in self.before.stored or after not in self.after.stored:
            return False
        if (before, after) not in self._equal:
            self._equal[before, after] = self._hold_the_same(self.before.stored[before][0], self.after.stored[after][0])
        return self._equal[before, after]

    def _hold_the_same(self, old: TensorProto, new: TensorProto) -> bool:
        if old == new:
            return True
        if (old.data_type, old.dims) != (new.data_type, new.dims):
            return False
        if is_external(old) and old.external_data == new.external_data:
            return True
        return self._weights.data(old) == self._weights.data(new)

    def _pair_graphs(self, old: GraphProto, new: GraphProto) -> None:
        self.graphs[id(old)] = new
        self.shared.update(name for name in scopes.given_names(old) if name not in self.before.stored)
        for now in self.after.sites[id(new)]:
            outputs = now.outline.outputs
            was = self.before.producers.get(outputs[0]) if outputs else None
            if was and was.graph is old and self._demoted.isdisjoint(outputs) and self._is_unchanged(was, now):
                if was.outline is not now.outline or not self.shared.issuperset(now.outline.inputs):
                    for position, pair in enumerate(zip(was.outline.inputs, now.outline.inputs, strict=True)):
                        self._claim(*pair, old, now.node, position)
                if now.outline.has_bodies:
                    for bodies in zip(scopes.bodies(was.node), scopes.bodies(now.node), strict=True):
                        self._pair_graphs(*bodies)
                self.shared.update(outputs)
        for position, (first, second) in enumerate(zip(old.output, new.output, strict=False)):
            self._claim(first.name, second.name, old, new, position)

    def _is_unchanged(self, old: Site, new: Site) -> bool:
        if old.outline is not new.outline and _frame(old.node) != _frame(new.node):
            return False
        stored_before, stored_after = self.before.stored, self.after.stored
        return all(
            self.are_equal_constants(was, now)
            for was, now in zip(old.outline.inputs, new.outline.inputs, strict=True)
            if was in stored_before or now in stored_after
        )

    def _claim(self, before: str, after: str, graph: GraphProto, user: NodeProto | GraphProto, position: int) -> None:
        if (before != after or before not in self.shared) and not self.are_equal_constants(before, after):
            claim = self._claims.setdefault((before, after, id(graph)), Claim(before, after, graph))
            claim.uses.append((user, position))


def _frame(node: NodeProto) -> tuple[object, ...]:
    """All but the names of its inputs, and what is inside its bodies."""
    attributes = [
        (entry.name, [value.name for value in entry.g.input], len(entry.g.output))
        if entry.type == AttributeProto.GRAPH
        else entry
        for entry in node.attribute[:]
    ]
    return node.name, scopes.op_of(node), node.overload, node.output[:], [*map(bool, node.input[:])], attributes
