"""What a path to write to really leads to."""

import os
import re
import sys
from pathlib import Path
from typing import IO, Literal

# Windows has no path for them, so there they get names that no file can have.
STANDARD_INPUT = Path("<stdin>" if sys.platform == "win32" else "/dev/stdin")
STANDARD_OUTPUT = Path("<stdout>" if sys.platform == "win32" else "/dev/stdout")

_DESCRIPTORS = {STANDARD_INPUT: 0, STANDARD_OUTPUT: 1}
_MOST_HOPS = 40  # The kernel's own limit.
_DESCRIPTOR_FOLDER = re.compile(r"/dev/fd|/proc/\d+(/task/\d+)?/fd")
_CONTENT_HASH = re.compile(r"[0-9a-f]{30,}")


def is_stream(path: Path) -> bool:
    """A device, a pipe or an open descriptor is written to and never replaced."""
    if path in _DESCRIPTORS or (path.exists() and not path.is_file() and not path.is_dir()):
        return True
    return any(_DESCRIPTOR_FOLDER.fullmatch(str(hop.parent)) for hop in _hops(path))


def open_binary(path: Path, mode: Literal["rb", "wb"]) -> IO[bytes]:
    return open(_DESCRIPTORS.get(path, path), mode, closefd=path not in _DESCRIPTORS)


def is_looping(path: Path) -> bool:
    return _hops(path)[-1].is_symlink()


def leads_to_blob(path: Path) -> bool:
    """A link into a store of files named by their content, which other links share."""
    target = _hops(path)[-1]
    return path.is_symlink() and (target.parent.name == "blobs" or bool(_CONTENT_HASH.search(target.name)))


def file_to_replace(path: Path) -> Path:
    """The end of a link, unless that is a shared blob."""
    return entry(path) if leads_to_blob(path) else _hops(path)[-1]


def entry(path: Path) -> Path:
    """The path with its folder resolved: what a rename would replace."""
    return real(path.absolute().parent) / path.name


def real(path: Path) -> Path:
    """Path.resolve raises on a looping link, and this does not."""
    return Path(os.path.realpath(path))


def _hops(path: Path) -> list[Path]:
    hops = [entry(path)]
    while hops[-1].is_symlink() and len(hops) <= _MOST_HOPS:
        hops.append(entry(hops[-1].parent / hops[-1].readlink()))
    return hops
