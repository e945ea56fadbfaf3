"""The nodes whose result is linear in a stored weight and a stored bias, seen alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.affine.maps import FLOATS, affine_of, along, is_frozen_batch_norm
from onnxsim_guard.passes.affine.precision import as_bias, widened
from onnxsim_guard.passes.engine import Builder, Graph, Node, Operand, Value
from onnxsim_guard.passes.engine.growth import affords

LAYERS = ops.PRODUCTS | {"BatchNormalization", "InstanceNormalization", "LayerNormalization"}


@dataclass(frozen=True)
class Layer:
    graph: Graph
    node: Node
    weight: Value
    # That of the channels, in the result and in the weight. Both are counted from the end.
    axis: int
    weight_axis: int
    bias: Value | None
    # A MatMul has its bias in an Add.
    adder: Node | None = None

    @property
    def nodes(self) -> list[Node]:
        return [self.adder, self.node] if self.adder else [self.node]

    @property
    def x(self) -> Value:
        return self.node.input(int(self.node.inputs[0] is self.weight))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weight.type.static or ()

    @property
    def groups(self) -> int:
        return int(self.setting("group") or 1)

    @property
    def channels(self) -> int:
        return self.shape[self.weight_axis] * (self.groups if self.node.op == "ConvTranspose" else 1)

    @property
    def gain(self) -> float:
        """What the product is multiplied by."""
        return float(self.setting("alpha")) if self.node.op == "Gemm" else 1.0

    @property
    def has_place_for_bias(self) -> bool:
        return self.node.op != "MatMul" or self.adder is not None

    @property
    def is_padded(self) -> bool:
        return any(self.setting("pads") or ()) or self.setting("auto_pad") in ("SAME_LOWER", "SAME_UPPER")

    def setting(self, name: str) -> Any:
        return self.graph.setting(self.node, name)

    def weights(self) -> np.ndarray:
        return self.graph.evaluator.stored(self.weight)

    def offsets(self) -> np.ndarray:
        """What is added to the product: one number, or one for each channel."""
        if self.bias is None:
            return np.zeros(1)
        return self.graph.evaluator.stored(self.bias).astype(np.float64).ravel() * self._bias_gain

    def scaled(self, weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The weight that gives each channel times its scale."""
        weight = widened(weight)
        scale = scale.astype(weight.dtype)
        if self.node.op != "ConvTranspose" or scale.size == 1:
            return weight * along(scale, self.weight_axis)  # type: ignore[no-any-return]
        by_group = weight.reshape(self.groups, -1, self.shape[1], math.prod(self.shape[2:]))
        return (by_group * scale.reshape(self.groups, 1, -1, 1)).reshape(self.shape)  # type: ignore[no-any-return]

    def redrafted(
        self, op: Builder, x: Value, weight: np.ndarray | None, offsets: np.ndarray, going: Sequence[Node]
    ) -> Operand:
        """With another weight, if one is given, and other offsets. None if they cannot be stored, or cost too much."""
        node, operands = self.node, list[Operand](x if value is self.x else value for value in self.node.inputs)
        if weight is not None:
            operands[node.inputs.index(self.weight)] = weight
        channels = self.channels if weight is None or self.groups > 1 else weight.shape[self.weight_axis]
        bias: Operand = self.bias
        if (bias or offsets.any()) and not (channels == self.channels and np.array_equal(offsets, self.offsets())):
            exact = np.broadcast_to(offsets / self._bias_gain, channels)
            dtype = to_numpy(self.weight.type.dtype)
            if (bias := as_bias(along(exact, self.axis) if node.op == "MatMul" else exact, dtype)) is None:
                return None
        stored = sum(array.nbytes for array in (weight, bias) if isinstance(array, np.ndarray))
        kept = [value for value in (*operands[:2], bias, *operands[3:]) if isinstance(value, Value)]
        replaced = [v for other in going for v in other.reads if v.is_stored_constant and v not in kept]
        if not affords(op, stored, [value for value in replaced if value.type.dtype in FLOATS], going):
            return None
        if node.op != "MatMul":
            return op.copy(node, *operands[:2], *([] if bias is None else [bias]), *operands[3:])[0]
        product = op.copy(node, *operands)[0]
        if bias is None:
            return product
        return op.copy(self.adder, product, bias)[0] if self.adder else op.Add(product, bias)

    @property
    def _bias_gain(self) -> float:
        return float(self.setting("beta")) if self.node.op == "Gemm" else 1.0


def layer_at(graph: Graph, node: Node) -> Layer | None:
    if node.op not in LAYERS or len(node.outputs) != 1 or not node.has_input(0) or not node.has_input(1):
        return None
    is_left = node.op == "MatMul" and node.input(0).constant
    weight, bias = node.input(0 if is_left else 1), node.input(2) if node.has_input(2) else None
    rank = weight.rank or 0
    if not weight.is_stored_constant or weight.type.dtype not in FLOATS or not weight.nbytes or not rank:
        return None
    if node.op in ops.CONVOLUTIONS:
        axes = 1 - rank, (node.op == "ConvTranspose") - rank
    elif node.op == "Gemm" and graph.setting(node, "beta"):
        axes = -1, -1 - bool(graph.setting(node, "transB"))
    elif node.op == "MatMul" and rank > 1 and (not is_left or (node.input(1).rank or 0) > 1):
        axes = -1 - is_left, -1 - is_left
    elif node.op == "LayerNormalization" and rank == 1:
        axes = -1, -1
    elif node.op == "InstanceNormalization" or (node.op == "BatchNormalization" and is_frozen_batch_norm(graph, node)):
        axes = 1 - (node.output.rank or 0), -1
    else:
        return None
    layer = Layer(graph, node, weight, *axes, bias)
    # A norm's weight may broadcast, and a Gemm's bias may vary by row.
    sizes = node.output.sizes or ()
    is_whole = 0 < -layer.axis <= len(sizes) and sizes[layer.axis] == layer.channels
    is_vector = bias is None or (bias.is_stored_constant and set((bias.type.static or ())[:-1]) <= {1})
    return layer if is_whole and is_vector and node.inputs.count(weight) == 1 else None


def layer_behind(graph: Graph, value: Value) -> Layer | None:
    """The layer that makes the value, if nothing else needs it."""
    node = value.sole_producer
    if node is None or node.op != "Add":
        return layer_at(graph, node) if node else None
    product = next((p for read in node.reads if (p := read.sole_producer) and p.op == "MatMul"), None)
    if not (layer := product and layer_at(graph, product)) or not (added := affine_of(graph, node)):
        return None
    bias = next(read for read in node.reads if read is not added.x)
    return replace(layer, bias=bias, adder=node) if added.axis in (None, layer.axis) else None
