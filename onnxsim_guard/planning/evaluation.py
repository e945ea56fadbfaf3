"""Computing constant values, with no more in memory than the step at hand needs."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from onnxsim_guard.model.draft import Draft
from onnxsim_guard.model.runtime import RunError
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.sizes import MIB

SMALL_ELEMENTS = 1024
# The most that is allocated just to learn something about a value.
PROBE_BYTES = 256 * MIB


def small_content(draft: Draft, value: Value) -> np.ndarray | None:
    """The elements of a small value that is stored or already worked out."""
    if value.content is None and value.tensor is not None and is_small(value):
        value.content = draft.weights.array(value.tensor)
    return value.content


def is_small(value: Value) -> bool:
    elements = value.type.elements
    return elements is not None and elements <= SMALL_ELEMENTS


def fingerprint(array: np.ndarray) -> bytes:
    return repr(array.tolist()).encode() if array.dtype == object else array.tobytes()


def probe(draft: Draft, value: Value) -> np.ndarray | None:
    """The elements of a constant, unless that takes much memory or cannot be done."""
    if not value.constant or value.peak is None or value.peak > PROBE_BYTES:
        return None
    return next((array for _, array in evaluate(draft, [value])), None)


def evaluate(draft: Draft, wanted: Iterable[Value]) -> Iterator[tuple[Value, np.ndarray]]:
    """Yield each value that can be computed. A node that fails goes into `draft.unrunnable`."""
    targets = dict.fromkeys(wanted)
    yield from ((value, _at_hand(draft, value)) for value in targets if not _needs_step(value))
    steps = _steps_toward(targets)
    uses = Counter(value for step in steps for value in step.reads)
    arrays: dict[Value, np.ndarray] = {}
    for step in steps:
        if all(value in arrays or not _needs_step(value) for value in step.reads):
            arrays.update(_run(draft, step, arrays))
        for value in step.reads:
            uses[value] -= 1
        for value in (*step.reads, *step.outputs):
            if value in arrays and value in targets and value.producer is step:
                yield value, arrays[value]
            if not uses[value]:
                arrays.pop(value, None)


def _run(draft: Draft, step: Step, arrays: dict[Value, np.ndarray]) -> dict[Value, np.ndarray]:
    feeds = {value.name: arrays[value] if value in arrays else _at_hand(draft, value) for value in step.reads}
    try:
        return dict(zip(step.outputs, draft.kernels.run(step.node, feeds), strict=True))
    except RunError as error:
        draft.unrunnable[step.output.name] = str(error)
        return {}


def _needs_step(value: Value) -> bool:
    return value.content is None and value.tensor is None


def _at_hand(draft: Draft, value: Value) -> np.ndarray:
    if value.content is not None:
        return value.content
    assert value.tensor is not None
    return draft.weights.array(value.tensor)


def _steps_toward(targets: Iterable[Value]) -> list[Step]:
    """Depth first, so that one result is finished, and can be freed, before the next is begun."""
    ordered: dict[Step, None] = {}
    for target in targets:
        path = [target.producer] if target.producer and _needs_step(target) else []
        while path:
            producers = (value.producer for value in path[-1].reads if _needs_step(value))
            missing = [step for step in producers if step and step not in ordered]
            if missing:
                path += missing
            else:
                ordered[path.pop()] = None
    return list(ordered)
