"""The entry point: a small parent that is still there to speak when the work is killed or crashes."""

import gc
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from onnxsim_guard import requirements
from onnxsim_guard.cli import command, shim, status, terminal
from onnxsim_guard.cli.status import Status
from onnxsim_guard.errors import GuardError
from onnxsim_guard.workers.calls import run_job

_QUESTIONS = {"-h", "--help", "-v", "--version"}


def main(flags: Sequence[str] = ()) -> NoReturn:
    """`flags` are those given before --exec, when its command calls us as onnxsim."""
    environment = os.environ.copy()
    # Neither is of use here, and both start threads, which cost time and do not survive a fork.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    terminal.prepare_streams()
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, how a worker ended is lost.
    try:
        code = _run(shim.with_flags(sys.argv[1:], list(flags)), environment)
    except KeyboardInterrupt:
        terminal.error("interrupted")
        code = Status.INTERRUPTED
    except Exception as error:
        code, message = status.of_error(error)
        terminal.error(message)
    if code < 0:
        _die_of(-code)
    gc.freeze()  # Or the interpreter goes through every object once more on its way out.
    sys.exit(code)


def _run(argv: list[str], environment: Mapping[str, str]) -> int:
    argv, other_command = shim.split(argv)
    if not _QUESTIONS & set(argv):
        try:
            requirements.check()
        except GuardError as error:
            # Not through `terminal`: colour needs rich, which may be what is missing.
            sys.stderr.write(f"{terminal.PROGRAM}: error: {error}\n")
            return Status.BAD_INPUT
        if other_command is not None:
            return shim.run(argv, other_command, environment)
    return run_job(partial(command.run, argv))


def _interrupt(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not stop the clean-up.
    raise KeyboardInterrupt


def _die_of(number: int) -> NoReturn:
    """As the command did. A shell's loop stops for Ctrl-C only if it sees that."""
    with suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)
