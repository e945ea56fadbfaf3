"""The floats that float16 cannot hold: it ends at 65504, fades out below 6e-5, and counts only to 2048."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from onnx import AttributeProto, TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import to_array
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.storage.halving import blocks

_LARGEST, _SMALLEST_NORMAL = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
# In a constant this short each element is a setting, such as an epsilon. In a longer one, a tiny element is noise.
_MOST_SETTINGS = 8
_FLOATS = (TensorProto.UNDEFINED, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BFLOAT16)


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


# The result is of an ordinary size, whatever goes in.
_BOUNDED = _ops("""
    Cos Erf GroupNormalization HardSigmoid Hardmax InstanceNormalization LayerNormalization LpNormalization
    RMSNormalization Sigmoid Sign Sin Softmax Softsign Tanh Attention GRU LSTM""")
# Each element of the result blends many, so it is neither a size nor a position.
_BLENDING = _ops("Attention Conv ConvTranspose DeformConv Gemm GRU LSTM MatMul RNN")
# The result may leave float16's range although the input is well within it.
_AMPLIFYING = _ops("CumSum Exp Pow Range ReduceL1 ReduceL2 ReduceProd ReduceSum ReduceSumSquare")
# The operands in which a small error moves the result by a step, or shifts what is sampled.
_EXACT_OPERANDS = {
    **dict.fromkeys(_ops("Ceil Cos Equal Floor Mod NonMaxSuppression Range Round Sin Tan"), slice(None)),
    **dict.fromkeys(_ops("DequantizeLinear DynamicQuantizeLinear QuantizeLinear"), slice(None)),
    **dict.fromkeys(_ops("GridSample MaxRoiPool Resize RoiAlign Upsample"), slice(1, None)),
    "AffineGrid": slice(1),
    "OneHot": slice(2),
}
_MASKED = {"Softmax": slice(1), "LogSoftmax": slice(1), "Attention": slice(3, 4)}


class Hazards:
    """The three lists hold stored constants. The sets follow such values through the graph."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self.too_large: list[Value] = []
        self.too_small: list[Value] = []
        self.nearly_one: list[Value] = []
        for value in analysis.values.values():
            if value.tensor is not None and value.type.dtype == TensorProto.FLOAT:
                self._weigh(value, value.tensor)
        self._onward: defaultdict[Value, list[Value]] = defaultdict(list)
        self._back: defaultdict[Value, list[Value]] = defaultdict(list)
        for source, target in (pair for node in analysis.nodes if node.has_bodies for pair in self._handed_over(node)):
            self._onward[source].append(target)
            self._back[target].append(source)
        nodes = analysis.nodes
        self._set_too_large = {node for node in nodes if _has_huge_attribute(node)}
        # Counts, positions, squares and sums, until they meet an ordinary activation.
        self._delicate = {*self.too_small, *self.nearly_one}
        for node in nodes:
            if self._is_delicate(node):
                self._delicate.update(filter(_is_float, node.outputs))
            for value in node.outputs:
                if not self._delicate.isdisjoint(self._back.get(value, ())):
                    self._delicate.add(value)
        filled = (value for node in self._set_too_large if node.op != "Clip" for value in node.outputs)
        # Masks and the like, as far as the Softmax or other op that bounds them.
        self._huge = _reach([*self.too_large, *filled, *self._possible_masks()], self._huge_after)
        # All that a size, a position or an angle is computed from.
        self.exact = _reach((value for node in nodes for value in _exact_operands(node)), self._before)

    def needs_float32(self, node: Node) -> bool:
        values = [*filter(None, node.inputs), *node.outputs]
        if node in self._set_too_large or any(value in self._huge or value in self._delicate for value in values):
            return True
        if node.op in ("Resize", "Upsample"):  # Their positions have a type of their own.
            return not self.exact.isdisjoint(node.outputs)
        return any(map(_is_float, _exact_operands(node))) or (
            _passes_on(node) and not self.exact.isdisjoint(node.outputs)
        )

    def _weigh(self, value: Value, tensor: TensorProto) -> None:
        largest, has_tiny = 0.0, False
        for block in blocks(self._analysis.evaluator.weights.span(tensor)):
            sizes = np.abs(block)
            if not np.isfinite(peak := sizes.max()):  # float16 has infinities and NaN too.
                peak = sizes[np.isfinite(sizes)].max(initial=0)
            largest = max(largest, float(peak))
            if (value.type.elements or 0) <= _MOST_SETTINGS:
                has_tiny = bool(((sizes > 0) & (sizes < _SMALLEST_NORMAL)).any())
                # Such as 1 - epsilon, which keeps a probability away from a Log of 0.
                if ((sizes != 1) & (np.minimum(sizes, 2).astype(np.float16) == 1)).any():
                    self.nearly_one.append(value)
        if largest >= _LARGEST:
            self.too_large.append(value)
        elif has_tiny or 0 < largest < _SMALLEST_NORMAL:
            self.too_small.append(value)

    def _handed_over(self, node: Node) -> Iterator[tuple[Value, Value]]:
        """Each value that goes into a body, out of it, or on to its next turn, with the one that it becomes."""
        values = self._analysis.values
        for body in scopes.bodies(node.proto):
            given, returned = ([entry.name for entry in entries] for entries in (body.input, body.output))
            states = given[: len(given) - scopes.int_attribute(node.proto, "num_scan_inputs", len(given))]
            pairs = [
                *zip(node.proto.input[:][::-1], given[::-1], strict=False),
                *zip(returned[::-1], node.proto.output[:][::-1], strict=False),
                *zip(returned, given[1:] if node.op == "Loop" else states, strict=False),
            ]
            yield from ((values[old], values[new]) for old, new in pairs if old in values and new in values)

    def _possible_masks(self) -> Iterator[Value]:
        """What reaches a Softmax from an input, or from another type, may hold any number."""
        inputs = {value.name for value in self._analysis.model.graph.input}
        scores = (value for node in self._analysis.nodes for value in node.inputs[_MASKED.get(node.op, slice(0))])

        def unbounded_before(value: Value) -> list[Value]:
            return [] if value.producer and value.producer.op in _BOUNDED else self._before(value)

        for value in _reach(filter(None, scores), unbounded_before):
            if value.name in inputs or value in self._delicate or value.type.dtype != TensorProto.FLOAT:
                yield value

    def _huge_after(self, value: Value) -> Iterator[Value]:
        yield from self._onward.get(value, ())
        for node in value.consumers:
            if not node.has_bodies and node.op not in _BOUNDED and not self._only_limits(node, value):
                yield from node.outputs

    def _only_limits(self, node: Node, value: Value) -> bool:
        if node.op in ("Clip", "Div"):
            return node.inputs[0] is not value
        bound = self._analysis.evaluator.scalar(value) if node.op in ("Min", "Max") else None
        return bound is not None and (bound > 0) == (node.op == "Min")

    def _is_delicate(self, node: Node) -> bool:
        if node.op == "Cast" and (dtype := node.input(0).type.dtype) not in _FLOATS:
            return to_numpy(dtype).kind in "iu" and to_numpy(dtype).itemsize > 1
        if node.op in _AMPLIFYING or (node.op == "Mul" and len(node.reads) == 1):
            return True
        if node.op in _BOUNDED or not _passes_on(node):
            return False
        floats = list(filter(_is_float, node.reads))
        if any(value.tensor is not None and value in self._delicate for value in floats):
            return True
        return not self._delicate.isdisjoint(floats) and all(v in self._delicate or v.constant for v in floats)

    def _before(self, value: Value) -> list[Value]:
        node = value.producer
        return [*self._back.get(value, ()), *(node.reads if node and _passes_on(node) else ())]


