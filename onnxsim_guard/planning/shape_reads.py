"""Results that follow from a shape alone, whatever the tensor holds."""

from collections.abc import Callable

import numpy as np

from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft
from onnxsim_guard.model.runtime import RunError
from onnxsim_guard.model.types import Shape
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.evaluation import small_content

_FREE = -1


def _dims_read_by(step: Step) -> Shape | None:
    shape = step.input(0).type.shape
    if shape is None:
        return None
    return shape[scopes.int_attribute(step.node, "start") : scopes.int_attribute(step.node, "end", len(shape))]


def _shape(draft: Draft, step: Step) -> np.ndarray | None:
    dims = _dims_read_by(step)
    return np.array(dims, np.int64) if dims is not None and all(isinstance(dim, int) for dim in dims) else None


def _size(draft: Draft, step: Step) -> np.ndarray | None:
    elements = step.input(0).type.elements
    return None if elements is None else np.array(elements, np.int64)


def _fixed_part(draft: Draft, step: Step) -> np.ndarray | None:
    """A Gather or Slice that picks only fixed dimensions out of a partly free shape."""
    whole = step.input(0)
    if whole.constant or whole.producer is None or whole.producer.op != "Shape" or not whole.producer.has_input(0):
        return None
    dims = _dims_read_by(whole.producer)
    if dims is None:
        return None
    feeds = {whole.name: np.array([dim if isinstance(dim, int) else _FREE for dim in dims], np.int64)}
    for value in filter(None, step.inputs[1:]):
        content = small_content(draft, value) if value.constant else None
        if content is None:
            return None
        feeds[value.name] = content
    try:
        (picked,) = draft.kernels.run(step.node, feeds)
    except RunError:
        return None
    return None if (picked == _FREE).any() else picked


RULES: dict[str, Callable[[Draft, Step], np.ndarray | None]] = {
    "Shape": _shape,
    "Size": _size,
    "Gather": _fixed_part,
    "Slice": _fixed_part,
}
