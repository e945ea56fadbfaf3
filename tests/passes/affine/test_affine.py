"""The rules that fold scales, shifts and layers into weights."""

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.passes.affine import fold_into_weights
from tests.helpers import guard, ops, stored
from tests.passes.rule_cases import rewritten

IMAGE, ROWS, TEXT = "float[n, 4, 6, 6] x", "float[n, 4] x", "float[n, t, 4] x"
NORM = "BatchNormalization(a, gain, offset, mean, variance)"
HEADS = "q = MatMul(x, w)  b = Add(q, c)  r = Reshape(b, heads)  h = Transpose <perm = [0, 2, 1, 3]> (r)"
SHAPES = {
    "kernel": (6, 4, 3, 3),
    "grouped": (4, 3, 2, 2),
    "mixing": (2, 6, 1, 1),
    "w": (4, 6),
    "v": (6, 2),
    "wt": (6, 4),
    "vt": (2, 6),
    "c": (6,),
    "d": (2,),
    "column": (6, 1),
    "plane": (6, 1, 1),
    "offset": (6,),
    "mean": (6,),
}
CONSTANTS = {name: random(*shape, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())} | {
    "gain": np.linspace(-1, 2, 6, dtype=np.float32),
    "variance": np.linspace(0.5, 2, 6, dtype=np.float32),
    "half": np.float32(0.5),
    "third": np.float32(1 / 3),
    "heads": np.int64([0, 0, 2, 3]),
}


def case(inputs, nodes, expected=None, opset=17, **constants):
    """With no expected ops, it is a near miss. `z` is a second output."""
    outputs = "float[] y" + ", float[] z" * (" z = " in nodes)
    return parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset, **CONSTANTS | constants), expected


CASES = {
    "arithmetic after a convolution": case(
        IMAGE, "a = Conv(x, kernel, c)  b = Mul(plane, a)  e = Sub(third, b)  f = Div(e, plane)  y = Neg(f)", "Conv"
    ),
    "a shift after a convolution with no bias": case(IMAGE, "a = Conv(x, kernel)  y = Sub(a, plane)", "Conv"),
    "a scale along the width": case("float[n, 4, 8, 8] x", "a = Conv(x, kernel)  y = Mul(a, c)"),
    "a scale that adds an axis": case(IMAGE, "a = Conv(x, kernel)  y = Mul(a, s)", s=random(1, 1, 6, 1, 1)),
    "a scale that spreads one channel": case(IMAGE, "a = Conv(x, k)  y = Mul(a, plane)", k=random(1, 4, 1, 1)),
    "a division by the result": case(IMAGE, "a = Conv(x, kernel)  y = Div(third, a)"),
    "a division by zero": case(IMAGE, "a = Conv(x, kernel)  y = Div(a, s)", s=np.float32(0)),
    "a result with a second reader": case(IMAGE, "a = Conv(x, kernel)  y = Mul(a, plane)  z = Relu(a)"),
    "a norm after a grouped deconvolution": case(
        IMAGE, f"a = ConvTranspose <group = 2> (x, grouped)  y = {NORM}", "ConvTranspose"
    ),
    "a norm after a Gemm": case(ROWS, f"a = Gemm <transB = 1, alpha = 2.0, beta = 3.0> (x, wt, c)  y = {NORM}", "Gemm"),
    "a norm after a MatMul": case(ROWS, f"a = MatMul(x, w)  y = {NORM}", "MatMul Add"),
    "a norm over the rows of a MatMul": case("float[n, 6, 4] x", f"a = MatMul(x, w)  y = {NORM}"),
    "a Gemm whose bias varies by row": case("float[6, 4] x", "a = Gemm(x, w, column)  y = Mul(a, c)"),
    "a scale after a biased MatMul": case(TEXT, "a = MatMul(x, w)  b = Add(c, a)  y = Mul(b, gain)", "MatMul Add"),
    "a weight on the left": case("float[n, 4, t] x", "a = MatMul(wt, x)  y = Mul(a, column)", "MatMul"),
    "a bias after a MatMul": case(TEXT, "a = MatMul(x, w)  y = Add(a, c)"),
    "a shift that rounds": case(ROWS, "a = Gemm(x, w)  b = Add(a, s)  y = Sub(b, s)", s=np.float32(3 * 2**22)),
    "arithmetic after a batch norm": case(
        "float[n, 6, t] x", f"a = Relu(x)  b = {NORM}  e = Mul(b, column)  y = Add(e, half)", "Relu BatchNormalization"
    ),
    "arithmetic after a layer norm": case(
        "float[n, 6] x", "a = LayerNormalization(x, gain)  b = Mul(a, c)  y = Add(b, mean)", "LayerNormalization"
    ),
    "a scale by channel after moves": case(
        IMAGE,
        "a = Conv(x, kernel)  b = Reshape(a, s)  e = Transpose <perm = [0, 2, 1]> (b)  y = Mul(e, c)",
        "Conv Reshape Transpose",
        s=np.int64([0, 6, 16]),
    ),
    "a scale by channel after a reshape that mixes them": case(
        IMAGE, "a = Conv(x, kernel)  b = Reshape(a, s)  y = Mul(b, c)", s=np.int64([0, 16, 6])
    ),
    "the scale of attention": case(
        f"{TEXT}, float[n, 2, 3, t] k",
        f"{HEADS}  s = MatMul(h, k)  y = Mul(s, third)",
        "MatMul Add Reshape Transpose MatMul",
    ),
    "a shift of attention's scores": case(
        f"{TEXT}, float[n, 2, 3, t] k", f"{HEADS}  s = MatMul(h, k)  y = Add(s, half)"
    ),
    "a scale of a square": case("float[6, 4] x", "a = MatMul(x, w)  b = MatMul(a, a)  y = Mul(b, third)"),
    "a scale and a shift before a convolution": case(
        IMAGE, "a = Div(x, third)  b = Sub(a, half)  y = Conv(b, kernel)", "Conv"
    ),
    "a shift before a Gemm": case(ROWS, "a = Add(x, half)  y = Gemm <alpha = 2.0> (a, w, c)", "Gemm"),
    "a shift before padding": case(IMAGE, "a = Sub(x, half)  y = Conv <pads = [1, 1, 1, 1]> (a, kernel)"),
    "a Gelu between layers": case(
        ROWS,
        """a = Gemm(x, w, c)  b = Div(a, root)  e = Erf(b)  f = Add(e, one)  h = Mul(a, f)  i = Mul(h, half)
            y = Gemm(i, v, d)""",
        root=np.float32(2**0.5),
        one=np.float32(1),
    ),
    "a quantized convolution": case(
        IMAGE,
        "q = QuantizeLinear(x, third)  a = DequantizeLinear(q, third)  b = Conv(a, kernel)  y = Mul(b, plane)",
    ),
    "two Gemms": case(
        ROWS, "a = Gemm <transB = 1, beta = 2.0> (x, wt, c)  y = Gemm <transB = 1, alpha = 3.0> (a, vt, d)", "Gemm"
    ),
    "two biased MatMuls": case(TEXT, "a = MatMul(x, w)  b = Add(a, c)  e = MatMul(b, v)  y = Add(e, d)", "MatMul Add"),
    "a MatMul, and a Gemm of its rows": case(
        "float[3, 5, 4] x",
        "a = MatMul(x, w)  b = Reshape(a, s)  y = Gemm(b, v)",
        "MatMul Reshape",
        s=np.int64([15, 6]),
    ),
    "a product of low rank": case("float[n, 6] x", "a = MatMul(x, v)  y = MatMul(a, vt)"),
    "a convolution and a pointwise one": case(IMAGE, "a = Conv(x, kernel, c)  y = Conv(a, mixing)", "Conv"),
    "a pointwise convolution with a stride": case(
        IMAGE, "a = Conv(x, kernel)  y = Conv <strides = [2, 2]> (a, mixing)"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    model, expected = CASES[name]

    assert ops(rewritten(fold_into_weights, model)) == (expected.split() if expected else ops(model))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a norm after a Gemm", {"skip_fuse_bn": True}),
        ("a norm after a Gemm", {"perform_optimization": False}),
        ("a norm after a Gemm", {"never_fold": ["Gemm"]}),
        ("the scale of attention", {"never_fold": ["Transpose"]}),
        ("the scale of attention", {"skipped_optimizers": ["fuse_mul_into_conv"]}),
        ("two Gemms", {"skipped_optimizers": ["merge_linear_layers"]}),
    ],
)
def test_options_that_keep_the_nodes(name, options):
    model, _ = CASES[name]

    assert ops(rewritten(fold_into_weights, model, **options)) == ops(model)


