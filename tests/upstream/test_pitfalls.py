"""Valid models on which shape inference, saved shapes or an onnxsim pass would give a wrong result."""

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from tests.helpers import MIB, assert_same_outputs, blank_shapes, feeds_for, guard, ops, saved, spawn
from tests.platforms import limited
from tests.versions import needs

LOCAL = '<domain: "local", opset_import: ["": 17, "com.microsoft": 1]>'


def measuring(node, opset=17, **constants):
    return parse(f"g (float[1, 1, 10] x) => (int64[3] y) {{ r = {node}  y = Shape(r) }}", opset, **constants)


@pytest.mark.parametrize(
    "model",
    [
        measuring("Resize(x, , scales)", scales=np.float32([1, 1, 0.7])),
        pytest.param(
            measuring("Resize <axes = [-1]> (x, , scales)", 18, scales=np.float32([0.7])),
            marks=needs(onnxruntime="1.32", to="resize a negative axis"),
        ),
        measuring("Upsample(x, scales)", 9, scales=np.float32([1, 1, 1.3])),
        pytest.param(
            measuring("MaxPool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)"),
            marks=needs(onnxruntime="1.32", to="give this pool one size with its optimizer on and off"),
        ),
        measuring('MaxPool <kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER"> (x)'),
    ],
)
def test_size_that_inference_gets_wrong_is_not_folded(model):
    assert "Shape" in ops(guard(model).model)
    assert "Shape" in ops(guard(onnx.shape_inference.infer_shapes(model)).model)


@pytest.mark.parametrize(
    "model",
    [
        measuring("Resize(x, , scales)", scales=np.float32([1, 1, 0.5])),
        measuring("MaxPool <kernel_shape = [3], strides = [2], ceil_mode = 1> (x)"),
    ],
)
def test_size_that_inference_gets_right_is_folded(model):
    assert ops(guard(model).model) == []


@pytest.mark.parametrize(
    ("inputs", "stale", "node"),
    [
        ("float[n, 4] x", "float[1, 4]", "Relu(x)"),
        ("float[?, 4] x", "float[1, 4]", "Relu(x)"),
        ("float[n, 2, 2] x", "float[1, 4]", "Reshape(x, rows)"),
        ("float[6] x", "int64[1, 2]", "NonZero(x)"),
    ],
)
def test_stale_saved_shape_is_not_believed(inputs, stale, node):
    model = parse(f"g ({inputs}) => (int64[2] y) <{stale} r> {{ r = {node}  y = Shape(r) }}", rows=[-1, 4])

    assert_same_outputs(model, guard(model).model, **feeds_for(model, 5))


def test_squeeze_of_free_sizes_is_not_taken_for_a_scalar():
    model = parse("g (float[n, 1, 4] x) => (int64[?] y) { r = Squeeze(x)  y = Shape(r) }", opset=11)

    assert "Shape" in ops(guard(model).model)


def test_shape_saved_for_a_default_does_not_outlive_an_override():
    model = parse("g (float[6] x, int64[2] to) => (int64[2] y) { r = Reshape(x, to)  y = Shape(r) }", to=[2, 3])

    result = guard(onnx.shape_inference.infer_shapes(model), mutable_initializer=True).model

    assert_same_outputs(model, result, to=np.array([3, 2]))


def test_saved_shape_of_a_custom_op_is_used():
    text = "g (float[4] x) => (int64[1] y) <float[4] r> { r = com.microsoft.Gelu(x)  y = Shape(r) }"

    assert ops(guard(parse(text, domains=["com.microsoft"])).model) == []


@pytest.mark.parametrize("name", ["Identity", "Relu", "Transpose", "Dropout", "Shape"])
def test_function_named_like_a_standard_op_is_kept(name):
    model = parse(
        f"""g (float[2, 2] x) => (float[2, 2] y) {{ a = local.{name}(x)  b = local.{name}(a)  y = Neg(b) }}
        {LOCAL} {name} (p) => (q) {{ q = Exp(p) }}""",
        domains=["local"],
    )

    assert ops(guard(model).model) == [name, name, "Neg"]


def test_inlining_keeps_default_attributes_and_the_functions_opsets():
    model = parse(
        f"""g (float[4] x) => (float[4] y) {{ n = Neg(x)  y = local.F(n) }}
        {LOCAL} F <slope: float = 0.5> (p) => (q) {{
            leaky = LeakyRelu <alpha: float = @slope> (p)  q = com.microsoft.Gelu(leaky)
        }}""",
        ir=9,
        domains=["local"],
    )

    assert ops(guard(model, inline_functions=True).model) == ["Neg", "LeakyRelu", "Gelu"]


@pytest.mark.parametrize(("width", "settings", "fused"), [(1, "", True), (2, "", False), (1, ", ceil_mode = 1", False)])
def test_pad_moves_into_a_pool_only_where_the_result_is_the_same(width, settings, fused):
    model = parse(
        f"""g (float[1, 1, 5] x) => (float[1, 1, ?] y) {{
            padded = Pad(x, pads)  y = AveragePool <kernel_shape = [2], strides = [2] {settings}> (padded)
        }}""",
        pads=[0, 0, width, 0, 0, width],
    )

    assert ("Pad" not in ops(guard(model).model)) == fused


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_scales_whose_product_is_out_of_range_stay_apart(scale):
    model = parse("g (float[2] x) => (float[2] y) { a = Mul(x, k)  y = Mul(a, k) }", k=np.float32(scale))

    assert_same_outputs(model, guard(model).model, exact=True, x=np.float32([0, 1 / scale]))


@pytest.mark.parametrize(("ir", "options"), [(3, {}), (4, {"initializers_as_constants": False})])
def test_shape_folds_at_an_opset_whose_constants_are_all_floats(ir, options):
    text = "g (float[2, 3] x, float[6] z) => (float[2, 3] y) { s = Shape(x)  r = Reshape(z, s)  y = Add(r, x) }"

    assert ops(guard(parse(text, opset=8, ir=ir), **options).model) == ["Reshape", "Add"]


def test_long_vector_is_not_taken_for_a_shape(tmp_path):
    text = "g (float[1] x) => (float[?] y) { long = Tile(pair, repeats)  y = Add(long, x) }"
    path = saved(parse(text, pair=random(2), repeats=[50_000_000]), tmp_path / "in.onnx")

    ran = spawn(path, path, preexec_fn=limited("RLIMIT_DATA", 1024 * MIB))

    assert (ran.returncode, ran.stderr) == (0, "")
    assert blank_shapes(onnx.load(path)) == []
