"""Starting a child with a pipe each way: by a fork where that is safe, and as a fresh interpreter where not."""

import ctypes
import errno
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

if sys.platform == "win32":
    from onnxsim_guard.workers import windows

_PR_SET_PDEATHSIG = 1


def can_fork() -> bool:
    """A fork beside other threads can deadlock, and macOS's own libraries do not survive one."""
    return sys.platform == "linux" and threading.active_count() == 1


def is_running(process: int) -> bool:
    try:
        if sys.platform == "win32":  # There, signal 0 is not a harmless question.
            return windows.is_running(process)
        os.kill(process, 0)
        # A killed process lingers as a zombie until something reaps it.
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except ProcessLookupError:
        return False
    except (OSError, OverflowError):
        return True


def first_readable(pipes: Sequence[int]) -> int:
    """Wait for a pipe that holds data or is closed."""
    if sys.platform == "win32":
        return windows.first_readable(pipes)
    return select.select(pipes, (), ())[0][0]


class Channel:
    def __init__(self, reading: int, writing: int) -> None:
        self._reader, self._writer = open(reading, "rb"), open(writing, "wb")  # noqa: SIM115

    def fileno(self) -> int:
        return self._reader.fileno()

    def send(self, message: object) -> None:
        """Raises BrokenPipeError if the other side has gone."""
        try:
            pickle.dump(message, self._writer, pickle.HIGHEST_PROTOCOL)
            self._writer.flush()
        except OSError as error:
            if error.errno == errno.EINVAL:  # As Windows puts it.
                raise BrokenPipeError from error
            raise

    def receive(self) -> Any:
        """Raises EOFError if the other side has gone."""
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError as error:
            raise EOFError from error

    def close(self) -> None:
        self._reader.close()
        with suppress(OSError):
            self._writer.close()


class Child:
    """`output` takes the child's standard output and error. With None, it shares ours."""

    def __init__(self, main: Callable[[Channel], None], output: IO[bytes] | None, *, fork: bool) -> None:
        """A fresh interpreter finds `main` by its name, and never imports the host's script."""
        (from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
        self.channel, self.output = Channel(from_child, to_child), output
        self._fresh: subprocess.Popen[bytes] | None = None
        try:
            if fork:
                self._pid = self._fork(main, from_parent, to_parent)
            else:
                self._fresh = _start_interpreter(main, from_parent, to_parent, output)
                self._pid = self._fresh.pid
        finally:
            os.close(from_parent)
            os.close(to_parent)

    @property
    def is_fresh(self) -> bool:
        return self._fresh is not None

    def stop(self, *, gently: bool) -> None:
        with suppress(OSError):
            if sys.platform != "win32":
                os.kill(self._pid, signal.SIGTERM if gently else signal.SIGKILL)
            elif gently:
                self.channel.close()
            elif self._fresh:
                self._fresh.kill()

    def wait(self) -> int:
        """The exit code, negative for a signal. It is 0 if the application reaps children itself."""
        self.channel.close()
        if self._fresh:
            return self._fresh.wait()
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except ChildProcessError:
            return 0

    def _fork(self, main: Callable[[Channel], None], reading: int, writing: int) -> int:
        with warnings.catch_warnings():
            # Python counts the idle native threads of numpy and onnxruntime, and warns of them.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid:
            return pid
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # A kill leaves no writer behind.
            self.channel.close()
            # The old streams stay referenced, or they would flush the parent's buffered text again.
            _inherited = sys.stdout, sys.stderr
            if self.output:
                os.dup2(self.output.fileno(), 1)
                os.dup2(self.output.fileno(), 2)
                sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="replace")  # noqa: SIM115
            main(Channel(reading, writing))
            os._exit(0)
        finally:
            os._exit(1)


def _start_interpreter(
    main: Callable[[Channel], None], reading: int, writing: int, output: IO[bytes] | None
) -> subprocess.Popen[bytes]:
    ends, settings = [reading, writing], dict[str, Any](pass_fds=(reading, writing))
    if sys.platform == "win32":
        ends, settings = windows.hand_down(ends)
    code = f"import {__name__} as p, {main.__module__} as m; p.be_fresh_child(m.{main.__name__}, *{ends})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if output:
        environment["PYTHONIOENCODING"] = "utf-8:replace"
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-c", code], stdout=output, stderr=output, env=environment, **settings
    )


def be_fresh_child(main: Callable[[Channel], None], reading: int, writing: int) -> NoReturn:
    if sys.platform == "win32":
        reading, writing = windows.become_child(reading, writing)
    main(Channel(reading, writing))
    os._exit(0)
