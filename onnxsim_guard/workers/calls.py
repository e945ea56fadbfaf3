"""Calling a function in a worker process. Its result, its exception, its logs and its callbacks come back.

A *job* is a whole run. It shares its parent's output, and gets the chance to tidy up when it is stopped.
Any other call is one piece of native work, whose output becomes log records.
"""

import faulthandler
import gc
import logging
import os
import pickle
import re
import secrets
import signal
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, ClassVar, Generic, NoReturn, ParamSpec, Self, TypeVar

from onnxsim_guard import logs
from onnxsim_guard.errors import CrashError, GuardError, WorkError, first_line
from onnxsim_guard.workers.process import Channel, Child, can_fork, first_readable

T = TypeVar("T")
P = ParamSpec("P")

# The analysis makes several objects for each node, which at the default threshold sets off full collections.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 250_000
_KILLED = -9
# onnxsim prints these for each fold that it skips. The error's own line follows them, and stays.
_FRAMES = re.compile(r"Traceback \(most recent call last\):\s*\n(?: .*\n)*")
# On Windows, a process that crashes exits with the code of its exception, which is at least this.
_EXCEPTION_CODES = 0x80000000


@dataclass
class _ThisProcess:
    parent: Channel | None = None
    follows_a_crash: bool = False
    # A worker of our own that waits for its next call: a fresh interpreter, which took a second to start, or a standby.
    spare: Child | None = None
    dismissed: list[Child] = field(default_factory=list)


_this = _ThisProcess()


def run_job(work: Callable[[], T], *, may_fork: bool = True) -> T:
    """Raises what `work` raises, or CrashError. `work` must be picklable."""
    with RemoteCall(work, "the run", is_job=True, may_fork=may_fork) as call:
        return call.result()


def run_native(name: str, work: Callable[[], T], *, may_fork: bool = True, on_standby: bool = False) -> T:
    """A GuardError passes through, and any other failure becomes a WorkError. `work` must be picklable.

    With `on_standby` it goes to the worker that stays, if there is one, and otherwise a fork gets it without a copy.
    """
    with RemoteCall(work, name, may_fork=may_fork, on_standby=on_standby) as call:
        return call.result()


def start_standby(step: Callable[[], object], *, may_fork: bool = True) -> None:
    """Have a worker run `step` while this job goes on, and stay for later calls. `step` must be picklable."""
    if not is_worker():
        return
    if _this.spare and not may_fork and not _this.spare.is_fresh:
        dismiss_standby()
    _this.spare = _this.spare or Child(serve, _new_output(), fork=may_fork and can_fork())
    _send(_this.spare, step)


def dismiss_standby() -> None:
    """It ends while this job goes on. A later call gets a new worker."""
    if _this.spare:
        _this.spare.stop(gently=False)
        _this.dismissed.append(_this.spare)
        _this.spare = None


def is_worker() -> bool:
    return _this.parent is not None


def follows_a_crash() -> bool:
    """Whether this job's first try crashed, so that it should run even small native work apart."""
    return _this.follows_a_crash


class Callback(Generic[P, T]):
    """A function that runs in the process that wrapped it, whichever worker calls it."""

    _functions: ClassVar[weakref.WeakValueDictionary[str, "Callback[..., Any]"]] = weakref.WeakValueDictionary()

    def __init__(self, function: Callable[P, T]) -> None:
        self._function, self._owner, self._key = function, os.getpid(), secrets.token_hex(8)
        self._functions[self._key] = self

    def __getstate__(self) -> dict[str, object]:
        return {"_owner": self._owner, "_key": self._key}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._owner == os.getpid():
            return self._functions[self._key]._function(*args, **kwargs)  # type: ignore[no-any-return]
        return _ask_parent(partial(self, *args, **kwargs))


@dataclass(frozen=True)
class _Order:
    work: Callable[[], Any]
    is_job: bool
    log_level: int
    follows_a_crash: bool = False


@dataclass(frozen=True)
class _Answer:
    value: Any = None
    error: Exception | None = None


