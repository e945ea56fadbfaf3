"""GridSample in 2D, as Gathers from the flattened image. Positions stay floats until the last moment."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard.ir.types import FLOATS, to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, rule
from onnxsim_guard.passes.engine.drafting import cast, clamp, index, length, positions, precise

# Up to here, float32 has every whole number.
_EXACT_FLOATS = 2**24
# The cubic's slope at a distance of 1.
_SLOPE = -0.75


class _Tap(NamedTuple):
    """One of the pixels along an axis that each point is blended from."""

    place: Operand
    # None for the only one.
    weight: Operand


@rule({"GridSample", "com.microsoft.GridSample"}, since_opset=11)
def grid_sample_by_gather(op: Builder, node: Node) -> Rewritten:
    """The channels go first, so that one index serves them all. A frame of zeros stands for all that is outside."""
    x, grid = node.input(0), node.input(1)
    if 4 not in (x.rank, grid.rank) or x.type.dtype not in FLOATS or grid.type.dtype not in FLOATS:
        return None
    sampler = _Sampler(op, node)
    if sampler.mode not in ("nearest", "linear", "cubic") or sampler.padding not in ("zeros", "border", "reflection"):
        return None
    framed = op.Pad(x, pads=[0, 0, 1, 1] * 2) if sampler.frame else x
    table = op.Flatten(op.Transpose(framed, perm=[1, 0, 2, 3]), axis=1)
    columns, rows = sampler.taps(3), sampler.taps(2)

    def blend(samples: list[str], taps: list[_Tap]) -> str:
        pairs = zip(samples, taps, strict=True)
        return reduce(op.Add, (each if tap.weight is None else op.Mul(each, tap.weight) for each, tap in pairs))

    lines = [
        blend([op.Gather(table, flat, axis=1) for flat in flats], columns) for flats in sampler.indices(rows, columns)
    ]
    return op.Transpose(blend(lines, rows), perm=[1, 0, 2, 3])


class _Sampler:
    """Drafts the places and weights, each of the shape [batch, height, width] of the result."""

    def __init__(self, op: Builder, node: Node) -> None:
        self._op, self._x, self._grid = op, node.input(0), node.input(1)
        self.mode = (op.graph.setting(node, "mode") or "linear").removeprefix("bi")
        self.padding = op.graph.setting(node, "padding_mode") or "zeros"
        self.frame = int(self.padding == "zeros")
        self._is_aligned, self._dtype = op.graph.setting(node, "align_corners"), precise(self._grid)
        self._sizes = self._x.sizes or (None,) * 4

    def taps(self, axis: int) -> list[_Tap]:
        op, number = self._op, self._number
        given = cast(op, op.Gather(self._grid, index(3 - axis), axis=3), self._grid.type.dtype, self._dtype)
        # In onnxruntime's order, so that a point between two pixels rounds to the same one.
        span = self._size(axis, self._dtype, -1 if self._is_aligned else 0)
        point = op.Mul(op.Add(given, number(1)), self._scaled(span, 0.5))
        point = point if self._is_aligned else op.Sub(point, number(0.5))
        if self.mode == "nearest":
            return [_Tap(self._inside(op.Round(point), 0, axis), None)]
        floor = op.Floor(point)
        past = op.Sub(point, floor)
        short = op.Sub(number(1), past)
        if self.mode == "linear":
            weights = {0: short, 1: past}
        else:
            weights = {-1: self._far(past, short), 0: self._near(past), 1: self._near(short), 2: self._far(short, past)}
        return [
            _Tap(self._inside(floor, step, axis), cast(op, weight, self._dtype, self._x.type.dtype))
            for step, weight in weights.items()
        ]

    def indices(self, rows: list[_Tap], columns: list[_Tap]) -> list[list[Operand]]:
        """Into the flattened images, for each row and column. They are summed as int64 if floats might round them."""
        op, (batch, _, height, width), margin = self._op, self._sizes, 2 * self.frame
        is_small = False
        if isinstance(batch, int) and isinstance(height, int) and isinstance(width, int):
            is_small = batch * (height + margin) * (width + margin) <= _EXACT_FLOATS
        dtype, final = (self._dtype, TensorProto.INT32) if is_small else (TensorProto.INT64, TensorProto.INT64)
        lines = [cast(op, row.place, self._dtype, dtype) for row in rows]
        if batch != 1:
            images = op.Unsqueeze(cast(op, positions(op, self._x, 0), TensorProto.INT64, dtype), axes=[1, 2])
            above = op.Mul(images, self._size(2, dtype, margin))
            lines = [op.Add(line, above) for line in lines]
        stride, places = self._size(3, dtype, margin), [cast(op, each.place, self._dtype, dtype) for each in columns]
        starts = [op.Mul(line, stride) for line in lines]
        return [[cast(op, op.Add(start, place), dtype, final) for place in places] for start in starts]

    def _inside(self, floor: str, step: int, axis: int) -> str:
        """The pixel that the padding gives for a whole position, `step` further on."""
        op, shift = self._op, step + self.frame
        place = op.Add(floor, self._number(shift)) if shift else floor
        if self.padding == "reflection":
            place = self._reflected(place, axis)
        return clamp(op, place, self._number(0), self._size(axis, self._dtype, 2 * self.frame - 1))

    def _reflected(self, place: str, axis: int) -> str:
        """The distance from the nearest image of the first mirror, which is at 0 or at -0.5."""
        op, half = self._op, self._number(0.5)
        if self._is_aligned:
            period = op.Max(self._scaled(self._size(axis, self._dtype, -1), 2), self._number(1))
        else:
            place, period = op.Add(place, half), op.name_of(self._scaled(self._size(axis, self._dtype, 0), 2))
        distance = op.Abs(op.Sub(place, op.Mul(op.Floor(op.Add(op.Div(place, period), half)), period)))
        return distance if self._is_aligned else op.Sub(distance, half)

    def _near(self, distance: str) -> str:
        """The cubic's weight within a distance of 1."""
        op, number = self._op, self._number
        line = op.Sub(op.Mul(distance, number(_SLOPE + 2)), number(_SLOPE + 3))
        return op.Add(op.Mul(line, op.Mul(distance, distance)), number(1))

    def _far(self, beyond: str, rest: str) -> str:
        """Its weight at a distance of 1 + `beyond`, which is 2 - `rest`."""
        op = self._op
        return op.Mul(op.Mul(beyond, self._number(_SLOPE)), op.Mul(rest, rest))

    def _size(self, axis: int, dtype: int, plus: int) -> Operand:
        op, size = self._op, self._sizes[axis]
        if isinstance(size, int):
            return np.array(size + plus, to_numpy(dtype))
        found = cast(op, length(op, self._x, axis), TensorProto.INT64, dtype)
        return op.Add(found, np.array(plus, to_numpy(dtype))) if plus else found

    def _scaled(self, size: Operand, factor: float) -> Operand:
        return self._number(size * factor) if isinstance(size, np.ndarray) else self._op.Mul(size, self._number(factor))

    def _number(self, number: float | np.ndarray) -> np.ndarray:
        return np.array(number, to_numpy(self._dtype))
