"""Ops that make a tensor out of sizes and settings."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper  # noqa: TID251 (only for the types that numpy has)

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules import contents
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, rule
from onnxsim_guard.symbolic.tensors import INTEGER_RANGES, MOST_ELEMENTS, Tensor

_CONSTANT_FORMS = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}


@rule("Shape")
def _shape(call: Call) -> Tensor:
    shape = call.input(0).shape
    if shape is None:
        return call.result([None], Unknowable.NO_RULE, TensorProto.INT64)
    sizes = shape[call.number("start", 0) : call.number("end", len(shape))]
    return Tensor(TensorProto.INT64, (len(sizes),), sizes if len(sizes) <= MOST_ELEMENTS else None)


@rule("Size")
def _size(call: Call) -> Tensor:
    shape = call.input(0).shape
    return Tensor(TensorProto.INT64, (), None if shape is None else (ex.product(shape),))


@rule("Constant")
def _constant(call: Call) -> Tensor:
    (attribute,) = call.node.attribute
    value = call.attribute(attribute.name)
    if attribute.name in _CONSTANT_FORMS:
        return Tensor.of_array(np.array(value, _CONSTANT_FORMS[attribute.name]))
    if attribute.name in ("value_string", "value_strings"):
        return Tensor(TensorProto.STRING, (len(value),) if isinstance(value, list) else ())
    return _stored(value) if attribute.name == "value" else Tensor(value.values.data_type, tuple(value.dims))


def _stored(proto: TensorProto) -> Tensor:
    tensor = Tensor(proto.data_type, tuple(proto.dims))
    is_carried = proto.data_type in (*INTEGER_RANGES, *contents.FLOATS) and proto.data_location != TensorProto.EXTERNAL
    return Tensor.of_array(numpy_helper.to_array(proto)) if is_carried and tensor.is_small else tensor


@rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Tensor:
    result, value = call.result(call.nonnegative(call.sizes(0))), call.attribute("value")
    if value is None or not result.is_small or (fill := _stored(value)).elements is None:
        return result
    return contents.holding(result, fill.dtype, fill.elements[:1] * math.prod(result.static_shape or ()))


@rule("Range", contrib="Range", disputable=True)
def _range(call: Call) -> Tensor:
    dtype = call.input(0).dtype
    if dtype not in INTEGER_RANGES:
        return Tensor(dtype, (_float_range_length(call),))
    start, limit, step = call.scalar(0), call.scalar(1), call.scalar(2) if call.has(2) else 1
    result = call.result([_range_length(call, start, limit, step)], dtype=dtype).simplified(call.facts)
    if start is None or step is None or not result.is_small:
        return result
    content = [start + step * index for index in range(math.prod(result.static_shape or ()))]
    return contents.holding(result, dtype, content)


def _range_length(call: Call, start: Size | None, limit: Size | None, step: Size | None) -> Size | None:
    if start is None or limit is None or step is None:
        return None
    if any(isinstance(size, int) and abs(size) >= 2**52 for size in (start, limit, step)):
        return call.fresh(0, Unknowable.DISPUTED)  # onnxruntime counts in double precision.
    if call.facts.at_most(0, step):
        call.facts.require_at_most(1, step)
        return ex.maximum(ex.ceil_divide(limit - start, step), 0)
    return ex.maximum(ex.ceil_divide(start - limit, -step), 0) if call.facts.is_positive(-step) else None


def _float_range_length(call: Call) -> Size:
    operands = [call.input(position) for position in range(3)]
    arrays = [operand.array for operand in operands if operand.array is not None]
    if len(arrays) == 3:
        # onnxruntime subtracts and divides in double precision; ONNX may do either in the tensor's own.
        start, limit, step = (array.ravel()[0] for array in arrays)
        with np.errstate(all="ignore"):
            counts = (
                (float(limit) - float(start)) / float(step),
                float(limit - start) / float(step),
                (limit - start) / step,
            )
        lengths = {max(math.ceil(count), 0) for count in counts}
        return lengths.pop() if len(lengths) == 1 else call.fresh(0, Unknowable.DISPUTED)
    ratios = [ratio for operand in operands for ratio in contents.ratios_of(operand) or () if ratio is not None]
    if len(ratios) != 3 or not all(map(contents.is_exact, ratios)):
        return call.fresh(0)
    scale = ex.maximum(*[ratio.denominator for ratio in ratios])
    length = _range_length(call, *[ratio.numerator * (scale // ratio.denominator) for ratio in ratios])
    return call.fresh(0) if length is None else length


@rule("RandomNormal RandomUniform")
def _random(call: Call) -> Tensor:
    return call.result(call.attribute("shape"))


@rule("Multinomial")
def _multinomial(call: Call) -> Tensor:
    return call.result([call.shape()[0], call.number("sample_size", 1)])


@rule("BlackmanWindow HammingWindow HannWindow")
def _window(call: Call) -> Tensor:
    return call.result(call.nonnegative([call.scalar(0)]))


@rule("MelWeightMatrix")
def _mel_weights(call: Call) -> Tensor:
    length = call.scalar(1)
    return call.result([None if length is None else length // 2 + 1, call.scalar(0)])


@rule("AffineGrid")
def _affine_grid(call: Call) -> Tensor:
    batch, _, *space = call.sizes(1)
    if len(space) not in (2, 3):
        raise UnknownError(space)
    return call.result([batch, *space, len(space)])


@rule("ImageDecoder")
def _decoded_image(call: Call) -> Tensor:
    return call.result([None, None, 1 if call.attribute("pixel_format") == "Grayscale" else 3])
