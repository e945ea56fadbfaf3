"""What to feed a region so that a fault would show. It comes from the region's own ops and constants."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, NodeProto

from onnxsim_guard import ops
from onnxsim_guard.gate.samples import Fill, is_float
from onnxsim_guard.gate.steps import Strictness
from onnxsim_guard.ir import scopes

# A free dimension is less than this, so a bound from here on takes everything.
ENDLESS = 2**31 - 1
_MOST_EDGES = 12
_MOVING = (ops.COPYING - ops.GATHERING) | ops.MEASURING | {"Concat", "Pad"}
_LINEAR = _MOVING | ops.PRODUCTS | {*ops.ADDENDS, "Mul", "Neg"}
_COMPARING = ops.COMPARING | {"IsInf", "IsNaN"}
_BOUNDING = _COMPARING | {"Max", "Min", "Mod"}
# Rows that are wholly masked, in each of the usual ways, and rows that are so in part.
_LEAST = float(np.finfo(np.float32).min)
_MASKS = ((_LEAST,), (-math.inf,), (_LEAST, -math.inf), (_LEAST, -math.inf, 0))
# So few that one in a key need not come with one in a value.
_SELDOM_NAN = (math.nan, *(step / 16 for step in range(-24, 25)))
_SIGNED, _LARGE = range(-9, 10), range(-(2**40), 2**40)
# An index, a flag or a count.
_TAME = range(2)


_WHOLE = (Fill(is_signed=False, is_whole=True), Fill(4, is_whole=True), Fill(255, is_signed=False, is_whole=True))
_FLAT_WHOLE, _FLAT_FRACTIONS = (0, -0.0, 1, 7, 100, 253), (0.1, 3.07, -77.7, 1000.3)
# A timestamp is larger still, but float32 has no whole steps there.
_LARGE_OFFSET, _LARGE_OFFSET_OF_A_CURVE = 2**20, 256
_MOST_SHIFTS = 3


class Demand(Enum):
    """What the new result owes the old on one kind of input."""

    ROUNDING = auto()
    # The same, though the result is nearly 0.
    DIGITS = auto()
    # Only that a number stays one. On a flat input, a norm gives rounding error divided by itself.
    A_NUMBER = auto()
    EQUALITY = auto()
    EQUALITY_IF_SHORT = auto()


class Probe(NamedTuple):
    fill: Fill
    demand: Demand = Demand.ROUNDING


@dataclass(frozen=True)
class Probes:
    """`nodes` are those of both sides, and `settings` their small constants. `weight` may read a larger one."""

    nodes: list[NodeProto]
    settings: Mapping[str, np.ndarray]
    weight: Callable[[str], np.ndarray | None]
    has_floats: bool

    @cached_property
    def op_types(self) -> set[str]:
        return {node.op_type for node in scopes.with_nested(self.nodes)}

    @cached_property
    def counts(self) -> set[str]:
        """The values that may say how large a result is, or how often a loop turns, and so must stay small."""
        found = {name for node in self.nodes if node.op_type == "Loop" for name in scopes.reads(node)}
        sized = (node for node in self.nodes if node.op_type in ops.SIZED_BY_VALUES)
        found.update(name for node in sized for name in node.input[node.op_type not in ops.GENERATING :])
        return scopes.needed_for(self.nodes, found, but=["Shape"])

    @cached_property
    def _attentions(self) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type == "Attention" and not node.domain]

    @cached_property
    def masks(self) -> set[str]:
        """The values from which an Attention's mask is made."""
        return scopes.needed_for(
            self.nodes, (name for node in self._attentions for name in node.input[3:4] if name), but=["Shape"]
        )

    def kinds(self, strictness: Strictness, *, is_trained: bool) -> Iterator[list[Probe]]:
        """Each list has one kind of input, with a tamer form for a region that does not run on it."""
        divides = not self.op_types.isdisjoint(("Div", "Mod"))  # An integer division by 0 ends the process.
        probes = [*map(Probe, self._fills(Strictness.OVERFLOW in strictness))]
        if self.has_floats and not self.op_types <= _MOVING:
            is_seen = Strictness.EXACTNESS in strictness
            probes += [*self._offsets(), *self._at_shifts(is_seen), *(self._exact() if is_seen > is_trained else ())]
        for fill, demand in probes[:1] if Strictness.SMALL_ONLY in strictness else probes:
            if Strictness.FINITE_ONLY in strictness:  # Nor a mask's number, which only overflows.
                fill = fill._replace(values=tuple(each for each in fill.values if abs(each) < math.sqrt(-_LEAST)))
            yield [Probe(fill._replace(avoids_zero=divides), demand), Probe(tame(fill, divides), demand)]

    def _offsets(self) -> Iterator[Probe]:
        """Flat areas, and small differences between large numbers."""
        is_rational = self.op_types.isdisjoint(ops.IRRATIONAL)
        yield Probe(Fill(4, is_whole=True, offset=_LARGE_OFFSET if is_rational else _LARGE_OFFSET_OF_A_CURVE))
        yield Probe(Fill(0, offset=_FLAT_WHOLE[-1]))
        yield from (Probe(Fill(0, offset=level), Demand.A_NUMBER) for level in _FLAT_FRACTIONS if not is_rational)

    def _at_shifts(self, is_seen: bool) -> Iterator[Probe]:
        for shift in self._shifts():
            yield Probe(Fill(0, offset=shift), Demand.EQUALITY if is_seen else Demand.DIGITS)
            yield Probe(Fill(max(abs(shift) * 2**-21, 1), offset=shift))
            yield from (Probe(Fill(abs(shift) * share, offset=shift), Demand.DIGITS) for share in (2**-10, 2**-20))

    def _exact(self) -> Iterator[Probe]:
        is_rational = self.op_types.isdisjoint(ops.IRRATIONAL)
        flat = [Fill(0, offset=level) for level in _FLAT_WHOLE]
        # Products of large numbers round, and an Einsum does not say in which order it sums them.
        large = [] if "Einsum" in self.op_types else [Fill(4 * _LARGE_OFFSET, is_signed=False, is_whole=True)]
        for fill in (*_WHOLE, *large, *flat) if is_rational else flat:
            yield Probe(fill, Demand.EQUALITY if is_rational else Demand.EQUALITY_IF_SHORT)

    def _shifts(self) -> list[float]:
        """The inputs at which an Add or a Sub of a constant gives 0, the largest first."""
        found, computed = set[float](), set[str]()
        for node in self.nodes:
            is_shift = node.op_type in ("Add", "Sub", "Sum") and computed.isdisjoint(node.input)
            for array in (self.settings.get(name, self.weight(name)) for name in node.input[:] if is_shift):
                numbers = _numbers(array) if array is not None and is_float(array.dtype) else np.empty(0)
                numbers = numbers[np.abs(numbers) < math.sqrt(-_LEAST)] * (1 if node.op_type == "Sub" else -1)
                found.update((numbers.min().item(), numbers.max().item()) if numbers.size else ())
            if node.op_type not in _MOVING | {"Cast"} or not computed.isdisjoint(node.input):
                computed.update(node.output)
        return sorted(found - {0}, key=abs, reverse=True)[:_MOST_SHIFTS]

    def _fills(self, must_overflow_alike: bool) -> list[Fill]:
        edges = tuple(dict.fromkeys(near for edge in self._edges for near in _around(edge)))
        kinds = [Fill(integers=_SIGNED)]
        if not self.op_types <= _MOVING:
            kinds += [Fill(100, integers=_LARGE), Fill(0, integers=range(1))]
        if must_overflow_alike and self.op_types <= _LINEAR and not self.op_types <= _MOVING:
            kinds.append(Fill(1e4))
        if not self.op_types <= _LINEAR:
            epsilons = [math.sqrt(edge) for edge in self._edges if 0 < edge < 1e-7]
            kinds += [Fill(scale, integers=range(-999, 1000)) for scale in (1e-3, 1e4, *sorted(set(epsilons))[:2])]
            kinds += [Fill(is_signed=False, integers=range(1, 3)), Fill(values=edges)]
        if self.op_types & _COMPARING or (must_overflow_alike and not self.op_types <= _MOVING):
            kinds.append(Fill(values=(math.nan, math.inf, -math.inf, 0, 1, -1)))
        if self._attentions:
            kinds += [Fill(values=_SELDOM_NAN), *(Fill(masks=masks) for masks in _MASKS if self.masks)]
        return kinds

    def lengths(self) -> list[int]:
        """The bounds, windows and indices that a free axis must get past, the longest first."""
        shapes = {node.input[place] for node in self.nodes if (place := shape_operand(node)) is not None}
        numbers = [n for name, a in self.settings.items() if a.dtype.kind == "i" and name not in shapes for n in a.flat]
        lists = (entry for node in self.nodes for entry in node.attribute[:] if entry.name not in ("axes", "perm"))
        numbers += [number for entry in lists for number in entry.ints]
        return sorted({abs(int(number)) for number in numbers if 3 < abs(int(number)) < ENDLESS}, reverse=True)

    @cached_property
    def _edges(self) -> list[float]:
        floats = (entry for node in scopes.with_nested(self.nodes) for entry in node.attribute[:])
        found = [0.0, *(entry.f for entry in floats if entry.type == AttributeProto.FLOAT)]
        operands = {name for node in self.nodes if node.op_type in ops.ELEMENTWISE for name in node.input[:]}
        for name, array in self.settings.items():
            found += _numbers(array).tolist() if name in operands else ()
        bounds = dict.fromkeys(name for node in self.nodes if node.op_type in _BOUNDING for name in node.input[:])
        for numbers in (_numbers(array) for array in map(self.weight, bounds) if array is not None):
            if (finite := numbers[np.isfinite(numbers)]).size:
                found += [finite.min().item(), finite.max().item()]
        if self._attentions:  # A mask's number is no threshold, and queries of that size only overflow.
            found = [edge for edge in found if abs(edge) < math.sqrt(-_LEAST)]
        return list(dict.fromkeys(filter(math.isfinite, found)))[:_MOST_EDGES]


def tame(fill: Fill, divides: bool = False) -> Fill:
    """The same floats, with integers that any op takes."""
    return fill._replace(integers=range(1, 3) if divides else _TAME, values=(), avoids_zero=divides)


def shape_operand(node: NodeProto) -> int | None:
    """The input that lists lengths, as opposed to places."""
    place = (ops.SHAPE_INPUT | {"Split": 1, "Tile": 1}).get(node.op_type)
    return place if place is not None and place < len(node.input) else None


def _numbers(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "bcOUS":
        return np.empty(0)
    return array.astype(np.float64 if is_float(array.dtype) else np.int64).ravel()


def _around(edge: float) -> list[float]:
    return [edge, edge - 1, edge + 1, 0.9 * edge, 1.1 * edge, 2 * edge, -edge, -2 * edge]
