"""What the fusions ask of the user's tools, and of the values in a match."""

import math
from collections.abc import Callable

from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.options import Options
from onnxsim_guard.passes.builder import Builder


def makes(op_type: str, *onnxsim_passes: str) -> Callable[[Options], bool]:
    """For a rule that makes this op, as those passes do."""
    return lambda options: op_type not in options.next_tool.lacks and options.optimizes(*onnxsim_passes)


def has_kernels(value: Value) -> bool:
    """onnxruntime lacks most fused ops in the other types."""
    return value.type.dtype in (TensorProto.FLOAT, TensorProto.FLOAT16)


def number(op: Builder, value: Value | None, absent: float = math.nan) -> float:
    """The one finite element of a constant. Otherwise NaN, which fails every comparison."""
    found = absent if value is None else op.graph.evaluator.scalar(value)
    return float(found) if isinstance(found, int | float) and math.isfinite(found) else math.nan


def ratio(op: Builder, factor: Value | None, divisor: Value | None) -> float:
    """What a Mul by the one and a Div by the other come to. Either may be absent."""
    return number(op, factor, 1) / (number(op, divisor, 1) or math.nan)


def is_near(found: float, wanted: float, like: Value) -> bool:
    """To within the digits that exporters write, and that this value's type holds."""
    return math.isclose(found, wanted, rel_tol=1e-3 if like.type.dtype == TensorProto.FLOAT16 else 1e-5)


def keeps_rank(result: Value, x: Value) -> bool:
    """A constant of one element may still add axes."""
    return x.rank is not None and result.rank == x.rank
