"""Writing to the terminal: colour and progress on a real one, plain text anywhere else."""

import io
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

from onnxsim_guard import logs
from onnxsim_guard.links import is_stream

PROGRAM = "onnxsim-guard"
_STYLES = {"bold": "1", "red": "31", "green": "32", "yellow": "33"}


def plain(text: str) -> str:
    """Text from a model, with its control characters spelt out so that they cannot act."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def say(text: str = "", style: str = "", *, stream: TextIO | None = None) -> None:
    """Print one line. All of it is escaped, so no caller can forget to."""
    stream, line = stream or sys.stdout, plain(text)
    if stream is None:
        return
    show_status("")
    if style and is_terminal(stream) and not os.environ.get("NO_COLOR"):
        line = f"\x1b[{_STYLES[style]}m{line}\x1b[0m"
    try:
        stream.write(f"{line}\n")
        stream.flush()
    except OSError:  # The reader has gone, as after `| head`. The work should still finish.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def error(message: str) -> None:
    say(f"{PROGRAM}: error: {message}", "red", stream=sys.stderr)


def warning(message: str) -> None:
    say(f"{PROGRAM}: warning: {message}", "yellow", stream=sys.stderr)


class _StatusLine:
    shown = 0


def show_status(text: str) -> None:
    """Replace the terminal's last line. It uses no escape codes, so it suits NO_COLOR too."""
    if (text or _StatusLine.shown) and is_terminal(sys.stderr):
        line = plain(text)[: shutil.get_terminal_size().columns - 1]
        sys.stderr.write(f"\r{line.ljust(_StatusLine.shown)}\r")
        sys.stderr.flush()
        _StatusLine.shown = len(line)


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        show_status(f"[{time.monotonic() - self._start:3.0f} s] {record.getMessage()}")


class _Verbose(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), stream=sys.stderr)


def leaving_stdout_to(paths: Iterable[Path | None]) -> AbstractContextManager[object]:
    """If one of these files is our standard output, what we have to say goes to standard error."""
    for path in filter(None, paths):
        with suppress(OSError):
            if is_stream(path) and os.path.samestat(path.stat(), os.fstat(1)) and not path.is_char_device():
                return redirect_stdout(sys.stderr)
    return nullcontext()


@contextmanager
def showing_logs(*, progress: bool, verbose: bool) -> Iterator[None]:
    logger = logging.getLogger("onnxsim_guard") if verbose else logs.progress
    handler = _Verbose() if verbose else _Progress() if progress else logging.NullHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        show_status("")
