"""LayerNormalization, RMSNormalization and GroupNormalization, from the forms that exporters write."""

import pytest

from models.cases import parse, random
from onnxsim_guard.passes.fusions import fuse_standard_ops
from tests.helpers import guard, ops
from tests.passes.rule_cases import OPSET_23, floats, rewritten
from tests.versions import needs

CONSTANTS = floats(zero=0, one=1, two=2, three=3, epsilon=1e-5, minus_half=-0.5) | {
    "last": [-1],
    "middle": [1],
    "both": [1, 2],
    "gain": random(6),
    "shift": random(6, seed=1),
    "padded_gain": random(1, 1, 6),
    "row_gain": random(6, 1),
}
CENTRED = "mean = ReduceMean(x, last)  centred = Sub(x, mean)"
DEVIATION = """squares = Pow(centred, two)  variance = ReduceMean(squares, last)
    safe = Add(variance, epsilon)  deviation = Sqrt(safe)"""
NORMAL = f"{CENTRED}  {DEVIATION}  normal = Div(centred, deviation)"
PYTORCH = f"{NORMAL}  scaled = Mul(normal, gain)  y = Add(scaled, shift)"
TENSORFLOW = f"""{CENTRED}  {DEVIATION}  inverse = Reciprocal(deviation)  factor = Mul(inverse, gain)
    scaled = Mul(x, factor)  moved = Mul(mean, factor)  offset = Sub(shift, moved)  y = Add(scaled, offset)"""
KERAS = """mean = GlobalAveragePool(x)  centred = Sub(x, mean)  squares = Mul(centred, centred)
    spread = GlobalAveragePool(squares)  rest = GlobalAveragePool(centred)  excess = Mul(rest, rest)
    less = Sub(spread, excess)  variance = Max(less, zero)  safe = Add(variance, epsilon)  deviation = Sqrt(safe)
    inverse = Reciprocal(deviation)  factor = Mul(inverse, gain)  scaled = Mul(centred, factor)
    y = Add(scaled, shift)"""
RMS = f"{DEVIATION.replace('centred', 'x')}  inverse = Reciprocal(deviation)  normal = Mul(x, inverse)"


def model_of(nodes, opset):
    return parse(f"g (float[n, 6, 6] x) => (float[n, 6, 6] y) {{ {nodes} }}", opset, 10, **CONSTANTS)


def fused(nodes, opset=18, **options):
    return ops(rewritten(fuse_standard_ops, model_of(nodes, opset), **options))


@pytest.mark.parametrize(
    ("nodes", "after"),
    [
        (PYTORCH, []),
        (TENSORFLOW, []),
        (KERAS, []),
        (PYTORCH.replace("gain", "padded_gain"), []),
        (NORMAL.replace("normal", "y"), []),
        (NORMAL.replace("normal", "y").replace("last", "both"), []),
        (PYTORCH.replace("gain", "row_gain"), ["Mul", "Add"]),
    ],
)
@needs(onnxruntime="1.28", to="normalize a flat input without NaN")
def test_layer_normalization(nodes, after):
    assert fused(nodes) == ["LayerNormalization", *after]


@pytest.mark.parametrize(
    "nodes",
    [
        PYTORCH.replace("last", "middle"),
        PYTORCH.replace("ReduceMean(x, last)", "ReduceMean(x, both)"),
        PYTORCH.replace("two", "three"),
        PYTORCH.replace("epsilon", "gain"),
        TENSORFLOW.replace("gain", "row_gain"),
    ],
)
def test_near_miss_of_a_layer_normalization_stays(nodes):
    assert len(fused(nodes)) == nodes.count(" = ")


@OPSET_23
def test_tail_of_a_layer_normalization_is_not_taken_for_an_rms_normalization():
    assert ops(guard(model_of(PYTORCH, 18), target_opset_version=23).model) == ["LayerNormalization"]


@OPSET_23
@pytest.mark.parametrize(
    "nodes",
    [
        f"{RMS}  y = Mul(gain, normal)",
        RMS.replace("Reciprocal(deviation)", "Div(one, deviation)").replace("normal", "y"),
        RMS.replace("Reciprocal(deviation)", "Pow(safe, minus_half)").replace("normal", "y"),
    ],
)
def test_rms_normalization_unless_a_tool_lacks_it(nodes):
    assert fused(nodes, 23) == ["RMSNormalization"]
    assert "RMSNormalization" not in fused(nodes, 23, target="mnn") + fused(nodes, 22)
    assert "RMSNormalization" not in fused(nodes.replace("last", "middle"), 23)
