"""The rule that makes one linear layer of two in a row."""

import math
from collections.abc import Iterator

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.passes.affine.layers import Layer, layer_at, layer_behind
from onnxsim_guard.passes.affine.precision import as_weight, widened
from onnxsim_guard.passes.engine import Builder, Graph, Node, Rewritten, Search, rule
from onnxsim_guard.passes.movement.reshaping import moved, reshaping

# About a second's work.
_MOST_MULTIPLICATIONS = 2**34


def _pairs(graph: Graph, root: Node) -> Iterator[tuple[list[Node], Layer, Layer]]:
    """onnxsim puts a Reshape before each Gemm that it makes of a batched MatMul."""
    before = root.input(0).sole_producer
    between = [before] if before and before.op == "Reshape" and root.op != "Conv" else []
    first = layer_behind(graph, (between or [root])[0].input(0))
    if not (first and _is_dense(first) and (second := layer_at(graph, root)) and _mixes_channels(second)):
        return
    if first.axis == second.axis and first.channels * second.channels == math.prod(second.shape):
        yield [root, *between, *first.nodes], first, second


def _is_dense(layer: Layer) -> bool:
    """Each channel reads all of the input's."""
    is_matrix = layer.node.op != "MatMul" or (len(layer.shape) == 2 and layer.axis == -1)
    return layer.node.op in ops.PRODUCTS and layer.groups == 1 and is_matrix


def _mixes_channels(layer: Layer) -> bool:
    """It applies one matrix at each place."""
    is_pointwise = set(layer.shape[2:]) | set(layer.setting("strides") or ()) <= {1} and not layer.is_padded
    return _is_dense(layer) and is_pointwise and not layer.setting("transA")


@rule(Search({"Conv", "Gemm", "MatMul"}, _pairs, after=ops.PRODUCTS | {"Add", "Reshape"}), since_opset=7)
def merge_linear_layers(op: Builder, node: Node, first: Layer, second: Layer) -> Rewritten:
    """(x W + b) V + c = x (W V) + (b V + c), where W V is smaller than the two, and so takes less work too."""
    size, given, wanted = math.prod(first.shape), first.node.output.sizes, node.output.sizes
    merged = size // first.channels * second.channels
    if merged >= size + math.prod(second.shape) or size * second.channels > _MOST_MULTIPLICATIONS:
        return None
    if given is None or wanted is None or op.context.options.shrink:  # A product loses the patterns of its factors.
        return None
    moves = [] if node.op == "Conv" else reshaping(op, node.facts, (*given[:-1], second.channels), wanted)
    if moves is None:
        return None
    with np.errstate(all="ignore"):
        matrix = np.moveaxis(widened(second.weights()), second.weight_axis, 0).reshape(second.channels, -1)
        matrix, old = matrix * matrix.dtype.type(second.gain), first.weights()
        exact = np.moveaxis(np.tensordot(matrix, widened(old), (1, first.weight_axis)), 0, first.weight_axis)
        offsets = matrix @ np.broadcast_to(first.offsets(), first.channels) + second.offsets()
    if (weight := as_weight(exact, old)) is None:
        return None
    layer = first.redrafted(op, first.x, weight, offsets, [node, *first.nodes])
    return None if layer is None else moved(layer, moves)
