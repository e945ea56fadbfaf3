"""Each rule, on random nodes with static and with symbolic sizes, against onnxruntime and ONNX's inference."""

import random

import numpy as np
import pytest
from onnx import defs, helper, numpy_helper, shape_inference

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.dispatch import DISPUTABLE_OPS, OPS, infer
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.tensors import Ratio, Tensor
from tests.symbolic.cases import GENERATORS, NEWEST_OPSET, Data, Draw, Sizes, unary
from tests.symbolic.helpers import EFFORT, false_facts, falsehoods
from tests.versions import lacking, skip_without

INTRICATE = {*DISPUTABLE_OPS, "Reshape", "Concat", "Conv", "Split", "Expand", "MatMul"}
# Older kernels give wrong shapes for empty tensors, and let through inputs that do not fit.
IS_LAX = bool(lacking(onnxruntime="1.32"))
WITHOUT_RULE = {
    "If Loop Scan SequenceMap": "the sweep enters their bodies",
    "ai.onnx.ml.ZipMap": "its result is not a tensor",
    """CausalConvWithState DequantizePacked GeGLU GroupedMatMul LinearAttention Pack SwiGLU
    Unpack""": "onnxruntime does not load their opset, so no rule could be tested",
}


def test_every_standard_op_has_a_rule_or_a_reason():
    standard = {f"{s.domain}.{s.name}".lstrip(".") for s in defs.get_all_schemas() if s.domain in ("", "ai.onnx.ml")}

    assert standard - OPS - {op for ops in WITHOUT_RULE for op in ops.split()} == set()


def opsets_of(op):
    history = [s for s in defs.get_all_schemas_with_history() if s.name == op and not s.domain and not s.deprecated]
    versions = sorted({max(schema.since_version, 7) for schema in history if schema.since_version <= NEWEST_OPSET})
    return [12, *versions] if op == "LayerNormalization" else versions or [17]


def misfit(draw, inputs):
    """Change one size, to find what onnxruntime lets through."""
    positions = [position for position, each in enumerate(inputs) if isinstance(each, Data) and each.shape]
    if positions:
        position = draw.pick(*positions)
        shape = list(inputs[position].shape)
        shape[draw.int(0, len(shape) - 1)] = draw.pick(0, 1, draw.size())
        inputs[position] = inputs[position]._replace(shape=tuple(shape))


def array_of(given):
    if isinstance(given, Data):
        return np.full(given.shape, given.fill, given.dtype)
    return given.array if isinstance(given, Sizes) else given


def disguised(draw, given, sizes, share):
    """The input as a rule would see it in a model with free dimensions."""

    def size(number):
        if draw.rng.random() >= share or abs(number) > 1000:
            return number
        offset = draw.pick(0, 0, 0, 1, -2)
        sign = -1 if number < offset else 1
        name = f"n{abs(number - offset)}_{draw.pick(0, 0, len(sizes))}"
        sizes[name] = abs(number - offset)
        return sign * ex.symbol(name) + offset

    def dimension(number):
        name = f"n{number}_{draw.pick(0, 0, len(sizes))}"
        sizes[name] = number
        return ex.symbol(name) if draw.rng.random() < share else number

    tensor = Tensor.of_array(array_of(given))
    if isinstance(given, Data):
        return Tensor(tensor.dtype, tuple(map(dimension, given.shape)))
    if not isinstance(given, Sizes) or not share or given.array.dtype == bool or not tensor.is_small:
        return tensor
    if tensor.elements is None:
        return Tensor(tensor.dtype, tensor.shape, ratios=tuple(Ratio(size(int(x * 4)), 4) for x in given.array.flat))
    return Tensor(tensor.dtype, tensor.shape, tuple(size(x) if draw.int(0, 15) else None for x in tensor.elements))


def model_of(node, opset, inputs, stored=()):
    outputs = list(map(helper.make_empty_tensor_value_info, node.output))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    imports.append(helper.make_opsetid("ai.onnx.ml", 5 if node.op_type == "TreeEnsemble" else 3))
    return helper.make_model(
        helper.make_graph([node], "g", inputs, outputs, stored), opset_imports=imports, ir_version=10
    )


