"""Replacing files so that a kill or a full disk never leaves one half written."""

import os
import re
import secrets
import shutil
import stat
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.storage.links import file_to_replace, is_looping, is_stream, open_binary
from onnxsim_guard.workers.process import is_running

_WAY_OUT = "check the folder's free space and permissions"
_MARK = ".guard-"
# The staged files in a folder whose names have this prefix.
Lookup = Callable[[Path, str], list[Path]]
# A run that writes many models sets this, so that they share one `Leftovers`.
shared_lookup: ContextVar[Lookup | None] = ContextVar("shared_lookup", default=None)


def check_writable(path: Path) -> None:
    with explained(f"write {path}", "choose another place"):
        if path.is_dir():
            raise GuardError(f"cannot write {path}: it is a folder; give a file name")
        if is_looping(path):
            raise GuardError(
                f"cannot write {path}: it is a symbolic link that loops; remove it, or choose another name"
            )
        if not is_stream(path) and not file_to_replace(path).parent.is_dir():
            raise GuardError(f"cannot write {path}: its folder does not exist; create it first")
        if path.exists() and not os.access(path, os.W_OK):
            raise GuardError(f"cannot write {path}: it is read-only; choose another place")
        if is_stream(path):
            return
    if sys.platform == "win32" and path.exists():
        with explained(f"replace {path}", "close the program that has it open, or choose another name"):
            os.rename(path, path)  # Like the replacing, this fails on a file that is open.
    with Staging(path) as staging:
        staging.stage(lambda file: None, file_to_replace(path))


def replace_file(path: Path, data: bytes) -> None:
    if is_stream(path):
        with explained(f"write {path}", _WAY_OUT), open_binary(path, "wb") as file:
            file.write(data)
        return
    with Staging(path) as staging:
        real = file_to_replace(path)
        staging.commit(staging.stage(lambda file: file.write(data), real), real)
        staging.sweep()


class Staging:
    """Hidden files for `target`, each beside the file that it replaces. They are removed
    at the end unless they were committed or kept."""

    def __init__(self, target: Path) -> None:
        self._prefix = f".{as_text(target.name)[:48]}.{_digest(target.name)}{_MARK}"
        self._pending: set[Path] = set()
        self._staged: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        for path in self._pending:
            with suppress(OSError):
                path.unlink()

    def stage(self, write: Callable[[IO[bytes]], object], replacing: Path) -> Path:
        path = replacing.with_name(f"{self._prefix}{os.getpid()}-{secrets.token_hex(4)}")
        self._pending.add(path)
        self._staged.append(path)
        with explained(f"write {replacing}", _WAY_OUT), path.open("xb") as file:
            write(file)
            file.flush()
            if replacing.exists():  # Only then could a power cut cost the user a file.
                os.fsync(file.fileno())
        return path

    def commit(self, staged: Path, path: Path, mode_of: Path | None = None) -> None:
        with explained(f"write {path}", _WAY_OUT):
            model = mode_of or path
            if model.exists() and stat.S_ISREG(model.lstat().st_mode):
                shutil.copymode(model, staged)
            os.replace(staged, path)

    def keep(self, staged: Path) -> None:
        """Leave this file in place if the work is interrupted: a committed file refers to it."""
        self._pending.discard(staged)

    def sweep(self) -> None:
        """Remove what killed runs staged for this target. Call it once the target is replaced."""
        folders = {path.parent for path in self._staged}
        find = shared_lookup.get() or Leftovers().find
        for path in (path for folder in folders for path in find(folder, self._prefix)):
            owner = path.name.removeprefix(self._prefix).partition("-")[0]
            if owner.isdigit() and not is_running(int(owner)):
                with suppress(OSError):
                    path.unlink()


class Leftovers:
    """The staged files in each folder, which is listed once, when it is first asked about."""

    def __init__(self) -> None:
        self._folders: dict[Path, defaultdict[str, list[Path]]] = {}

    def find(self, folder: Path, prefix: str) -> list[Path]:
        if folder not in self._folders:
            by_prefix = self._folders[folder] = defaultdict(list)
            with suppress(OSError):
                for path in filter(is_staged, folder.iterdir()):
                    by_prefix[path.name.rpartition(_MARK)[0] + _MARK].append(path)
        return self._folders[folder].get(prefix, [])


def is_staged(path: Path) -> bool:
    return path.name.startswith(".") and _MARK in path.name


def as_text(name: str) -> str:
    """A file's name in a form that a model can refer to, which must be UTF-8."""
    return re.sub("[\ud800-\udfff]", "_", name)


def _digest(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)):08x}"
