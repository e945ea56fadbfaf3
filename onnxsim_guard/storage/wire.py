"""Just enough of protobuf's wire format to reach a model's tensors without parsing their bytes."""

from collections.abc import Callable, Container, Iterator, Sequence, Sized
from typing import Any

from google.protobuf.message import DecodeError, Message

LENGTH_DELIMITED = 2
RAW_DATA = 9
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_DEPTH = 100  # The protobuf parser's own.

# For each kind of message, the fields that lead to tensors.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "initializer"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "function": {7: "node"},
}


# Its number and wire type, and where it starts, its payload starts, and it ends.
Field = tuple[int, int, int, int, int]


def fields(buffer: Any, start: int, end: int, numbers: Container[int]) -> Iterator[Field]:
    """Those with these numbers. A graph has a field for each node, so the short forms are read in line."""
    while start < end:
        tag, payload = buffer[start], start + 1
        if tag >= 0x80:
            tag, payload = _read_varint(buffer, start, end)
        if tag & 7 == LENGTH_DELIMITED:
            if payload < end and (length := buffer[payload]) < 0x80:
                payload += 1
            else:
                length, payload = _read_varint(buffer, payload, end)
            stop = payload + length
        elif tag & 7 == 0:
            stop = _read_varint(buffer, payload, end)[1]
        elif tag & 7 in _FIXED_WIDTHS:
            stop = payload + _FIXED_WIDTHS[tag & 7]
        else:
            raise DecodeError("not protobuf")
        if stop > end or tag < 8:
            raise DecodeError("a field runs past its message")
        if tag >> 3 in numbers:
            yield tag >> 3, tag & 7, start, payload, stop
        start = stop


def header(number: int, length: int) -> bytes:
    """What comes before `length` bytes of a length-delimited field."""
    return _varint(number << 3 | LENGTH_DELIMITED) + _varint(length)


def set_field(message: Message, name: str, value: Any) -> None:
    """As setattr, but it also takes text that is not UTF-8, which protobuf reads as bytes and will not set."""
    if isinstance(value, bytes):
        message.MergeFromString(header(message.DESCRIPTOR.fields_by_name[name].number, len(value)) + value)
    else:
        setattr(message, name, value)


def rewrite_tensors(
    buffer: Any, worth_entering: Callable[[int, int], bool], rewrite: Callable[[int, int, bool], Sequence[Sized]]
) -> list[Any]:
    """A serialized model as a list of pieces, with each tensor's range put through `rewrite`.

    It is also told whether the tensor is an initializer, outside any function.
    Ranges that `worth_entering` turns down are copied as they are.
    """

    def message(kind: str, start: int, end: int, depth: int, in_function: bool) -> list[Any]:
        if kind not in _ROUTES:
            return list(rewrite(start, end, kind == "initializer" and not in_function))
        if depth > _MAX_DEPTH:
            raise RecursionError
        pieces, copied, routes = [], start, _ROUTES[kind]
        for number, wire_type, begin, payload, stop in fields(buffer, start, end, routes):
            if wire_type == LENGTH_DELIMITED and worth_entering(payload, stop):
                inner = message(routes[number], payload, stop, depth + 1, in_function or kind == "function")
                pieces += [buffer[copied:begin], header(number, sum(map(len, inner))), *inner]
                copied = stop
        return [*pieces, buffer[copied:end]]

    return message("model", 0, len(buffer), 0, False)


def _read_varint(buffer: Any, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end and shift < 70:
        byte = buffer[position]
        position += 1
        if byte < 0x80:
            return value | byte << shift, position
        value |= (byte & 0x7F) << shift
        shift += 7
    raise DecodeError("a number runs past its message")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
