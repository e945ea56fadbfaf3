"""Which values are seen by a step or a singularity, where the last bit of an operand can decide the whole result."""

from collections.abc import Callable, Iterable, Iterator
from enum import Flag, auto
from functools import cache, partial, reduce
from operator import or_

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import FLOATS, to_numpy


class Strictness(Flag):
    """What a new result owes the old, besides being within rounding of it."""

    NONE = 0
    # What was exact still is.
    EXACTNESS = auto()
    # A zero keeps its sign, which a divisor turns into that of an infinity.
    SIGNED_ZEROS = auto()
    # What overflowed still does.
    OVERFLOW = auto()
    BITS = auto()
    # It owes nothing on NaN and infinity.
    FINITE_ONLY = auto()


_STRICTNESS_BEFORE = {
    "DynamicQuantizeLinear": Strictness.BITS,
    "com.microsoft.DynamicQuantizeLSTM": Strictness.BITS,
    "com.microsoft.DynamicQuantizeMatMul": Strictness.BITS,
    "IsInf": Strictness.OVERFLOW,
    "IsNaN": Strictness.OVERFLOW,
}
# The operands that are a divisor, or that become a size or a place.
_STEP_OPERANDS = {"Div": slice(1, 2), **dict.fromkeys(ops.SCALING | {"MaxRoiPool"}, slice(1, 3))}
# Adding a constant drops the bits below its last. From here on, that is coarse enough to be the purpose.
_ROUNDS_FROM: dict[int, float] = {TensorProto.FLOAT: 2**11, TensorProto.DOUBLE: 2**30}
_HALF_ROUNDS_FROM = 2**4
# So many elements of a weight are read. A trained one has so many different numbers, or so many if it repeats them.
_SAMPLE, _FEWEST_TRAINED, _FEWEST_QUANTIZED = 256, 6, 24
# Fixed-point numbers whose sum has no more bits than this give exact sums on small whole numbers.
_MOST_BITS_BY_HAND = 20
# Between a layer and its stored weight, or between two shifts.
_MOST_MOVES = 4


class Steps:
    """Values go by their names, which outlive the analyses."""

    def __init__(self) -> None:
        self._seen: dict[str, Strictness] = {}
        self._is_current = False

    def strictness(self, graph: Graph, replacement: Replacement) -> Strictness:
        if not self._is_current:
            self._is_current = True
            for values, strictness in _seen_values(graph):
                self._note((value.name for value in values), strictness)
        return self._owed(replacement) | (Strictness.FINITE_ONLY if replacement.assumes_finite else Strictness.NONE)

    def follow(self, replacement: Replacement) -> None:
        """New values are held to what the values that they replace were."""
        made = [node for node, _ in replacement.nodes]
        self._is_current &= not any(scopes.op_of(node) in _STRICTNESS_BEFORE for node in scopes.with_nested(made))
        if owed := self._owed(replacement):
            inner = (scope for node in made for body in scopes.bodies(node) for scope in scopes.graphs(body))
            defined = [name for scope in inner for name in scopes.defined_names(scope)]
            self._note((*replacement.scopes, *replacement.values.values(), *defined), owed)

    def _note(self, names: Iterable[str], strictness: Strictness) -> None:
        for name in names:
            self._seen[name] = self._seen[name] | strictness if name in self._seen else strictness

    def _owed(self, replacement: Replacement) -> Strictness:
        return reduce(or_, (self._seen.get(value.name, Strictness.NONE) for value in replacement.values))


def is_trained_layer(graph: Graph, node: Node) -> bool:
    """Its weight holds many different long numbers, so its sums are rounded whatever it is fed."""
    return node.op in ops.BLENDING - {"Attention"} and any(
        _is_trained(graph, value) for value in node.inputs[:2] if value
    )


def _is_trained(graph: Graph, weight: Value) -> bool:
    for _ in range(_MOST_MOVES):
        if not weight.constant or weight.producer is None or not weight.producer.has_input(0):
            break
        if weight.producer.op == "DequantizeLinear":
            return True
        weight = weight.producer.input(0)
    if not weight.constant or weight.tensor is None or weight.type.dtype not in FLOATS:
        return False
    sample = graph.evaluator.stored(weight, lazily=True).reshape(-1)[:_SAMPLE].astype(np.float64)
    sample = sample[np.isfinite(sample) & (sample != 0)]
    if not (np.ldexp(sample, _MOST_BITS_BY_HAND - np.frexp(np.abs(sample).sum())[1]) % 1).any():
        return False
    # A filter that was made by hand is symmetric, and mostly of one sign.
    different, is_balanced = len(set(np.abs(sample).tolist())), abs(np.sign(sample).mean()) < 0.5
    return different >= _FEWEST_TRAINED and (
        2 * different > sample.size or (different >= _FEWEST_QUANTIZED and is_balanced)
    )


