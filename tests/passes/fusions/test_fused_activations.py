"""HardSigmoid, HardSwish and Gelu, from the forms that exporters write."""

import numpy as np
import pytest

from models.cases import parse
from onnxsim_guard.passes.fusions import fuse_standard_ops
from tests.helpers import ops
from tests.passes.rule_cases import floats, rewritten

NUMBERS = {"zero": 0, "one": 1, "three": 3, "five": 5, "six": 6, "sixth": 1 / 6, "fifth": 0.2, "half": 0.5}
NUMBERS |= {"deep_three": [[[3]]], "threes": [3, 3, 3, 4]}
NUMBERS |= {"two": 2, "root": 2**0.5, "by_root": 0.5**0.5, "outer": (2 / np.pi) ** 0.5, "inner": 0.044715}
INPUT = [[-7, -3, -1, 0], [0.5, 2.9, 9, np.nan]]
RELU6 = "shifted = Add(x, three)  clipped = Clip(shifted, zero, six)"


def fused(nodes, opset=17, dtype=np.float32, **options):
    kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    model = parse(f"g ({kind}[n, 4] x) => ({kind}[] y) {{ {nodes} }}", opset, 9, **floats(dtype, **NUMBERS))
    return ops(rewritten(fuse_standard_ops, model, {"x": np.array(INPUT, dtype)}, **options))


@pytest.mark.parametrize(
    "nodes",
    [
        f"{RELU6}  y = Div(clipped, six)",
        f"{RELU6}  y = Mul(sixth, clipped)",
        "a = Add(three, x)  b = Relu(a)  c = Min(b, six)  y = Div(c, six)",
        "a = Mul(x, fifth)  b = Add(a, half)  y = Clip(b, zero, one)",
        "a = Mul(x, fifth)  b = Add(a, half)  c = Min(b, one)  y = Max(c, zero)",
        "a = Add(x, three)  b = Div(a, six)  y = Clip(b, zero, one)",
    ],
)
def test_hard_sigmoid(nodes):
    assert fused(nodes) == ["HardSigmoid"]


@pytest.mark.parametrize(
    "nodes",
    [
        f"{RELU6}  gate = Div(clipped, six)  y = Mul(x, gate)",
        f"{RELU6}  product = Mul(x, clipped)  y = Div(product, six)",
        f"{RELU6}  part = Mul(x, sixth)  y = Mul(clipped, part)",
    ],
)
def test_hard_swish_where_the_opset_has_it(nodes):
    assert fused(nodes, 14) == ["HardSwish"]
    assert fused(nodes, 13) == ["HardSigmoid", "Mul"]


def test_clip_with_attributes():
    assert fused("a = Add(x, three)  b = Clip<min = 0.0, max = 6.0>(a)  y = Div(b, six)", 10) == ["HardSigmoid"]


@pytest.mark.parametrize(
    "nodes",
    [
        f"{RELU6}  y = Div(clipped, five)",
        f"{RELU6}  product = Mul(x, clipped)  y = Div(product, five)",
        f"{RELU6}  gate = Div(clipped, six)  y = Add(gate, clipped)",
        "a = Add(x, three)  b = Clip(a, one, six)  y = Div(b, six)",
        "a = Mul(x, fifth)  b = Add(a, half)  y = Clip(b, zero, six)",
        "a = Mul(x, threes)  b = Add(a, half)  y = Clip(b, zero, one)",
        "a = Mul(x, fifth)  b = Add(a, deep_three)  y = Clip(b, zero, one)",
        "gate = HardSigmoid(x)  y = Mul(x, gate)",
    ],
)
def test_near_miss_of_a_hard_activation_stays(nodes):
    assert len(fused(nodes)) == nodes.count(" = ")


def test_float64_stays_since_onnxruntime_lacks_the_kernel():
    assert fused(f"{RELU6}  y = Div(clipped, six)", dtype=np.float64) == ["Add", "Clip", "Div"]


ERF = "a = Div(x, root)  curve = Erf(a)"
TANH = "a = Pow(x, three)  b = Mul(a, inner)  c = Add(x, b)  d = Mul(outer, c)  curve = Tanh(d)"
HALF_FIRST = "whole = Add(curve, one)  part = Mul(half, x)  y = Mul(part, whole)"


@pytest.mark.parametrize(
    "nodes",
    [
        f"{ERF}  {HALF_FIRST}",
        f"{ERF}  whole = Add(curve, one)  part = Mul(half, whole)  y = Mul(x, part)",
        "a = Mul(x, by_root)  curve = Erf(a)  whole = Add(one, curve)  part = Mul(x, whole)  y = Mul(part, half)",
        f"{TANH}  {HALF_FIRST}",
        f"""a = Mul(x, outer)  b = Mul(inner, x)  c = Mul(b, x)  d = Add(one, c)  e = Mul(a, d)  curve = Tanh(e)
            {HALF_FIRST}""",
    ],
)
def test_gelu(nodes):
    assert fused(nodes, 20) == ["Gelu"]


@pytest.mark.parametrize(
    ("nodes", "opset", "options"),
    [
        (ERF.replace("root", "two"), 20, {}),
        (TANH.replace("inner", "fifth"), 20, {}),
        (TANH.replace("three", "two"), 20, {}),
        (ERF, 19, {}),
        (ERF, 20, {"target": "tract"}),
        (ERF, 20, {"skipped_optimizers": ["fuse_gelu"]}),
    ],
)
def test_gelu_stays_apart_on_a_near_miss_or_where_it_is_not_wanted(nodes, opset, options):
    assert "Gelu" not in fused(f"{nodes}  {HALF_FIRST}", opset, **options)
