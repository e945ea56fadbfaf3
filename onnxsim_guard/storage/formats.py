"""ONNX's text formats, chosen by a file's extension."""

import codecs
import re
import warnings
from contextlib import suppress
from pathlib import Path

from onnx import ModelProto, parser, printer, serialization

from onnxsim_guard.errors import GuardError

# Other tools use these extensions too, so in a folder they do not mark a model.
_AMBIGUOUS = (".json", ".pb")
_TRITON_SETTINGS = "config.pbtxt"
_IR_VERSION = re.compile(rb"\x08[\x01-\x7f]")


def text_format(path: Path) -> str | None:
    name = serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def looks_like_model(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_known = serialization.registry.get_format_from_file_extension(suffix) is not None
    return is_known and suffix not in _AMBIGUOUS and path.name != _TRITON_SETTINGS


def may_be_model(path: Path) -> bool:
    """By its extension, or because it starts with an IR version, as a binary model does."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(2)
            return looks_like_model(path) or bool(text_format(path)) or _IR_VERSION.fullmatch(head) is not None
    return False


def parse_text(data: bytes, name: str) -> ModelProto:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # onnx calls one of the formats experimental.
        return serialization.registry.get(name).deserialize_proto(data.decode(encoding).encode(), ModelProto())


def print_text(model: ModelProto, name: str) -> bytes:
    if name == "onnxtxt" and not _prints_every_digit():
        raise GuardError("this version of onnx rounds the weights that it writes as text; upgrade it, or write .onnx")
    return bytes(serialization.registry.get(name).serialize_proto(model))


def _prints_every_digit() -> bool:
    return "1.234567" in printer.to_text(parser.parse_graph("g () => () <float[1] w = {1.2345678}> {}"))
