"""The rule that makes one node of two in a row that each keep a value within bounds."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import (
    Builder,
    Graph,
    Node,
    Rewritten,
    RuleSet,
    Search,
    Value,
    may_be_rearranged,
    rule,
)

_BOUNDING = frozenset({"Clip", "Max", "Min", "Relu"})


class Bounded(NamedTuple):
    x: Value
    low: float
    high: float


def _bounded(graph: Graph, node: Node) -> Bounded | None:
    dtype = node.output.type.dtype
    if node.op not in _BOUNDING or dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return None
    if node.op == "Relu":
        return Bounded(node.input(0), 0, math.inf)
    if node.op == "Clip":
        low, high = (graph.setting(node, name) for name in ("min", "max"))
        if not all(isinstance(bound, float) for place, bound in enumerate((low, high), 1) if node.has_input(place)):
            return None
        largest = float(np.finfo(to_numpy(dtype)).max)  # What a bound that is left out stands for.
        return Bounded(node.input(0), -largest if low is None else low, largest if high is None else high)
    if len(node.inputs) != 2 or len(node.reads) != 2:
        return None
    x, constant = sorted(node.reads, key=lambda value: value.constant)
    if (bound := graph.evaluator.scalar(constant)) is None or (constant.rank or 0) > (x.rank or 0):
        return None
    return Bounded(x, bound, math.inf) if node.op == "Max" else Bounded(x, -math.inf, bound)


def _pairs(graph: Graph, node: Node) -> Iterator[tuple[list[Node], Bounded, Bounded]]:
    if (outer := _bounded(graph, node)) and (before := outer.x.sole_producer) and (inner := _bounded(graph, before)):
        yield [node, before], inner, outer


@rule(Search(_BOUNDING, _pairs, after=_BOUNDING), since_opset=8)
def merge_bounds(op: Builder, inner: Bounded, outer: Bounded) -> Rewritten:
    """clip(clip(x, a, b), c, d) = clip(x, clip(a, c, d), clip(b, c, d))"""
    if not (inner.low <= inner.high and outer.low <= outer.high):
        return None
    with np.errstate(over="ignore"):
        low, high = np.clip([inner.low, inner.high], outer.low, outer.high).astype(to_numpy(inner.x.type.dtype))
    if high == math.inf:
        return op.Max(inner.x, np.asarray(low)) if low else op.Relu(inner.x)
    return op.Min(inner.x, np.asarray(high)) if low == -math.inf else op.Clip(inner.x, min=low, max=high)


merge_clips = RuleSet("merge_clips", [merge_bounds], admits=may_be_rearranged)
