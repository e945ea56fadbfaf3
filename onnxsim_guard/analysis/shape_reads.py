"""Results that follow from a shape alone, whatever the tensor holds."""

from collections.abc import Callable

import numpy as np

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Shape

_FREE = -1


def _dims_read_by(node: Node) -> Shape | None:
    shape = node.input(0).type.shape
    if shape is None:
        return None
    return shape[scopes.int_attribute(node.proto, "start") : scopes.int_attribute(node.proto, "end", len(shape))]


def _shape(evaluator: Evaluator, node: Node) -> np.ndarray | None:
    dims = _dims_read_by(node)
    return np.array(dims, np.int64) if dims is not None and all(isinstance(dim, int) for dim in dims) else None


def _size(evaluator: Evaluator, node: Node) -> np.ndarray | None:
    elements = node.input(0).type.elements
    return None if elements is None else np.array(elements, np.int64)


def _fixed_part(evaluator: Evaluator, node: Node) -> np.ndarray | None:
    """A Gather or Slice that picks only fixed dimensions out of a partly free shape."""
    whole = node.input(0)
    if whole.constant or whole.producer is None or whole.producer.op != "Shape" or not whole.producer.has_input(0):
        return None
    dims = _dims_read_by(whole.producer)
    if dims is None:
        return None
    feeds = {whole.name: np.array([dim if isinstance(dim, int) else _FREE for dim in dims], np.int64)}
    for value in filter(None, node.inputs[1:]):
        content = evaluator.content(value) if value.constant else None
        if content is None:
            return None
        feeds[value.name] = content
    try:
        (picked,) = evaluator.kernels.run(node.proto, feeds)
    except RunError:
        return None
    return None if (picked == _FREE).any() else picked


RULES: dict[str, Callable[[Evaluator, Node], np.ndarray | None]] = {
    "Shape": _shape,
    "Size": _size,
    "Gather": _fixed_part,
    "Slice": _fixed_part,
}
