"""The floats that float16 cannot hold: it ends at 65504, fades out below 6e-5, and counts only to 2048."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from onnx import AttributeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import to_array
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.report import Float32Reason
from onnxsim_guard.storage.halving import blocks

_LARGEST, _SMALLEST_NORMAL = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
# In a constant this short each element is a setting, such as an epsilon. In a longer one, a tiny element is noise.
_MOST_SETTINGS = 8
# A factor below this has lost most of its digits, and a whole number above the other may not be itself.
_FADED, _LARGEST_COUNT = 2.0**-20, 2048
# What is left of an input after subtracting this would have steps of 1/32.
_LARGE_OFFSET = 32
_FLOATS = (TensorProto.UNDEFINED, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BFLOAT16)


# The operands in which a small error moves the result by a step, or shifts what is sampled.
_EXACT_OPERANDS = ops.POSITIONS | dict.fromkeys(
    ops.QUANTIZING | ops.named("Ceil Cos DynamicQuantizeLinear Equal Floor Mod NonMaxSuppression Range Round Sin Tan"),
    slice(None),
)


class Hazards:
    """The two lists hold stored constants. The sets follow such values through the graph."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._onward: defaultdict[Value, list[Value]] = defaultdict(list)
        self._back: defaultdict[Value, list[Value]] = defaultdict(list)
        for source, target in (pair for node in analysis.nodes if node.has_bodies for pair in self._handed_over(node)):
            self._onward[source].append(target)
            self._back[target].append(source)
        nodes = analysis.nodes
        # What may be near 0 where that matters, as far back as a square or a blend.
        self._guarding = _reach((value for node in nodes for value in self._singular(node)), self._before_a_pole)
        self.too_large: list[Value] = []
        self.too_fine: list[Value] = []
        counts = [value for node in nodes if _makes_counts(node) for value in node.outputs]
        for value in analysis.values.values():
            if value.tensor is not None and value.type.dtype == TensorProto.FLOAT:
                self._weigh(value, value.tensor, counts)
        self._set_too_large = {node for node in nodes if any(_LARGEST <= abs(n) < np.inf for n in _settings(node))}
        set_too_fine = [node for node in nodes if node.proto.attribute and _has_fine_number(np.array(_settings(node)))]
        # Whatever reads one of these gives a delicate result.
        self._fine = _reach([*self.too_fine, *(v for node in set_too_fine for v in node.outputs)], _copies)
        # Counts, positions, squares and sums, until they meet an ordinary activation.
        self._delicate = self._fine | _reach(counts, self._joined)
        for node in nodes:
            if self._is_delicate(node):
                self._delicate.update(filter(_is_float, node.outputs))
            for value in node.outputs:
                if not self._delicate.isdisjoint(self._back.get(value, ())):
                    self._delicate.add(value)
        filled = (value for node in self._set_too_large if node.op != "Clip" for value in node.outputs)
        # Masks and the like, as far as the Softmax or other op that bounds them.
        self._huge = _reach([*self.too_large, *filled, *self._possible_masks()], self._huge_after)
        raw = _reach((analysis.values[value.name] for value in analysis.model.graph.input), self._rescaled)
        self._centring = {node for value in raw for node in value.consumers if self._has_large_offset(node)}
        # All that a size, a position, an angle or a difference from a large offset is computed from.
        self.exact = _reach((value for node in nodes for value in self._exact_operands(node)), self._before)

    def reason(self, node: Node) -> Float32Reason | None:
        """Why the node must stay float32."""
        values = [*filter(None, node.inputs), *node.outputs]
        if node in self._set_too_large or not self._huge.isdisjoint(values):
            return Float32Reason.LARGE
        if not self._delicate.isdisjoint(values):
            return Float32Reason.DELICATE
        is_exact = not self.exact.isdisjoint(node.outputs)
        if node.op not in ops.SCALING:  # Their positions have a type of their own.
            is_exact = (is_exact and _passes_on(node)) or any(map(_is_float, self._exact_operands(node)))
        return Float32Reason.EXACT if is_exact else None

    def _exact_operands(self, node: Node) -> list[Value]:
        if node.op in ("Cast", "CastLike") and (dtype := node.output.type.dtype) and "int" in to_numpy(dtype).name:
            return [node.input(0)]
        return node.reads if node in self._centring else node.inputs_in(_EXACT_OPERANDS)

    def _rescaled(self, value: Value) -> list[Value]:
        scalings = (node for node in value.consumers if node.op in ("Cast", "Clip", "Div", "Mul", "Relu"))
        return [*self._joined(value), *(n.output for n in scalings if sum(not v.constant for v in n.reads) == 1)]

    def _has_large_offset(self, node: Node) -> bool:
        offsets = node.inputs[3:4] if node.op == "BatchNormalization" else node.reads * (node.op in ("Add", "Sub"))
        arrays = (self._analysis.evaluator.content(value) for value in offsets if value and value.constant)
        return any(array is not None and np.abs(array).max(initial=0) >= _LARGE_OFFSET for array in arrays)

    def _weigh(self, value: Value, tensor: TensorProto, counts: list[Value]) -> None:
        # In a trained tensor a tiny element is noise, unless it keeps something away from a pole, or is a factor.
        is_vector = (value.type.elements or 0) == max(value.type.static or (1,))
        is_setting = (value.type.elements or 0) <= _MOST_SETTINGS or value in self._guarding
        is_factor = is_vector and any(node.op == "Mul" for node in value.consumers)
        largest, is_fine, is_whole = 0.0, False, True
        for block in blocks(self._analysis.evaluator.weights.span(tensor)):
            sizes = np.abs(block)
            if not np.isfinite(peak := sizes.max()):  # float16 has infinities and NaN too.
                peak = sizes[np.isfinite(sizes)].max(initial=0)
            largest = max(largest, float(peak))
            is_whole = is_whole and all((np.floor(part) == part).all() for part in (sizes[:_MOST_SETTINGS], sizes))
            is_fine |= is_setting and _has_fine_number(sizes)
            is_fine |= is_factor and bool(((sizes > 0) & (sizes < _FADED)).any())
        if largest >= _LARGEST:
            self.too_large.append(value)
        elif is_fine or 0 < largest < _SMALLEST_NORMAL:
            self.too_fine.append(value)
        elif is_whole and largest > _LARGEST_COUNT and value.type.elements != 1:
            self.too_fine.append(value)
            counts.append(value)

    def _singular(self, node: Node) -> list[Value]:
        exponent = self._analysis.evaluator.scalar(node.input(1)) if node.op == "Pow" else None
        is_plain_power = exponent is not None and exponent >= 1
        return [] if is_plain_power else node.inputs_in(ops.POLES)

    def _before_a_pole(self, value: Value) -> list[Value]:
        node = value.producer
        if node and node.op in ops.BLENDING - {"Einsum"}:  # An epsilon may have been folded into its bias.
            return [bias for bias in node.inputs[2:3] if bias and bias.constant]
        return [] if node and (_amplifies(node) or node.op in ops.BOUNDED) else self._before(value)

    def _joined(self, value: Value) -> list[Value]:
        readers = (node for node in value.consumers if node.op in ops.JOINING)
        return [*self._onward.get(value, ()), *(result for node in readers for result in node.outputs)]

    def _handed_over(self, node: Node) -> Iterator[tuple[Value, Value]]:
        """Each value that goes into a body, out of it, or on to its next turn, with the one that it becomes."""
        values = self._analysis.values
        for body in scopes.bodies(node.proto):
            given, returned = ([entry.name for entry in entries] for entries in (body.input, body.output))
            states = given[: len(given) - scopes.attribute_value(node.proto, "num_scan_inputs", len(given))]
            pairs = [
                *zip(node.proto.input[:][::-1], given[::-1], strict=False),
                *zip(returned[::-1], node.proto.output[:][::-1], strict=False),
                *zip(returned, given[1:] if node.op == "Loop" else states, strict=False),
            ]
            yield from ((values[old], values[new]) for old, new in pairs if old in values and new in values)

    def _possible_masks(self) -> Iterator[Value]:
        """What reaches a Softmax from an input, or from another type, may hold any number."""
        inputs = {value.name for value in self._analysis.model.graph.input}
        scores = (value for node in self._analysis.nodes for value in node.inputs_in(ops.MASKED))

        def unbounded_before(value: Value) -> list[Value]:
            return [] if value.producer and value.producer.op in ops.BOUNDED else self._before(value)

        for value in _reach(scores, unbounded_before):
            if value.name in inputs or value in self._delicate or value.type.dtype != TensorProto.FLOAT:
                yield value

    def _huge_after(self, value: Value) -> Iterator[Value]:
        yield from self._onward.get(value, ())
        for node in value.consumers:
            if not node.has_bodies and node.op not in ops.BOUNDED and not self._only_limits(node, value):
                yield from node.outputs

    def _only_limits(self, node: Node, value: Value) -> bool:
        if node.op in ("Clip", "Div"):
            return node.inputs[0] is not value
        bound = self._analysis.evaluator.scalar(value) if node.op in ("Min", "Max") else None
        return bound is not None and (bound > 0) == (node.op == "Min")

    def _is_delicate(self, node: Node) -> bool:
        floats = list(filter(_is_float, node.reads))
        is_touched = not self._delicate.isdisjoint(floats)
        if _amplifies(node) or (
            (is_touched or node.op in ops.SATURATING) and not self._guarding.isdisjoint(node.outputs)
        ):
            return True
        if node.op in ops.BOUNDED or not _passes_on(node):
            return False
        is_undiluted = is_touched and all(value in self._delicate or value.constant for value in floats)
        return is_undiluted or not self._fine.isdisjoint(floats)

    def _before(self, value: Value) -> list[Value]:
        node = value.producer
        return [*self._back.get(value, ()), *(node.reads if node and _passes_on(node) else ())]


