"""How one model's run ended."""

from dataclasses import dataclass

from onnxsim_guard.cli.status import Status
from onnxsim_guard.report import Report


@dataclass(frozen=True)
class Outcome:
    input: str
    status: Status
    error: str | None = None
    report: Report | None = None
    # What the steps that follow simplification had to say.
    lines: tuple[str, ...] = ()
