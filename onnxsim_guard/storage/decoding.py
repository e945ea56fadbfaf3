"""From a serialized or loaded model to one whose large tensors are parked."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage import tuning, wire
from onnxsim_guard.storage.spans import MemorySpan, Span
from onnxsim_guard.storage.validation import check_tensor_type, wrong_size
from onnxsim_guard.storage.weights import Weights, is_external, worth_parking

# Packed floats and doubles are, on the wire, the same bytes as raw data.
_DATA_FIELDS = (wire.RAW_DATA, 4, 10)


def decode(buffer: Any, weights: Weights, span_at: Callable[[int, int], Span]) -> ModelProto:
    """Parse a model, leaving large tensors in the spans that `span_at(offset, size)` gives."""

    def park(start: int, end: int, is_initializer: bool) -> list[bytes]:
        found = [field for field in wire.fields(buffer, start, end) if field.number in _DATA_FIELDS]
        if len(found) != 1 or found[0].wire_type != wire.LENGTH_DELIMITED:
            return [buffer[start:end]]
        data = found[0]
        tensor = TensorProto.FromString(bytes(buffer[start : data.start]) + bytes(buffer[data.end : end]))
        if is_external(tensor):
            return [buffer[start:end]]
        check_tensor_type(tensor)
        if Type.of_tensor(tensor).nbytes != data.end - data.payload:
            raise wrong_size(tensor)
        weights.park(tensor, span_at(data.payload, data.end - data.payload))
        return [tensor.SerializeToString()]

    pieces = wire.rewrite_tensors(buffer, lambda start, end: end - start >= tuning.PARK_FROM, park)
    return ModelProto.FromString(b"".join(pieces))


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
        if is_external(tensor) or not tensor.HasField("raw_data") or not worth_parking(tensor, size):
            model.graph.initializer.add().CopyFrom(tensor)
            continue
        if len(tensor.raw_data) != size:
            raise wrong_size(tensor)
        copy = model.graph.initializer.add()
        _copy_fields(tensor, copy, but="raw_data")
        weights.park(copy, MemorySpan(lambda tensor=tensor: tensor.raw_data, size))  # type: ignore[misc]
    return model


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
