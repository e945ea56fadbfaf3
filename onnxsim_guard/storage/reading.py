"""Opening the user's model: a path, bytes or a ModelProto."""

import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxsim_guard.errors import GuardError, ModelFileError, explained, first_line
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage import formats, tuning, validation
from onnxsim_guard.storage.decoding import borrow, decode
from onnxsim_guard.storage.encoding import encode
from onnxsim_guard.storage.links import is_stream, open_binary
from onnxsim_guard.storage.side_files import LFS_POINTER, SideFiles, location_of
from onnxsim_guard.storage.spans import FileSpan, MemorySpan, Span
from onnxsim_guard.storage.weights import Weights, is_external, set_inline

ModelLike = ModelProto | bytes | str | os.PathLike[str]

_CHECKPOINT = "a PyTorch checkpoint, not an ONNX model; export it with torch.onnx.export"
_IMPOSTORS = {
    LFS_POINTER: "a Git LFS pointer, not the model; run `git lfs pull`",
    b"pk\x03\x04": "a zip archive, not an ONNX model; unpack it first",
    b"\x1f\x8b": "a gzip archive, not an ONNX model; unpack it first",
    b"<!doctype": "a web page, not an ONNX model; download the raw file",
    b"<html": "a web page, not an ONNX model; download the raw file",
    b"<?xml": "an XML or web page, not an ONNX model; download the raw file",
    **{bytes([0x80, protocol]): _CHECKPOINT for protocol in range(2, 6)},
}


@dataclass(frozen=True)
class Source:
    """The user's model with its large tensors lazy, and where it came from. Never edited."""

    model: ModelProto
    weights: Weights
    size: int
    external_bytes: int = 0
    path: Path | None = None
    side_files: frozenset[Path] = frozenset()


def read(given: ModelLike, weights: Weights) -> Source:
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        try:
            return _checked(_parse_file(path, weights), weights, path)
        except GuardError as error:
            raise ModelFileError(f"{path}: {error}") from error
    if isinstance(given, ModelProto):
        return _checked(borrow(given, weights), weights)
    return _checked(_parse_bytes(bytes(given), weights), weights)


def check_kind(given: object) -> None:
    if not isinstance(given, ModelProto | bytes | bytearray | memoryview | str | os.PathLike):
        raise GuardError(f"the model is a {type(given).__name__}; pass a ModelProto, bytes or a path")


def side_files_named_by(path: Path) -> set[Path]:
    """The files that the model at `path` refers to. Empty if it is not a readable model."""
    weights = Weights()
    try:
        model = _parse_file(path, weights)
        external = filter(is_external, [*scopes.tensors(model), *scopes.rare_tensors(model)])
        locations = {location_of(tensor) for tensor in external if not weights.holds(tensor)}
        folder = path.absolute().parent
        # Windows would contact the server in a network path to resolve it.
        local = (location for location in locations if Path(location).drive in ("", folder.drive))
        return {Path(os.path.normpath(folder / location)) for location in local}
    except GuardError:
        return set()


def _parse_file(path: Path, weights: Weights) -> ModelProto:
    with explained("read the model", "check the path"), open_binary(path, "rb") as file:
        if text_format := formats.text_format(path):
            return _parse_text(file.read(), text_format)
        # A descriptor's file may have no name to find it by again, and an empty one cannot be mapped.
        if is_stream(path) or not path.stat().st_size:
            if not (data := file.read()) and is_stream(path):
                raise GuardError("it is empty; check the command that should have written to it")
            return _parse_bytes(data, weights)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            real = path.resolve()
            return _parse(mapped, weights, lambda offset, size: FileSpan.of(real, offset, size))


def _parse_bytes(data: bytes, weights: Weights) -> ModelProto:
    return _parse(data, weights, lambda offset, size: MemorySpan.of(memoryview(data)[offset : offset + size]))


def _parse(buffer: bytes | mmap.mmap, weights: Weights, span_at: Callable[[int, int], Span]) -> ModelProto:
    _refuse_impostor(buffer[:4096])
    try:
        return decode(buffer, weights, span_at)
    except (DecodeError, RecursionError) as error:
        if isinstance(error, RecursionError) or "depth" in str(error).lower():
            raise GuardError(validation.TOO_DEEP) from error
        raise GuardError("it is truncated, damaged or not an ONNX model; copy or download it again") from error


def _parse_text(data: bytes, text_format: str) -> ModelProto:
    _refuse_impostor(data[:4096])
    try:
        return formats.parse_text(data, text_format)
    except Exception as error:  # Each format has a parser, and errors, of its own.
        raise GuardError(
            f"it is not valid in the {text_format} format that its extension names ({first_line(error, 120)}); "
            "correct it, or rename a binary model to .onnx"
        ) from error


def _refuse_impostor(head: bytes) -> None:
    if not head:
        raise GuardError("it is empty; copy or download it again")
    if head.startswith(b"PK") and b"data.pkl" in head:
        raise GuardError(f"it is {_CHECKPOINT}")
    for magic, message in _IMPOSTORS.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(magic):
            raise GuardError(f"it is {message}")


def _checked(model: ModelProto, weights: Weights, path: Path | None = None) -> Source:
    if not model.ir_version or not (model.graph.node or model.graph.output):
        raise GuardError("it holds no graph, so it is empty, truncated or not an ONNX model; export it again")
    if not model.opset_import:
        raise GuardError("it names no opset, so it is truncated or older than IR 3; copy or export it again")
    validation.check_text(model)
    validation.check_structure(model)
    sides = SideFiles(path) if path else None
    for tensor in scopes.tensors(model):
        if not weights.holds(tensor):
            _take_in(tensor, weights, sides)
    for tensor in filter(is_external, scopes.rare_tensors(model)):
        validation.check_tensor_type(tensor)
        set_inline(tensor, _side_span(tensor, sides).read())
    external = sides.bytes_used if sides else 0
    is_binary_file = path is not None and path.is_file() and not formats.text_format(path)
    size = path.stat().st_size + external if path and is_binary_file else encode(model, weights).size
    return Source(model, weights, size, external, path, sides.paths if sides else frozenset())


def _take_in(tensor: TensorProto, weights: Weights, sides: SideFiles | None) -> None:
    validation.check_tensor_type(tensor)
    if is_external(tensor):
        weights.defer(tensor, _side_span(tensor, sides))
        return
    expected = Type.of_tensor(tensor)
    if (
        (expected.nbytes or 0) < tuning.LAZY_FROM
        and tensor.HasField("raw_data")
        and len(tensor.raw_data) == expected.nbytes
    ):
        return  # Most tensors are like this, and need nothing.
    try:
        if tensor.data_type == TensorProto.STRING:
            fits = len(tensor.string_data) == expected.elements
        else:
            fits = weights.span(tensor).size == expected.nbytes
    except ValueError:
        fits = False
    if not fits:
        raise validation.wrong_size(tensor)
    weights.adopt(tensor)


def _side_span(tensor: TensorProto, sides: SideFiles | None) -> FileSpan:
    if sides is None:
        raise GuardError(f"the data of tensor {tensor.name!r} is in a side file; pass the model's path instead")
    return sides.span(tensor)
