"""Ops that quantize. A scale that is found at run time is found for each sample alone."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.passes.batching.axes import reduced
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.elementwise import combined
from onnxsim_guard.passes.batching.layout import together
from onnxsim_guard.passes.batching.placement import OWN, Placed
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node

_FIRST_OPSET_WITH_AXIS = 13


@batches(ops.QUANTIZING)
def _linear(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x, *parameters = (op.of(value) for value in node.inputs if value)
    axis, is_one_scale = op.setting(node, "axis"), node.input(1).type.elements == 1
    if op.setting(node, "block_size"):
        x, *parameters = together(op, node.inputs, [axis])
    elif all(each.is_shared for each in parameters):
        if is_one_scale:
            return op.redo(node, x.axis, {0: x.name})
        x = op.clear_of(x, [axis])
    else:  # The samples' scales follow one another, along the axis that has the batch.
        op.require_opset(_FIRST_OPSET_WITH_AXIS)
        x = op.at(x, OWN if is_one_scale else axis % x.rank)
        names = [x.name, *(op.stacked(each).name for each in parameters)]
        return op.redo(node, x.axis, dict(enumerate(names)), axis=max(x.along, 0))
    return op.redo(node, x.axis, dict(enumerate(each.name for each in (x, *parameters))), axis=x.real_axis(axis))


@batches("DynamicQuantizeLinear")
def _dynamic(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    zero, one, top = (op.name_of(np.array(number, np.float32)) for number in (0, 1, 255))
    low, high = op.Min(reduced(op, "ReduceMin", x).name, zero), op.Max(reduced(op, "ReduceMax", x).name, zero)
    scale = Placed(op.Where(op.Equal(low, high), one, op.Div(op.Sub(high, low), top)), OWN, ())
    offset = Placed(op.Round(op.Clip(op.Neg(op.Div(low, scale.name)), zero, top)), OWN, ())
    steps = combined(op, "Div", x, scale)
    y = combined(op, "Add", steps._replace(name=op.Round(steps.name)), offset)
    results = (
        y._replace(name=op.Cast(op.Clip(y.name, zero, top), to=TensorProto.UINT8)),
        scale,
        offset._replace(name=op.Cast(offset.name, to=TensorProto.UINT8)),
    )
    return [result for result, name in zip(results, node.proto.output, strict=False) if name]
