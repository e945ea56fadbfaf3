"""Making the Expands and Tiles that are held for their size cheaper to run, or needless."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import Shape, to_numpy
from onnxsim_guard.options import PRICE_PER_NODE
from onnxsim_guard.passes.engine import Builder, Context, Node, Operand, Rewritten, RuleSet, Value, rule, unless_skipped
from onnxsim_guard.policy.explanation import HELD_FOR_SIZE
from onnxsim_guard.report import Action, Decision, Reason

# Gather copies whole runs of elements. This is the shortest at which it was measured to be the faster.
SHORTEST_GATHER_RUN = 4

Sizes = tuple[int, ...]


class Spread(NamedTuple):
    """A large value that only repeats a small one."""

    source: str
    # The source's own shape, and the large value's.
    small: Sizes
    large: Sizes
    origin: Node

    @classmethod
    def of(cls, node: Node) -> "Spread | None":
        small, large = node.input(0).type.static, node.output.type.static
        return None if small is None or large is None or 0 in large else cls(node.proto.input[0], small, large, node)

    @property
    def aligned(self) -> Sizes:
        return (1,) * (len(self.large) - len(self.small)) + self.small

    @property
    def is_broadcast(self) -> bool:
        return all(small in (1, large) for small, large in zip(self.aligned, self.large, strict=True))


def _held(context: Context) -> dict[str, Decision]:
    """The results of the nodes that are held for their size, by name, each with the decision that it goes back to."""
    forced, is_named = context.plan.clearance.forced, context.overrides.given
    return {
        node.output.name: decision
        for node, decision in context.kept.items()
        if decision.reason in HELD_FOR_SIZE and node not in forced and not is_named(node)
    }


def _readers_of_spreads(context: Context) -> list[Node]:
    spreads = (node for node in context.kept if node.op in ops.SPREADING)
    return list(dict.fromkeys(reader for node in spreads for reader in node.output.consumers))


def _spread(op: Builder, value: Value | None) -> Spread | None:
    """A broadcast of a broadcast goes back to the first one's source."""
    held, found = op.context.cached(_held), None
    while value and (node := value.producer) and node.op in ops.SPREADING and value.name in held:
        inner = Spread.of(node)
        if inner is None or (found and not (found.is_broadcast and inner.is_broadcast)):
            break
        found, value = found._replace(source=inner.source, small=inner.small) if found else inner, node.input(0)
    return found


def _record(op: Builder, spread: Spread, detail: str) -> Decision:
    held = op.context.cached(_held)[spread.origin.output.name]
    op.decisions.append(replace(held, action=Action.REWRITTEN, reason=Reason.CHEAPER, detail=detail))
    return held


