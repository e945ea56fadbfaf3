"""float32 tensors as float16, converted a few megabytes at a time as they are read."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from onnxsim_guard.sizes import MIB
from onnxsim_guard.storage.spans import Span
from onnxsim_guard.storage.weights import Weights

_BLOCK = MIB


def halved_tensor(tensor: TensorProto, weights: Weights) -> TensorProto:
    half = TensorProto.FromString(tensor.SerializeToString())
    half.ClearField("float_data")
    half.data_type = TensorProto.FLOAT16
    weights.defer(half, _HalvedSpan(weights.span(tensor)))
    return half


def blocks(floats: Span) -> Iterator[np.ndarray]:
    for chunk in floats.chunks():
        array = np.frombuffer(chunk, "<f4")
        yield from (array[start : start + _BLOCK] for start in range(0, array.size, _BLOCK))


class _HalvedSpan(Span):
    def __init__(self, floats: Span) -> None:
        super().__init__(floats.size // 2)
        self._floats = floats

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        end = self.size if size is None else min(start + size, self.size)
        first, last = start // 2, (end + 1) // 2
        halves = _halved(np.frombuffer(self._floats.read(4 * first, 4 * (last - first)), "<f4"))
        return halves[start - 2 * first : end - 2 * first]

    def view(self) -> memoryview:
        return memoryview(b"".join(self.chunks()))

    def chunks(self) -> Iterator[bytes]:
        return map(_halved, blocks(self._floats))


def _halved(floats: np.ndarray) -> bytes:
    with np.errstate(all="ignore"):
        return floats.astype("<f2").tobytes()