def onnx_is_wrong(node, opset, tensors, arrays, outputs, sizes):
    inputs, stored = [], []
    for name, tensor in zip(node.input, tensors, strict=True):
        if name and (tensor.array is not None or all(isinstance(size, int) for size in tensor.elements or [None])):
            stored.append(numpy_helper.from_array(arrays[name], name))
        elif name:
            shape = [size if isinstance(size, int) else str(size) for size in tensor.shape]
            inputs.append(helper.make_tensor_value_info(name, tensor.dtype, shape))

    def is_wrong(kind, array):
        said = [dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) for dim in kind.shape.dim]
        return len(said) != array.ndim or any(size not in (None, n) for size, n in zip(said, array.shape, strict=True))

    inferred = shape_inference.infer_shapes(model_of(node, opset, inputs, stored)).graph.output
    pairs = [(value.type.tensor_type, array) for value, array in zip(inferred, outputs, strict=True)]
    return any(is_wrong(kind, array) for kind, array in pairs if kind.HasField("shape"))


def faults_of(runtime, op, opset, seed):
    """None if onnxruntime does not run the case."""
    draw = Draw(random.Random(f"{op} {seed}"), op, opset)
    inputs, attributes, count = GENERATORS[op](draw)
    is_misfit = not draw.int(0, 3)
    if is_misfit:
        misfit(draw, inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    names = ["" if given is None else f"x{position}" for position, given in enumerate(inputs)]
    domain, _, op_type = op.rpartition(".")
    node = helper.make_node(op_type, names, [f"y{index}" for index in range(count)], domain=domain, **attributes)
    arrays = {name: array_of(given) for name, given in zip(names, inputs, strict=True) if name}
    # No shape is declared, so that only the kernel decides.
    declared = [
        helper.make_tensor_value_info(name, Tensor.of_array(array).dtype, None) for name, array in arrays.items()
    ]
    (outputs,) = runtime.run(model_of(node, opset, declared), [arrays])
    if outputs is None or any(array is None for array in outputs):
        return None
    if IS_LAX and (is_misfit or not all(array.size for array in (*arrays.values(), *outputs))):
        return None
    faults = []
    for share in (0, 0.5, 1):
        facts, sizes = Facts(), {}
        tensors = [None if given is None else disguised(draw, given, sizes, share) for given in inputs]
        results = infer(node, op, opset, tensors, facts)
        found = []
        for tensor, array in zip(results or (), outputs, strict=False):
            found += falsehoods(tensor, array, sizes, facts)
        found += false_facts(facts, sizes)
        is_disputed = facts.is_disputed("y0")
        if is_disputed and op not in DISPUTABLE_OPS:
            found.append("disputed, and not listed as disputable")
        if not is_disputed and not is_misfit:
            if results is None and not share:
                found.append("no answer")
            if results and onnx_is_wrong(node, opset, tensors, arrays, outputs, sizes):
                found.append("ONNX's inference is wrong, and the node is not disputed")
        if found:
            given = [each and (each.shape, each.elements or each.ratios or each.array) for each in tensors]
            faults.append(f"{found} opset {opset} {attributes} {given} -> {[array.shape for array in outputs]} {sizes}")
    return faults


@pytest.mark.parametrize("op", GENERATORS)
def test_rule_agrees_with_onnxruntime(runtime, op):
    if op == "com.microsoft.FusedMatMul":
        skip_without(onnxruntime="1.32", to="refuse vectors of different lengths")
    opsets = opsets_of(op)
    count = EFFORT * (100 if op in INTRICATE else 4 if GENERATORS[op] is unary else 20)

    outcomes = [faults_of(runtime, op, opsets[-1 - seed % len(opsets)], seed) for seed in range(count)]

    ran = [faults for faults in outcomes if faults is not None]
    if not ran:
        skip_without(onnxruntime="1.32", to=f"run {op}")
    assert ran, "onnxruntime ran no case"
    faults = sorted((fault for faults in ran for fault in faults), key=len)
    assert not faults, "\n".join([f"{len(faults)} faults in {len(ran)} cases", *faults[:5]])