class RemoteCall(Generic[T]):
    """A context manager. Leaving it early stops the worker."""

    def __init__(
        self, work: Callable[[], T], name: str, *, is_job: bool = False, may_fork: bool = True, on_standby: bool = False
    ) -> None:
        level = min(logger.getEffectiveLevel() for logger in logs.ALL)
        self._order, self._name = _Order(work, is_job, level), name
        self._forks = may_fork and can_fork() and not (on_standby and _this.spare)
        self._takes_spare = not is_job and not self._forks and bool(_this.spare and (may_fork or _this.spare.is_fresh))
        self._outcome: _Answer | None = None
        self._child: Child | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        if self._child:
            self._child.stop(gently=self._order.is_job)
            self._reap()

    def fileno(self) -> int:
        assert self._child
        return self._child.channel.fileno()

    def result(self) -> T:
        while not self.advance():
            pass
        assert self._outcome
        if self._outcome.error:
            raise self._outcome.error
        return self._outcome.value  # type: ignore[no-any-return]

    def advance(self) -> bool:
        """Wait for the worker's next message, and act on it. Returns whether the call has ended."""
        if self._child is None:
            return True
        if sys.platform == "win32":  # There, a read that waits is deaf to Ctrl-C.
            first_readable([self.fileno()])
        try:
            message = self._child.channel.receive()
        except EOFError:
            self._mourn(self._reap())
            return self._child is None
        if not isinstance(message, _Answer):
            self._send(message())
            return False
        self._outcome = message
        if self._forks or self._order.is_job or not is_worker() or _this.spare:
            self._reap()
        else:
            _log_output(self._child)
            _this.spare, self._child = self._child, None
        return True

    def _start(self) -> None:
        if self._takes_spare:
            self._child, _this.spare = _this.spare, None
        else:
            output = None if self._order.is_job else _new_output()
            self._child = Child(partial(_carry_out, self._order) if self._forks else serve, output, fork=self._forks)
        if not self._forks:
            self._send(self._order)

    def _send(self, message: object) -> None:
        assert self._child
        _send(self._child, message)

    def _reap(self) -> int:
        assert self._child
        child, self._child = self._child, None
        exit_code = child.wait()
        if child.output:
            _log_output(child)
            child.output.close()
        return exit_code

    def _mourn(self, exit_code: int) -> None:
        death = _describe_death(self._name, exit_code)
        if exit_code == _KILLED or self._order.follows_a_crash:
            self._outcome = _Answer(error=CrashError(death))
        elif self._order.is_job:
            self._order = replace(self._order, follows_a_crash=True)
            self._start()
        else:
            self._outcome = _Answer(error=WorkError(death, crashed=True))


def first_to_speak(calls: Sequence[RemoteCall[T]]) -> RemoteCall[T]:
    by_pipe = {call.fileno(): call for call in calls}
    return by_pipe[first_readable(list(by_pipe))]


def serve(parent: Channel) -> None:
    """The life of a worker that takes several calls, which ends when its parent hangs up."""
    _this.parent = parent
    with suppress(EOFError, BrokenPipeError):
        while True:
            message = parent.receive()
            if isinstance(message, _Order):
                _carry_out(message, parent)
            else:
                with suppress(Exception):  # The call that it prepares for will fail alike, and can say why.
                    message()
            del message  # It may hold weights.


def _send(child: Child, message: object) -> None:
    with suppress(BrokenPipeError):  # The next read finds the worker dead.
        child.channel.send(message)


def _new_output() -> IO[bytes]:
    return tempfile.TemporaryFile(buffering=0)


def _carry_out(order: _Order, parent: Channel) -> None:
    _this.parent, _this.follows_a_crash, _this.spare = parent, order.follows_a_crash, None
    _this.dismissed = []
    faulthandler.disable()
    gc.freeze()  # A collection would touch, and so copy, every page shared with the parent.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is the parent's decision.
    signal.signal(signal.SIGTERM, _leave)
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    logs.divert(_ToParent(order.log_level))
    try:
        outcome = _Answer(order.work())
    except GuardError as error:
        outcome = _Answer(error=error)
    except Exception as error:
        outcome = _Answer(error=_portable(error) if order.is_job else WorkError(first_line(error)))
    finally:
        dismiss_standby()
        for child in _this.dismissed:  # Windows cannot remove a folder while a process is still in it.
            child.wait()
    parent.send(outcome)


def _leave(number: int = 0, frame: object = None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not stop the clean-up.
    raise SystemExit(1)


def _ask_parent(request: Callable[[], T]) -> T:
    assert _this.parent
    try:
        _this.parent.send(request)
        return _this.parent.receive()  # type: ignore[no-any-return]
    except (EOFError, BrokenPipeError):
        _leave()


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive the pipe."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(first_line(error))
    error.add_note(trace)
    return error


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _ask_parent(partial(logs.replay, record.name, record.levelno, record.getMessage()))


def _log_output(child: Child) -> None:
    if child.output:
        child.output.seek(0)
        for line in _FRAMES.sub("", child.output.read().decode(errors="replace")).splitlines():
            logs.noise.debug("%s", line)
        child.output.seek(0)
        child.output.truncate()


def _describe_death(name: str, exit_code: int) -> str:
    if exit_code == _KILLED:
        return f"{name} was killed, most likely for lack of memory; free some, or lower --max-size"
    if exit_code < 0:
        return f"{name} crashed ({signal.strsignal(-exit_code)})"
    if exit_code >= _EXCEPTION_CODES:
        return f"{name} crashed (exception 0x{exit_code:X})"
    return f"{name} ended without a result (exit status {exit_code})"
