"""Convolutions, pools, norms and Resize in the forms that the most tools take."""

from contextlib import suppress

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import cast, ints, like, precise
from onnxsim_guard.passes.lowerings.indexing import mixed_along
from onnxsim_guard.passes.lowerings.layers import root_mean_square
from onnxsim_guard.passes.opsets.windows import of_every_axis, windows_of

_SLIDING = ops.POOLING | {"Conv"}
# What a window has on an axis that it does not slide along.
_IDLE = {"dilations": 1, "kernel_shape": 1, "output_padding": 0, "output_shape": 1, "strides": 1}
_LONGEST_RESIZED = 2048


@rule(_SLIDING)
def write_out_pads(op: Builder, node: Node) -> Rewritten:
    mode, sizes = op.graph.setting(node, "auto_pad"), (node.input(0).sizes or ())[2:]
    kernel = op.graph.setting(node, "kernel_shape") or list((node.input(1).type.static or ())[2:])
    if mode == "NOTSET" or not kernel or len(sizes) != len(kernel):
        return None
    totals = []
    for window, size in zip(windows_of(op, node, kernel), sizes, strict=True):
        if not isinstance(overhang := 0 if window.stride == 1 else (size - 1) % window.stride, int):
            return None
        totals.append(0 if mode == "VALID" else max(window.span - 1 - overhang, 0))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return op.copy(node, *node.inputs, auto_pad=None, pads=more + less if mode == "SAME_LOWER" else less + more)


@rule({"AveragePool", "Conv"})
def pad_apart(op: Builder, node: Node) -> Rewritten:
    """For a window that counts its pads as zeros."""
    pads, is_pool = op.graph.setting(node, "pads"), node.op == "AveragePool"
    if is_pool and (not op.graph.setting(node, "count_include_pad") or op.graph.setting(node, "ceil_mode")):
        return None
    if not any(pads or ()):
        return op.copy(node, *node.inputs, count_include_pad=None) if is_pool else None
    padded = op.Pad(node.input(0), pads=of_every_axis(np.reshape(pads, (2, -1))))
    return op.copy(node, padded, *node.inputs[1:], pads=[0] * len(pads), count_include_pad=None)


@rule(ops.CONVOLUTIONS | ops.POOLING)
def slide_in_two_axes(op: Builder, node: Node) -> Rewritten:
    """A signal is an image of one row."""
    if node.input(0).rank != 3 or len(node.outputs) > 1:
        return None
    given = {name: op.graph.setting(node, name) for name in (*_IDLE, "pads")}
    settings = {name: [_IDLE[name], given[name][-1]] for name in _IDLE if given[name]}
    if pads := given["pads"]:
        settings["pads"] = [0, pads[0], 0, pads[1]]
    rows = [op.Unsqueeze(value, axes=[2]) for value in node.inputs[:2]]
    return op.Squeeze(op.copy(node, *rows, *node.inputs[2:], **settings)[0], axes=[2])


@rule({"GlobalAveragePool", "GlobalMaxPool"})
def pool_by_reducing(op: Builder, node: Node) -> Rewritten:
    x, kind = node.input(0), "ReduceMean" if node.op == "GlobalAveragePool" else "ReduceMax"
    return op.node(kind, x, axes=list(range(2, x.rank))) if x.rank else None


@rule("InstanceNormalization(x, scale, bias, epsilon=epsilon)")
def decompose_instance_norm(op: Builder, x: Value, scale: Value, bias: Value, epsilon: float) -> Rewritten:
    if not x.rank or not x.type.dtype:
        return None
    dtype, axes, by_channel = precise(x), list(range(2, x.rank)), ints(1, -1, *[1] * (x.rank - 2))
    wide = cast(op, x, x.type.dtype, dtype)
    centred = op.Sub(wide, op.ReduceMean(wide, axes=axes))
    normal = cast(op, op.Div(centred, root_mean_square(op, centred, dtype, axes, epsilon)), dtype, x.type.dtype)
    return op.Add(op.Mul(normal, op.Reshape(scale, by_channel)), op.Reshape(bias, by_channel))


@rule("BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon)", since_opset=9)
def decompose_batch_norm(
    op: Builder, node: Node, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Rewritten:
    is_of_one_type = x.type.dtype and all(value.type.dtype == x.type.dtype for value in node.reads)
    if not x.rank or not is_of_one_type or len(node.outputs) > 1 or op.graph.setting(node, "training_mode"):
        return None
    factor, by_channel = op.Div(scale, op.Sqrt(op.Add(variance, like(x, epsilon)))), ints(1, -1, *[1] * (x.rank - 2))
    centred = op.Sub(x, op.Reshape(mean, by_channel))
    return op.Add(op.Mul(centred, op.Reshape(factor, by_channel)), op.Reshape(bias, by_channel))


@rule("LpNormalization(x, axis=axis, p=order)", since_opset=8)
def decompose_lp_norm(op: Builder, x: Value, axis: int, order: int) -> Rewritten:
    """A row of zeros stays one."""
    if x.type.dtype not in FLOATS or precise(x) != x.type.dtype:
        return None
    norm = op.node("ReduceL1" if order == 1 else "ReduceL2", x, axes=[axis])
    return op.Div(x, op.Max(norm, like(x, np.finfo(like(x, 0).dtype).tiny)))


@rule({"Resize"}, since_opset=11)
def resize_axis_by_axis(op: Builder, node: Node) -> Rewritten:
    """Each mode is linear in the pixels, so its matrix is what it makes of the identity."""
    x, scales = node.input(0), op.graph.setting(node, "scales")
    before, after = x.type.static, node.output.type.static
    is_plain = not op.graph.setting(node, "axes") and op.graph.setting(node, "keep_aspect_ratio_policy") in (
        None,
        "stretch",
    )
    is_plain &= op.graph.setting(node, "coordinate_transformation_mode") != "tf_crop_and_resize"
    if not before or not after or not is_plain or x.type.dtype not in FLOATS or not op.graph.magnitudes.are_finite(x):
        return None
    result: Operand = x
    for axis in (axis for axis, size in enumerate(before) if size != after[axis] or (scales and scales[axis] != 1)):
        if (matrix := _resizing(op, node, before[axis], after[axis], scales and scales[axis])) is None:
            return None
        if ((matrix == 0) | (matrix == 1)).all():
            result = op.Gather(result, matrix.argmax(axis=0).astype(np.int64), axis=axis)
        else:
            result = mixed_along(op, result, axis, like(x, matrix), len(before))
    return result


def _resizing(op: Builder, node: Node, before: int, after: int, scale: float | None) -> np.ndarray | None:
    if max(before, after) > _LONGEST_RESIZED:
        return None
    amounts = np.array([1, 1, 1, scale], np.float32) if scale else ints(1, before, 1, after)
    proto = make_node("Resize", ["x", "nothing", "amounts"] if scale else ["x", "nothing", "nothing", "amounts"], ["y"])
    proto.attribute.extend(node.proto.attribute)
    given = {
        "x": np.eye(before, dtype=np.float32)[None, :, None],
        "nothing": np.empty(0, np.float32),
        "amounts": amounts,
    }
    with suppress(RunError):
        return op.graph.evaluator.kernels.run(proto, given)[0][0, :, 0]
    return None


RULES = [
    write_out_pads,
    pad_apart,
    slide_in_two_axes,
    pool_by_reducing,
    decompose_instance_norm,
    decompose_batch_norm,
    decompose_lp_norm,
    resize_axis_by_axis,
]
