"""How far a lossy model's outputs are from the input model's."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxsim_guard.report import OutputError

NO_VALUES = "the outputs are all NaN or empty on the test inputs"


class Deviations:
    """Gathers the test runs of each output."""

    def __init__(self) -> None:
        self._errors: defaultdict[str, float] = defaultdict(float)
        self._peaks: defaultdict[str, float] = defaultdict(float)
        self._not_finite: set[str] = set()
        self._reshaped: set[str] = set()

    def add(self, output: str, expected: Any, actual: Any, *, is_ordinary: bool) -> None:
        wanted, found = numbers_in(expected), numbers_in(actual)
        self._errors[output] += 0
        if [array.shape for array in wanted] != [array.shape for array in found]:
            self._reshaped.add(output)
            return
        for was, now in zip(wanted, found, strict=True):
            finite = np.isfinite(was)
            if not np.isfinite(now[finite]).all():
                self._not_finite.add(output)
            finite &= is_ordinary
            gaps = np.abs(was[finite] - now[finite])
            self._errors[output] = max(self._errors[output], float(gaps[np.isfinite(gaps)].max(initial=0)))
            self._peaks[output] = max(self._peaks[output], float(np.abs(was[finite]).max(initial=0)))

    def by_output(self) -> tuple[OutputError, ...]:
        return tuple(
            OutputError(name, error, self._peaks[name], name not in self._not_finite, name not in self._reshaped)
            for name, error in self._errors.items()
        )


def numbers_in(output: Any) -> list[np.ndarray]:
    """The numbers in a tensor, a sequence or a map."""
    if isinstance(output, dict | list):
        members: Iterable[Any] = output.values() if isinstance(output, dict) else output
        return [array for member in members for array in numbers_in(member)]
    array = np.asarray(output)
    return [] if array.dtype.kind in "OSU" else [array.astype(np.complex128 if array.dtype.kind == "c" else float)]


def has_values(output: Any) -> bool:
    """False if it is empty, or all NaN."""
    if isinstance(output, dict | list):
        return any(map(has_values, output.values() if isinstance(output, dict) else output))
    return bool(np.any(output == output))
