"""Tensors stored as protobuf's variable-length integers, which may take an eighth of their raw bytes."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from onnx import TensorProto, helper

from onnxsim_guard.ir.types import Type, dtype_bits
from onnxsim_guard.sizes import KIB
from onnxsim_guard.storage.spans import Span

FIELDS = {5: "int32_data", 7: "int64_data", 11: "uint64_data"}
_BLOCK = 256 * KIB
_LONGEST = 10
_CONTINUES = 0x80


class _Chunk(NamedTuple):
    """Whole numbers only: where they are when packed, and where when raw."""

    packed: range
    raw: range


class VarintSpan(Span):
    """Reads as raw data, which it decodes from `packed` each time."""

    def __init__(self, packed: Span, field: int, width: int, blocks: list[_Chunk]) -> None:
        super().__init__(blocks[-1].raw.stop)
        self.packed, self.field, self._width, self._blocks = packed, field, width, blocks

    def __reduce__(self) -> tuple[Any, ...]:
        return VarintSpan, (self.packed, self.field, self._width, self._blocks)

    @classmethod
    def of(cls, tensor: TensorProto, field: int, packed: Span) -> "VarintSpan | None":
        """None unless `packed`, the payload of this field, is well formed and fills the tensor."""
        bits = dtype_bits(tensor.data_type)
        # Elements of 2 and 4 bits come a byte to a number. Those of 6 bits are laid out otherwise when raw.
        if helper.tensor_dtype_to_field(tensor.data_type) != FIELDS[field] or bits == 6:
            return None
        width, blocks, start, size = max(bits // 8, 1), [], 0, 0
        while start < packed.size:
            ends = _ends(np.frombuffer(packed.read(start, _BLOCK), np.uint8))
            if not ends.size or np.diff(ends, prepend=-1).max() > _LONGEST:
                return None
            blocks.append(_Chunk(range(start, start + int(ends[-1]) + 1), range(size, size + ends.size * width)))
            start, size = blocks[-1].packed.stop, blocks[-1].raw.stop
        return cls(packed, field, width, blocks) if blocks and size == Type.of_tensor(tensor).nbytes else None

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        stop = self.size if size is None else start + size
        return b"".join(
            self._decode(block)[max(start - block.raw.start, 0) : stop - block.raw.start]
            for block in self._blocks
            if start < block.raw.stop and block.raw.start < stop
        )

    def view(self) -> memoryview:
        return memoryview(self.read())

    def chunks(self) -> Iterator[bytes]:
        return map(self._decode, self._blocks)

    def _decode(self, block: _Chunk) -> bytes:
        octets = np.frombuffer(self.packed.read(block.packed.start, len(block.packed)), np.uint8)
        ends = _ends(octets)
        lengths = np.diff(ends, prepend=-1)
        # A number's last byte holds its highest bits. Bits that pass the width fall off, as a cast drops them.
        numbers: np.ndarray = octets[ends].astype(f"<u{self._width}")
        for back in range(1, lengths.max()):
            numbers = np.where(lengths > back, numbers << 7 | octets[ends - back] & 0x7F, numbers)
        return numbers.tobytes()


def is_shorter_packed(span: Span) -> TypeGuard[VarintSpan]:
    return isinstance(span, VarintSpan) and span.packed.size < span.size


def _ends(octets: np.ndarray) -> np.ndarray:
    return np.flatnonzero(octets < _CONTINUES)
