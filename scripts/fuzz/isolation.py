"""Calls a function in a child process, so that a native crash or a hang costs one graph and not the run."""

import faulthandler
import os
import pickle
import resource
import signal
from contextlib import suppress

TIME_LIMIT = 30
MEMORY_LIMIT = 4 << 30


class DiedError(Exception):
    """The child crashed or ran out of time."""


def isolated(function, *arguments):
    """The function's result. Its exceptions come back as RuntimeError, and what it prints is dropped."""
    read_end, write_end = os.pipe()
    child = os.fork()
    if not child:
        try:
            _answer(write_end, function, arguments)
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGALRM:
        with suppress(ProcessLookupError):  # What hangs may be a process that the child started.
            os.killpg(child, signal.SIGKILL)
        raise DiedError(f"no answer in {TIME_LIMIT} s")
    if status or not answer:
        raise DiedError(f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with {status}")
    result, error = pickle.loads(answer)
    if error:
        raise RuntimeError(error)
    return result


def _answer(write_end, function, arguments):
    os.setpgid(0, 0)
    with suppress(ValueError):  # A lower limit may be in force.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    faulthandler.disable()
    # The default action ends the process even while native code spins.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(TIME_LIMIT)
    # A process that the child leaves behind must not hold the pipe open.
    child = os.getpid()
    os.register_at_fork(after_in_child=lambda: os.getppid() == child and os.close(write_end))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    try:
        answer = function(*arguments), None
    except Exception as error:
        answer = None, f"{type(error).__name__}: {error}"
    with open(write_end, "wb") as pipe:
        pickle.dump(answer, pipe)
