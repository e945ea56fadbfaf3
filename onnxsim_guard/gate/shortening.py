"""Making a large region small enough to run, by giving each long axis a short length.

Axes go by their lengths. One that a Reshape splits, or a Concat joins, follows its parts. One on which a node
names places, as a Slice or a Gather does, keeps its length.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from onnxsim_guard import ops
from onnxsim_guard.gate.probes import ENDLESS, shape_operand
from onnxsim_guard.ir import scopes

Shape = tuple[int, ...]

_LONGEST_KEPT = 24
# A shortened axis keeps its remainder by this, on which the rounding of most strides depends.
_PERIOD = 12
# With no stride to round by, and no window to fill, so short an axis shows as much.
_SHORTEST = 3
_WITHOUT_WINDOWS = (
    ops.ELEMENTWISE | ops.RESHAPING | frozenset("Concat Gemm MatMul Shape Slice Softmax Split Transpose".split())
)


class Tie(NamedTuple):
    """A length that is the product or the sum of others."""

    whole: int
    parts: Shape
    is_product: bool = True


class Layout:
    """The lengths of a region, and what its nodes need of them."""

    def __init__(self) -> None:
        self.lengths: set[int] = set()
        self.kept: set[int] = set()
        self.ties: list[Tie] = []
        self.has_windows = False

    def add(self, nodes: Sequence[NodeProto], shapes: Mapping[str, Shape], settings: Mapping[str, np.ndarray]) -> None:
        self.lengths.update(length for shape in shapes.values() for length in shape)
        self.has_windows |= not _WITHOUT_WINDOWS.issuperset(map(scopes.op_of, nodes))
        for node in nodes:
            given = [shapes.get(name, ()) for name in node.input[:]]
            made = [shapes.get(name, ()) for name in node.output[:]]
            if scopes.bodies(node):
                self.kept |= self.lengths
            elif given and made:
                self.kept.update(_named_places(node, given, made[0], settings))
                self.ties += (tie for tie in _ties(node, given, made) if tie.whole not in tie.parts)


class Shortening:
    """With no layout, everything has its real size."""

    def __init__(self, layout: Layout | None = None, also_kept: Iterable[int] = ()) -> None:
        self.lengths: dict[int, int] = {}
        self._ties: dict[int, Tie] = {}
        if layout is None:
            return
        kept, ties = {*layout.kept, *also_kept}, sorted(set(layout.ties))
        # Each turn keeps at least one more length.
        for _ in range(len(ties) + 1):
            if not (broken := self._assign(layout, ties, kept)):
                break
            kept.update(length for tie in broken for length in (tie.whole, *tie.parts))

    def _assign(self, layout: Layout, ties: list[Tie], kept: set[int]) -> list[Tie]:
        """Returns the ties that do not hold afterwards."""
        self.lengths, self._ties = {}, {tie.whole: tie for tie in reversed(ties)}
        lengths = {*layout.lengths, *(length for tie in ties for length in (tie.whole, *tie.parts))}
        for length in sorted(lengths - kept):
            if length in self._ties:
                self.lengths[length] = self._joined(self._ties[length])
            elif length > _LONGEST_KEPT:
                alike = range(_PERIOD + 1 + (length - 1) % _PERIOD, length, _PERIOD)
                shorter = alike if layout.has_windows else (n for n in range(_SHORTEST, length) if n not in lengths)
                self.lengths[length] = next((short for short in shorter if short not in self.lengths.values()), length)
        self.lengths = {length: short for length, short in self.lengths.items() if short != length}
        return [tie for tie in ties if self._joined(tie) != self.lengths.get(tie.whole, tie.whole)]

    def _joined(self, tie: Tie) -> int:
        return (math.prod if tie.is_product else sum)(self.shape(tie.parts))

    def shape(self, shape: Iterable[int]) -> Shape:
        return tuple(self.lengths.get(length, length) for length in shape)

    def sample(self, array: np.ndarray) -> np.ndarray:
        """Only the sampled elements are read. Weights that a fusion joined still line up."""
        if self.lengths.keys().isdisjoint(array.shape):
            return array
        return np.asarray(array[np.ix_(*map(self._places, array.shape))])

    def _places(self, length: int) -> np.ndarray:
        if length not in self.lengths or length not in self._ties:
            return np.arange(self.lengths.get(length, length))
        parts = self._ties[length].parts
        if self._ties[length].is_product:
            return np.ravel(np.ravel_multi_index(np.ix_(*map(self._places, parts)), parts))
        starts = np.cumsum([0, *parts])
        return np.concatenate([start + self._places(part) for start, part in zip(starts, parts, strict=False)])

    def apply_to(self, node: NodeProto) -> None:
        for entry in node.attribute if self.lengths else ():
            if entry.name == "group":
                (entry.i,) = self.shape([entry.i])
            elif entry.name == "split":
                entry.ints[:] = self.shape(entry.ints)


def _named_places(node: NodeProto, given: list[Shape], made: Shape, settings: Mapping[str, np.ndarray]) -> Shape:
    """The lengths of the axes on which the node picks elements by their place."""
    data, op = given[0], node.op_type
    if op == "Slice" and len(made) == len(data):
        return tuple(length for pair in zip(data, made, strict=True) if pair[0] != pair[1] for length in pair)
    if op in ops.INDEXING and data:
        return (data[scopes.attribute_value(node, "axis", -(op == "TopK")) % len(data)],)
    if op in ("GatherND", "ScatterND") and given[1]:
        return data[: scopes.attribute_value(node, "batch_dims", 0) + given[1][-1]]
    if op in ops.ELEMENTWISE or shape_operand(node) is not None:
        return ()
    numbers = [number for entry in node.attribute[:] for number in entry.ints]
    numbers += [
        n
        for name in node.input[:]
        if name in settings and settings[name].dtype.kind == "i"
        for n in settings[name].flat
    ]
    numbers += given[1][2:] if op in ops.CONVOLUTIONS else ()
    reaches_far = any(_PERIOD // 2 < abs(int(number)) < ENDLESS for number in numbers)
    return (*data, *made) if reaches_far else ()


def _ties(node: NodeProto, given: list[Shape], made: list[Shape]) -> Iterator[Tie]:
    op, data, result = node.op_type, given[0], made[0]
    if op in ("Flatten", "Reshape") and math.prod(data) == math.prod(result) > 0:
        for first, second in _groups(data, result):
            yield from (Tie(math.prod(first), first), Tie(math.prod(first), second))
    elif op == "Tile" and len(data) == len(result) and 0 not in data:
        yield from (Tie(whole, (whole // part, part)) for part, whole in zip(data, result, strict=True))
    elif op in ("Concat", "Split"):
        whole, parts = (result, given) if op == "Concat" else (data, made)
        if whole and all(len(part) == len(whole) for part in parts):
            axis = scopes.attribute_value(node, "axis", 0) % len(whole)
            yield Tie(whole[axis], tuple(part[axis] for part in parts), is_product=False)
    elif op in ops.CONVOLUTIONS and (groups := scopes.attribute_value(node, "group", 1)) > 1:
        yield from (Tie(channels, (groups, channels // groups)) for channels in (*data[1:2], *result[1:2]))


def _groups(before: Shape, after: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The shortest runs of axes that a Reshape turns into each other."""
    left, right = ([length for length in shape if length > 1] for shape in (before, after))
    while left:
        first, second = [left.pop(0)], [right.pop(0)]
        while (size := math.prod(first)) != math.prod(second):
            first.append(left.pop(0)) if size < math.prod(second) else second.append(right.pop(0))
        yield tuple(first), tuple(second)
