"""Making the Expands and Tiles that are held for their size cheaper to run, or needless."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import Shape, to_numpy
from onnxsim_guard.options import PRICE_PER_NODE
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.rewriting import Editor, Rewrite, Rule
from onnxsim_guard.policy.explanation import HELD_FOR_SIZE
from onnxsim_guard.report import Action, Reason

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


class Spreads(Editor):
    """Follows the held spreads, and offers the rules each node that reads one."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        forced, self.is_named = context.plan.clearance.forced, context.overrides.given
        self.held = {
            node: decision
            for node, decision in context.kept.items()
            if decision.reason in HELD_FOR_SIZE and node not in forced and not self.is_named(node)
        }
        self.spreads: dict[Value | None, Spread] = {}

    def nodes(self) -> Iterator[Node]:
        is_worth_it = self.held and self.analysis.inference.opset >= ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS
        for node in self.analysis.nodes if is_worth_it else ():
            if node.op in ops.SPREADING and node in self.held:
                spread, inner = Spread.of(node), self.spreads.get(node.inputs[0])
                if spread and inner and inner.is_broadcast and spread.is_broadcast:
                    spread = spread._replace(source=inner.source, small=inner.small)
                if spread:
                    self.spreads[node.output] = spread
            elif any(value in self.spreads for value in node.inputs) and not self.is_named(node):
                yield node

    def record(self, spread: Spread, detail: str) -> None:
        held = self.held[spread.origin]
        self.decisions[spread.origin] = replace(held, action=Action.REWRITTEN, reason=Reason.CHEAPER, detail=detail)

    def reshaped(self, node: Node, name: str, shape: Sizes) -> str:
        target = self.build.integers(node.graph, shape, f"{name}_shape")
        return self.build.node(node.graph, "Reshape", [name, target], self.build.fresh(f"{name}_reshaped"))


class _Move(NamedTuple):
    op: str
    operand: Sizes
    spread: Spread


