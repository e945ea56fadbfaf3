"""The nodes that onnxsim must not see for what they are, because the check of its rewrites could miss the harm."""

import numpy as np
from onnx import AttributeProto, defs

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.upstream import fusions

_LOST_ATTRIBUTES = (
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
    AttributeProto.TYPE_PROTO,
    AttributeProto.TYPE_PROTOS,
)
_LONG_VECTOR = 1 << 16
# Up to this length, onnxsim gets a stored vector's values, and so makes up no symbols for it.
LONGEST_STORED_VECTOR = 1 << 18


def misleads_onnxsim(analysis: Analysis, node: Node) -> bool:
    return (
        node.disputed
        or node.unproved
        or any(map(_has_declared_rank, node.reads))
        or would_be_damaged(analysis, node)
        or _is_deprecated(analysis, node)
        or (node.op == "Mul" and _scales_overflow(analysis, node))
        or (node.op in ops.POOLING and _rounds_up_after_a_pad(node))
        or (any(map(_is_long_vector, node.reads)) and _propagates_data(analysis, node))
    )


def would_be_damaged(analysis: Analysis, node: Node) -> bool:
    """onnxsim has no place for an overload or for some attributes, and knows an op by its type alone."""
    proto = node.proto
    is_exotic = proto.overload or (
        proto.attribute and any(entry.type in _LOST_ATTRIBUTES for entry in proto.attribute[:])
    )
    is_namesake = "." in node.op and proto.domain != "com.microsoft" and defs.has(proto.op_type)
    # onnxruntime has some ops before their opset, and onnxsim's checker refuses them.
    is_early = analysis.inference.schema(proto, node.op) is None and defs.has(proto.op_type, proto.domain)
    is_early = is_early or (node.op in analysis.inference.functions and "." not in node.op)
    return bool((is_exotic or is_namesake or is_early) and node.outputs and not node.has_bodies)


def _has_declared_rank(value: Value) -> bool:
    """onnxsim insists on a rank for each output, so there it is shown one that is not proved."""
    return value.exported and value.type.shape is None and not value.type.other


def _is_deprecated(analysis: Analysis, node: Node) -> bool:
    schema = analysis.inference.schema(node.proto, node.op)
    return schema is not None and schema.deprecated


def _scales_overflow(analysis: Analysis, node: Node) -> bool:
    """Two scales that each fit their type may have a product that does not."""
    contents = (analysis.evaluator.content(value) for value in fusions.merged_scales(node))
    scales = [scale for scale in contents if scale is not None and scale.dtype.kind == "f" and scale.any()]
    if len(scales) < 2:
        return False
    first, second = (np.abs(scale[scale != 0]) for scale in scales)
    limits = np.finfo(first.dtype)
    with np.errstate(all="ignore"):
        return bool(first.max() * second.max() > limits.max or first.min() * second.min() < limits.tiny)


def _rounds_up_after_a_pad(pool: Node) -> bool:
    """With the Pad fused, runtimes drop a window that starts in the padding. An old onnxruntime does not show that."""
    return bool(pool.input(0).made_by("Pad") and scopes.attribute_value(pool.proto, "ceil_mode"))


def _is_long_vector(value: Value) -> bool:
    shape = value.type.shape
    if shape is None or len(shape) != 1:
        return False
    return (value.type.elements or 0) > (LONGEST_STORED_VECTOR if value.tensor else _LONG_VECTOR)


def _propagates_data(analysis: Analysis, node: Node) -> bool:
    """Inference takes any vector that such an op reads for a shape, at 150 bytes of memory an element."""
    schema = analysis.inference.schema(node.proto, node.op)
    return schema is not None and schema.has_data_propagation_function
