"""The bytes of a model's large tensors, kept outside its protobuf.

Such a tensor is *lazy*: it looks external, and its location is an index into a `Weights`.
The protobuf that remains is cheap to copy, measure and check, whatever the model's size.
"""

import os
import secrets
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from onnx import ModelProto, TensorProto

from onnxsim_guard.errors import explained
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array, to_array
from onnxsim_guard.ir.types import Type, dtype_bits, from_numpy, to_numpy
from onnxsim_guard.sizes import KIB
from onnxsim_guard.storage import tuning, varints, wire
from onnxsim_guard.storage.spans import MemorySpan, ScratchSpan, Span

# The leading "#" tells the ONNX checker that no file is meant. No model can guess the rest.
LAZY = f"#{secrets.token_hex(6)}:"
_FLOAT_FIELDS = {4: "float_data", 10: "double_data"}
# After this, a location gives the size of the data as it will be written, if that is not its raw size.
_PACKED_TO = "="


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def worth_deferring(tensor: TensorProto, size: int) -> bool:
    # Shape inference reads int64 vectors, and cannot follow a reference.
    is_vector = tensor.data_type == TensorProto.INT64 and len(tensor.dims) == 1
    return size >= (64 * KIB if is_vector else tuning.LAZY_FROM)


def is_plain(dtype: int) -> bool:
    """Whether numpy lays out this type as ONNX does."""
    return dtype != TensorProto.STRING and dtype_bits(dtype) >= 8


def stored_bytes(tensor: TensorProto) -> int:
    """What the tensor's data takes in a file."""
    if is_external(tensor):
        return _packed_size(tensor) or Type.of_tensor(tensor).nbytes or 0
    return len(tensor.raw_data) if tensor.HasField("raw_data") else tensor.ByteSize()