def _small_form(editor: Spreads, node: Node) -> _Move | None:
    """op(Expand(x), y) becomes Expand(op(x, y)), and likewise for Tile."""
    large, known = node.output.type.static, editor.spreads
    spreads = [known[value] for value in node.inputs if value in known]
    if node not in editor.held or large is None or (node.op in ops.UNARY and node.inputs[0] not in known):
        return None
    others = [value.type.static or () for value in node.inputs if value and value not in known]
    if all(spread.is_broadcast for spread in spreads):
        shapes = [spread.small for spread in spreads] + others
        op, small, operand = "Expand", np.broadcast_shapes(*shapes), large
        is_small = math.prod(small) <= max(*map(math.prod, shapes), PRICE_PER_NODE // 8)
    else:
        small = spreads[0].small
        if any((spread.small, spread.large) != (small, large) for spread in spreads):
            return None
        op, operand = "Tile", tuple(b // a for a, b in zip(small, large, strict=True))
        is_small = all(1 in pair for shape in others for pair in zip(shape[::-1], operand[::-1], strict=False))
    if not is_small or math.prod(small) >= math.prod(large):
        return None
    dtypes = {"data": node.output.type.dtype, "sizes": TensorProto.INT64}
    runs = editor.analysis.evaluator.kernels.supports(make_node(op, list(dtypes), ["spread"]), dtypes)
    return _Move(op, operand, Spread("", small, large, spreads[0].origin)) if runs else None


def _move_before_spread(editor: Spreads, node: Node, move: _Move) -> None:
    build, known = editor.build, editor.spreads
    output, source = node.output.name, build.fresh(f"{node.output.name}_small")
    scopes.rename_in(node.proto.input, {value.name: known[value].source for value in node.reads if value in known})
    node.proto.output[0] = source
    sizes = build.integers(node.graph, move.operand, f"{output}_sizes")
    build.node(node.graph, move.op, [source, sizes], output, name=move.spread.origin.name)
    known[node.output] = move.spread._replace(source=source)
    editor.record(move.spread, f"{node.name} now runs before it, on the small tensor")


def _needless_spreads(editor: Spreads, node: Node) -> dict[int, Spread] | None:
    """The operands that may be the small tensor itself, since the others give the result its shape."""
    tool, first = editor.options.next_tool, editor.spreads.get(node.inputs[0])
    if not tool.broadcasts(node.op) or (first and math.prod(first.small) == 1 and not tool.broadcasts_lone_first):
        return None
    shapes = [value.type.shape if value else None for value in node.inputs]
    needless = {}
    for position, value in enumerate(node.inputs):
        spread = editor.spreads.get(value)
        others = [shape for other, shape in enumerate(shapes) if other != position and shape is not None]
        is_supplied = spread and spread.is_broadcast and _supplies(others, spread)
        if spread and is_supplied and not _is_lone_dividend(node, position, spread):
            needless[position], shapes[position] = spread, spread.small
    return needless or None


def _drop_spreads(editor: Spreads, node: Node, needless: dict[int, Spread]) -> None:
    for position, spread in needless.items():
        node.proto.input[position] = spread.source
        editor.record(spread, f"it is not needed: {node.name} broadcasts")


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


class _Gather(NamedTuple):
    indices: Spread
    # The axes along which the index varies.
    axes: slice
    # The data before it was repeated along those axes, and the shape that Gather needs it in.
    untiled: tuple[str, Sizes] | None


def _gather_form(editor: Spreads, node: Node) -> _Gather | None:
    """GatherElements with one index for whole runs of elements is a Gather."""
    index, data = editor.spreads.get(node.inputs[1]), node.input(0)
    shape = data.type.static
    if index is None or shape is None or not index.is_broadcast or len(shape) != len(index.large):
        return None
    axis = scopes.int_attribute(node.proto, "axis") % len(shape)
    varying = [axis, *(place for place, size in enumerate(index.aligned) if size > 1)]
    first, last = min(varying), max(varying) + 1
    if (
        math.prod(shape[last:]) < SHORTEST_GATHER_RUN
        or last - first > editor.options.next_tool.gather_index_rank
        or index.aligned[first:last] != index.large[first:last]
        or any(shape[place] != index.large[place] for place in range(len(shape)) if place != axis)
    ):
        return None
    if last - first == 1:
        return _Gather(index, slice(first, last), None)
    # The index also varies along neighbouring axes, so the data must only repeat along them.
    tile = data.producer
    tiled = Spread.of(tile) if tile and tile.op in ops.SPREADING and not editor.is_named(tile) else None
    wanted = tuple(1 if first <= place < last and place != axis else size for place, size in enumerate(shape))
    if tiled is None or tiled.aligned != wanted:
        return None
    return _Gather(index, slice(first, last), (tiled.source, (*shape[:first], shape[axis], *shape[last:])))


def _use_gather(editor: Spreads, node: Node, form: _Gather) -> None:
    source = editor.reshaped(node, *form.untiled) if form.untiled else node.input(0).name
    node.proto.input[:] = [source, editor.reshaped(node, form.indices.source, form.indices.large[form.axes])]
    node.proto.op_type = "Gather"
    node.proto.ClearField("attribute")
    node.proto.attribute.append(helper.make_attribute("axis", form.axes.start))
    editor.record(form.indices, f"it is not needed: {node.name} became a Gather")


RULES: list[Rule[Spreads, Any]] = [
    Rule("move_before_spread", ops.ELEMENTWISE, _small_form, _move_before_spread),
    Rule("drop_spread", ops.BROADCASTING, _needless_spreads, _drop_spreads),
    Rule("use_gather", {"GatherElements"}, _gather_form, _use_gather),
]

cheapen = Rewrite("cheapen", RULES, Spreads, wanted=lambda options: options.optimizes("eliminate_deadend"))
