"""Saving a model, and its side file, so that the pair on disk is whole at every moment."""

import itertools
import os
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from onnx import ModelProto

from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.sizes import PROTOBUF_LIMIT
from onnxsim_guard.storage import claims, formats
from onnxsim_guard.storage.encoding import Encoded, Pieces, encode, to_bytes, write_pieces
from onnxsim_guard.storage.links import entry, file_to_replace, is_stream, open_binary, real
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.storage.staging import Staging, as_text, check_writable
from onnxsim_guard.storage.weights import Weights


@dataclass(frozen=True)
class Destination:
    """Where a model goes. Past `inline_limit` bytes, its weights go to `side_file`."""

    path: Path
    side_file: Path
    inline_limit: int

    @classmethod
    def choose(cls, path: Path, source: Source, inline_limit: int) -> "Destination":
        """onnxsim's name for the side file, unless another model depends on the file of that name."""
        if source.path and real(path) in source.side_files:
            raise GuardError(f"{path} holds the weights of {source.path}; choose another output")
        if is_stream(path):
            return cls.for_stream(path)
        stem = as_text(path.name)
        names = itertools.chain([f"{stem}.data"], (f"{stem}.{n}.data" for n in itertools.count(1)))
        users_of = claims.shared_lookup.get() or claims.Claims().users_of
        side_file = next(side for side in map(path.with_name, names) if not _is_taken(side, path, source, users_of))
        return cls(path, side_file, min(inline_limit, PROTOBUF_LIMIT))

    @classmethod
    def for_stream(cls, path: Path) -> "Destination":
        return cls(path, path.with_name("none"), PROTOBUF_LIMIT)

    def encode(self, model: ModelProto, weights: Weights) -> Encoded:
        inline = encode(model, weights)
        return inline if inline.size <= self.inline_limit else encode(model, weights, self.side_file.name)

    def save(self, model: ModelProto, weights: Weights) -> Path | None:
        """Returns the side file, if one was written."""
        encoded = self.encode(model, weights)
        if is_stream(self.path):
            self._stream(encoded)
            return None
        with Staging(self.path) as staging:
            staged = self._stage_model(staging, encoded.model)
            bridge = None
            if encoded.side:
                check_writable(self.side_file)
                staged_side = staging.stage(partial(write_pieces, encoded.side), self.side_file)
                if self.path.exists() and self.side_file.exists():
                    bridge = self._step_off_side_file(staging, model, weights, encoded.side)
                staging.commit(staged_side, self.side_file, mode_of=self._file)
            staging.commit(staged, self._file)
            if bridge:
                bridge.unlink()
            staging.sweep()
        return self.side_file if encoded.side else None

    @cached_property
    def _file(self) -> Path:
        return file_to_replace(self.path)

    def _step_off_side_file(self, staging: Staging, model: ModelProto, weights: Weights, side: Pieces) -> Path:
        """Two files cannot be replaced at once, so first commit the model on a side file of its own.

        That file is a second copy, not a hard link, because onnx refuses hard-linked data.
        """
        bridge = staging.stage(partial(write_pieces, side), self.side_file)
        bridged_model = self._stage_model(staging, encode(model, weights, bridge.name).model)
        staging.keep(bridge)
        staging.commit(bridged_model, self._file)
        return bridge

    def _stage_model(self, staging: Staging, pieces: Pieces) -> Path:
        return staging.stage(partial(write_pieces, self._in_format(pieces)), self._file)

    def _in_format(self, pieces: Pieces) -> Pieces:
        if sum(map(len, pieces)) > PROTOBUF_LIMIT:
            raise GuardError(f"cannot write {self.path}: even without its weights it passes 2 GiB; split the model")
        if text_format := formats.text_format(self.path):
            return [formats.print_text(ModelProto.FromString(to_bytes(pieces)), text_format)]
        return pieces

    def _stream(self, encoded: Encoded) -> None:
        if encoded.side:
            raise GuardError(f"cannot write {self.path}: the model needs a side file; give a regular file")
        with explained(f"write {self.path}", "give a regular file"), open_binary(self.path, "wb") as file:
            write_pieces(self._in_format(encoded.model), file)


def save_scratch(model: ModelProto, weights: Weights, path: Path) -> Path:
    """Write a private copy for another library to open."""
    Destination(path, path.with_name(f"{path.name}.data"), inline_limit=0).save(model, weights)
    return path


def _is_taken(side_file: Path, output: Path, source: Source, users_of: claims.Lookup) -> bool:
    if not os.path.lexists(side_file):
        return False
    replaced = file_to_replace(output)
    in_place = source.path is not None and replaced in (entry(source.path), real(source.path))
    if source.path and not in_place and real(side_file) in {*source.side_files, real(source.path)}:
        return True
    users = users_of(side_file)
    return users is None or bool(users - {replaced})
