"""Reductions, and the normalizations and losses that return statistics."""

from collections.abc import Callable, Collection

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.rules import contents
from onnxsim_guard.symbolic.rules.call import Call, normalized, rule
from onnxsim_guard.symbolic.tensors import Shape, Tensor

_FOLDS: dict[str, Callable[[list[Size]], Size]] = {
    "ReduceProd": ex.product,
    "ReduceSum": sum,
    "ReduceMax": lambda sizes: ex.maximum(*sizes),
    "ReduceMin": lambda sizes: ex.minimum(*sizes),
}


def _reduced(call: Call, axes: Collection[int]) -> Shape:
    keeps = call.number("keepdims", 1)
    return tuple(1 if axis in axes else size for axis, size in enumerate(call.shape()) if keeps or axis not in axes)


@rule(ops.REDUCING)
def _reduce(call: Call) -> Tensor:
    source, shape = call.input(0), call.shape()
    if None in call.sizes(1, "axes"):
        rank = len(shape)
        return (
            call.result([size if size == 1 else None for size in shape])
            if rank and call.number("keepdims", 1)
            else Tensor()
        )
    axes = {normalized(axis, len(shape)) for axis in call.numbers(1, "axes")}
    if not axes and not call.number("noop_with_empty_axes", 0):
        axes = set(range(len(shape)))
    result = Tensor(0, _reduced(call, axes))
    if call.op not in _FOLDS or not source.elements or None in source.elements:
        return result
    last = range(-len(axes), 0)
    rows = np.moveaxis(contents.grid_or_blanks(source), sorted(axes), last).reshape(
        int(np.prod(result.static_shape or ())), -1
    )
    content = [contents.fitted(call.facts, _FOLDS[call.op](row), source.dtype) for row in rows.tolist()]
    return contents.holding(result, source.dtype, content)


@rule("ArgMax ArgMin")
def _arg_extremum(call: Call) -> Tensor:
    return Tensor(0, _reduced(call, [call.axis(0, len(call.shape()))]))


@rule("Det")
def _determinant(call: Call) -> Tensor:
    *leading, rows, columns = call.shape()
    call.facts.require_equal(rows, columns)
    return call.result(leading)


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool", contrib="QLinearGlobalAveragePool")
def _global_pool(call: Call) -> Tensor:
    shape = call.shape()
    kept = (0, len(shape) - 1 if call.number("channels_last", 0) else 1)
    return call.result([size if axis in kept else 1 for axis, size in enumerate(shape)], dtype=call.input(0).dtype)


@rule("BatchNormalization")
def _batch_norm(call: Call) -> list[Tensor]:
    return [Tensor(0, call.input(0).shape), *[Tensor(0, call.input(3).shape)] * 4]


@rule("LayerNormalization SimplifiedLayerNormalization")
def _layer_norm(call: Call) -> list[Tensor]:
    source = call.input(0)
    result = Tensor(call.input(1).dtype or source.dtype, source.shape)
    if source.shape is None or len(call.node.output) == 1:
        return [result]
    axis = call.axis(-1, len(source.shape))
    statistic = Tensor(call.number("stash_type", 1), source.shape[:axis] + (1,) * (len(source.shape) - axis))
    return [result, statistic, statistic]


@rule(contrib="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_layer_norm(call: Call) -> list[Tensor]:
    result = Tensor(call.input(0).dtype, call.input(0).shape)
    # The skip is spread over the input. onnxruntime does not check its batch, but the op is defined for no other.
    for size, other in zip((result.shape or ())[::-1], (call.input(1).shape or ())[::-1], strict=False):
        call.facts.require_equal(call.facts.broadcast(size, other), size)
    statistic = Tensor(TensorProto.FLOAT, result.shape and (*result.shape[:-1], 1))
    return [result, statistic, statistic, result]


@rule(contrib="EmbedLayerNormalization QEmbedLayerNormalization")
def _embed_layer_norm(call: Call) -> list[Tensor]:
    (batch, length), (_, hidden) = call.shape(0), call.shape(2)
    dtype = TensorProto.FLOAT if call.node.op_type.startswith("Q") else call.input(2).dtype
    embedded = Tensor(dtype, (batch, length, hidden))
    return [embedded, Tensor(TensorProto.INT32, (batch,)), embedded]


@rule(ops.LOSSES)
def _loss(call: Call) -> list[Tensor]:
    return [Tensor(0, call.shape(1) if call.attribute("reduction") == "none" else ()), Tensor(0, call.input(0).shape)]
