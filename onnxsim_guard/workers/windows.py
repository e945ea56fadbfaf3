"""What Windows has in place of inherited descriptors, `select` and signals between processes."""

import _winapi
import msvcrt
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

assert sys.platform == "win32"  # Type checkers for other systems stop here.

_LONGEST_PAUSE_SECONDS = 0.05


def hand_down(pipes: Sequence[int]) -> tuple[list[int], dict[str, Any]]:
    """The handles by which a child will know these pipes, and the arguments that Popen needs for that."""
    handles = list(map(msvcrt.get_osfhandle, pipes))
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return handles, {
        "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,  # Ctrl-C is for the parent alone.
    }


def become_child(reading: int, writing: int) -> tuple[int, int]:
    """Descriptors for the handles. From now on, this process gets SIGTERM if its parent hangs up or dies."""
    msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)  # Or a crash would wait for a click.
    threading.Thread(target=_terminate_when_closed, args=(reading,), daemon=True).start()
    return msvcrt.open_osfhandle(reading, os.O_RDONLY), msvcrt.open_osfhandle(writing, os.O_WRONLY)


def first_readable(pipes: Sequence[int]) -> int:
    start = time.perf_counter()
    while (pipe := next(filter(_is_readable, pipes), None)) is None:
        # So that polling adds no more than a tenth to any wait.
        time.sleep(min((time.perf_counter() - start) / 10, _LONGEST_PAUSE_SECONDS))
    return pipe


def is_running(process: int) -> bool:
    try:
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process)
    except OSError as error:
        return isinstance(error, PermissionError)
    try:
        return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(handle)


def _is_readable(pipe: int) -> bool:
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0])
    except BrokenPipeError:
        return True


def _terminate_when_closed(handle: int) -> None:
    with suppress(OSError):
        while True:
            _winapi.PeekNamedPipe(handle)
            time.sleep(_LONGEST_PAUSE_SECONDS)
    signal.raise_signal(signal.SIGTERM)
