"""Runs of bytes that stay where they are, in a file or in memory, until they are needed."""

import hashlib
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from onnxsim_guard.errors import GuardError
from onnxsim_guard.sizes import GIB, MIB

_CHUNK = 4 * MIB
_COPIED_BY_KERNEL = MIB // 8
_SAMPLE_BYTES = 256


class Span(ABC):
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        return MemorySpan.of, (self.read(),)

    @abstractmethod
    def read(self, start: int = 0, size: int | None = None) -> bytes: ...

    @abstractmethod
    def view(self) -> memoryview:
        """All the bytes, at a cost that follows those that are touched."""

    @cached_property
    def sample(self) -> bytes:
        """A few bytes from the middle, which tell most spans apart."""
        return self.read(self.size // 2, _SAMPLE_BYTES)

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield self.view()

    def copy_to(self, file: IO[bytes]) -> None:
        file.writelines(self.chunks())


class MemorySpan(Span):
    """`fetch` gives the bytes each time, so that a caller's tensor need not be copied for good."""

    def __init__(self, fetch: Callable[[], Any], size: int) -> None:
        super().__init__(size)
        self._fetch = fetch

    @classmethod
    def of(cls, data: bytes | memoryview) -> "MemorySpan":
        return cls(lambda: data, len(data))

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return bytes(self._fetch()[start : None if size is None else start + size])

    def view(self) -> memoryview:
        return memoryview(self._fetch())


class FileSpan(Span):
    """The file is opened for each use: a model may have more side files than a process has handles."""

    def __init__(self, opener: Callable[[], AbstractContextManager[IO[bytes]]], offset: int, size: int) -> None:
        super().__init__(size)
        self._open, self._offset = opener, offset

    @classmethod
    def of(cls, path: Path, offset: int, size: int) -> "FileSpan":
        return cls(lambda: path.open("rb"), offset, size)

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        wanted = self.size - start if size is None else min(size, self.size - start)
        with self._open() as file:
            file.seek(self._offset + start)
            data = file.read(wanted)
        if len(data) < wanted:
            raise GuardError("a file of the model changed while it was being read; run again")
        return data

    def view(self) -> memoryview:
        with self._open() as file:
            return _mapped(file, self._offset, self.size)

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        for position in range(start, self.size, _CHUNK):
            yield self.read(position, _CHUNK)

    def copy_to(self, file: IO[bytes]) -> None:
        copied = 0
        if self.size >= _COPIED_BY_KERNEL and hasattr(os, "copy_file_range") and file.seekable():
            position = file.tell()
            file.flush()
            # Where the kernel cannot copy, the plain writes below take over, and meet any real error.
            with self._open() as source, suppress(OSError):
                while step := os.copy_file_range(
                    source.fileno(), file.fileno(), self.size - copied, self._offset + copied, position + copied
                ):
                    copied += step
            file.seek(position + copied)
        file.writelines(self.chunks(copied))


class ScratchSpan(FileSpan):
    """In a file that stays open. A forked worker shares that file's position, so no read uses or moves it."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        super().__init__(lambda: nullcontext(file), offset, size)
        self._file = file

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        wanted = self.size - start if size is None else min(size, self.size - start)
        if not hasattr(os, "pread") or wanted > GIB:  # One pread gives less than 2 GiB.
            return bytes(_mapped(self._file, self._offset + start, wanted))
        return os.pread(self._file.fileno(), wanted, self._offset + start)


def _mapped(file: IO[bytes], offset: int, size: int) -> memoryview:
    lead = offset % mmap.ALLOCATIONGRANULARITY
    return memoryview(mmap.mmap(file.fileno(), lead + size, offset=offset - lead, access=mmap.ACCESS_READ))[lead:]
