"""Finding a tensor's bytes in a side file, and refusing locations that cannot be trusted."""

import os
from pathlib import Path

from onnx import TensorProto

from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage.links import real
from onnxsim_guard.storage.spans import FileSpan

LFS_POINTER = b"version https://git-lfs"


def location_of(tensor: TensorProto) -> str:
    return next((str(entry.value) for entry in tensor.external_data if entry.key == "location"), "")


class SideFiles:
    """The side files of the model at `model_path`."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._found: dict[str, tuple[Path, int]] = {}
        self._ranges: set[tuple[Path, int, int]] = set()

    @property
    def paths(self) -> frozenset[Path]:
        return frozenset(path for path, _ in self._found.values())

    @property
    def bytes_used(self) -> int:
        return sum(size for _, _, size in self._ranges)

    def span(self, tensor: TensorProto) -> FileSpan:
        location = location_of(tensor)
        if location not in self._found:
            self._found[location] = self._find(location)
        path, available = self._found[location]
        entries = {entry.key: entry.value for entry in tensor.external_data}
        size = Type.of_tensor(tensor).nbytes or 0
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or size
        except ValueError:
            offset = length = -1
        if offset < 0 or length != size:
            raise GuardError(
                f"tensor {tensor.name!r} needs {size} bytes, but its offset or length in "
                f"{location!r} says otherwise; export the model again"
            )
        if offset + size > available:
            raise GuardError(
                f"side file {location!r} is too short: it has {available} bytes and tensor "
                f"{tensor.name!r} ends at {offset + size}; {_way_to_fetch(path)}"
            )
        self._ranges.add((path, offset, size))
        return FileSpan.of(path, offset, size)

    def _find(self, location: str) -> tuple[Path, int]:
        folder = self._model_path.absolute().parent
        if not location or "\0" in location:
            raise GuardError("an external tensor names no usable side file; export the model again")
        written = Path(os.path.normpath(folder / location))
        # By the name first, since Windows would contact the server in a network path to resolve it.
        is_named_inside = not Path(location).anchor and written.is_relative_to(os.path.normpath(folder))
        if not is_named_inside or not self._is_within_reach(path := real(folder / location)):
            raise GuardError(
                f"side file {location!r} is outside the model's folder; "
                "copy it beside the model, and refer to it by a relative name"
            )
        if not path.is_file() and "\\" in location and os.sep == "/":
            raise GuardError(
                f"side file {location!r} is named with a backslash, which only Windows takes for a folder; "
                "save the model again with '/' in its place"
            )
        if not path.is_file():
            raise GuardError(f"side file {location!r} is missing; put it beside the model")
        with explained(f"read side file {location!r}", "check its permissions"), path.open("rb") as file:
            return path, file.seek(0, os.SEEK_END)

    def _is_within_reach(self, path: Path) -> bool:
        """A download cache links the model and its side files into one other folder."""
        folder = self._model_path.absolute().parent
        return path.is_relative_to(folder.resolve()) or path.parent == self._model_path.resolve().parent


def _way_to_fetch(path: Path) -> str:
    with path.open("rb") as file:
        is_pointer = file.read(len(LFS_POINTER)) == LFS_POINTER
    return "it is a Git LFS pointer, so run `git lfs pull`" if is_pointer else "copy or download it again"