def set_inline(tensor: TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def load(tensor: TensorProto, span: Span) -> None:
    """Put the bytes into the tensor, in the form in which they would be written."""
    if not varints.is_shorter_packed(span):
        set_inline(tensor, span.read())
        return
    for name in ("external_data", "data_location"):
        tensor.ClearField(name)
    tensor.MergeFromString(wire.header(span.field, span.packed.size) + span.packed.read())


def _packed_size(tensor: TensorProto) -> int:
    location = str(tensor.external_data[0].value) if tensor.external_data else ""
    return int(location.partition(_PACKED_TO)[2] or 0) if location.startswith(LAZY) else 0


class Weights:
    def __init__(self, scratch: Path | None = None) -> None:
        self.scratch = scratch
        self._spans: list[Span] = []
        self._in_memory = 0
        self._spill: IO[bytes] | None = None

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def defer(self, tensor: TensorProto, span: Span) -> None:
        """Give the tensor these bytes: by reference, unless they are few."""
        if not worth_deferring(tensor, span.size):
            load(tensor, span)
            return
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        suffix = f"{_PACKED_TO}{span.packed.size}" if varints.is_shorter_packed(span) else ""
        tensor.external_data.add(key="location", value=f"{LAZY}{len(self._spans)}{suffix}")
        self._spans.append(span)

    def keep(self, data: bytes | memoryview) -> Span:
        """Take in new bytes. Past a few megabytes they go to a nameless scratch file."""
        if len(data) < tuning.LAZY_FROM or self._in_memory + len(data) <= tuning.KEPT_IN_MEMORY:
            self._in_memory += len(data)
            return MemorySpan.of(bytes(data))
        folder = self.scratch or tempfile.gettempdir()
        with explained(f"write scratch data in {folder}", "free some space there"):
            spill = self._spill = self._spill or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            offset = spill.seek(0, os.SEEK_END)  # On Windows, mapping a file rewinds it.
            spill.write(data)
            spill.flush()
        return ScratchSpan(spill, offset, len(data))

    def holds(self, tensor: TensorProto) -> bool:
        """Whether the tensor is lazy here, as opposed to inline or in a side file."""
        entries = tensor.external_data
        return is_external(tensor) and len(entries) == 1 and str(entries[0].value).startswith(LAZY)

    def span(self, tensor: TensorProto) -> Span:
        if is_external(tensor):
            return self._spans[int(tensor.external_data[0].value.removeprefix(LAZY).partition(_PACKED_TO)[0])]
        return MemorySpan.of(self.data(tensor))

    def data(self, tensor: TensorProto) -> bytes:
        """The tensor's bytes as raw data. Strings have no such form, and are given as they are serialized."""
        if tensor.HasField("raw_data"):
            return tensor.raw_data
        if is_external(tensor):
            return self.span(tensor).read()
        if tensor.data_type == TensorProto.STRING:
            return TensorProto(string_data=tensor.string_data).SerializeToString()
        return from_array(to_array(tensor)).raw_data

    def array(self, tensor: TensorProto, *, lazily: bool = False) -> np.ndarray:
        """The tensor's values, read-only. A lazy array reads a file only where it is touched."""
        if is_plain(tensor.data_type):
            buffer: Any = self.span(tensor).view() if lazily else self.data(tensor)
            return np.frombuffer(buffer, to_numpy(tensor.data_type)).reshape(tensor.dims[:])
        if is_external(tensor):
            tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=self.data(tensor))
        return to_array(tensor)

    def are_equal(self, first: TensorProto, second: TensorProto) -> bool:
        if (first.data_type, first.dims) != (second.data_type, second.dims):
            return False
        if is_external(first) and is_external(second):
            one, other = self.span(first), self.span(second)
            return one is other or (one.sample == other.sample and one.digest == other.digest)
        return self.data(first) == self.data(second)

    def tensor(self, array: np.ndarray, name: str) -> TensorProto:
        dtype = from_numpy(array.dtype)
        if not is_plain(dtype):
            tensor = from_array(array, name)
            self.adopt(tensor)
            return tensor
        tensor = TensorProto(name=name, data_type=dtype, dims=array.shape)
        self.defer(tensor, self.keep(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data))
        return tensor

    def adopt(self, tensor: TensorProto) -> None:
        """Bring an inline tensor to raw form, unless that is longer, and make it lazy if it is large.

        onnxsim compares typed data by value, and so takes -0.0 for 0.0.
        """
        if is_external(tensor) or tensor.data_type == TensorProto.STRING:
            return
        if tensor.HasField("raw_data"):
            if worth_deferring(tensor, stored_bytes(tensor)):
                self.defer(tensor, self.keep(tensor.raw_data))
            return
        typed = tensor.SerializeToString()
        floats = [typed[payload:end] for *_, payload, end in wire.fields(typed, 0, len(typed), _FLOAT_FIELDS)]
        # Floats are taken from the wire: a trip through Python would change some NaN payloads.
        raw = floats[0] if floats else self.data(tensor)
        if len(raw) > max(len(typed), tuning.LAZY_FROM):
            self._adopt_packed(tensor, typed)  # Small integers are shorter as they are.
            return
        for name in (*_FLOAT_FIELDS.values(), *varints.FIELDS.values()):
            tensor.ClearField(name)
        self.defer(tensor, self.keep(raw))

    def _adopt_packed(self, tensor: TensorProto, typed: bytes) -> None:
        for number, _, _, payload, end in wire.fields(typed, 0, len(typed), varints.FIELDS):
            if worth_deferring(tensor, Type.of_tensor(tensor).nbytes or 0):
                span = varints.VarintSpan.of(tensor, number, self.keep(typed[payload:end]))
                if span is not None:
                    tensor.ClearField(varints.FIELDS[number])
                    self.defer(tensor, span)

    def load_into(self, model: ModelProto) -> None:
        """Put the bytes back into the model's lazy tensors."""
        for tensor in scopes.tensors(model):
            if is_external(tensor):
                set_inline(tensor, self.data(tensor))
