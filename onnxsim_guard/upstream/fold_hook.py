"""Stopping the folds that onnxsim finds and the plan did not see.

onnxsim can make new constants: it unrolls loops, fuses, and works out symbolic shapes. A fold
stopped here stays an ordinary node with constant inputs, which the next plan decides on.
"""

from onnx import ModelProto, TensorProto, shape_inference

from onnxsim_guard.ir.types import UNKNOWN, Type

ALWAYS_ALLOWED_BYTES = 512
_LONGEST_SETTING_BYTES = 4096


class FoldStoppedError(Exception):
    def __str__(self) -> str:
        return "the guard decides on this fold itself"


def stop_every_fold(fold: bytes, inputs: list[bytes]) -> None:
    raise FoldStoppedError


def stop_growing_folds(fold: bytes, inputs: list[bytes]) -> None:
    model = ModelProto.FromString(fold)
    graph = model.graph
    for declared, data in zip(graph.input, inputs, strict=True):
        if len(data) <= _LONGEST_SETTING_BYTES:
            graph.initializer.append(TensorProto.FromString(data))
            graph.initializer[-1].name = declared.name
    inferred = shape_inference.infer_shapes(model, data_prop=True).graph
    types = {v.name: Type.from_proto(v.type) for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    for node in graph.node:
        # A Mul is how a fusion scales a convolution's kernel, and the budget has allowed for that.
        operands = [types.get(name, UNKNOWN) for name in node.input] if node.op_type == "Mul" else []
        limit = max([ALWAYS_ALLOWED_BYTES, *(type_.nbytes or 0 for type_ in operands if len(type_.shape or ()) > 2)])
        results = [types.get(name, UNKNOWN).nbytes for name in node.output if name]
        if node.op_type != "Constant" and any(size is None or size > limit for size in results):
            raise FoldStoppedError
