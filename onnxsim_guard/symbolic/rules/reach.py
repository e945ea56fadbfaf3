"""How far computed indices go, so that `Facts.solve` picks sizes at which they stay in range.

These are estimates: they steer the choice of test sizes, and nothing is proved from them.
"""

from collections.abc import Callable

from onnxsim_guard import ops
from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.rules.call import Call
from onnxsim_guard.symbolic.solving import Relation
from onnxsim_guard.symbolic.tensors import Tensor

Reach = tuple[Size, ...] | None


def _largest(tensor: Tensor) -> Size | None:
    options = tensor.reach or tensor.elements or ()
    known = [size for size in options if size is not None]
    return ex.maximum(*known) if known and len(known) == len(options) else None


def _range(call: Call) -> Reach:
    limit = call.scalar(1)
    return (limit - 1,) if limit is not None and call.scalar(2) == 1 else None


def _unchanged(call: Call) -> Reach:
    return call.input(0).reach


def _arithmetic(call: Call) -> Reach:
    left, right = _largest(call.input(0)), _largest(call.input(1))
    if left is None or right is None:
        return None
    size = left + right if call.op == "Add" else left * right
    return (size,) if ex.weight(size) <= ex.WEIGHT_LIMIT else None


def _columns(call: Call) -> Reach:
    parts = [call.input(position) for position in range(len(call.inputs))]
    # A column of unknown reach, such as the one that names the sample in a batch of 1, must not hide the others.
    sizes = [_largest(part) or 0 for part in parts if part.shape and part.shape[-1] == 1]
    is_last = call.number("axis") in (-1, len(call.shape()) - 1)
    return tuple(sizes) if is_last and len(sizes) == len(parts) else None


def _gather(call: Call) -> Reach:
    if (size := _largest(call.input(1))) is not None:
        call.facts.prefer(size + 1, Relation.AT_MOST, call.shape()[call.number("axis", 0)])
    return None


def _gather_nd(call: Call) -> Reach:
    reach = call.input(1).reach or ()
    if call.shape(1)[-1] == len(reach):
        for size, length in zip(reach, call.shape()[call.number("batch_dims", 0) :], strict=False):
            call.facts.prefer(size + 1, Relation.AT_MOST, length)
    return None


_RULES: dict[str, Callable[[Call], Reach]] = {
    **dict.fromkeys(ops.RESHAPING | ops.SPREADING | {"Cast", "Transpose"}, _unchanged),
    "Range": _range,
    "Add": _arithmetic,
    "Mul": _arithmetic,
    "Concat": _columns,
    "Gather": _gather,
    "GatherND": _gather_nd,
}


def with_reach(call: Call, result: Tensor) -> Tensor:
    reach = _RULES[call.op](call) if call.op in _RULES else None
    return result if reach is None else result._replace(reach=reach)