def _seen_values(graph: Graph) -> Iterator[tuple[list[Value], Strictness]]:
    rounding = [node for node in graph.nodes if _rounds(graph, node)]
    yield [node.output for node in rounding], Strictness.BITS
    operands = [(node, value) for node in graph.nodes for value in _step_operands(graph, node)]
    operands += [(node, value) for node in rounding for value in node.reads]
    is_trained = cache(partial(is_trained_layer, graph))
    yield _upstream(graph, operands, is_trained), Strictness.EXACTNESS
    divisors = [(node, value) for node, value in operands if node.op in ("Div", "Reciprocal")]
    yield _upstream(graph, divisors, lambda node: node.op == "Sqrt" or is_trained(node)), Strictness.SIGNED_ZEROS
    for strictness in (Strictness.BITS, Strictness.OVERFLOW):
        steps = (node for node in graph.nodes if _STRICTNESS_BEFORE.get(node.op) is strictness)
        yield _upstream(graph, [(node, v) for node in steps for v in node.reads], lambda node: False), strictness


def _step_operands(graph: Graph, node: Node) -> Iterator[Value]:
    """Any operand of a function or a custom op may be one."""
    if node.op in ops.STEPPING or node.proto.domain or _is_step_by_setting(graph, node):
        operands = node.reads
    else:
        operands = node.inputs_in(_STEP_OPERANDS)
    return (value for value in operands if not value.constant and _may_be_float(value))


def _is_step_by_setting(graph: Graph, node: Node) -> bool:
    if node.op in ("Cast", "CastLike"):
        return node.output.type.dtype not in FLOATS
    if node.op == "Pow":
        exponent = graph.evaluator.scalar(node.input(1))
        return exponent is None or exponent < 0 or exponent % 1 != 0
    if node.op == "GridSample":
        return bool(graph.setting(node, "mode") == "nearest")
    return node.op == "MaxPool" and len(node.outputs) > 1


def _rounds(graph: Graph, node: Node) -> bool:
    """Whether it adds or subtracts a large constant, and a neighbour does too."""
    if not _shifts_far(graph, node):
        return False
    neighbours = [*(value.producer for value in node.reads), *node.output.consumers]
    for _ in range(_MOST_MOVES):
        moves = [other for other in neighbours if other and other.op in ops.COPYING and other.has_input(0)]
        neighbours += [other for move in moves for other in (move.input(0).producer, *move.output.consumers)]
        neighbours = list(dict.fromkeys(neighbours))
    return any(other and other is not node and _shifts_far(graph, other) for other in neighbours)


def _shifts_far(graph: Graph, node: Node) -> bool:
    if node.op not in ops.ADDENDS or node.constant or node.output.type.dtype not in FLOATS:
        return False
    least = _ROUNDS_FROM.get(node.output.type.dtype, _HALF_ROUNDS_FROM)
    shifts = (graph.evaluator.content(value) for value in node.inputs_in(ops.ADDENDS) if value.constant)
    return any(shift is not None and shift.size and np.abs(shift).min() >= least for shift in shifts)


def _may_be_float(value: Value) -> bool:
    return not value.type.dtype or to_numpy(value.type.dtype).kind not in "biuO"


def _upstream(graph: Graph, operands: list[tuple[Node, Value]], ends_at: Callable[[Node], bool]) -> list[Value]:
    waiting = [value for _, value in operands]
    if any(node.depth for node, _ in operands):  # A loop hands any of its results to its next turn.
        waiting += [graph.values[output.name] for body in graph.graphs[1:] for output in body.output]
        waiting += [value for node in graph.nodes if node.has_bodies for value in node.reads]

    def before(value: Value) -> list[Value]:
        if (node := value.producer) is None or node.op in ops.MEASURING or ends_at(node):
            return []
        bodies = scopes.bodies(node.proto) if node.has_bodies else ()
        return node.reads + [graph.values[output.name] for body in bodies for output in body.output]

    return list(reach(waiting, before))