def _reach(seeds: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    waiting = list(filter(_is_float, seeds))
    found = set(waiting)
    for value in waiting:
        for other in filter(_is_float, neighbours(value)):
            if other not in found:
                found.add(other)
                waiting.append(other)
    return found


def _is_float(value: Value) -> bool:
    """A sequence, or a value of unknown type, may hold floats."""
    return value.type.dtype in _FLOATS


def _passes_on(node: Node) -> bool:
    """Whether sizes and positions come out of it as such. A rotary embedding's angles are an outer product."""
    if node.op == "MatMul":
        return (node.input(0).sizes or ())[-1:] == (1,)
    return node.op not in _BLENDING and not node.has_bodies and not scopes.domain_of(node.proto)


def _exact_operands(node: Node) -> list[Value]:
    if node.op in ("Cast", "CastLike") and (dtype := node.output.type.dtype) and "int" in to_numpy(dtype).name:
        return [node.input(0)]
    return list(filter(None, node.inputs[_EXACT_OPERANDS.get(node.op, slice(0))]))


def _has_huge_attribute(node: Node) -> bool:
    numbers = [entry.f for entry in node.proto.attribute[:] if entry.type == AttributeProto.FLOAT]
    if node.op == "ConstantOfShape" and node.output.type.dtype == TensorProto.FLOAT:
        numbers += [to_array(entry.t).item() for entry in node.proto.attribute]
    return any(_LARGEST <= abs(number) < np.inf for number in numbers)
