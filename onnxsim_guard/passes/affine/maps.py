"""The nodes that scale and shift by a scalar or by channel, as the maps that they compute."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Graph, Node, Value
from onnxsim_guard.passes.movement.views import permutation
from onnxsim_guard.symbolic.expressions import product

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_ONE, _ZERO = np.ones(1), np.zeros(1)


class Affine(NamedTuple):
    """x * scale + shift. Each is a float64 vector, with one element or one for each place on the axis."""

    x: Value
    scale: np.ndarray = _ONE
    shift: np.ndarray = _ZERO
    # Counted from the end. None for scalars.
    axis: int | None = None

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    def before(self, move: Node) -> "Affine | None":
        """The same map ahead of the Reshape or Transpose that makes `x`. None if that breaks up the axis."""
        source, given, made = move.input(0), move.input(0).sizes, self.x.sizes
        if self.axis is None:
            return self._replace(x=source)
        if given is None or made is None:
            return None
        if move.op == "Transpose":
            return self._replace(x=source, axis=perm[self.axis] - len(perm)) if (perm := permutation(move)) else None
        place = made[self.axis], product(made[self.axis :])
        axes = (axis for axis in range(-len(given), 0) if (given[axis], product(given[axis:])) == place)
        return next((self._replace(x=source, axis=axis) for axis in axes), None)


def affine_of(graph: Graph, node: Node) -> Affine | None:
    """None unless the result is such a map of one input, and has its shape."""
    if len(node.outputs) != 1 or node.output.type.dtype not in FLOATS:
        return None
    with np.errstate(all="ignore"):
        if node.op == "BatchNormalization":
            return _of_batch_norm(graph, node)
        if node.op == "Neg":
            return Affine(node.input(0), -_ONE)
        return _of_arithmetic(graph, node) if node.op in ops.ARITHMETIC else None


def is_frozen_batch_norm(graph: Graph, node: Node) -> bool:
    is_training = len(node.outputs) > 1 or graph.setting(node, "training_mode")
    return not is_training and all(value and value.is_stored_constant and value.rank == 1 for value in node.inputs[1:])


def along(vector: np.ndarray, axis: int) -> np.ndarray:
    """Shaped to broadcast along an axis that is counted from the end."""
    return vector.reshape(-1, *[1] * (-axis - 1))


def _of_batch_norm(graph: Graph, node: Node) -> Affine | None:
    x = node.input(0)
    if (x.rank or 0) < 2 or len(node.inputs) != 5 or not is_frozen_batch_norm(graph, node):
        return None
    gain, bias, mean, variance = (graph.evaluator.stored(node.input(place)).astype(np.float64) for place in range(1, 5))
    if not len(gain) == len(bias) == len(mean) == len(variance):
        return None
    scale = gain / np.sqrt(variance + graph.setting(node, "epsilon"))
    return Affine(x, scale, bias - mean * scale, 1 - (x.rank or 0))


def _of_arithmetic(graph: Graph, node: Node) -> Affine | None:
    if len(node.reads) != 2:
        return None
    is_first = node.input(0).constant
    x, constant = node.reads[::-1] if node.reads[0].constant else node.reads
    shape, sizes = constant.type.static or (), x.sizes or ()
    axes = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
    if not constant.is_stored_constant or len(shape) > len(sizes) or len(axes) > 1 or (is_first and node.op == "Div"):
        return None
    if axes and (sizes[axes[0]] != shape[axes[0]] or 0 in shape):
        return None
    c, axis = graph.evaluator.stored(constant).astype(np.float64).ravel(), axes[0] if axes else None
    if node.op in ("Mul", "Div"):
        return Affine(x, c if node.op == "Mul" else 1 / c, _ZERO, axis)
    if node.op == "Add":
        return Affine(x, _ONE, c, axis)
    return Affine(x, -_ONE, c, axis) if is_first else Affine(x, _ONE, -c, axis)
