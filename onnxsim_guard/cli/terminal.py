"""Writing to the terminal: colour and progress on a real one, plain text anywhere else."""

from __future__ import annotations

import io
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from onnxsim_guard import logs
from onnxsim_guard.storage.links import STANDARD_OUTPUT, is_stream

if TYPE_CHECKING:
    from rich.console import Console

PROGRAM = "onnxsim-guard"
_BAR_WIDTH = 24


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
    with _unless_closed(stream):
        if is_terminal(stream):
            _console(stream).print(line, style=style or None, soft_wrap=True)
        else:
            stream.write(f"{line}\n")
            stream.flush()


def flush() -> None:
    with _unless_closed(sys.stdout):
        sys.stdout.flush()


@contextmanager
def _unless_closed(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except OSError:  # The reader has gone, as after `| head`. The work should still finish.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def error(message: str) -> None:
    say(f"{PROGRAM}: error: {message}", "red", stream=sys.stderr)


def warning(message: str) -> None:
    say(f"{PROGRAM}: warning: {message}", "yellow", stream=sys.stderr)


@cache
def _console(stream: TextIO) -> Console:
    """rich takes 55 ms to import, which a run into a pipe never pays. No text is read as markup."""
    from rich.console import Console

    colours: Any = None if os.environ.get("NO_COLOR") else "auto"
    return Console(file=stream, color_system=colours, markup=False, emoji=False, highlight=False)


class _StatusLine:
    is_shown = False


def show_status(text: str, done: int = 0, total: int = 0) -> None:
    """Replace the terminal's last line, with a bar if there is a total.

    It is redrawn with a carriage return alone. rich's live display would start a thread, which rules out a fork.
    """
    if not (text or _StatusLine.is_shown) or not is_terminal(sys.stderr):
        return
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    console, line = _console(sys.stderr), Text()
    if total:
        for segment in console.render(ProgressBar(total, done, _BAR_WIDTH)):
            line.append(segment.text, segment.style)
        line.truncate(_BAR_WIDTH, pad=True)
        line = Text.assemble("[", line, f"] {done}/{total} ")
    line.append(plain(text))
    line.truncate(console.width - 1, overflow="ellipsis", pad=True)
    console.print(line, end="\r", soft_wrap=True)
    _StatusLine.is_shown = bool(text)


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
        if path == STANDARD_OUTPUT:
            return redirect_stdout(sys.stderr)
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
