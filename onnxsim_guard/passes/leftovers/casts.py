"""The rule that skips a Cast which loses nothing, on the way to another Cast."""

from onnx import TensorProto

from onnxsim_guard.passes.engine import Builder, Rewritten, Value, rule, unless_skipped
from onnxsim_guard.symbolic.tensors import INTEGER_RANGES

# The bits of each float's significand and exponent.
_FLOAT_BITS: dict[int, tuple[int, int]] = {
    TensorProto.BFLOAT16: (8, 8),
    TensorProto.FLOAT16: (11, 5),
    TensorProto.FLOAT: (24, 8),
    TensorProto.DOUBLE: (53, 11),
}


def _holds(wide: int, narrow: int) -> bool:
    """Whether each number of the one type is a number of the other."""
    if narrow in _FLOAT_BITS:
        return wide in _FLOAT_BITS and all(map(int.__le__, _FLOAT_BITS[narrow], _FLOAT_BITS[wide]))
    if narrow not in INTEGER_RANGES:
        return False
    least, most = INTEGER_RANGES[narrow]
    if wide in INTEGER_RANGES:
        return INTEGER_RANGES[wide][0] <= least and most <= INTEGER_RANGES[wide][1]
    return wide in _FLOAT_BITS and most < 1 << _FLOAT_BITS[wide][0]


@rule("Cast(wide := Cast(x), to=to)", wanted=unless_skipped("eliminate_nop_cast"), since_opset=6, shares=True)
def skip_wider_cast(op: Builder, wide: Value, x: Value, to: int) -> Rewritten:
    if not _holds(wide.type.dtype, x.type.dtype):
        return None
    if to == x.type.dtype:
        return x
    # Out of range, an integer wraps around and a float need not.
    overflows_alike = to in INTEGER_RANGES and (x.type.dtype in _FLOAT_BITS) == (wide.type.dtype in _FLOAT_BITS)
    return op.Cast(x, to=to) if wide.only_reader and (to in _FLOAT_BITS or overflows_alike) else None
