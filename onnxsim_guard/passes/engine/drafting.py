"""Small pieces that many rules draft."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir.types import dtype_bits, to_numpy
from onnxsim_guard.passes.engine.builder import Builder, Operand

TO_THE_END = np.iinfo(np.int64).max


def ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


def index(number: int) -> np.ndarray:
    return np.array(number, np.int64)


def like(value: Value, number: Any) -> np.ndarray:
    return np.array(number).astype(to_numpy(value.type.dtype))


def precise(x: Value) -> int:
    """The type for sums and squares, which overflow 16 bits."""
    return x.type.dtype if dtype_bits(x.type.dtype) >= 32 else TensorProto.FLOAT


def length(op: Builder, tensor: Operand, axis: int) -> str:
    """As a scalar."""
    return op.node("Gather", op.Shape(tensor), index(axis))


def positions(op: Builder, tensor: Operand, axis: int) -> str:
    return op.node("Range", index(0), length(op, tensor, axis), index(1))


def cast(op: Builder, tensor: Operand, given: int, wanted: int) -> Operand:
    return tensor if given == wanted else op.Cast(tensor, to=wanted)


def clamp(op: Builder, tensor: Operand, low: Operand, high: Operand) -> str:
    """Before opset 11, the bounds are attributes, and so must be arrays."""
    if op.opset < 11 and isinstance(low, np.ndarray) and isinstance(high, np.ndarray):
        return op.node("Clip", tensor, min=float(low), max=float(high))
    return op.node("Clip", tensor, low, high)


def reduced_axes(op: Builder, node: Node) -> list[int] | None:
    """Counted from the front. None if they are unknown, or if the node reduces none."""
    axes, rank = op.graph.setting(node, "axes"), node.input(0).rank
    if (
        not rank
        or (axes is None and node.has_input(1))
        or (not axes and op.graph.setting(node, "noop_with_empty_axes"))
    ):
        return None
    return sorted(axis % rank for axis in axes or range(rank))


def plus(op: Builder, first: Operand, second: Operand) -> Operand:
    """None stands for zeros."""
    return second if first is None else first if second is None else op.Add(first, second)


def results_of(node: Node, *makers: Callable[[], Operand]) -> dict[Value, Operand]:
    """One maker for each of the op's outputs. Only those that the node has are called."""
    by_name = dict(zip(node.proto.output, makers, strict=False))
    return {value: by_name[value.name]() for value in node.outputs}
