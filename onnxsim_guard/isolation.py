"""Running native code so that its crashes and its chatter do not reach the caller.

On Linux, in a process with one thread, the work runs in a forked child. Forking beside other
threads can deadlock, so otherwise it runs in place, one call at a time, with its output filtered.
"""

import ctypes
import faulthandler
import gc
import os
import pickle
import re
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from onnxsim_guard import logs
from onnxsim_guard.errors import CrashError, GuardError, first_line

T = TypeVar("T")

CAN_FORK = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_NOISE = re.compile(
    rb"^WARNING: failed to run .*?skip\.\.\. (?:Traceback.*?^\S[^\n]*|[^\n]*)\n"
    rb"|^[^\n]*(?:\[[EW]:onnxruntime|the simplification stopped|larger than 2GB)[^\n]*\n",
    re.MULTILINE | re.DOTALL,
)
_in_place = threading.RLock()


class WorkError(Exception):
    """The isolated work raised an exception, or crashed."""

    def __init__(self, message: str, crashed: bool = False) -> None:
        super().__init__(message)
        self.crashed = crashed


def isolated(work: Callable[[], T], name: str, *, fork: bool = True) -> T:
    """Return `work()`. A GuardError passes through; any other failure becomes a WorkError."""
    if fork and CAN_FORK and threading.active_count() == 1:
        result, error = _run_in_child(work, name)
    else:
        with _in_place, _filtered(1), _filtered(2):
            result, error = _outcome(work)
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def die_with_parent() -> None:
    """Have the kernel end this process with its parent, so that a kill leaves no writer behind."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def describe_death(name: str, exit_code: int) -> str:
    if exit_code == -9:
        return f"{name} was killed, most likely for lack of memory; free some, or lower --max-size"
    if exit_code < 0:
        return f"{name} crashed ({signal.strsignal(-exit_code)})"
    return f"{name} ended without a result (exit status {exit_code})"


def _outcome(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except GuardError as error:
        return None, error
    except Exception as error:
        return None, WorkError(first_line(error))


def _run_in_child(work: Callable[[], Any], name: str) -> tuple[Any, Exception | None]:
    reading, writing = os.pipe()
    with open(os.memfd_create("output"), "w+b") as output, open(reading, "rb") as results:
        with warnings.catch_warnings():
            # Python counts the idle native threads of numpy and onnxruntime, and warns of them.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            _be_child(work, writing, output.fileno())
        os.close(writing)
        outcome, exit_code = None, 0
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                outcome = pickle.load(results)
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            with suppress(ChildProcessError):  # The application may reap children itself.
                exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        _log_noise(output.read())
    if outcome is None and exit_code == -signal.SIGKILL:
        raise CrashError(describe_death(name, exit_code))
    return outcome or (None, WorkError(describe_death(name, exit_code), crashed=True))


def _be_child(work: Callable[[], Any], results: int, output: int) -> NoReturn:
    try:
        die_with_parent()
        faulthandler.disable()
        gc.disable()  # A collection would touch, and so copy, every page shared with the parent.
        os.dup2(output, 1)
        os.dup2(output, 2)
        # The old streams stay referenced, or they would flush the parent's buffered text again.
        _inherited = sys.stdout, sys.stderr
        with open(output, "w", buffering=1, errors="replace") as stream, open(results, "wb") as pipe:
            sys.stdout = sys.stderr = stream
            pickle.dump(_outcome(work), pipe, pickle.HIGHEST_PROTOCOL)
        os._exit(0)
    finally:
        os._exit(1)


@contextmanager
def _filtered(descriptor: int) -> Iterator[None]:
    """Hold back what is written to a descriptor, then pass on all but onnxsim's own lines."""
    try:
        original = os.dup(descriptor)
    except OSError:  # Closed, so there is nothing to keep quiet.
        yield
        return
    with open(original, "wb") as stream, tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), descriptor)
        try:
            yield
        finally:
            os.dup2(original, descriptor)
            held.seek(0)
            text = held.read()
            stream.write(_NOISE.sub(b"", text))
            _log_noise(b"".join(_NOISE.findall(text)))


def _log_noise(text: bytes) -> None:
    for line in text.decode(errors="replace").splitlines():
        logs.noise.debug("%s", line)
