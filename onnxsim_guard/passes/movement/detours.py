"""Rules that drop data movement which the next node does not need, or that one node does in place of several."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Graph, Node, Rewritten, Search, Value, rule

_MOST_PARTS = 64
_PLAIN_DTYPES = (TensorProto.BOOL, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64)


def _expanded_operands(graph: Graph, node: Node) -> Iterator[tuple[list[Node], Value, Value]]:
    for value in node.reads:
        if value.producer and value.producer.op == "Expand":
            yield [node, value.producer], value, value.producer.input(0)


@rule(
    Search(ops.BROADCASTING, _expanded_operands, after={"Expand"}),
    since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS,
    shares=True,
)
def broadcast_for_expand(op: Builder, node: Node, expanded: Value, x: Value) -> Rewritten:
    """f(Expand(x), y) = f(x, y), where some operand still has each size of the result."""
    tool, wanted = op.context.options.next_tool, node.output.sizes
    inputs = [x if value is expanded else value for value in node.inputs if value]
    shapes = [value.sizes for value in inputs if value.sizes is not None]
    if wanted is None or len(shapes) < len(inputs) or not (tool.broadcasts(node.op) and tool.broadcasts_lone_first):
        return None
    is_spanned = all(
        any(len(shape) >= place and node.facts.are_equal(shape[-place], size) for shape in shapes)
        for place, size in enumerate(reversed(wanted), 1)
    )
    # A constant node is the policy's, and may be far larger than the Expand's input.
    return op.copy(node, *inputs)[0] if is_spanned and not all(value.constant for value in inputs) else None


@rule("Cast(filled := ConstantOfShape(shape))")
def fill_in_cast_type(op: Builder, node: Node, filled: Value, shape: Value) -> Rewritten:
    dtype, entry = node.output.type.dtype, filled.producer and scopes.attribute(filled.producer.proto, "value")
    is_taken = op.context.options.next_tool.takes("ConstantOfShape", TensorProto.DataType.Name(dtype).lower())
    if not is_taken or not {dtype, filled.type.dtype}.issubset(_PLAIN_DTYPES):
        return None
    number = op.context.weights.array(entry.t).reshape(1) if entry else np.zeros(1)
    with np.errstate(all="ignore"):
        cast = number.astype(to_numpy(dtype))
    return op.ConstantOfShape(shape, value=from_array(cast)) if cast.item() == number.item() else None


@rule("Reshape(MatMul(rows := (Flatten | Reshape)(x, ...), weight), _)")
def multiply_without_reshapes(op: Builder, node: Node, rows: Value, x: Value, weight: Value) -> Rewritten:
    """MatMul takes any number of leading axes."""
    given, flat, matrix, wanted = x.sizes, rows.sizes, weight.sizes, node.output.sizes
    if not given or not flat or not matrix or not wanted or len(matrix) != 2 or len(given) != len(wanted):
        return None
    is_same = all(map(node.facts.are_equal, (*given, matrix[1]), (*wanted[:-1], flat[-1], wanted[-1])))
    return op.MatMul(x, weight) if is_same and len(given) > 1 else None


@rule({"Resize"}, since_opset=11)
def drop_idle_resize(op: Builder, node: Node) -> Rewritten:
    """A scale a little over 1 keeps the shape too, and the modes from TensorFlow move the samples at any scale."""
    scales, mode = (op.graph.setting(node, name) for name in ("scales", "coordinate_transformation_mode"))
    is_unscaled = set(scales) == {1} if scales else node.has_input(3)
    keeps_ratio = op.graph.setting(node, "keep_aspect_ratio_policy") not in (None, "stretch")
    return node.input(0) if is_unscaled and node.keeps_shape and not keeps_ratio and mode[:3] != "tf_" else None


def _span(graph: Graph, node: Node, x: Value) -> tuple[int, int, int] | None:
    """The axis, start and end of a Slice of `x` that takes one stretch of an axis of fixed size."""
    if node.op != "Slice" or node.inputs[0] is not x or not x.sizes:
        return None
    starts, ends, axes, steps = (graph.setting(node, name) for name in ("starts", "ends", "axes", "steps"))
    axes, steps = axes if axes or node.has_input(3) else [0], steps if node.has_input(4) else [1]
    if steps != [1] or not all(part and len(part) == 1 for part in (starts, ends, axes)):
        return None
    size = x.sizes[axis := axes[0] % len(x.sizes)]
    return (axis, *slice(starts[0], ends[0]).indices(size)[:2]) if isinstance(size, int) else None


def _partitions(graph: Graph, first: Node) -> Iterator[tuple[list[Node], Value, list[Node], int, list[int]]]:
    """The Slices that cover an axis between them, from the one at its start."""
    x = first.input(0)
    if not 1 < len(x.consumers) <= _MOST_PARTS or not (span := _span(graph, first, x)) or span[1] or not span[2]:
        return
    spans = {found: node for node in x.consumers if (found := _span(graph, node, x)) and found[0] == span[0]}
    parts, bounds = [first], [0, span[2]]
    for (_, start, end), node in sorted(spans.items(), key=lambda item: item[0]):
        if start == bounds[-1] < end:
            parts.append(node)
            bounds.append(end)
    if len(parts) > 1 and x.sizes and bounds[-1] == x.sizes[span[0]]:
        yield parts, x, parts, span[0], bounds


@rule(Search({"Slice"}, _partitions), since_opset=2, shares=True)
def split_for_slices(op: Builder, x: Value, parts: list[Node], axis: int, bounds: list[int]) -> Rewritten:
    """Not for the halves of a rotary embedding, which runtimes know by their Slices and a Neg, nor for sizes."""
    if x.held_sizes or any(reader.op == "Neg" for part in parts for reader in part.output.consumers):
        return None
    lengths = np.array([end - start for start, end in pairwise(bounds)], np.int64)
    results = op.node_with(len(parts), "Split", x, axis=axis, split=lengths)
    return {part.output: result for part, result in zip(parts, results, strict=True)}


RULES = [broadcast_for_expand, fill_in_cast_type, multiply_without_reshapes, drop_idle_resize, split_for_slices]