@rule(ops.ELEMENTWISE, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def move_before_spread(op: Builder, node: Node) -> Rewritten:
    """op(Expand(x), y) becomes Expand(op(x, y)), and likewise for Tile."""
    large, held = node.output.type.static, op.context.cached(_held)
    known = {value: spread for value in node.inputs if (spread := _spread(op, value))}
    if (
        not known
        or node.output.name not in held
        or large is None
        or (node.op in ops.UNARY and node.inputs[0] not in known)
    ):
        return None
    spreads = list(known.values())
    others = [value.type.static or () for value in node.inputs if value and value not in known]
    if all(spread.is_broadcast for spread in spreads):
        shapes = [spread.small for spread in spreads] + others
        spreading, small, operand = "Expand", np.broadcast_shapes(*shapes), large
        is_small = math.prod(small) <= max(*map(math.prod, shapes), PRICE_PER_NODE // 8)
    else:
        small = spreads[0].small
        if any((spread.small, spread.large) != (small, large) for spread in spreads):
            return None
        spreading, operand = "Tile", tuple(b // a for a, b in zip(small, large, strict=True))
        is_small = all(1 in pair for shape in others for pair in zip(shape[::-1], operand[::-1], strict=False))
    if not is_small or math.prod(small) >= math.prod(large):
        return None
    dtypes = {"data": node.output.type.dtype, "sizes": TensorProto.INT64}
    if not op.graph.evaluator.kernels.supports(make_node(spreading, list(dtypes), ["spread"]), dtypes):
        return None
    held[node.output.name] = _record(op, spreads[0], f"{node.name} now runs before it, on the small tensor")
    (moved,) = op.copy(node, *(known[value].source if value in known else value for value in node.inputs))
    return op.node(
        spreading, moved, np.array(operand, np.int64), name=op.graph.names.fresh(held[node.output.name].node)
    )


@rule(ops.BROADCASTING, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def drop_spread(op: Builder, node: Node) -> Rewritten:
    """An operand may be the small tensor itself, where the others give the result its shape."""
    tool, spreads = op.context.options.next_tool, [_spread(op, value) for value in node.inputs]
    if not tool.broadcasts(node.op) or (
        spreads[0] and math.prod(spreads[0].small) == 1 and not tool.broadcasts_lone_first
    ):
        return None
    shapes, operands = [value.type.shape if value else None for value in node.inputs], list[Operand](node.inputs)
    for position, spread in enumerate(spreads):
        others = [shape for other, shape in enumerate(shapes) if spread and other != position and shape is not None]
        if (
            spread
            and spread.is_broadcast
            and _supplies(others, spread)
            and not _is_lone_dividend(node, position, spread)
        ):
            operands[position], shapes[position] = spread.source, spread.small
            _record(op, spread, f"it is not needed: {node.name} broadcasts")
    return op.copy(node, *operands)[0] if op.decisions else None


def _supplies(others: list[Shape], spread: Spread) -> bool:
    """Whether the other operands alone have each axis, and each size, that the spread adds."""
    rank = len(spread.large)
    if len(spread.small) < rank and all(len(shape) < rank for shape in others):
        return False
    return all(
        small == large or any(len(shape) >= back and shape[-back] == large for shape in others)
        for back, (small, large) in enumerate(zip(spread.aligned[::-1], spread.large[::-1], strict=True), 1)
    )


def _is_lone_dividend(node: Node, position: int, spread: Spread) -> bool:
    """onnxruntime's optimizer turns (1 / x) * z into z / x once the 1 is a single element, even for integers."""
    is_integer = to_numpy(node.output.type.dtype).kind in "iu"
    return node.op == "Div" and position == 0 and is_integer and math.prod(spread.small) == 1


@rule("GatherElements(data, indices)", since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def use_gather(op: Builder, node: Node, data: Value, indices: Value) -> Rewritten:
    """GatherElements with one index for whole runs of elements is a Gather."""
    index = _spread(op, indices)
    shape = data.type.static
    if index is None or shape is None or not index.is_broadcast or len(shape) != len(index.large):
        return None
    axis = op.graph.setting(node, "axis") % len(shape)
    varying = [axis, *(place for place, size in enumerate(index.aligned) if size > 1)]
    first, last = min(varying), max(varying) + 1
    if (
        math.prod(shape[last:]) < SHORTEST_GATHER_RUN
        or last - first > op.context.options.next_tool.gather_index_rank
        or index.aligned[first:last] != index.large[first:last]
        or any(shape[place] != index.large[place] for place in range(len(shape)) if place != axis)
    ):
        return None
    source: Operand = data
    if last - first > 1:
        # The index also varies along neighbouring axes, so the data must only repeat along them.
        tile = data.producer
        tiled = Spread.of(tile) if tile and tile.op in ops.SPREADING and not op.context.overrides.given(tile) else None
        wanted = tuple(1 if first <= place < last and place != axis else size for place, size in enumerate(shape))
        if tiled is None or tiled.aligned != wanted:
            return None
        source = op.Reshape(tiled.source, np.array((*shape[:first], shape[axis], *shape[last:]), np.int64))
    _record(op, index, f"it is not needed: {node.name} became a Gather")
    return op.Gather(source, op.Reshape(index.source, np.array(index.large[first:last], np.int64)), axis=first)


cheapen = RuleSet(
    "cheapen",
    [move_before_spread, drop_spread, use_gather],
    wanted=unless_skipped("eliminate_deadend"),
    admits=lambda context, node: not context.overrides.given(node),
    starts=_readers_of_spreads,
)
