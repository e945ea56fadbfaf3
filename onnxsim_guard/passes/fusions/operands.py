"""What the fusions ask of the user's tools, and of the values in a match."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import Builder, Node, Operand, Pattern, Rule, Value, rule
from onnxsim_guard.symbolic.expressions import Expr, Size, symbols

# From which each is of use: before 7 nothing broadcasts.
_FIRST_OPSET = {
    "HardSigmoid": 7,
    "HardSwish": 14,
    "LayerNormalization": 17,
    "Gelu": 20,
    "Attention": 23,
    "RMSNormalization": 23,
    "RotaryEmbedding": 23,
}
_REARRANGING = ("Expand", "Reshape", "Transpose", "Unsqueeze")


def makes(op_type: str, *onnxsim_passes: str) -> Callable[[Options], bool]:
    """For a rule that makes this op, as those passes do. An op that a lower target lacks would only be undone."""

    def is_wanted(options: Options) -> bool:
        target = options.target_opset_version
        is_in_target = not isinstance(target, int) or target >= _FIRST_OPSET[op_type]
        return is_in_target and op_type not in options.next_tool.lacks and options.optimizes(*onnxsim_passes)

    return is_wanted


def fusion(pattern: Pattern | str, op_type: str, *onnxsim_passes: str, **settings: Any) -> Callable[[Any], Rule]:
    """Like `rule`, for one that runs wherever the op can be made."""
    return rule(pattern, **{"wanted": makes(op_type, *onnxsim_passes), "since_opset": _FIRST_OPSET[op_type]} | settings)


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


def are_same(node: Node, found: Sequence[Size | None] | None, wanted: Sequence[Size]) -> bool:
    """Whether they are proved to be."""
    pairs = list(zip(found or (), wanted, strict=False))
    is_whole = found is not None and len(found) == len(wanted)
    return is_whole and all(size is not None and node.facts.are_equal(size, other) for size, other in pairs)


def made_by(value: Value, *op_types: str) -> Node | None:
    node = value.producer
    return node if node and node.op in op_types and value is node.output else None


def size_of(op: Builder, value: Value, axis: int) -> Operand:
    """One size as a list, read before the nodes that Attention may take over."""
    size = (value.sizes or ())[axis]
    if isinstance(size, int):
        return np.array([size], np.int64)
    while (node := made_by(value, *_REARRANGING)) and size in (sizes := node.input(0).sizes or ()):
        value, axis = node.input(0), sizes.index(size)
    if (node := made_by(value, "Concat")) and len(node.inputs) == 2:
        lengths = [part.sizes[axis] for part in node.reads if part.sizes and part.rank == value.rank]
        if len(lengths) == 2 and lengths[0] + lengths[1] == size:
            return op.Add(*(op.Shape(part, start=axis, end=axis + 1) for part in node.reads))
    return op.Shape(value, start=axis, end=axis + 1)


def ones(count: int) -> np.ndarray:
    """In the target of an Expand, they keep what is there."""
    return np.ones(count, np.int64)


def may_need_elements(op: Builder, node: Node, sizes: Iterable[Size], op_type: str) -> bool:
    """For an op that onnxruntime refuses at a size of 0. Only --target-opset gives that size up, and says so."""
    doubtful: list[Size] = []
    for size in sizes:
        # A cache and the new tokens together are no shorter than those.
        if not node.facts.is_positive(size) and not any(node.facts.at_most(other, size) for other in doubtful):
            doubtful.append(size)
    can_be_named = all(isinstance(size, Expr) and not node.facts.has_fresh(size) for size in doubtful)
    if doubtful and (op.context.options.target_opset_version is None or not can_be_named):
        return False
    op.assume_nonzero(doubtful)
    for name in sorted({name for size in doubtful for name in symbols(size)}):
        label = op.context.symbols.namesakes.get(name, name)
        op.warn(f"{label} must not be 0 in the result, since onnxruntime's {op_type} takes no empty tensor")
    return True
