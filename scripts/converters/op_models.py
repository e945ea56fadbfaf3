"""Making a model of a line of op_forms.py, with its inputs and the output that it must give."""

import re
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, shape_inference
from onnx.reference import ReferenceEvaluator

from models.cases import parse, random
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.schemas import first_opset
from onnxsim_guard.passes.opsets.versions import ir_version_of
from scripts.converters.convert import session_for

_USUAL_OPSET = 17
_IMAGE = 1, 8, 6, 10
_NUMBERS = np.random.default_rng(0)
# ncnn strips the first axis of each input, so that is 1. No two other sizes are equal, so that no mix-up goes unseen.
_INPUTS = {
    "a": random(*_IMAGE),
    "b": random(*_IMAGE, seed=1),
    "unit": _NUMBERS.uniform(0.1, 0.9, _IMAGE).astype(np.float32),
    "other_unit": _NUMBERS.uniform(0.1, 0.9, _IMAGE).astype(np.float32),
    "whole": _NUMBERS.integers(-2, 3, _IMAGE).astype(np.float32),
    "other_whole": _NUMBERS.integers(-2, 3, _IMAGE).astype(np.float32),
    "by_channel": _NUMBERS.uniform(0.5, 2, (1, 8, 1, 1)).astype(np.float32),
    "by_place": _NUMBERS.uniform(0.5, 2, (1, 1, 6, 10)).astype(np.float32),
    "row": _NUMBERS.uniform(0.2, 1, (1, 10)).astype(np.float32),
    "tokens": random(1, 12, 16),
    "vector": random(1, 16),
    "first_three": random(1, 3),
    "first_six": random(1, 6),
    "grid": random(1, 4, 5, 2, scale=0.7),
    "given": random(1, 12, 16, seed=1),
    "short_ids": np.array([[3, 15, 5, 0, 9, 5]], np.int32),
    "ids": np.array([[3, 15, 5, 0, 9, 5, 12, 1, 7, 3, 10, 14]], np.int64),
}
_COMPUTED = {
    "flags": "flags = Greater(a, {0.2})",
    "other_flags": "other_flags = Greater(b, {0.2})",
    "matrix": "matrix = Reshape(tokens, [12, 16])",
    "steps": "steps = Transpose <perm = [1, 0, 2]> (tokens)",
}
_STORED = {
    "stored_flags": random(1, 1, 6, 10) > 0,
    "stored_mask": np.tril(np.ones((6, 6), bool)),
    "plane": random(1, 1, 6, 10, seed=4),
    "yes": np.array(True),
    "table": _NUMBERS.integers(0, 16, (3, 5)),
    "places": _NUMBERS.integers(0, 10, _IMAGE),
    "pairs": np.array([[[0, 5], [0, 1], [0, 2]]], np.int64),
    "spots": np.array([[7, 2, 11]], np.int64),
    "boxes": np.array([[1, 1, 5, 4], [2, 0, 8, 5]], np.float32),
    "region": np.array([[0, 1, 1, 6, 4]], np.float32),
    "middle": np.uint8(128),
    "none": np.int8(0),
    "signed_kernel": _NUMBERS.integers(-99, 99, (4, 8, 1, 1)).astype(np.int8),
    "u1": np.uint8(1),
    "byte_kernel": _NUMBERS.integers(0, 255, (4, 8, 1, 1)).astype(np.uint8),
    "byte_matrix": _NUMBERS.integers(0, 255, (10, 4)).astype(np.uint8),
}
# An operand starts after a bracket or a comma, and an attribute's list after an equals sign.
_CONSTANT = re.compile(r"(?:(?<=\()|(?<=, ))(\[\[?[-\d, ]+\]\]?|\{[-\d., ]+\}|W\([\d, ]+\))")


class OpModel(NamedTuple):
    model: onnx.ModelProto
    # The place of the node that is on trial.
    place: int
    feed: dict
    expected: np.ndarray


def op_model(line):
    """Its result is float32, since tools differ in which types a model may give."""
    stated, body = re.fullmatch(r"(?:@(\d+) )?(.*)", line).groups()
    nodes = [node if re.match(r"!?[\w, ]+ = ", node) else f"y = {node}" for node in body.split("; ")]
    nodes = [*(text for name, text in _COMPUTED.items() if name in _words(body)), *nodes]
    place = next((place for place, node in enumerate(nodes) if node.startswith("!")), len(nodes) - 1)
    stored = {name: array for name, array in _STORED.items() if name in _words(body)}

    def store(match):
        stored[name := f"c{len(stored)}"] = _constant(match[0], seed=len(stored))
        return name

    text = _CONSTANT.sub(store, "\n".join(node.lstrip("!") for node in nodes))
    given = {name: array for name, array in _INPUTS.items() if name in _words(text)}
    layered = [name for name, array in given.items() if array.dtype == np.float32 and name != "given"]
    feed = {f"{name}_input" if name in layered else name: array for name, array in given.items()}
    model = parse(f"g () => (float y) {{ {text} }}", **stored)
    for name in layered:
        _add_idle_layer(model.graph, 0, f"{name}_input", name, given[name].shape)
    graph = model.graph
    opset = int(stated or max(_USUAL_OPSET, *(first_opset(node.op_type) for node in graph.node)))
    model.opset_import[0].version, model.ir_version = opset, ir_version_of(opset)
    graph.input.extend(_declared(name, array) for name, array in feed.items())
    graph.output[0].ClearField("type")
    expected = _result(model, feed)
    if expected.dtype != np.float32:
        graph.node.append(helper.make_node("Cast", ["y"], ["real"], to=TensorProto.FLOAT))
    result, expected = "y" if expected.dtype == np.float32 else "real", expected.astype(np.float32)
    if not layered and expected.shape[:1] == (1,) and expected.ndim > 1:
        _add_idle_layer(graph, len(graph.node), result, result := "layered", expected.shape)
    graph.output[0].CopyFrom(_declared(result, expected))
    for number, node in enumerate(graph.node):
        node.name = f"{node.op_type}_{number}"
    return OpModel(shape_inference.infer_shapes(model, data_prop=True), place + len(layered), feed, expected)


def _add_idle_layer(graph, place, source, result, shape):
    """It changes nothing. Tools choose layouts, and ncnn finds the batch axis, by the layers around a node."""
    spatial = [1] * (len(shape) - 2)
    graph.initializer.append(
        from_array(np.eye(shape[1], dtype=np.float32).reshape(shape[1], shape[1], *spatial), f"{result}_eye")
    )
    graph.initializer.append(from_array(np.zeros(shape[1], np.float32), f"{result}_zeros"))
    settings = {"kernel_shape": spatial, "strides": spatial} if spatial else {"transB": 1}
    operands = [source, f"{result}_eye", f"{result}_zeros"]
    graph.node.insert(place, helper.make_node("Conv" if spatial else "Gemm", operands, [result], **settings))


def _words(text):
    return set(re.findall(r"\w+(?!\w| =)", text))


def _constant(text, seed):
    """Double brackets hold a scalar, and so do braces around one number."""
    numbers = [float(number) for number in re.findall(r"-?[\d.]+", text)]
    if text.startswith("W"):
        return random(*map(int, numbers), seed=seed, scale=0.5)
    if text.startswith("{"):
        return np.array(numbers, np.float32).squeeze()
    return np.array(numbers[0] if text.startswith("[[") else numbers, np.int64)


def _declared(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _result(model, feed):
    try:
        return session_for(model.SerializeToString()).run(None, feed)[0]
    except Exception:  # onnxruntime lacks the newest ops.
        return np.asarray(ReferenceEvaluator(model).run(None, feed)[0])
