"""Sequences whose length is known."""

from onnx import TensorProto

from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, normalized, replaced, rule
from onnxsim_guard.symbolic.rules.layout import concatenated, parts_of
from onnxsim_guard.symbolic.rules.reshape import with_shape
from onnxsim_guard.symbolic.tensors import MOST_ELEMENTS, Tensor


def _sequence(*items: Tensor) -> Tensor:
    return Tensor(items=items if len(items) <= MOST_ELEMENTS else None)


def _items(call: Call) -> list[Tensor]:
    items = call.input(0).items
    if items is None:
        raise UnknownError(0)
    return list(items)


@rule("SequenceConstruct SequenceEmpty")
def _construct(call: Call) -> Tensor:
    return _sequence(*map(call.input, range(len(call.inputs))))


@rule("SequenceAt")
def _at(call: Call) -> Tensor:
    items, index = _items(call), call.scalar(1)
    if isinstance(index, int):
        return items[index]
    (shape,) = {item.shape for item in items}
    return Tensor(items[0].dtype, shape)


@rule("SequenceInsert")
def _insert(call: Call) -> Tensor:
    items = _items(call)
    (index,) = call.numbers(2) or [len(items)]
    return _sequence(*items[:index], call.input(1), *items[index:])


@rule("SequenceErase")
def _erase(call: Call) -> Tensor:
    items = _items(call)
    (index,) = call.numbers(1) or [-1]
    del items[index]
    return _sequence(*items)


@rule("SequenceLength")
def _length(call: Call) -> Tensor:
    items = call.input(0).items
    return Tensor(TensorProto.INT64, (), None if items is None else (len(items),))


@rule("SplitToSequence", disputable=True)
def _split(call: Call) -> Tensor:
    keeps_axis = call.number("keepdims", 1)
    if not keeps_axis and call.has(1) and not call.input(1).shape:
        call.dispute()  # The standard ignores keepdims beside a single length, and onnxruntime does not.
        return Tensor()
    shape = call.shape()
    axis = call.axis(0, len(shape))
    shapes = [call.filled(replaced(shape, axis, length)) for length in _lengths(call, shape[axis])]
    parts = parts_of(call.input(0), shapes, axis) if shapes else []
    if keeps_axis or call.has(1):
        return _sequence(*parts)
    return _sequence(*[with_shape(part, shape[:axis] + shape[axis + 1 :]) for part in parts])


def _lengths(call: Call, size: Size) -> list[Size]:
    if call.has(1) and call.shape(1):
        lengths = [length for length in call.nonnegative(call.sizes(1)) if length is not None]
        if len(lengths) < len(call.sizes(1)):
            raise UnknownError(1)
        call.facts.require_equal(sum(lengths), size)
        return lengths
    (length,) = call.numbers(1) or [1]
    if not isinstance(size, int) or length < 1 or size > length * MOST_ELEMENTS:
        raise UnknownError(size)
    return [min(length, size - start) for start in range(0, size, length)]


@rule("ConcatFromSequence")
def _concat(call: Call) -> Tensor:
    items = _items(call)
    shapes = [item.shape for item in items if item.shape is not None]
    if len(shapes) < len(items):
        raise UnknownError(0)
    stacks = call.number("new_axis", 0)
    axis = normalized(call.number("axis"), len(shapes[0]) + stacks)
    shapes = [shape[:axis] + (1,) * stacks + shape[axis:] for shape in shapes]
    return Tensor(items[0].dtype, concatenated(call, shapes, axis))
