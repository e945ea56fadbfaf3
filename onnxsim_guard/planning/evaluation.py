"""Computing constant values, with no more in memory than the step at hand needs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard.model.draft import Draft
from onnxsim_guard.model.runtime import RunError
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.sizes import KIB, MIB

SMALL_ELEMENTS = 1024
_SMALL_STRING_BYTES = 16 * KIB
# The most that is allocated just to learn something about a value.
PROBE_BYTES = 256 * MIB
_LONGEST_RUN = 64


def small_content(draft: Draft, value: Value) -> np.ndarray | None:
    """The elements of a small value that is stored or already worked out."""
    if value.content is None and value.tensor is not None and is_small(value):
        value.content = draft.weights.array(value.tensor)
    return value.content


def known_scalar(draft: Draft, value: Value) -> Any:
    """The one element of a constant, or None if it has another size or is not known."""
    content = small_content(draft, value) if value.constant else None
    return content.item() if content is not None and content.size == 1 else None


def is_small(value: Value) -> bool:
    elements = value.type.elements
    return elements is not None and elements <= SMALL_ELEMENTS and value.string_bytes <= _SMALL_STRING_BYTES


def fingerprint(array: np.ndarray) -> bytes:
    return repr(array.tolist()).encode() if array.dtype == object else array.tobytes()


def probe(draft: Draft, value: Value) -> np.ndarray | None:
    """The elements of a constant, unless that takes much memory or cannot be done."""
    if not value.constant or value.peak is None or value.peak > PROBE_BYTES:
        return None
    return next((array for _, array in evaluate(draft, [value])), None)


class Run(NamedTuple):
    """The steps to run at once to get the last one's outputs, and the values to feed them."""

    steps: list[Step]
    feeds: list[Value]


def run_for(step: Step) -> Run:
    """onnxruntime keeps float32 precision from one float16 op to the next, so those run together."""
    if not any(map(_is_unrounded, step.reads)):
        return Run([step], step.reads)
    ordered: dict[Step, None] = {}
    entered = {step}

    def visit(current: Step) -> None:
        for value in filter(_is_unrounded, current.reads):
            if value.producer and value.producer not in entered and len(entered) < _LONGEST_RUN:
                entered.add(value.producer)
                visit(value.producer)
        ordered[current] = None

    visit(step)
    reads = dict.fromkeys(value for member in ordered for value in member.reads)
    return Run(list(ordered), [value for value in reads if value.producer not in ordered])


def evaluate(draft: Draft, wanted: Iterable[Value]) -> Iterator[tuple[Value, np.ndarray]]:
    """Yield each value that can be computed. A node that fails goes into `draft.unrunnable`."""
    targets = dict.fromkeys(wanted)
    yield from ((value, _at_hand(draft, value)) for value in targets if not _needs_step(value))
    runs = _runs_toward(targets)
    uses = Counter(value for run in runs.values() for value in run.feeds)
    arrays: dict[Value, np.ndarray] = {}
    for step, run in runs.items():
        if all(value in arrays or not _needs_step(value) for value in run.feeds):
            arrays.update(_perform(draft, run, arrays))
        for value in run.feeds:
            uses[value] -= 1
        for value in (*run.feeds, *step.outputs):
            if value in arrays and value in targets and value.producer is step:
                yield value, arrays[value]
            if not uses[value]:
                arrays.pop(value, None)


def _is_unrounded(value: Value) -> bool:
    producer = value.producer
    return value.type.element == TensorProto.FLOAT16 and producer is not None and not producer.has_bodies


def _perform(draft: Draft, run: Run, arrays: dict[Value, np.ndarray]) -> dict[Value, np.ndarray]:
    last = run.steps[-1]
    feeds = {value.name: arrays[value] if value in arrays else _at_hand(draft, value) for value in run.feeds}
    try:
        results = draft.kernels.run_together([step.node for step in run.steps], feeds)
    except RunError as error:
        draft.unrunnable[last.output.name] = str(error)
        return {}
    return dict(zip(last.outputs, results, strict=True))


def _needs_step(value: Value) -> bool:
    return value.content is None and value.tensor is None


def _at_hand(draft: Draft, value: Value) -> np.ndarray:
    if value.content is not None:
        return value.content
    assert value.tensor is not None
    return draft.weights.array(value.tensor)


def _runs_toward(targets: Iterable[Value]) -> dict[Step, Run]:
    """Depth first, so that one result is finished, and can be freed, before the next is begun."""
    ordered: dict[Step, Run] = {}
    for target in targets:
        path = [target.producer] if target.producer and _needs_step(target) else []
        while path:
            run = run_for(path[-1])
            producers = (value.producer for value in run.feeds if _needs_step(value))
            missing = [step for step in producers if step and step not in ordered]
            if missing:
                path += missing
            else:
                ordered[path.pop()] = run
    return ordered
