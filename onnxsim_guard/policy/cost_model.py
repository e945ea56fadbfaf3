"""The running account of a plan: which constant nodes stay, and what folding more would cost."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis

# How far back a cost for a single node looks. It keeps long held chains linear.
REACH = 256


@dataclass(frozen=True)
class FoldCost:
    """The effect of folding `nodes`: net bytes, and the nodes that go, those that only fed them included."""

    nodes: Sequence[Node]
    added: int
    removed: Sequence[Node]
    released: dict[Value, int]


class CostModel:
    def __init__(self, analysis: Analysis) -> None:
        # Dicts keep the running order, so that plans do not depend on hashing.
        self.kept = {node: None for node in analysis.nodes if node.constant}
        self.removed: list[Node] = []
        self.added = 0
        self._released: defaultdict[Value, int] = defaultdict(int)

    def uses(self, value: Value) -> int:
        return len(value.consumers) + value.exported - self._released.get(value, 0)

    def is_stored(self, value: Value) -> bool:
        return value.constant and value.producer not in self.kept and self.uses(value) > 0

    def among_kept(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node in self.kept]

    def cost_of(self, nodes: Sequence[Node], reach: int | None = None) -> FoldCost:
        """With a `reach`, the cost may be too high, and must not be committed."""
        removed, gone = list(nodes), set(nodes)
        released: defaultdict[Value, int] = defaultdict(int)
        freed = 0
        for node in removed:
            for value in node.reads:
                if not value.constant:
                    continue
                released[value] += 1
                producer = value.producer
                if released[value] < self.uses(value) or producer in gone:
                    continue
                if producer is None or producer not in self.kept:
                    freed += value.nbytes
                elif (reach is None or len(removed) < reach) and all(
                    released.get(output, 0) == self.uses(output) for output in producer.outputs
                ):
                    gone.add(producer)
                    removed.append(producer)
        outputs = (value for node in nodes for value in node.outputs)
        stored = sum(value.nbytes for value in outputs if self.uses(value) > released.get(value, 0))
        return FoldCost(nodes, stored - freed, removed, released)

    def commit(self, cost: FoldCost) -> None:
        for node in cost.removed:
            del self.kept[node]
        for value, count in cost.released.items():
            self._released[value] += count
        self.removed += cost.removed
        self.added += cost.added

    def values_to_store(self) -> list[Value]:
        return [value for node in self.removed for value in node.outputs if self.uses(value) > 0]
