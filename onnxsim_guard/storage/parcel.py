"""Passing a model between processes in parts, since one message cannot hold more than 2 GiB."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, ModelProto, TensorProto

from onnxsim_guard.storage import tuning
from onnxsim_guard.storage.decoding import without_initializers
from onnxsim_guard.storage.encoding import encode, to_bytes
from onnxsim_guard.storage.reading import ModelLike
from onnxsim_guard.storage.weights import Weights


def parts(model: ModelProto, weights: Weights) -> Iterator[bytes]:
    """Merged in order into an empty ModelProto, these give the model with its lazy tensors loaded."""
    yield to_bytes(encode(without_initializers(model), weights).model)
    for batch in _batches(model.graph.initializer):
        yield to_bytes(encode(ModelProto(graph=GraphProto(initializer=batch)), weights).model)


@dataclass(frozen=True)
class Parcel:
    """The user's model, in a form that can be pickled at any size."""

    model: ModelLike

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.model, ModelProto):
            return _unpack, (list(parts(self.model, Weights())),)
        return Parcel, (os.fspath(self.model) if isinstance(self.model, str | os.PathLike) else bytes(self.model),)


def _unpack(packed: list[bytes]) -> Parcel:
    model = ModelProto()
    packed.reverse()
    while packed:
        model.MergeFromString(packed.pop())
    return Parcel(model)


def _batches(tensors: Iterable[TensorProto]) -> Iterator[list[TensorProto]]:
    batch: list[TensorProto] = []
    size = 0
    for tensor in tensors:
        batch.append(tensor)
        size += math.prod(tensor.dims)
        if size >= tuning.BATCH // 4:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
