"""Choosing for whole constant regions at once which nodes are worth their bytes."""

from collections import Counter
from collections.abc import Sequence

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.policy.cost_model import CostModel
from onnxsim_guard.policy.min_cut import SINK, SOURCE, UNCUTTABLE, Network

# Steps that share only a constant this small are still separate folds.
_SHARED_FREELY = 1024


def worth_folding(costs: CostModel, foldable: Sequence[Node], price: int) -> list[Node]:
    """The nodes to fold so that `bytes stored + price * nodes kept` is least. Ties fold.

    In the cut, a node on the source side is kept and a value on that side is needed. A needed
    value is paid for unless its producer is kept, and a kept node needs all that it reads.
    """
    if price and sum(node.output_bytes for node in foldable) <= price:
        return list(foldable)  # To keep any node costs more than all of them store.
    inside = set(foldable)
    inner_uses = Counter(value for node in foldable for value in node.reads)
    network = Network()
    for node in foldable:
        if price:
            network.connect(node, SINK, price)
        for value in node.reads:
            if value.constant:
                network.connect(node, value, UNCUTTABLE)
    for value in dict.fromkeys([*inner_uses, *(value for node in foldable for value in node.outputs)]):
        needed_outside = costs.uses(value) > inner_uses[value]
        if value.producer in inside:
            network.connect(value, value.producer, value.nbytes)
            if needed_outside:
                network.connect(SOURCE, value, UNCUTTABLE)
        elif costs.is_stored(value) and not needed_outside:
            network.connect(value, SINK, value.nbytes)
    kept = network.source_side()
    return [node for node in foldable if node not in kept]


def separate_folds(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group the nodes that feed each other or share a sizeable source, keeping their order."""
    leaders = {node: node for node in nodes}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    first_readers: dict[Value, Node] = {}
    for node in nodes:
        for value in node.sources:
            if value.producer and value.producer in leaders:
                leaders[leader(node)] = leader(value.producer)
            elif value.nbytes > _SHARED_FREELY:
                leaders[leader(node)] = leader(first_readers.setdefault(value, node))
    groups: dict[Node, list[Node]] = {}
    for node in nodes:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())
