"""Whether everything that reads a value gives the same result if the value has a narrower type."""

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir.schemas import formal_at
from onnxsim_guard.ir.types import Type

_INT32 = np.iinfo(np.int32)


def fits_int32(array: np.ndarray) -> bool:
    return not array.size or bool(array.min() >= _INT32.min and array.max() <= _INT32.max)


def retyped_with(analysis: Analysis, value: Value, dtype: int) -> list[Value] | None:
    """The value and its copies downstream, if all may take this dtype. None if not."""
    retyped = [value]
    seen = {value}
    for current in retyped:
        if current.exported:
            return None
        for node in current.consumers:
            if node.op in ops.COPYING and node.inputs[0] is current and current not in node.inputs[1:]:
                if not runs_with(analysis, node, current, dtype):
                    return None
                retyped += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            elif not is_indifferent(analysis, node, current, dtype):
                return None
    return retyped


def is_indifferent(analysis: Analysis, node: Node, value: Value, dtype: int) -> bool:
    """The schema allows the type there, ties no other operand to it, and gives the same outputs."""
    inference = analysis.inference
    schema = inference.schema(node.proto, node.op)
    if schema is None or node.has_bodies or node.op == "BitCast" or not inference.is_standard(node.proto, node.op):
        return False
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    parameters = [formal.type_str for formal in (*schema.inputs, *schema.outputs)]
    wanted = f"tensor({TensorProto.DataType.Name(dtype).lower()})"
    for position, operand in enumerate(node.inputs):
        parameter = formal_at(schema.inputs, position).type_str
        if operand is value and (wanted not in allowed.get(parameter, ()) or parameters.count(parameter) > 1):
            return False
    types = {read.name: Type(read.type.dtype) for read in node.reads}
    before = inference.outputs(node.proto, node.op, types, {})
    after = inference.outputs(node.proto, node.op, types | {value.name: Type(dtype)}, {})
    return before is not None and before == after and runs_with(analysis, node, value, dtype)


def runs_with(analysis: Analysis, node: Node, value: Value, dtype: int) -> bool:
    elements = {read.name: dtype if read is value else read.type.dtype for read in node.reads}
    return all(elements.values()) and analysis.evaluator.kernels.supports(node.proto, elements)
