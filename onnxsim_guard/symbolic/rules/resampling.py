"""Ops that sample an image on a new grid."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules import contents
from onnxsim_guard.symbolic.rules.call import Call, normalized, rule
from onnxsim_guard.symbolic.tensors import Ratio, Tensor


@rule("Resize Upsample", disputable=True)
def _resize(call: Call) -> Tensor:
    shape = call.shape()
    axes = [normalized(axis, len(shape)) for axis in call.attribute("axes") or range(len(shape))]
    has_sizes = call.has(3) and call.input(3).shape != (0,)
    sizes: list[Size | None] = list(shape)
    for axis, size in zip(axes, _stated(call, axes) if has_sizes else _scaled(call, axes), strict=True):
        sizes[axis] = size
    return call.result(sizes)


def _stated(call: Call, axes: Sequence[int]) -> Sequence[Size | None]:
    wanted = call.sizes(3) if call.input(3).is_small else [None] * len(axes)
    policy = call.attribute("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return call.nonnegative(wanted)
    if min(call.attribute("axes") or [0]) < 0:  # onnxruntime then leaves such an axis as it is.
        return [call.fresh(axis, Unknowable.DISPUTED) for axis in axes]
    given = [call.shape()[axis] for axis in axes]
    if not all(isinstance(size, int) and size > 0 for size in (*given, *wanted)):
        return [call.fresh(axis, Unknowable.INEXACT) for axis in axes]
    pick = np.min if policy == "not_larger" else np.max
    single, double = (
        np.floor((pick(np.array(wanted, kind) / np.array(given, kind)) * np.array(given, kind)).astype(float) + 0.5)
        for kind in (np.float32, np.float64)
    )
    return [
        int(a) if a == b else call.fresh(axis, Unknowable.DISPUTED)
        for axis, a, b in zip(axes, single, double, strict=True)
    ]


def _scaled(call: Call, axes: Sequence[int]) -> Sequence[Size | None]:
    stored = call.attribute("scales")
    scales = call.input(2 if call.op == "Resize" and call.opset >= 11 else 1)
    if stored is not None:
        scales = Tensor.of_array(np.array(stored, np.float32))
    ratios = contents.ratios_of(scales) or [None] * len(axes)
    numbers = [None] * len(axes) if scales.array is None else scales.array.ravel().tolist()
    return [_scaled_size(call, *each) for each in zip(axes, ratios, numbers, strict=True)]


def _scaled_size(call: Call, axis: int, ratio: Ratio | None, scale: float | None) -> Size | None:
    size = call.shape()[axis]
    if call.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" and not _is_whole(call, axis):
        return call.fresh(axis, Unknowable.DISPUTED)  # The standard scales the region, and onnxruntime the whole.
    if scale is not None and isinstance(size, int):
        # onnxruntime multiplies in float32, so 10 times 0.7 is 7. In double precision it is 6.
        single = int(np.float32(scale) * np.float32(size))
        return single if single == int(scale * size) else call.fresh(axis, Unknowable.DISPUTED)
    if ratio is not None and contents.is_exact(ratio):
        # A whole product is itself an axis. Any other may be rounded up to the next whole number.
        product = Ratio(size * ratio.numerator, ratio.denominator)
        if ratio.denominator == 1 or contents.representable(call.facts, product, TensorProto.FLOAT):
            return product.numerator // product.denominator
    return None if scale is None and ratio is None else call.fresh(axis, Unknowable.INEXACT)


def _is_whole(call: Call, axis: int) -> bool:
    """Whether the region of interest spans the axis."""
    region, rank = call.input(1).array, len(call.shape())
    if region is None or region.size != 2 * rank or call.attribute("axes"):
        return False
    return bool(region[axis] == 0 and region[rank + axis] == 1)


@rule("GridSample", contrib="GridSample")
def _grid_sample(call: Call) -> Tensor:
    (batch, channels, *_), (other_batch, *space, _) = call.shape(0), call.shape(1)
    return call.result([call.facts.require_equal(batch, other_batch), channels, *space], dtype=call.input(0).dtype)


@rule("RoiAlign")
def _roi_align(call: Call) -> Tensor:
    return call.result(
        [call.shape(1)[0], call.shape(0)[1], call.number("output_height", 1), call.number("output_width", 1)]
    )


@rule("MaxRoiPool")
def _roi_pool(call: Call) -> Tensor:
    return call.result([call.shape(1)[0], call.shape(0)[1], *call.attribute("pooled_shape")])
