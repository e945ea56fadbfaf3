"""Making the Expands and Tiles that are held for their size cheaper to run, or needless."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from onnxsim_guard.model import scopes
from onnxsim_guard.model.piece import Pieces
from onnxsim_guard.model.types import Shape, dtype_of
from onnxsim_guard.options import PRICE_PER_NODE
from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.explanation import HELD_FOR_SIZE
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.policy import Plan
from onnxsim_guard.report import Action, Decision, Reason

# Gather copies whole runs of elements. This is the shortest at which it was measured to be the faster.
SHORTEST_GATHER_RUN = 4


class _Spread(NamedTuple):
    """A large value that only repeats a small one."""

    source: str
    # The source's own shape, and the large value's.
    small: tuple[int, ...]
    large: tuple[int, ...]
    origin: Step

    @property
    def aligned(self) -> tuple[int, ...]:
        return (1,) * (len(self.large) - len(self.small)) + self.small

    @property
    def is_broadcast(self) -> bool:
        return all(small in (1, large) for small, large in zip(self.aligned, self.large, strict=True))


def cheapen(plan: Plan, kept: Mapping[Step, Decision], orders: Orders) -> list[Decision]:
    """Returns a decision for each rewrite; the model changed if there are any."""
    draft = plan.projection.draft
    opset = scopes.opsets(draft.model).get("", 0)
    if opset < 8 or not draft.options.runs("eliminate_deadend"):  # Before 8, not every op broadcasts.
        return []
    held = {
        step: decision
        for step, decision in kept.items()
        if decision.reason in HELD_FOR_SIZE and step not in plan.clearance.forced and not orders.given(step)
    }
    if not any(step.op in ops.SPREADING for step in held):
        return []
    rewriter = _Rewriter(plan, held, orders, opset)
    for step in plan.projection.steps:
        rewriter.visit(step)
    rewriter.pieces.splice()
    return list(rewriter.decisions.values())


class _Rewriter:
    def __init__(self, plan: Plan, held: Mapping[Step, Decision], orders: Orders, opset: int) -> None:
        self.draft, self.held, self.orders, self.opset = plan.projection.draft, held, orders, opset
        self.pieces = Pieces(self.draft)
        self.spreads: dict[Value | None, _Spread] = {}
        self.decisions: dict[Step, Decision] = {}

    def visit(self, step: Step) -> None:
        if step.op in ops.SPREADING and step in self.held:
            spread = _spread_of(step)
            inner = self.spreads.get(step.inputs[0])
            if spread and inner and inner.is_broadcast and spread.is_broadcast:
                spread = spread._replace(source=inner.source, small=inner.small)
            if spread:
                self.spreads[step.output] = spread
        elif any(value in self.spreads for value in step.inputs) and not self.orders.given(step):
            if step.op in ops.ELEMENTWISE and step in self.held and self.move_in_front(step):
                return
            if step.op in ops.BROADCASTING:
                self.let_broadcast(step)
            elif step.op == "GatherElements":
                self.gather_slices(step)

    def record(self, spread: _Spread, detail: str) -> None:
        held = self.held[spread.origin]
        self.decisions[spread.origin] = replace(held, action=Action.REWRITTEN, reason=Reason.CHEAPER, detail=detail)

    def move_in_front(self, step: Step) -> bool:
        """op(Expand(x), y) becomes Expand(op(x, y)), and likewise for Tile."""
        large = step.output.type.static
        spreads = [self.spreads[value] for value in step.inputs if value in self.spreads]
        if large is None or (step.op in ops.UNARY and step.inputs[0] not in self.spreads):
            return False
        others = [value.type.static or () for value in step.inputs if value and value not in self.spreads]
        if all(spread.is_broadcast for spread in spreads):
            shapes = [spread.small for spread in spreads] + others
            small = np.broadcast_shapes(*shapes)
            op, operand = "Expand", large
            is_small = math.prod(small) <= max(*map(math.prod, shapes), PRICE_PER_NODE // 8)
        else:
            small = spreads[0].small
            if any((spread.small, spread.large) != (small, large) for spread in spreads):
                return False
            op, operand = "Tile", tuple(b // a for a, b in zip(small, large, strict=True))
            is_small = all(
                size == 1 or count == 1
                for shape in others
                for size, count in zip(shape[::-1], operand[::-1], strict=False)
            )
        if not is_small or math.prod(small) >= math.prod(large) or not self.can_spread(op, step.output.type.element):
            return False
        output, source = step.output.name, self.pieces.fresh(f"{step.output.name}_small")
        scopes.rename_in(step.node.input, {v.name: self.spreads[v].source for v in step.reads if v in self.spreads})
        step.node.output[0] = source
        sizes = self.pieces.constant(step.graph, np.array(operand, np.int64), self.pieces.fresh(f"{output}_sizes"))
        self.pieces.node(step.graph, op, [source, sizes], output, name=spreads[0].origin.name)
        self.spreads[step.output] = _Spread(source, small, large, spreads[0].origin)
        self.record(spreads[0], f"{step.name} now runs before it, on the small tensor")
        return True

    def can_spread(self, op: str, element: int) -> bool:
        node = helper.make_node(op, ["data", "sizes"], ["spread"])
        return self.draft.kernels.supports(node, {"data": element, "sizes": TensorProto.INT64})

    def let_broadcast(self, step: Step) -> None:
        """Read the small tensor itself, where the other operands give the result its shape."""
        shapes = [value.type.shape if value else None for value in step.inputs]
        for position, value in enumerate(step.inputs):
            spread = self.spreads.get(value)
            others = [shape for other, shape in enumerate(shapes) if other != position and shape is not None]
            if (
                spread
                and spread.is_broadcast
                and _supplies(others, spread)
                and not _is_lone_dividend(step, position, spread)
            ):
                step.node.input[position], shapes[position] = spread.source, spread.small
                self.record(spread, f"it is not needed: {step.name} broadcasts")

    def gather_slices(self, step: Step) -> None:
        """GatherElements with one index for whole runs of elements is a Gather."""
        index, data = self.spreads.get(step.inputs[1]), step.input(0)
        shape = data.type.static
        if index is None or shape is None or not index.is_broadcast or len(shape) != len(index.large):
            return
        axis = scopes.int_attribute(step.node, "axis") % len(shape)
        varying = [axis, *(place for place, size in enumerate(index.aligned) if size > 1)]
        first, last = min(varying), max(varying) + 1
        if (
            math.prod(shape[last:]) < SHORTEST_GATHER_RUN
            or index.aligned[first:last] != index.large[first:last]
            or any(shape[place] != index.large[place] for place in range(len(shape)) if place != axis)
        ):
            return
        source = data.name
        if last - first > 1:
            # The index also varies along neighbouring axes, so the data must only repeat along them.
            tile = data.producer
            tiled = _spread_of(tile) if tile and tile.op in ops.SPREADING and not self.orders.given(tile) else None
            wanted = tuple(1 if first <= place < last and place != axis else size for place, size in enumerate(shape))
            if tiled is None or tiled.aligned != wanted:
                return
            source = self.reshaped(step, tiled.source, (*shape[:first], shape[axis], *shape[last:]))
        indices = self.reshaped(step, index.source, index.large[first:last])
        step.node.op_type = "Gather"
        step.node.input[:] = [source, indices]
        step.node.ClearField("attribute")
        step.node.attribute.append(helper.make_attribute("axis", first))
        self.record(index, f"it is not needed: {step.name} became a Gather")

    def reshaped(self, step: Step, name: str, shape: tuple[int, ...]) -> str:
        target = self.pieces.constant(step.graph, np.array(shape, np.int64), self.pieces.fresh(f"{name}_shape"))
        return self.pieces.node(step.graph, "Reshape", [name, target], self.pieces.fresh(f"{name}_reshaped"))


def _spread_of(step: Step) -> _Spread | None:
    small, large = step.input(0).type.static, step.output.type.static
    if small is None or large is None or 0 in large:
        return None
    return _Spread(step.node.input[0], small, large, step)


def _supplies(others: list[Shape], spread: _Spread) -> bool:
    """Whether the other operands alone have each axis, and each size, that the spread adds."""
    rank = len(spread.large)
    if len(spread.small) < rank and all(len(shape) < rank for shape in others):
        return False
    return all(
        small == large or any(len(shape) >= back and shape[-back] == large for shape in others)
        for back, (small, large) in enumerate(zip(spread.aligned[::-1], spread.large[::-1], strict=True), 1)
    )


def _is_lone_dividend(step: Step, position: int, spread: _Spread) -> bool:
    """onnxruntime's optimizer turns (1 / x) * z into z / x once the 1 is a single element, even for integers."""
    is_integer = dtype_of(step.output.type.element).kind in "iu"
    return step.op == "Div" and position == 0 and is_integer and math.prod(spread.small) == 1
