"""Measuring a float32 model for float16: how large its values get, and how far rounding moves its outputs."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.runtime import RunError, Session
from onnxsim_guard.options import Options
from onnxsim_guard.report import OutputError
from onnxsim_guard.verify import instruments
from onnxsim_guard.verify.bench import Arrays, Bench
from onnxsim_guard.verify.deviation import NO_VALUES, Deviations, has_values
from onnxsim_guard.verify.inputs import Ids, InputMaker, makers_for, styles

# One with floats from 0 to 1, and one with normal ones.
_FEWEST_RUNS = 2


class Calibration:
    def __init__(self, analysis: Analysis, options: Options, bench: Bench) -> None:
        """It runs the model. Raises WorkError or CrashError if that cannot be done."""
        self._bench, self._outputs = bench, [value.name for value in analysis.model.graph.output]
        instruments.seed_random_ops(bench.model)
        floats = {v.name for node in analysis.nodes for v in node.outputs if v.type.dtype == instruments.FLOAT}
        makers = makers_for(analysis, options, max(options.check_n, _FEWEST_RUNS))
        runs, self._ordinary = [(maker, Ids.ANY) for maker in makers], len(makers)
        runs += [(makers[0], ids) for ids in (Ids.LOWEST, Ids.ENDS) if makers[0].makes_ids]
        measuring, names = instruments.with_peaks(bench.model, floats)
        self.samples, results = bench.use(measuring, partial(_first_runs, runs))
        if any(node.random for node in analysis.nodes):  # The runs that failed have drawn numbers too.
            results = bench.run(measuring, self.samples)
        self._expected = [outputs[:-1] for outputs in results]
        peaks = np.array([outputs[-1] for outputs in results])
        # float16 has infinities too, so they say nothing of what it can hold.
        self.peaks = dict(zip(names, np.where(np.isfinite(peaks), peaks, 0).max(0).tolist(), strict=True))
        del self.peaks[""]
        inputs = ((name, data) for feeds in self.samples for name, data in feeds.items())
        for name, array in (pair for pair in inputs if getattr(pair[1], "dtype", None) == np.float32):
            self.peaks[name] = max(self.peaks.get(name, 0), float(np.abs(array[np.isfinite(array)]).max(initial=0)))

    def errors(self, results: Collection[str], operands: Mapping[str, Collection[int]]) -> tuple[OutputError, ...]:
        """With these values rounded to float16."""
        rounding, deviations = instruments.rounded_to_float16(self._bench.model, results, operands), Deviations()
        for run, actual in enumerate(self._bench.run(rounding, self.samples)):
            for name, was, now in zip(self._outputs, self._expected[run], actual, strict=True):
                # A row of special tokens may be far more sensitive than any text. It only has to give numbers.
                deviations.add(name, was, now, is_ordinary=run < self._ordinary)
        return deviations.by_output()


def _first_runs(kinds: list[tuple[InputMaker, Ids]], session: Session) -> tuple[list[Arrays], list[list[Any]]]:
    runs = [maker.first_run(session, trial, styles(trial, ids)) for trial, (maker, ids) in enumerate(kinds)]
    if not has_values([outputs[:-1] for _, outputs in runs]):
        raise RunError(NO_VALUES)
    return [feeds for feeds, _ in runs], [outputs for _, outputs in runs]