def _reach(seeds: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    return set(reach(filter(_is_float, seeds), lambda value: filter(_is_float, neighbours(value))))


def _is_float(value: Value) -> bool:
    """A sequence, or a value of unknown type, may hold floats."""
    return value.type.dtype in _FLOATS


def _passes_on(node: Node) -> bool:
    """Whether sizes and positions come out of it as such. A rotary embedding's angles are an outer product."""
    if node.op == "MatMul":
        return (node.input(0).sizes or ())[-1:] == (1,)
    return (
        (node.op not in ops.BLENDING or node.op == "Einsum")
        and not node.has_bodies
        and not scopes.domain_of(node.proto)
    )


def _amplifies(node: Node) -> bool:
    return node.op in ops.AMPLIFYING or (node.op == "Mul" and len(node.reads) == 1)


def _makes_counts(node: Node) -> bool:
    if node.op == "Cast" and (dtype := node.input(0).type.dtype) not in _FLOATS:
        return to_numpy(dtype).kind in "iu" and to_numpy(dtype).itemsize > 1
    return node.op == "Range"


def _copies(value: Value) -> list[Value]:
    return [result for node in value.consumers if node.op in ops.COPYING for result in node.outputs]


def _settings(node: Node) -> list[float]:
    """The numbers in its attributes. A norm adds its epsilon in float32, and momentum is for training."""
    entries = (entry for entry in node.proto.attribute[:] if entry.name not in ("epsilon", "momentum"))
    numbers = [entry.f for entry in entries if entry.type == AttributeProto.FLOAT]
    if node.op == "ConstantOfShape" and node.output.type.dtype == TensorProto.FLOAT:
        numbers += [to_array(entry.t).item() for entry in node.proto.attribute]
    return numbers


def _has_fine_number(numbers: np.ndarray) -> bool:
    """One that is tiny, or such as 1 - epsilon, which keeps a probability away from a Log of 0."""
    sizes = np.abs(numbers)
    is_nearly_one = (sizes != 1) & (np.minimum(sizes, 2).astype(np.float16) == 1)
    return bool((is_nearly_one | ((sizes > 0) & (sizes < _SMALLEST_NORMAL))).any())
