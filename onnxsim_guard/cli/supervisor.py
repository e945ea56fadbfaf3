"""The entry point: a small parent that is still there to speak when the work is killed or crashes."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from onnxsim_guard.cli import command, terminal
from onnxsim_guard.cli.status import Status
from onnxsim_guard.collector import rare_collections
from onnxsim_guard.isolation import CAN_FORK, describe_death, die_with_parent


def main() -> NoReturn:
    # Neither is of use here, and both start threads, which cost time and do not survive a fork.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    terminal.prepare_streams()
    worker = os.fork() if CAN_FORK else None
    if worker:
        sys.exit(_supervise(worker))
    if worker is not None:
        die_with_parent()
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    try:
        with rare_collections():
            status = command.run(sys.argv[1:])
    except KeyboardInterrupt:
        terminal.error("interrupted")
        status = Status.INTERRUPTED
    gc.freeze()  # Or the interpreter would scan the whole heap on its way out.
    sys.exit(status)


def _interrupt(number: int, frame: object) -> NoReturn:
    # Ctrl-C arrives twice, from the terminal and from the parent; the second must not stop the clean-up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _supervise(worker: int) -> int:
    def pass_on(number: int, frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(worker, number)

    signal.signal(signal.SIGINT, pass_on)
    signal.signal(signal.SIGTERM, pass_on)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if exit_code >= 0:
        return exit_code
    terminal.error(describe_death("the run", exit_code))
    return Status.CRASHED
