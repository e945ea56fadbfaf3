"""What the fusions ask of the user's tools, and of the values in a match."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard.ir.schemas import first_opset
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import Builder, Node, Operand, Refused, Rule, Value, rule
from onnxsim_guard.symbolic.expressions import Expr, Size, symbols

# Before it, nothing broadcasts.
_FIRST_OPSET_OF_USE = 7
_REARRANGING = ("Expand", "Reshape", "Transpose", "Unsqueeze")


def fusion(op_type: str, formula: str, *onnxsim_passes: str, **settings: Any) -> Callable[[Any], Rule]:
    """A rule that makes this op, as those passes do. An op that a lower target lacks would only be undone."""
    first = max(first_opset(op_type), _FIRST_OPSET_OF_USE)

    def is_wanted(options: Options) -> bool:
        target = options.target_opset_version or options.opset_for_tools
        is_in_target = not isinstance(target, int) or target >= first
        return (
            is_in_target
            and op_type not in options.next_tool.lacks | options.without
            and options.optimizes(*onnxsim_passes)
        )

    return rule(formula, wanted=is_wanted, since_opset=first, makes=op_type, **settings)


def unfusable(result: Value, x: Value) -> Refused | None:
    """Why no fused op can make the result of x."""
    if x.type.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return Refused("onnxruntime has that op only for float32 and float16")
    return None if keeps_rank(result, x) else Refused("the rank is unknown, or a constant adds axes")


def ratio(factor: float, divisor: float) -> float:
    """NaN, which fails every comparison, for a division by 0."""
    return factor / (divisor or math.nan)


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


def size_of(op: Builder, value: Value, axis: int) -> Operand:
    """One size as a list, read before the nodes that Attention may take over."""
    size = (value.sizes or ())[axis]
    if isinstance(size, int):
        return np.array([size], np.int64)
    while (node := value.made_by(*_REARRANGING)) and size in (sizes := node.input(0).sizes or ()):
        value, axis = node.input(0), sizes.index(size)
    if (node := value.made_by("Concat")) and len(node.inputs) == 2:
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
