"""Stopping the folds that onnxsim finds and the plan did not see.

onnxsim can make new constants: it unrolls loops, fuses, and works out symbolic shapes. A fold
stopped here stays an ordinary node with constant inputs, which the next plan decides on.
"""

from onnx import ModelProto, TensorProto, shape_inference

from onnxsim_guard.model.types import Type

ALWAYS_ALLOWED_BYTES = 512
_LONGEST_SETTING_BYTES = 4096


class FoldStoppedError(Exception):
    pass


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
    sizes = {v.name: Type.from_proto(v.type).nbytes for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    for node in graph.node:
        # A Mul is how a fusion scales a weight, and the budget has allowed for that.
        operands = [sizes.get(name) or 0 for name in node.input] if node.op_type == "Mul" else []
        limit = max([ALWAYS_ALLOWED_BYTES, *operands])
        results = [sizes.get(name) for name in node.output if name]
        if node.op_type != "Constant" and any(size is None or size > limit for size in results):
            raise FoldStoppedError
