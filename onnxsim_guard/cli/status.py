"""The command's exit statuses, and how a failure becomes one."""

import traceback
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

from onnxsim_guard.errors import CrashError, GuardError, first_line
from onnxsim_guard.report import Report
from onnxsim_guard.requirements import of_import_error


class Status(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    TOO_LARGE = 3
    CRASHED = 4
    INTERRUPTED = 130


_BY_GRAVITY = (Status.OK, Status.TOO_LARGE, Status.FAILED, Status.BAD_INPUT, Status.CRASHED)


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_BY_GRAVITY.index, default=Status.OK)


def of_report(report: Report) -> Status:
    if report.fails_check:
        return Status.FAILED
    return Status.OK if report.max_size_met else Status.TOO_LARGE


def of_error(error: Exception) -> tuple[Status, str]:
    if isinstance(error, GuardError):
        return Status.CRASHED if isinstance(error, CrashError) else Status.BAD_INPUT, str(error)
    if isinstance(error, ImportError):
        return of_error(of_import_error(error))
    if isinstance(error, MemoryError):
        return Status.CRASHED, "out of memory; free some, or lower --max-size"
    if isinstance(error, OSError):
        return Status.BAD_INPUT, f"{first_line(error)}; check the paths, the permissions and the free space"
    places = [f", at {Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    cause = f"{type(error).__name__}: {first_line(error)}{''.join(places[-1:])}"
    return Status.CRASHED, f"internal error ({cause}); please report it, and try with fewer options"
