"""From a serialized or loaded model to one whose large tensors are lazy."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage import tuning, varints, wire
from onnxsim_guard.storage.spans import MemorySpan, Span
from onnxsim_guard.storage.validation import check_tensor_type, wrong_size
from onnxsim_guard.storage.weights import Weights, is_external, worth_deferring

# Packed floats and doubles are, on the wire, the same bytes as raw data. Integers are decoded when read.
_DATA_FIELDS = (wire.RAW_DATA, 4, 10, *varints.FIELDS)


def decode(buffer: Any, weights: Weights, span_at: Callable[[int, int], Span]) -> ModelProto:
    """Parse a model, leaving large tensors in the spans that `span_at(offset, size)` gives."""
    pieces = wire.rewrite_tensors(
        buffer,
        lambda start, end: end - start >= tuning.LAZY_FROM,
        lambda start, end, is_initializer: [_lazy(buffer, start, end, weights, span_at)],
    )
    return ModelProto.FromString(b"".join(pieces))


def _lazy(buffer: Any, start: int, end: int, weights: Weights, span_at: Callable[[int, int], Span]) -> Any:
    """A serialized tensor without its data, or as it is if the data cannot be taken as one run of bytes."""
    found = list(wire.fields(buffer, start, end, _DATA_FIELDS))
    if len(found) != 1:
        return buffer[start:end]
    number, wire_type, begin, payload, stop = found[0]
    tensor = TensorProto.FromString(bytes(buffer[start:begin]) + bytes(buffer[stop:end]))
    if wire_type != wire.LENGTH_DELIMITED or is_external(tensor):
        return buffer[start:end]
    check_tensor_type(tensor)
    stored = span_at(payload, stop - payload)
    span = varints.VarintSpan.of(tensor, number, stored) if number in varints.FIELDS else stored
    if span is None:
        return buffer[start:end]
    if Type.of_tensor(tensor).nbytes != span.size:
        raise wrong_size(tensor)
    weights.defer(tensor, span)
    return tensor.SerializeToString()


def decode_copy(data: bytes, weights: Weights) -> ModelProto:
    """As `decode`, but `weights` takes its own copy, so that `data` can be dropped."""
    view = memoryview(data)
    return decode(view, weights, lambda offset, size: weights.keep(view[offset : offset + size]))


def borrow(original: ModelProto, weights: Weights) -> ModelProto:
    """A copy of a loaded model that refers to the original's weights instead of repeating them."""
    model = without_initializers(original)
    for tensor in original.graph.initializer:
        check_tensor_type(tensor)
        size = Type.of_tensor(tensor).nbytes or 0
        if is_external(tensor) or not worth_deferring(tensor, size):
            model.graph.initializer.add().CopyFrom(tensor)
            continue
        if not tensor.HasField("raw_data"):
            model.graph.initializer.add().MergeFromString(_lazy_copy(tensor.SerializeToString(), weights))
            continue
        if len(tensor.raw_data) != size:
            raise wrong_size(tensor)
        copy = model.graph.initializer.add()
        _copy_fields(tensor, copy, but="raw_data")
        weights.defer(copy, MemorySpan(lambda tensor=tensor: tensor.raw_data, size))  # type: ignore[misc]
    return model


def _lazy_copy(data: bytes, weights: Weights) -> Any:
    return _lazy(data, 0, len(data), weights, lambda offset, size: weights.keep(data[offset : offset + size]))


def without_initializers(original: ModelProto) -> ModelProto:
    model = ModelProto()
    _copy_fields(original, model, but="graph")
    _copy_fields(original.graph, model.graph, but="initializer")
    return model


def _copy_fields(source: Message, target: Message, but: str) -> None:
    for field in source.DESCRIPTOR.fields:
        if field.name == but:
            continue
        if not field.has_presence:
            getattr(target, field.name).extend(getattr(source, field.name))
        elif source.HasField(field.name) and field.message_type:
            getattr(target, field.name).CopyFrom(getattr(source, field.name))
        elif source.HasField(field.name):
            wire.set_field(target, field.name, getattr(source, field.name))
