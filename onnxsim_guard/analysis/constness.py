"""Whether a node's result is constant, and what it is if it is small."""

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import PROBE_BYTES, Evaluator, Run, fingerprint, is_small, run_for
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.ir.types import Type


def propagate(node: Node, inference: Inference, evaluator: Evaluator) -> None:
    if _reads_a_shape(node) and (content := node.output.known_sizes) is not None:
        node.constant = node.from_shape = True
        _learn(node.output, content)
        return
    # A Constant node that is still here is sparse, and would grow if it were stored densely.
    if node.random or node.op == "Constant" or not node.outputs or not all(value.constant for value in node.reads):
        return
    node.constant = True
    for value in node.outputs:
        value.constant = True
        if value.type.dtype == TensorProto.STRING:
            value.longest_string = _longest_string(node)
            value.string_bytes = value.longest_string * (value.type.elements or 0)
    if node.output.name not in evaluator.unrunnable and inference.is_plain(node.proto, node.op):
        _compute(node, evaluator)
    peaks = [value.peak for value in node.reads if value.peak is not None]
    is_known_op = inference.is_standard(node.proto, node.op) or node.op in inference.functions
    if len(peaks) == len(node.reads) and node.is_sized and is_known_op:
        for value in node.outputs:
            value.peak = max([value.nbytes, *peaks]) if value.content is None else value.nbytes


def _reads_a_shape(node: Node) -> bool:
    """A Shape or Size, or a Gather or Slice of a Shape that is partly free."""
    if len(node.outputs) != 1 or not node.has_input(0):
        return False
    source = node.input(0)
    return node.op in ops.MEASURING or (
        node.op in ("Gather", "Slice") and not source.constant and bool(source.made_by("Shape"))
    )


def _compute(node: Node, evaluator: Evaluator) -> None:
    """Run the node if its result is small, or if only running it tells its size."""
    fetch = evaluator.content
    if node.is_sized:
        if not all(map(is_small, node.outputs)):
            return
    elif node.op in ops.SELECTING and sum(value.nbytes for value in node.reads) <= PROBE_BYTES // 16:
        fetch = evaluator.probe
    elif node.op in ops.SIZED_BY_VALUES or any(value.type.other for value in node.outputs):
        return
    run = run_for(node)
    feeds = {value.name: array for value in run.feeds if (array := fetch(value)) is not None}
    if len(feeds) == len(run.feeds):
        for value, result in zip(node.outputs, _results(run, feeds, evaluator), strict=False):
            _learn(value, result)


def _results(run: Run, feeds: dict[str, np.ndarray], evaluator: Evaluator) -> list[np.ndarray]:
    node, key = run.nodes[-1], None
    if len(run.nodes) == 1 and all(map(is_small, node.reads)):
        operands = (value and (value.type, fingerprint(feeds[value.name])) for value in node.inputs)
        key = ("results", node.signature, *operands)
    try:
        protos = [member.proto for member in run.nodes]
        results: list[np.ndarray] = evaluator.memo.get(key) or evaluator.kernels.run_together(protos, feeds)
    except RunError as error:
        evaluator.unrunnable[node.output.name] = str(error)
        return []
    if key and node.is_sized:
        evaluator.memo[key] = results
    return results


def _longest_string(node: Node) -> int:
    """Zero where the strings are made from numbers, and their type's guess stands."""
    lengths = [value.longest_string for value in node.inputs if value]
    return sum(lengths) if node.op == "StringConcat" else max(lengths, default=0)


def _learn(value: Value, content: np.ndarray) -> None:
    value.type, value.constant, value.symbolic = Type.of_array(content), True, None
    if is_small(value):
        value.content, value.peak = content, value.nbytes
