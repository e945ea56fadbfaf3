"""A model with lazy tensors as the pieces of its files, so that it can be measured or streamed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from onnx import ModelProto, TensorProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.sizes import MIB, PROTOBUF_LIMIT
from onnxsim_guard.storage import varints, wire
from onnxsim_guard.storage.spans import Span
from onnxsim_guard.storage.weights import LAZY, Weights

Pieces = Sequence[bytes | Span]

# Inputs that may be long, and that shape inference reads. It cannot follow them into a side file.
_STEERED = {"OneHot": slice(0, 1), "Split": slice(1, 2), "SplitToSequence": slice(1, 2)}


@dataclass(frozen=True)
class Encoded:
    model: Pieces
    side: Pieces

    @property
    def size(self) -> int:
        return sum(map(len, self.model)) + sum(map(len, self.side))


def encode(model: ModelProto, weights: Weights, side_name: str | None = None) -> Encoded:
    """Parked initializers go to the side file if one is named.

    Attributes, and integers that are shorter than a side file's raw data, follow only if nothing else fits.
    """
    if side_name is None:
        return _encode(model, weights, "", lambda tensor, is_initializer: False)
    steering = {
        name
        for node in scopes.nodes(model.graph)
        if node.op_type in _STEERED
        for name in node.input[_STEERED[node.op_type]]
    }

    def goes_aside(tensor: TensorProto, is_initializer: bool) -> bool:
        return is_initializer and tensor.name not in steering and not varints.is_shorter_packed(weights.span(tensor))

    encoded = _encode(model, weights, side_name, goes_aside)
    if sum(map(len, encoded.model)) <= PROTOBUF_LIMIT:
        return encoded
    return _encode(model, weights, side_name, lambda tensor, is_initializer: True)


def _encode(
    model: ModelProto, weights: Weights, side_name: str, goes_aside: Callable[[TensorProto, bool], bool]
) -> Encoded:
    skeleton = model.SerializeToString()
    marker = LAZY.encode()
    side: list[bytes | Span] = []
    side_size = 0

    def place(start: int, end: int, is_initializer: bool) -> Pieces:
        nonlocal side_size
        tensor = TensorProto.FromString(skeleton[start:end])
        if not weights.holds(tensor):
            return [skeleton[start:end]]
        span, is_aside = weights.span(tensor), goes_aside(tensor, is_initializer)
        tensor.ClearField("external_data")
        if not is_aside:
            tensor.ClearField("data_location")
            field, data = (span.field, span.packed) if varints.is_shorter_packed(span) else (wire.RAW_DATA, span)
            return [tensor.SerializeToString(), wire.header(field, data.size), data]
        # Runtimes map large tensors straight from the file, which wants whole pages.
        padding = -side_size % (4096 if span.size >= MIB else 16)
        for key, value in (("location", side_name), ("offset", side_size + padding), ("length", span.size)):
            tensor.external_data.add(key=key, value=str(value))
        side.extend([bytes(padding), span])
        side_size += padding + span.size
        return [tensor.SerializeToString()]

    if marker not in skeleton:
        return Encoded([skeleton], [])
    pieces = wire.rewrite_tensors(skeleton, lambda start, end: skeleton.find(marker, start, end) >= 0, place)
    return Encoded(pieces, side)


def write_pieces(pieces: Pieces, file: IO[bytes]) -> None:
    for piece in pieces:
        if isinstance(piece, Span):
            piece.copy_to(file)
        else:
            file.write(piece)


def to_bytes(pieces: Pieces) -> bytes:
    return b"".join(piece.read() if isinstance(piece, Span) else piece for piece in pieces)
