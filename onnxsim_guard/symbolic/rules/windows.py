"""Convolutions, pools, and other ops that slide a window."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, normalized, replaced, rule
from onnxsim_guard.symbolic.solving import Relation
from onnxsim_guard.symbolic.tensors import Tensor


class _Window(NamedTuple):
    """The settings for one axis."""

    size: Size
    extent: Size  # The kernel with its dilation.
    stride: int
    dilation: int
    before: int
    after: int
    is_same: bool

    @property
    def room(self) -> Size:
        """How far the window can move."""
        return self.size + self.before + self.after - self.extent


def _windows(call: Call, sizes: Sequence[Size], kernel: Sequence[Size]) -> list[_Window]:
    rank, padding = len(sizes), call.attribute("auto_pad") or "NOTSET"
    strides, dilations = (call.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = call.attribute("pads") or [0] * 2 * rank
    if not rank or min(*strides, *dilations) < 1 or min(pads) < 0 or (padding != "NOTSET" and any(pads)):
        if padding != "NOTSET":
            call.dispute()  # ONNX's inference goes by the pads, and onnxruntime by auto_pad.
        raise UnknownError(pads)
    settings = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [
        _Window(size, (width - 1) * dilation + 1, stride, dilation, before, after, padding.startswith("SAME"))
        for size, width, stride, dilation, before, after in settings
    ]


@rule("Conv ConvInteger DeformConv QLinearConv", contrib="FusedConv QLinearConv")
def _convolution(call: Call) -> Tensor:
    is_quantized, is_channels_last = call.node.op_type == "QLinearConv", call.number("channels_last", 0)
    batch, *rest = call.shape()
    channels, *space = [rest[-1], *rest[:-1]] if is_channels_last else rest
    filters, depth, *kernel = call.shape(3 if is_quantized else 1)
    sizes = [_convolved(call, window) for window in _windows(call, space, kernel)]
    call.facts.require_equal(channels, depth * call.number("group", 1))
    dtype = 0 if call.op == call.node.op_type else call.input(7 if is_quantized else 0).dtype
    return call.result([batch, *sizes, filters] if is_channels_last else [batch, filters, *sizes], dtype=dtype)


def _convolved(call: Call, window: _Window) -> Size:
    if window.is_same:
        call.facts.require_at_most(1, window.size)
        return ex.ceil_divide(window.size, window.stride)
    call.facts.require_at_most(0, window.room)
    return window.room // window.stride + 1


@rule("AveragePool LpPool MaxPool", contrib="QLinearAveragePool NhwcMaxPool", disputable=True)
def _pool(call: Call) -> list[Tensor]:
    is_channels_last = call.number("channels_last", int(call.node.op_type == "NhwcMaxPool"))
    batch, *rest = call.shape()
    channels, *space = [rest[-1], *rest[:-1]] if is_channels_last else rest
    if call.facts.is_positive(batch):
        for size in rest:
            call.facts.require_at_most(1, size)
    sizes = [_pooled(call, window) for window in _windows(call, space, call.attribute("kernel_shape"))]
    shape = call.filled(
        [batch, *sizes, channels] if is_channels_last else [batch, channels, *sizes], Unknowable.DISPUTED
    )
    return [Tensor(call.input(0).dtype, shape), Tensor(0, shape)]


def _pooled(call: Call, window: _Window) -> Size | None:
    """None where the size is disputed."""
    facts, stride = call.facts, window.stride
    if window.is_same:
        # onnxruntime pads as if there were no dilation.
        is_plain = window.dilation == 1 and (not call.number("ceil_mode", 0) or facts.at_most(stride, window.extent))
        return ex.ceil_divide(window.size, stride) if is_plain else None
    facts.prefer(0, Relation.AT_MOST, window.room)
    down, up = window.room // stride + 1, ex.ceil_divide(window.room, stride) + 1
    if call.number("ceil_mode", 0):
        # onnxruntime drops a last window that starts past the data. The standard does so from opset 22.
        starts_inside = ex.ceil_divide(window.size + window.before, stride)
        is_agreed = facts.at_most(up, starts_inside + (call.opset >= 22)) and call.attribute("auto_pad") != "VALID"
        size = ex.minimum(up, starts_inside) if is_agreed else up if up == down else None
    else:
        # A kernel that does not fit is no error here: the negative room is divided towards zero.
        size = ex.maximum(down, ex.minimum(up, 1))
    if size is not None:
        facts.require_at_most(0, size)
    return size


@rule("ConvTranspose", disputable=True)
def _transposed_convolution(call: Call) -> Tensor:
    (batch, channels, *space), (depth, filters, *kernel) = call.shape(0), call.shape(1)
    windows = _windows(call, space, kernel)
    call.facts.require_equal(channels, depth)
    extras = call.attribute("output_padding") or [0] * len(space)
    sizes = [_spread(call, window, extra) for window, extra in zip(windows, extras, strict=True)]
    if stated := call.attribute("output_shape"):
        if len(stated) != len(space) or any(isinstance(n, int) and n > m for n, m in zip(space, stated, strict=True)):
            call.dispute()  # ONNX's inference gives up halfway, and leaves a shape of the wrong rank.
            return Tensor()
        sizes = stated
    return call.result([batch, filters * call.number("group", 1), *sizes], Unknowable.DISPUTED)


def _spread(call: Call, window: _Window, extra: int) -> Size | None:
    if window.is_same:
        # ONNX's inference adds the output padding, and onnxruntime cannot pad by less than nothing.
        is_agreed = extra == 0 and call.facts.at_most(window.stride, window.extent)
        return window.size * window.stride if is_agreed else None
    size = (window.size - 1) * window.stride + extra + window.extent - window.before - window.after
    if not call.attribute("output_shape"):
        call.facts.require_at_most(1, size)
    return size


@rule("MaxUnpool")
def _unpool(call: Call) -> Tensor:
    batch, channels, *space = call.shape()
    if call.has(2):
        return call.result(call.sizes(2))
    windows = _windows(call, space, call.attribute("kernel_shape"))
    return call.result([batch, channels, *[(w.size - 1) * w.stride + w.extent - w.before - w.after for w in windows]])


@rule("Col2Im")
def _columns_to_image(call: Call) -> Tensor:
    batch, rows, _ = call.shape()
    block = [size for size in call.sizes(2) if size is not None]
    is_known = len(block) == len(call.sizes(2)) and call.facts.is_positive(ex.product(block))
    return call.result([batch, rows // ex.product(block) if is_known else None, *call.sizes(1)])


@rule("STFT", disputable=True)
def _short_time_fourier(call: Call) -> Tensor:
    batch, samples, *_ = call.shape()
    step, length = call.scalar(1), call.shape(2)[0] if call.has(2) else call.scalar(3)
    if length is None:
        return call.result([batch, None, None, 2])
    call.facts.require_at_most(length, samples)
    frames = (samples - length) // step + 1 if step is not None and call.facts.is_positive(step) else None
    bins = length // 2 + 1 if call.number("onesided", 1) else length
    if call.attribute("onesided") is None and bins != length:
        bins = call.fresh(2, Unknowable.DISPUTED)  # The default is 1, which ONNX's inference takes for 0.
    return call.result([batch, frames, bins, 2])


@rule("DFT", disputable=True)
def _fourier(call: Call) -> Tensor:
    shape = call.shape()
    stated = (call.scalar(2) if call.has(2) else -2) if call.opset >= 20 else call.number("axis", 1)
    is_inverse, is_onesided = call.number("inverse", 0), call.number("onesided", 0)
    parts = 1 if is_inverse and is_onesided else 2
    if call.has(1) and not isinstance(call.scalar(1), int):
        call.dispute()  # ONNX's inference ignores a length that it cannot read.
    if not isinstance(stated, int):
        return call.result([*([None] * len(shape[:-1]) if is_onesided or call.has(1) else shape[:-1]), parts])
    axis = normalized(stated, len(shape))
    length = call.scalar(1) if call.has(1) else 2 * (shape[axis] - 1) if parts == 1 else shape[axis]
    if length is not None and is_onesided and not is_inverse:
        length = length // 2 + 1
    return call.result([*replaced(shape, axis, length)[:-1], parts])
