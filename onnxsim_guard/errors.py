"""The errors that the package raises."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class GuardError(ValueError, RuntimeError):
    """A model, file or option that cannot be used. The message gives the cause and the way out.

    It has both bases because callers of onnxsim catch one or the other.
    """


class CrashError(GuardError):
    """A process died: native code crashed, or the system killed it for memory."""


class WorkError(Exception):
    """A piece of native work raised an exception, or crashed."""

    def __init__(self, message: str, crashed: bool = False) -> None:
        super().__init__(message)
        self.crashed = crashed


class ModelFileError(GuardError):
    """A file that cannot be read as a model. The message starts with its path."""


def nearest(name: str, candidates: Iterable[str]) -> str:
    """The tail of a message about a misspelt name."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(candidates)}
    close = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.5)
    close = close or [lower for lower in by_lower if name.lower() in lower][:3]
    return (
        f"; the nearest {'is' if len(close) == 1 else 'are'} {', '.join(repr(by_lower[lower]) for lower in close)}"
        if close
        else ""
    )


def choices(name: str, known: Sequence[str]) -> str:
    """The nearest names, or else the first few."""
    return nearest(name, known) or among(known)


def among(names: Sequence[str]) -> str:
    return f"; it has {', '.join(map(repr, names[:8]))}{', ...' * (len(names) > 8)}" if names else ""


def first_line(error: BaseException | str, width: int = 300) -> str:
    """Another library's error, cut to fit in a one-line message."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0] if len(lines[0]) <= width else f"{lines[0][:width]}..."


@contextmanager
def explained(action: str, way_out: str) -> Iterator[None]:
    """Turn an operating system error into a GuardError that says what was being done."""
    try:
        yield
    except BrokenPipeError as error:
        raise GuardError(f"cannot {action}: the pipe was closed early; check the command that reads it") from error
    except OSError as error:
        raise GuardError(f"cannot {action}: {error.strerror or error}; {way_out}") from error
