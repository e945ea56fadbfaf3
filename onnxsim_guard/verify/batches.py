"""The check of --batch: the result on whole batches, against the input model on one sample at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from onnxsim_guard.analysis.evaluation import fingerprint
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.runtime import RunError, Session
from onnxsim_guard.errors import GuardError
from onnxsim_guard.options import Options
from onnxsim_guard.passes.batching.ends import BatchAxes
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.report import Check, Verdict
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.verify import batch_inputs
from onnxsim_guard.verify.bench import Arrays, Bench
from onnxsim_guard.verify.compare import Comparer
from onnxsim_guard.verify.inputs import InputMaker, makers_for
from onnxsim_guard.verify.noise import without_noise
from onnxsim_guard.verify.reference import Finding, Reference


@dataclass(frozen=True)
class BatchReference(Reference):
    axes: BatchAxes
    # That of each run's batch.
    sizes: Sequence[int]

    def first_run(self, session: Session, number: int, maker: InputMaker) -> tuple[Arrays, Arrays]:
        given = self.options.input_data
        failures = []
        for feeds in batch_inputs.batches(session, maker, number, self.axes, self.sizes[number], given):
            try:
                return feeds, self.input_outputs(session, feeds)
            except RunError as error:
                failures.append(error)
        raise failures[0]

    def input_outputs(self, session: Session, feeds: Arrays) -> Arrays:
        known: dict[tuple[bytes, ...], list[Any]] = {}
        results = []
        for sample in batch_inputs.split(feeds, self.axes.inputs):
            if (key := tuple(fingerprint(sample[name]) for name in self.axes.inputs)) not in known:
                known[key] = session.run(sample)
            results.append(known[key])
        outputs = zip(session.output_names, zip(*results, strict=True), strict=True)
        return {name: _joined(parts, self.axes.outputs[name]) for name, parts in outputs if name in self.axes.outputs}

    def tells_samples_apart(self) -> bool:
        """Whether a model that gave every sample the first one's result would be found out."""
        for number, size in enumerate(self.sizes):
            for name, output in self.load(number).expected.items():
                axis = self.axes.outputs[name]
                if not isinstance(output, np.ndarray) or output.shape[axis] % size:
                    return True
                first, *others = np.split(output, size, axis)
                if any(self.difference(first, other) for other in others):
                    return True
        return False


def _joined(parts: Sequence[Any], axis: int) -> Any:
    """A sequence of tensors is joined member by member. One of maps has a map for each row."""
    if isinstance(parts[0], np.ndarray):
        is_even = len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1
        return np.concatenate([np.atleast_1d(part) for part in parts], axis) if is_even else list(parts)
    if parts[0] and isinstance(parts[0][0], np.ndarray):
        return [_joined(members, axis) for members in zip(*parts, strict=False)]
    return None if parts[0] is None else [row for part in parts for row in part]


class BatchComparer(Comparer):
    """Random ops give fixed numbers in both models, so that what follows them is compared too."""

    def __init__(
        self, source: Source, options: Options, scratch: Path, single: Analysis, axes: BatchAxes, sizes: Sequence[int]
    ) -> None:
        """`options` pin the batch at 1, as it is in `single`, and their test inputs are single samples."""
        super().__init__(source, options, scratch, single)
        if any(node.random for node in single.nodes):
            self._reference, self._source = without_noise(self._reference), replace(source, path=None)
        makers = makers_for(single, options, options.check_n, self._reference.graph)
        count, self._random = max(len(makers), len(sizes)), ()
        makers, sizes = list(islice(cycle(makers), count)), list(islice(cycle(sizes), count))
        self._batches = self._runs = BatchReference(options, scratch, makers, (), False, axes, sizes)

    def require_runnable(self) -> None:
        if why := self._why_unchecked:
            raise GuardError(f"--batch is always checked, and nothing was written: {why}")

    @cached_property
    def is_telling(self) -> bool:
        return self._batches.tells_samples_apart()

    def check(self, result: Context) -> tuple[Check, Finding | None]:
        return self.check_model(result.model)

    def check_model(self, model: ModelProto) -> tuple[Check, Finding | None]:
        check, finding = self._check(model, "which is as little as rounding does to a deep model")
        *smaller, largest = sorted(set(self._batches.sizes))
        sizes = f"batches of {', '.join(map(str, smaller))} and {largest}" if smaller else f"a batch of {largest}"
        if finding:
            return replace(check, detail=f"at a batch of {self._batches.sizes[finding.run]}, {check.detail}"), finding
        is_same = check.verdict is Verdict.SAME
        return replace(check, detail=f"sample by sample at {sizes}, {check.detail}") if is_same else check, None

    def located(self, check: Check, finding: Finding, model: ModelProto, as_written: ModelProto | None = None) -> Check:
        """The values inside the two models have other layouts, and cannot be compared."""
        return check

    def _bench(self, model: ModelProto | None = None) -> Bench:
        return super()._bench(model and without_noise(model))
