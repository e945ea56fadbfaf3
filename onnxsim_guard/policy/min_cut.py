"""A minimum cut, by Dinic's algorithm on exact integers and without recursion."""

from collections import defaultdict
from collections.abc import Hashable

UNCUTTABLE = 1 << 200
SOURCE = "source"
SINK = "sink"


class Network:
    def __init__(self) -> None:
        # Edge 2k is one that was added, and edge 2k + 1 is its reverse.
        self._heads: list[Hashable] = []
        self._room: list[int] = []
        self._edges: defaultdict[Hashable, list[int]] = defaultdict(list)

    def connect(self, tail: Hashable, head: Hashable, capacity: int) -> None:
        self._edges[tail].append(len(self._heads))
        self._edges[head].append(len(self._heads) + 1)
        self._heads += [head, tail]
        self._room += [capacity, 0]

    def source_side(self) -> set[Hashable]:
        """The smallest source side among the minimum cuts."""
        while SINK in (levels := self._levels()):
            self._saturate(levels)
        return set(levels)

    def _levels(self) -> dict[Hashable, int]:
        levels: dict[Hashable, int] = {SOURCE: 0}
        queue: list[Hashable] = [SOURCE]
        for vertex in queue:
            for edge in self._edges[vertex] if vertex is not SINK else ():
                head = self._heads[edge]
                if self._room[edge] and head not in levels:
                    levels[head] = levels[vertex] + 1
                    queue.append(head)
        return levels

    def _saturate(self, levels: dict[Hashable, int]) -> None:
        """Push a blocking flow. The sink is entered from any level, so a long chain takes one phase."""
        cursors: defaultdict[Hashable, int] = defaultdict(int)
        path: list[Hashable] = [SOURCE]
        offered, sent = [UNCUTTABLE], [0]
        while True:
            vertex = path[-1]
            edges, left = self._edges[vertex], offered[-1] - sent[-1]
            if vertex is not SINK and left and cursors[vertex] < len(edges):
                edge = edges[cursors[vertex]]
                head = self._heads[edge]
                if self._room[edge] and (head is SINK or levels.get(head) == levels[vertex] + 1):
                    path.append(head)
                    offered.append(min(left, self._room[edge]))
                    sent.append(0)
                else:
                    cursors[vertex] += 1
                continue
            if vertex is SOURCE:
                return
            path.pop()
            offer, passed_on = offered.pop(), sent.pop()
            taken = offer if vertex is SINK else passed_on
            edge = self._edges[path[-1]][cursors[path[-1]]]
            self._room[edge] -= taken
            self._room[edge ^ 1] += taken
            sent[-1] += taken
            if taken < offer:
                cursors[path[-1]] += 1
