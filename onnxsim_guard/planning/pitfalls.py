"""The nodes that onnxsim must not see for what they are, because it would get them wrong."""

import numpy as np
from onnx import AttributeProto, defs

from onnxsim_guard.model import scopes
from onnxsim_guard.planning import fusions, ops
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.evaluation import small_content
from onnxsim_guard.planning.projection import Projection

_LOST_ATTRIBUTES = (
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
    AttributeProto.TYPE_PROTO,
    AttributeProto.TYPE_PROTOS,
)
_LONG_VECTOR = 1 << 16
# Up to this length, onnxsim gets a stored vector's values, and so makes up no symbols for it.
LONGEST_STORED_VECTOR = 1 << 18


def misleads_onnxsim(projection: Projection, step: Step) -> bool:
    return (
        step.disputed
        or would_be_damaged(projection, step)
        or _is_deprecated(projection, step)
        or (step.op == "Pad" and _fuses_unsoundly(projection, step))
        or (step.op == "Mul" and _scales_overflow(projection, step))
        or (any(map(_is_long_vector, step.reads)) and _propagates_data(projection, step))
    )


def would_be_damaged(projection: Projection, step: Step) -> bool:
    """onnxsim has no place for an overload or for some attributes, and knows an op by its type alone."""
    node = step.node
    is_exotic = node.overload or (node.attribute and any(entry.type in _LOST_ATTRIBUTES for entry in node.attribute[:]))
    is_namesake = "." in step.op and node.domain != "com.microsoft" and defs.has(node.op_type)
    # onnxruntime has some ops before their opset, and onnxsim's checker refuses them.
    is_early = projection.inference.schema(node, step.op) is None and defs.has(node.op_type, node.domain)
    is_early = is_early or (step.op in projection.inference.functions and "." not in step.op)
    return bool((is_exotic or is_namesake or is_early) and step.outputs and not step.has_bodies)


def _is_deprecated(projection: Projection, step: Step) -> bool:
    schema = projection.inference.schema(step.node, step.op)
    return schema is not None and schema.deprecated


def _fuses_unsoundly(projection: Projection, pad: Step) -> bool:
    """Padding that moves into a pool changes ceil_mode's windows, and must be narrower than the kernel."""
    content = small_content(projection.draft, pad.input(1)) if pad.has_input(1) else None
    pads = scopes.ints_attribute(pad.node, "pads") if content is None else content.reshape(-1).tolist()
    pools = (step.node for value in pad.outputs for step in value.readers if step.op in ops.POOLING)
    for pool in pools if any(pads) else ():
        kernel = scopes.ints_attribute(pool, "kernel_shape") * 2
        half = len(pads) // 2
        spatial = pads[2:half] + pads[half + 2 :] if not pad.has_input(3) else [max(pads)] * len(kernel)
        own = scopes.ints_attribute(pool, "pads") or [0] * len(kernel)
        if scopes.int_attribute(pool, "ceil_mode") or any(
            a + b >= k for a, b, k in zip(spatial, own, kernel, strict=False)
        ):
            return True
    return False


def _scales_overflow(projection: Projection, step: Step) -> bool:
    """Two scales that each fit their type may have a product that does not."""
    contents = (small_content(projection.draft, value) for value in fusions.merged_scales(step))
    scales = [scale for scale in contents if scale is not None and scale.dtype.kind == "f" and scale.any()]
    if len(scales) < 2:
        return False
    first, second = (np.abs(scale[scale != 0]) for scale in scales)
    limits = np.finfo(first.dtype)
    with np.errstate(all="ignore"):
        return bool(first.max() * second.max() > limits.max or first.min() * second.min() < limits.tiny)


def _is_long_vector(value: Value) -> bool:
    shape = value.type.shape
    if shape is None or len(shape) != 1:
        return False
    return (value.type.elements or 0) > (LONGEST_STORED_VECTOR if value.tensor else _LONG_VECTOR)


def _propagates_data(projection: Projection, step: Step) -> bool:
    """Inference takes any vector that such an op reads for a shape, at 150 bytes of memory an element."""
    schema = projection.inference.schema(step.node, step.op)
    return schema is not None and schema.has_data_propagation_function
