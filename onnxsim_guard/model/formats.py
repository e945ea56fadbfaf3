"""ONNX's text formats, chosen by a file's extension."""

import codecs
import warnings
from pathlib import Path

from onnx import ModelProto, serialization

# Other tools use these extensions too, so in a folder they do not mark a model.
_AMBIGUOUS = (".json", ".pb")
_TRITON_SETTINGS = "config.pbtxt"


def text_format(path: Path) -> str | None:
    name = serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def looks_like_model(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_known = serialization.registry.get_format_from_file_extension(suffix) is not None
    return is_known and suffix not in _AMBIGUOUS and path.name != _TRITON_SETTINGS


def parse_text(data: bytes, name: str) -> ModelProto:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # onnx calls one of the formats experimental.
        return serialization.registry.get(name).deserialize_proto(data.decode(encoding).encode(), ModelProto())


def print_text(model: ModelProto, name: str) -> bytes:
    return bytes(serialization.registry.get(name).serialize_proto(model))
