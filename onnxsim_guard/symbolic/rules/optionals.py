"""Values that may be absent."""

from onnx import TensorProto

from onnxsim_guard.symbolic.rules.call import Call, rule
from onnxsim_guard.symbolic.tensors import Tensor


@rule("Optional")
def _optional(call: Call) -> Tensor:
    return Tensor(if_present=call.input(0) if call.has(0) else None)


@rule("OptionalGetElement")
def _element(call: Call) -> Tensor:
    """From opset 18 it also takes a plain tensor or sequence, and passes that on."""
    return call.input(0).if_present or call.input(0)


@rule("OptionalHasElement")
def _has_element(call: Call) -> Tensor:
    return Tensor(TensorProto.BOOL, ())
