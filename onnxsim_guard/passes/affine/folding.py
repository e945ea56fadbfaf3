"""Rules that fold a scale or a shift into the layer before it, or into the one after it."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.passes.affine.layers import LAYERS, Layer, layer_at, layer_behind
from onnxsim_guard.passes.affine.maps import Affine, affine_of
from onnxsim_guard.passes.affine.precision import as_weight, widened
from onnxsim_guard.passes.engine import Builder, Graph, Node, Rewritten, Rule, Search, rule, unless_skipped

_LONGEST_PATH = 8
# The scales that may move ahead of a float16 product, whose operands could otherwise overflow or underflow.
_MILD_SCALES = (2.0**-6, 1.0)
# The layer would cancel a larger shift only after rounding the sum.
_LARGEST_INPUT_SHIFT = 256
# Before this opset, arithmetic has its own way to broadcast.
_FIRST_OPSET = 7


def _paths(graph: Graph, root: Node) -> Iterator[tuple[list[Node], Layer, Affine, list[Node]]]:
    if any(value.sole_producer for value in root.reads) and (affine := affine_of(graph, root)):
        for layer, reached, path in _ways_back(graph, affine, []):
            yield [root, *path, *layer.nodes], layer, reached, path


def _ways_back(graph: Graph, affine: Affine, path: list[Node]) -> Iterator[tuple[Layer, Affine, list[Node]]]:
    """Each layer that the map can be moved back to, the map as it is there, and the nodes that it passes."""
    node = affine.x.sole_producer
    if node is None or len(path) == _LONGEST_PATH:
        return
    if layer := layer_behind(graph, affine.x):
        if affine.axis in (None, layer.axis) and {len(affine.scale), len(affine.shift)} <= {1, layer.channels}:
            yield layer, affine, path
    elif node.op in ops.MOVING and (earlier := affine.before(node)):
        yield from _ways_back(graph, earlier, [*path, node])
    elif node.op == "MatMul" and len(node.reads) == 2 and affine.axis is None and not affine.shifts:
        low, high = _MILD_SCALES
        if node.output.type.dtype != TensorProto.FLOAT16 or low <= abs(affine.scale[0]) <= high:
            for operand in node.reads:
                yield from _ways_back(graph, affine._replace(x=operand), [*path, node])


def _fold(op: Builder, node: Node, layer: Layer, affine: Affine, path: list[Node]) -> Rewritten:
    """(x W + b) s + t = x (W s) + (b s + t)"""
    if affine.shifts and not layer.has_place_for_bias and node.op != "BatchNormalization":
        return None
    weight = None
    with np.errstate(all="ignore"):
        if affine.scales and (weight := as_weight(layer.scaled(old := layer.weights(), affine.scale), old)) is None:
            return None
        offsets = layer.offsets() * affine.scale + affine.shift
    result, made = layer.redrafted(op, layer.x, weight, offsets, [node, *layer.nodes]), affine.x
    for passed in reversed(path) if result is not None else ():
        result, made = op.copy(passed, *(result if v is made else v for v in passed.inputs))[0], passed.output
    return result


def _scalars_before(graph: Graph, root: Node) -> Iterator[tuple[list[Node], Layer, Affine, Node]]:
    step = root.input(0).sole_producer
    if step and (layer := layer_at(graph, root)) and (affine := affine_of(graph, step)) and affine.axis is None:
        yield [root, step], layer, affine, step


@rule(
    Search(ops.PRODUCTS, _scalars_before, after=ops.ARITHMETIC | {"Neg"}),
    wanted=unless_skipped("fuse_preceding_mul_into_conv"),
    since_opset=_FIRST_OPSET,
)
def fold_input_scale(op: Builder, node: Node, layer: Layer, affine: Affine, step: Node) -> Rewritten:
    """(x s + t) W + b = x (s W) + (t ΣW + b), for scalars, and for a shift only where no padding is in the sum."""
    # A factor after a product may end a Gelu, which runtimes fuse only with it.
    if layer.x is not step.output or (affine.x.producer and affine.x.producer.op == "Mul"):
        return None
    sums_all = node.op in ("Conv", "Gemm") and not layer.is_padded and layer.weight.type.dtype != TensorProto.FLOAT16
    if affine.shifts and not (sums_all and abs(affine.shift[0]) <= _LARGEST_INPUT_SHIFT):
        return None
    old, weight, offsets = layer.weights(), None, layer.offsets()
    with np.errstate(all="ignore"):
        if affine.scales and (weight := as_weight(layer.scaled(old, affine.scale), old)) is None:
            return None
        if affine.shifts:
            inputs = tuple(axis for axis in range(-old.ndim, 0) if axis != layer.weight_axis)
            offsets = offsets + affine.shift * layer.gain * widened(old).sum(inputs, np.float64)
    return layer.redrafted(op, affine.x, weight, offsets, [node, step])


def _folding(name: str, roots: set[str], onnxsim_pass: str) -> Rule:
    search = Search(roots, _paths, after=LAYERS | ops.MOVING | {"Add"})
    return Rule(name, search, _fold, unless_skipped(onnxsim_pass), _FIRST_OPSET)


RULES = [
    _folding("fold_scale", {"Div", "Mul", "Neg"}, "fuse_mul_into_conv"),
    _folding("fold_shift", {"Add", "Sub"}, "fuse_add_bias_into_conv"),
    _folding("fold_batch_norm", {"BatchNormalization"}, "fuse_bn_into_conv"),
    fold_input_scale,
]
