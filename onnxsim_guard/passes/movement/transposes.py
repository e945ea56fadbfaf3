"""The rule that runs the nodes after a Transpose in the order of axes before it, where that cancels Transposes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxsim_guard.passes.engine import (
    Builder,
    Graph,
    Node,
    Operand,
    Rewritten,
    Search,
    Value,
    rule,
    unless_skipped,
)
from onnxsim_guard.passes.engine.growth import affords
from onnxsim_guard.passes.movement.layouts import drops_axes, settings_before
from onnxsim_guard.passes.movement.views import inverse, permutation
from onnxsim_guard.sizes import MIB
from onnxsim_guard.symbolic.expressions import evaluate, symbols

_LARGEST_ISLAND = 32
_LARGEST_CONSTANT = 4 * MIB
# For weighing one Transpose against another.
_USUAL_FREE_SIZE = 64


@dataclass(frozen=True)
class Island:
    """Connected nodes that work in any order of axes, each with its settings in the order before `perm`."""

    graph: Graph
    perm: list[int]
    nodes: dict[Node, dict[str, Any]]

    @cached_property
    def results(self) -> list[Value]:
        """Those that the new order changes."""
        return [value for node in self.nodes if not drops_axes(self.graph, node) for value in node.outputs]

    @cached_property
    def inputs(self) -> list[Value]:
        """Likewise."""
        read = dict.fromkeys(value for node in self.nodes for value in node.data_inputs)
        return [value for value in read if value.producer not in self.nodes and value.type.elements != 1]

    @cached_property
    def entries(self) -> dict[Value, Node]:
        """The inputs that a Transpose makes."""
        return {v: v.producer for v in self.inputs if v.producer and _is_transpose(v.producer)}

    @cached_property
    def exits(self) -> list[Node]:
        """The Transposes that read a result."""
        return [reader for value in self.results for reader in value.consumers if _is_transpose(reader)]

    def is_read_outside(self, value: Value) -> bool:
        return value.exported or any(node not in self.nodes and node not in self.exits for node in value.consumers)

    def entry_perm(self, value: Value) -> list[int]:
        """What takes the input of the value's Transpose, or else the value, to the new order."""
        before = permutation(self.entries[value]) if value in self.entries else None
        return [before[axis] if before else axis for axis in inverse(self.perm)]

    def exit_perm(self, node: Node) -> list[int]:
        return [self.perm[axis] for axis in permutation(node) or ()]

    def pays(self) -> bool:
        """Whether it leaves fewer Transposes, that move no more elements."""
        varying = [value for value in self.inputs if not value.constant]
        if any(value.rank != len(self.perm) for value in varying) or not self._has_one_side():
            return False
        going = [node.output for node in self.exits] + [v for v in self.entries if not self.is_read_outside(v)]
        coming = [value for value in varying if not _is_idle(self.entry_perm(value))]
        coming += [node.output for node in self.exits if not _is_idle(self.exit_perm(node))]
        coming += filter(self.is_read_outside, self.results)
        return len(coming) < len(going) and sum(map(_elements, coming)) <= sum(map(_elements, going))

    def _has_one_side(self) -> bool:
        """No path leaves the island and comes back, and its constants can be stored in the new order."""
        constants = [value for value in self.inputs if value.constant]
        if not all(value.is_stored_constant and value.nbytes <= _LARGEST_CONSTANT for value in constants):
            return False
        read = [value for node in self.nodes for value in node.reads]
        if any(value.producer in self.nodes and value not in self.results for value in read):
            return False
        first = min(node.order for node in self.nodes)
        later = list(dict.fromkeys(v.producer for v in read if v.producer and v.producer not in self.nodes))
        for node in later:
            if node in self.nodes or len(later) > 8 * _LARGEST_ISLAND:
                return False
            if node.order > first:
                later += [v.producer for v in node.reads if v.producer and v.producer not in later]
        return True


def _islands(graph: Graph, start: Node) -> Iterator[tuple[list[Node], Island]]:
    """The island grows from the Transpose's readers, the nearest node first, until it pays."""
    perm, nodes = permutation(start), dict[Node, dict[str, Any]]()
    met = list(start.output.consumers)[:_LARGEST_ISLAND]
    for node in met:
        if perm is None or len(nodes) == _LARGEST_ISLAND:
            return
        if node.constant or node.scope is not start.scope or (settings := settings_before(graph, node, perm)) is None:
            continue
        nodes[node] = settings
        island = Island(graph, perm, dict(nodes))
        if start.output in island.entries and island.pays():
            matched = dict.fromkeys([start, *nodes, *island.entries.values(), *island.exits])
            yield list(matched), island
        after = [] if drops_axes(graph, node) else [reader for value in node.outputs for reader in value.consumers]
        before = [value.producer for value in node.data_inputs if value.producer]
        met += [other for other in dict.fromkeys(after[:_LARGEST_ISLAND] + before) if other not in met]


@rule(Search({"Transpose"}, _islands), wanted=unless_skipped("fuse_consecutive_transposes"), since_opset=8, shares=True)
def cancel_transposes(op: Builder, island: Island) -> Rewritten:
    """f(Transpose(x)) = Transpose(f(x)), where f's constants and axes are permuted to match."""
    perm, new = island.perm, dict[Value, Operand]()
    constants = [value for value in island.inputs if value.constant]
    if not affords(op, sum(value.nbytes for value in constants), constants, island.nodes):
        return None
    for value in island.inputs:
        if value.constant:
            array = op.graph.evaluator.stored(value)
            new[value] = op.name_of(array[(None,) * (len(perm) - array.ndim)].transpose(inverse(perm)))
        else:
            source = island.entries[value].input(0) if value in island.entries else value
            new[value] = _transposed(op, source, island.entry_perm(value))
    replaced: dict[Value, Operand] = {}
    for node in sorted(island.nodes, key=lambda node: node.order):
        data = [new.get(value, value) for value in node.data_inputs]
        results = op.copy(node, *data, *node.inputs[len(data) :], **island.nodes[node])
        (replaced if drops_axes(op.graph, node) else new).update(zip(node.outputs, results, strict=True))
    replaced |= {node.output: _transposed(op, new[node.input(0)], island.exit_perm(node)) for node in island.exits}
    return replaced | {v: _transposed(op, new[v], perm) for v in island.results if island.is_read_outside(v)}


def _transposed(op: Builder, x: Operand, perm: list[int]) -> Operand:
    return x if _is_idle(perm) else op.Transpose(x, perm=perm)


def _is_transpose(node: Node) -> bool:
    return node.op == "Transpose" and not node.constant and permutation(node) is not None


def _is_idle(perm: list[int]) -> bool:
    return perm == sorted(perm)


def _elements(value: Value) -> int:
    sizes = value.sizes or ()
    return math.prod(evaluate(size, dict.fromkeys(symbols(size), _USUAL_FREE_SIZE)) for size in sizes)
