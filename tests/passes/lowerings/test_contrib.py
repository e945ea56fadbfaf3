"""The ops that onnxruntime saves, back in standard ones."""

import onnx
import onnxruntime as ort
import pytest

from models.cases import parse
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import ops
from tests.passes.lowerings.forbidding import signed, without
from tests.passes.rule_cases import OPSET_23
from tests.versions import needs

MICROSOFT = "com.microsoft"


def fused(inputs, rank, text, opset=17, more=""):
    shapes = {"kernel": (4, 3, 3, 3), "four": (4,), "matrix": (8, 4), "scale": (8,), "shift": (8,), "bias": (8,)}
    weights = {name: signed(*shape) + len(name) / 10 for name, shape in shapes.items() if name in text}
    graph = f"g ({inputs}) => (float[{','.join('?' * rank)}] y {more}) {{ {text.replace('ms.', MICROSOFT + '.')} }}"
    return parse(graph, opset, ir=10, domains=[MICROSOFT], **weights)


def standard(model):
    result = without(model, MICROSOFT, feeds={"x": 3 * signed(*_shape(model))})
    assert [entry.domain for entry in result.opset_import] == [""]
    return result


def _shape(model):
    return [dim.dim_value or 3 for dim in model.graph.input[0].type.tensor_type.shape.dim]


def test_chain_of_fused_ops():
    text = """rows = Constant<value = int64[3] {1, 8, 8}>()  c = ms.FusedConv<activation = "Relu">(x, kernel)
        r = Reshape(c, rows)  b = ms.BiasGelu(r, bias)
        y = ms.SkipLayerNormalization<epsilon = 0.00001>(b, r, scale, bias)"""

    assert {"Conv", "Relu", "Erf", "LayerNormalization"} <= set(ops(standard(fused("float[1,3,6,6] x", 3, text))))


@pytest.mark.parametrize(
    ("activation", "opset"),
    [
        ('"Tanh"', 17),
        ('"LeakyRelu", activation_params = [0.2]', 17),
        ('"HardSigmoid", activation_params = [0.3, 0.4]', 17),
        ('"Clip", activation_params = [-0.5, 1.0]', 17),
        ('"Clip", activation_params = [-0.5, 1.0]', 10),
    ],
)
def test_fused_conv(activation, opset):
    text = f"y = ms.FusedConv<pads = [1,1,1,1], strides = [2,2], activation = {activation}>(x, kernel, four, z)"

    standard(fused("float[N,3,6,6] x, float[N,4,3,3] z", 4, text, opset))


@pytest.mark.parametrize(
    "activation",
    ['"Relu"', '"LeakyRelu", activation_alpha = 0.2', '"ScaledTanh", activation_alpha = 2.0, activation_beta = 0.3'],
)
def test_fused_gemm(activation):
    text = f"y = ms.FusedGemm<transA = 1, alpha = 0.5, beta = 2.0, activation = {activation}>(x, matrix, four)"

    standard(fused("float[8,N] x", 2, text))


@pytest.mark.parametrize(
    "settings", ["alpha = 0.25, transB = 1", "transA = 1", "transBatchA = 1", "transBatchB = 1, transB = 1, transA = 1"]
)
def test_fused_matmul(settings):
    standard(fused("float[3,3,3,3] x, float[3,3,3,3] z", 4, f"y = ms.FusedMatMul<{settings}>(x, z)"))


@pytest.mark.parametrize("opset", [12, 20])
@pytest.mark.parametrize(
    "call",
    ["Gelu(x)", "BiasGelu(x, bias)", "FastGelu(x)", "FastGelu(x, bias)", "QuickGelu(x)", "QuickGelu<alpha = 1.0>(x)"],
)
def test_gelus(call, opset):
    result = standard(fused("float[N,8] x", 2, f"y = ms.{call}", opset))

    assert ("Gelu" in ops(result)) == (opset == 20 and "Quick" not in call)


@pytest.mark.parametrize("opset", [12, 17, pytest.param(23, marks=OPSET_23)])
@pytest.mark.parametrize(
    "call", ["SkipLayerNormalization(x, z, scale, shift, bias)", "SkipSimplifiedLayerNormalization(x, z, scale, bias)"]
)
@needs(onnx="1.18", to="parse an omitted result")
def test_skip_norms_give_their_sum_too(call, opset):
    text = f'y, "", "", total = ms.{call}'

    standard(fused("float[N,2,8] x, float[N,2,8] z", 3, text, opset, ", float[N,2,8] total"))


@pytest.mark.parametrize(
    ("call", "opset"),
    [
        ("SimplifiedLayerNormalization<epsilon = 0.1>(x, scale)", 17),
        pytest.param("SimplifiedLayerNormalization(x, scale)", 23, marks=OPSET_23),
        ("LayerNormalization<axis = 2>(x, scale, shift)", 13),
    ],
)
def test_norms_that_onnxruntime_puts_in_the_standard_domain(call, opset):
    standard(fused("float[N,2,8] x", 3, f"y = {call}", opset))


def test_statistics_of_a_skip_norm_are_refused():
    model = fused("float[N,2,8] x", 3, "y, mean = ms.SkipLayerNormalization(x, x, scale)", more=", float[N,2,1] mean")

    with pytest.raises(GuardError, match="SkipLayerNormalization"):
        simplify_safe(model, without=[MICROSOFT])


def test_file_that_onnxruntime_saved(tmp_path):
    text = """g (float[N,8] x) => (float[N,4] y) <float two = {2}, float small = {1e-5}> {
        mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  squares = Pow(centred, two)
        variance = ReduceMean<axes = [-1]>(squares)  safe = Add(variance, small)  root = Sqrt(safe)
        normal = Div(centred, root)  scaled = Mul(normal, scale)  shifted = Add(scaled, shift)
        product = Gemm(shifted, matrix, bias)  y = Relu(product) }"""
    model = parse(text, 13, scale=signed(8) + 1, shift=signed(8), matrix=signed(8, 4), bias=signed(4))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")

    assert ops(saved) == ["LayerNormalization", "FusedGemm"]
    assert ops(standard(saved))[-2:] == ["Gemm", "Relu"]
