"""Whether everything that reads a value gives the same result if the value has a narrower type."""

import numpy as np
from onnx import TensorProto

from onnxsim_guard.model.types import Type
from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.projection import Projection

_INT32 = np.iinfo(np.int32)


def fits_int32(array: np.ndarray) -> bool:
    return not array.size or bool(array.min() >= _INT32.min and array.max() <= _INT32.max)


def retyped_with(projection: Projection, value: Value, element: int) -> list[Value] | None:
    """The value and its copies downstream, if all may take the type `element`. None if not."""
    retyped = [value]
    seen = {value}
    for current in retyped:
        if current.exported:
            return None
        for step in current.readers:
            if step.op in ops.COPYING and step.inputs[0] is current and current not in step.inputs[1:]:
                if not runs_with(projection, step, current, element):
                    return None
                retyped += [output for output in step.outputs if output not in seen]
                seen.update(step.outputs)
            elif not is_indifferent(projection, step, current, element):
                return None
    return retyped


def is_indifferent(projection: Projection, step: Step, value: Value, element: int) -> bool:
    """The schema allows the type there, ties no other operand to it, and gives the same outputs."""
    inference = projection.inference
    schema = inference.schema(step.node, step.op)
    if schema is None or step.has_bodies or step.op == "BitCast" or not inference.is_standard(step.node, step.op):
        return False
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    parameters = [formal.type_str for formal in (*schema.inputs, *schema.outputs)]
    wanted = f"tensor({TensorProto.DataType.Name(element).lower()})"
    for position, operand in enumerate(step.inputs):
        parameter = schema.inputs[min(position, len(schema.inputs) - 1)].type_str
        if operand is value and (wanted not in allowed.get(parameter, ()) or parameters.count(parameter) > 1):
            return False
    types = {read.name: Type(read.type.element) for read in step.reads}
    before = inference.outputs(step.node, step.op, types, {})
    after = inference.outputs(step.node, step.op, types | {value.name: Type(element)}, {})
    return before is not None and before == after and runs_with(projection, step, value, element)


def runs_with(projection: Projection, step: Step, value: Value, element: int) -> bool:
    elements = {read.name: element if read is value else read.type.element for read in step.reads}
    return all(elements.values()) and projection.draft.kernels.supports(step.node, elements)
