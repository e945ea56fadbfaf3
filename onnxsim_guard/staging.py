"""Replacing files so that a kill or a full disk never leaves one half written."""

import glob
import os
import secrets
import shutil
import stat
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from onnxsim_guard.errors import GuardError, explained

_WAY_OUT = "check the folder's free space and permissions"


def is_stream(path: Path) -> bool:
    """A device or pipe, such as /dev/null, is written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def check_writable(path: Path) -> None:
    with explained(f"write {path}", "choose another place"):
        if path.is_dir():
            raise GuardError(f"cannot write {path}: it is a folder; give a file name")
        if not path.absolute().parent.is_dir():
            raise GuardError(f"cannot write {path}: its folder does not exist; create it first")
        if path.exists() and not os.access(path, os.W_OK):
            raise GuardError(f"cannot write {path}: it is read-only; choose another place")
        if is_stream(path):
            return
    with Staging(path) as staging:
        staging.stage(lambda file: None, path)


def replace_file(path: Path, data: bytes) -> None:
    if is_stream(path):
        with explained(f"write {path}", _WAY_OUT):
            path.write_bytes(data)
        return
    with Staging(path) as staging:
        staging.commit(staging.stage(lambda file: file.write(data), path), path)
        staging.sweep()


class Staging:
    """Hidden files beside `target`, removed at the end unless they were committed or kept."""

    def __init__(self, target: Path) -> None:
        self._target = target
        self._prefix = f".{target.name[:48]}.{_digest(target.name)}.guard-"
        self._pending: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        for path in self._pending:
            with suppress(OSError):
                path.unlink()

    def stage(self, write: Callable[[IO[bytes]], object], replacing: Path) -> Path:
        path = self._target.with_name(f"{self._prefix}{os.getpid()}-{secrets.token_hex(4)}")
        self._pending.add(path)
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
        for path in self._target.parent.glob(f"{glob.escape(self._prefix)}*"):
            owner = path.name.removeprefix(self._prefix).partition("-")[0]
            if owner.isdigit() and not _is_running(int(owner)):
                with suppress(OSError):
                    path.unlink()


def _digest(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def _is_running(process: int) -> bool:
    if os.name != "posix":
        return True  # There, signal 0 is not a harmless question.
    try:
        os.kill(process, 0)
        # A killed process lingers as a zombie until something reaps it.
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except ProcessLookupError:
        return False
    except (OSError, OverflowError):
        return True