@pytest.mark.parametrize(
    ("dtype", "weight", "scale", "folds"),
    [
        ("float16", 1, 0.25, True),
        ("float16", 300, 300, False),
        ("float16", 1e-3, 1e-4, False),
        ("float", 300, 300, False),
        ("float", 1e5, 0.9, True),
    ],
)
def test_a_weight_stays_in_the_range_of_float16(dtype, weight, scale, folds):
    numbers = np.float16 if dtype == "float16" else np.float32
    model = parse(
        f"g ({dtype}[n, 2] x) => ({dtype}[n, 2] y) {{ a = MatMul(x, w)  y = Mul(a, s) }}",
        w=np.array([[weight, 0], [0, 1]], numbers),
        s=np.array(scale, numbers),
    )

    assert ops(rewritten(fold_into_weights, model)) == (["MatMul"] if folds else ["MatMul", "Mul"])


def test_a_shared_weight_is_copied_only_within_the_budget():
    weight, layers = random(64, 64, scale=0.1), range(6)
    nodes = "  ".join(f"p{k} = MatMul(x{k}, w)  m{k} = Mul(p{k}, s{k})  x{k + 1} = Tanh(m{k})" for k in layers)
    scales = {f"s{k}": np.float32(k + 2) for k in layers}
    model = parse(f"g (float[n, 64] x0) => (float[n, 64] x6) {{ {nodes} }}", w=weight, **scales)

    tight = guard(model, max_growth=int(2.5 * weight.nbytes))

    assert ops(tight.model).count("Mul") == 4
    assert tight.report.after.bytes <= tight.report.before.bytes + 2.5 * weight.nbytes
    assert ops(guard(model, tensor_size_threshold=weight.nbytes // 2).model).count("Mul") == 6
    assert "Mul" not in ops(guard(model).model)


def test_a_held_weight_is_not_stored():
    model, _ = case(ROWS, "big = Tile(w, repeats)  a = MatMul(x, big)  y = Mul(a, third)", repeats=np.int64([1, 512]))

    result = simplify_safe(model, tensor_size_threshold=1024).model

    assert "Tile" in ops(result)
    assert max(array.size for array in stored(result).values()) == CONSTANTS["w"].size
