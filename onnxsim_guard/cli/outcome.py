"""How one model's run ended."""

from dataclasses import dataclass

from onnxsim_guard.cli.status import Status, of_error
from onnxsim_guard.errors import ModelFileError
from onnxsim_guard.report import Inspection, Report


@dataclass(frozen=True)
class Outcome:
    input: str
    status: Status
    error: str | None = None
    report: Report | None = None
    # What the steps that follow simplification had to say.
    lines: tuple[str, ...] = ()
    # Whether `error` already starts with the input's path.
    names_input: bool = False
    inspection: Inspection | None = None

    @property
    def findings(self) -> Report | Inspection | None:
        return self.report or self.inspection

    @classmethod
    def of_error(cls, name: str, error: Exception) -> "Outcome":
        return cls(name, *of_error(error), names_input=isinstance(error, ModelFileError))
