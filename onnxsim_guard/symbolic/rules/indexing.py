"""Ops that pick elements, by position or by what they hold."""

import numpy as np
from onnx import TensorProto

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules import contents
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, normalized, replaced, rule
from onnxsim_guard.symbolic.tensors import Tensor

# A free axis is assumed to be shorter than this, so that an index this far out means "to the end".
_FAR = 2**31 - 1
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


@rule("Gather")
def _gather(call: Call) -> Tensor:
    source, shape = call.input(0), call.shape()
    axis = call.axis(0, len(shape))
    result = call.result(replaced(shape, axis, *call.shape(1)))
    elements = call.input(1).elements
    indices = [index for index in elements or () if isinstance(index, int)]
    if indices:
        call.facts.require_at_most(max(max(indices) + 1, -min(indices)), shape[axis])
    if elements is None or len(indices) < len(elements):
        return result
    if len(shape) == 1 and source.elements is not None:
        return contents.holding(result, source.dtype, [source.elements[index] for index in indices])
    return contents.rearranged(
        result, [source], lambda grid: grid.take(np.array(indices, int), axis).reshape(result.static_shape or ())
    )


@rule(contrib="GatherBlockQuantized")
def _gather_quantized(call: Call) -> Tensor:
    sizes = list(call.shape())
    if call.input(0).dtype == TensorProto.UINT8:
        sizes[-1] *= 8 // call.number("bits", 4)
    axis = normalized(call.number("gather_axis", 0), len(sizes))
    return call.result(replaced(sizes, axis, *call.shape(1)), dtype=call.input(2).dtype)


@rule("GatherElements")
def _gather_elements(call: Call) -> Tensor:
    return Tensor(0, call.input(1).shape)


@rule("GatherND", contrib="GatherND")
def _gather_nd(call: Call) -> Tensor:
    *leading, depth = call.shape(1)
    if not isinstance(depth, int) or (first := call.number("batch_dims", 0) + depth) > len(call.shape()):
        raise UnknownError(depth)
    return call.result([*leading, *call.shape()[first:]], dtype=call.input(0).dtype)


@rule("Slice", disputable=True)
def _slice(call: Call) -> Tensor:
    shape, starts, ends = call.shape(), call.sizes(1, "starts"), call.sizes(2, "ends")
    if None in call.sizes(3, "axes"):
        return call.result([None] * len(shape))
    axes = [normalized(axis, len(shape)) for axis in call.numbers(3, "axes") or range(len(starts))]
    steps = call.sizes(4) or [1] * len(starts)
    if len(set(axes)) < len(axes) or 0 in steps:
        raise UnknownError(axes)
    sizes: list[Size | None] = list(shape)
    cuts = [slice(None)] * len(shape)
    is_static = True
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        sizes[axis] = _sliced(call, axis, start, end, step)
        is_static &= all(isinstance(each, int) for each in (start, end, step))
        cuts[axis] = slice(start, end, step)
        if call.opset == 10 and isinstance(shape[axis], ex.Expr) and sizes[axis] != shape[axis]:
            call.dispute()  # ONNX's inference for this opset keeps the name of a free axis.
    result = call.result(sizes)
    return contents.rearranged(result, [call.input(0)], lambda grid: grid[tuple(cuts)]) if is_static else result


def _sliced(call: Call, axis: int, start: Size | None, end: Size | None, step: Size | None) -> Size | None:
    size, facts = call.shape()[axis], call.facts
    if start is None or end is None or not isinstance(step, int):
        return None
    # Going backwards, onnxruntime takes the largest integer for "to the front"; the standard gives nothing.
    if step < 0 and end in _OPEN_ENDS and size != 0:
        return call.fresh(axis, Unknowable.DISPUTED)
    key = "Slice", size, start, end, step
    if key not in facts.memo:
        first, last = _position(facts, start, size), _position(facts, end, size)
        if step > 0:
            span = ex.minimum(last - first, last, size - first, size)
        else:
            span = ex.minimum(ex.maximum(first, 0), size - 1) - ex.maximum(last, -1)
        facts.memo[key] = facts.simplify(ex.maximum(ex.ceil_divide(facts.simplify(span), abs(step)), 0))
    length: Size = facts.memo[key]
    return length


def _position(facts: Facts, index: Size, size: Size) -> Size:
    """An index counted from the front, and not yet clamped."""
    if isinstance(index, int) and isinstance(size, ex.Expr) and abs(index) >= _FAR:
        return size if index > 0 else -1
    if facts.at_most(0, index):
        return index
    return facts.simplify(ex.select(ex.maximum(-index, 0), index + size, index))


@rule("TopK")
def _top_k(call: Call) -> list[Tensor]:
    shape = call.shape()
    axis, count = call.axis(-1, len(shape)), call.scalar(1) if call.has(1) else call.number("k")
    if count is not None:
        call.facts.require_at_most(0, count)
        call.facts.require_at_most(count, shape[axis])
    return [call.result(replaced(shape, axis, count))] * 2


@rule("OneHot")
def _one_hot(call: Call) -> Tensor:
    shape, array = call.shape(), call.input(1).array
    axis, depth = call.axis(-1, len(shape) + 1), call.scalar(1) if array is None else int(array.item())
    return call.result(call.nonnegative([*shape[:axis], depth, *shape[axis:]]))


@rule("NonZero", disputable=True)
def _non_zero(call: Call) -> Tensor:
    """For a scalar, onnxruntime gives one row and the standard none."""
    return call.result([len(call.shape()) or call.fresh(0, Unknowable.DISPUTED), None])


@rule("Compress")
def _compress(call: Call) -> Tensor:
    if call.attribute("axis") is None:
        return call.result([None])
    return call.result(replaced(call.shape(), call.axis(None, len(call.shape())), None))


@rule("Unique")
def _unique(call: Call) -> list[Tensor]:
    shape = call.shape() if call.attribute("axis") is not None else (ex.product(call.shape()),)
    axis = call.axis(0, len(shape))
    distinct = call.fresh(axis)
    return [call.result(sizes) for sizes in (replaced(shape, axis, distinct), [distinct], [shape[axis]], [distinct])]


@rule("NonMaxSuppression")
def _non_max_suppression(call: Call) -> Tensor:
    return call.result([None, 3])


@rule("StringSplit")
def _string_split(call: Call) -> list[Tensor]:
    return [call.result([*call.shape(), None]), call.result(call.shape())]


@rule("StringNormalizer")
def _string_normalizer(call: Call) -> Tensor:
    return call.result([*call.shape()[:-1], None])


@rule("TfIdfVectorizer")
def _tf_idf(call: Call) -> Tensor:
    return call.result([*call.shape()[:-1], max(call.attribute("ngram_indexes")) + 1])
