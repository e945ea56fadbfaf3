"""The entry point: a small parent that is still there to speak when the work is killed or crashes."""

import os
import signal
import sys
from functools import partial
from typing import NoReturn

from onnxsim_guard.cli import command, status, terminal
from onnxsim_guard.cli.status import Status
from onnxsim_guard.workers.calls import run_job


def main() -> NoReturn:
    # Neither is of use here, and both start threads, which cost time and do not survive a fork.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    terminal.prepare_streams()
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, how a worker ended is lost.
    try:
        code = run_job(partial(command.run, sys.argv[1:]))
    except KeyboardInterrupt:
        terminal.error("interrupted")
        code = Status.INTERRUPTED
    except Exception as error:
        code, message = status.of_error(error)
        terminal.error(message)
    sys.exit(code)


def _interrupt(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not stop the clean-up.
    raise KeyboardInterrupt
