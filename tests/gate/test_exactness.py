"""What was exact stays exact where a step can see it, and no rewrite loses digits on flat or shifted inputs."""

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from tests.helpers import all_ops, ops, run
from tests.passes.rule_cases import floats

IMAGE = "float[n, 1, h, w] x"
LEVELS = np.arange(256, dtype=np.float32).reshape(-1, 1, 1, 1) * np.ones((5, 5), np.float32)


def blur(rest, result="float[?, ?, ?, ?] y"):
    return parse(
        f"g ({IMAGE}) => ({result}) {{ sums = Conv(x, box)  mean = Div(sums, area)  {rest} }}",
        box=np.ones((1, 1, 5, 5), np.float32),
        **floats(area=25, one=1, half=0.5, far=1.5 * 2**15),
    )


def simplified(model, feeds, **options):
    """It must give the same bits."""
    result = simplify_safe(model, **options).model
    assert np.array_equal(run(result, feeds)[0], run(model, feeds)[0], equal_nan=True)
    return result


@pytest.mark.parametrize(
    ("rest", "kind"),
    [
        ("y = GreaterOrEqual(mean, one)", "bool"),
        ("y = Cast <to = 2> (mean)", "uint8"),
        ("y = Floor(mean)", "float"),
        ("a = Relu(mean)  b = Transpose(a)  y = Ceil(b)", "float"),
        ("a = Sub(mean, half)  y = Round(a)", "float"),
        ("a = Sub(mean, one)  y = Sign(a)", "float"),
        ("a = Sub(mean, one)  y = Sqrt(a)", "float"),
        ("a = Sub(mean, one)  y = Log(a)", "float"),
        ("a = Sub(mean, one)  y = Pow(a, half)", "float"),
        ("a = Sub(mean, one)  y = Div(one, a)", "float"),
        ("a = Add(mean, far)  y = Sub(a, far)", "float"),
    ],
)
def test_box_filter_before_a_step_keeps_its_division(rest, kind):
    assert "Div" in ops(simplified(blur(rest, f"{kind}[?, ?, ?, ?] y"), {"x": LEVELS}))


def test_box_filter_that_no_step_sees_is_merged():
    assert ops(simplify_safe(blur("y = Tanh(mean)")).model) == ["Conv", "Tanh"]


def test_scale_that_loses_nothing_is_merged_before_a_step():
    model = blur("y = Floor(mean)")
    model.graph.node[1].input[1] = "half"

    assert ops(simplified(model, {"x": LEVELS})) == ["Conv", "Floor"]


def test_step_in_a_body_sees_the_outer_graph():
    branch = "b () => (float[?, ?, ?, ?] {0}) {{ {0} = {1}(mean) }}"
    model = blur(
        f"""top = ReduceMax <keepdims = 0> (x)  lit = Cast <to = 9> (top)
        y = If <then_branch = {branch.format("p", "Floor")}, else_branch = {branch.format("q", "Neg")}> (lit)"""
    )

    assert all_ops(simplified(model, {"x": LEVELS}, include_subgraph=True))["Div"] == 1


def test_step_in_a_function_sees_its_caller():
    model = parse(
        f"""g ({IMAGE}) => (float[?, ?, ?, ?] y) {{ sums = Conv(x, box)  mean = Div(sums, area)  y = local.Down(mean) }}
        <domain: "local", opset_import: ["": 17]> Down (p) => (q) {{ q = Floor(p) }}""",
        domains=["local"],
        box=np.ones((1, 1, 5, 5), np.float32),
        **floats(area=25),
    )

    assert "Div" in ops(simplified(model, {"x": LEVELS}))


def test_rounding_by_a_large_constant_is_not_folded_away():
    model = parse(
        "g (float[n, 4] x) => (float[n, 8] y) { a = Gemm(x, w)  b = Add(a, far)  y = Sub(b, far) }",
        w=random(4, 8),
        **floats(far=1.5 * 2**15),
    )

    assert "Sub" in ops(simplified(model, {"x": random(9, 4)}))


def test_buckets_keep_their_edges():
    model = parse(
        """g (float[n] x) => (int64[n] y) {
            a = Clip(x, low, top)  b = Div(a, top)  c = Mul(b, ten)  y = Cast <to = 7> (c) }""",
        **floats(low=0, top=100, ten=10),
    )

    assert run(simplify_safe(model).model, {"x": np.float32([10, 20, 30])})[0].tolist() == [1, 2, 3]


def test_deviation_of_a_flat_image_is_0():
    model = blur("q = Mul(x, x)  s = Conv(q, box)  m = Div(s, area)  e = Mul(mean, mean)  v = Sub(m, e)  y = Sqrt(v)")

    assert not run(simplify_safe(model).model, {"x": LEVELS})[0].any()


def test_trained_layer_at_its_shift_gives_0_to_a_root():
    model = parse(
        "g (float[n, 4] x) => (float[n, 16] y) { a = Sub(x, mean)  b = Gemm(a, w)  y = Sqrt(b) }",
        w=abs(random(4, 16)),
        **floats(mean=0.1),
    )

    assert not run(simplify_safe(model).model, {"x": np.full((1, 4), 0.1, np.float32)})[0].any()


@pytest.mark.parametrize(("start", "span"), [(1.7e9, 3600), (1.7e9, 1e7), (1e5, 7), (1, 1e-4)])
def test_ramp_far_from_0_keeps_its_digits(start, span):
    model = parse(
        "g (float[n] x) => (float[n] y) { a = Add(x, back)  b = Div(a, span)  y = Clip(b, low, high) }",
        **floats(back=-start, span=span, low=0, high=1),
    )

    simplified(model, {"x": np.float32(start + span * np.linspace(0, 1, 99))})


def test_differences_of_timestamps_keep_their_digits():
    model = parse(
        "g (float[1, 1, n] x) => (float[1, 1, ?] y) { gaps = Conv(x, later)  y = Div(gaps, hour) }",
        later=np.float32([[[-1, 1]]]),
        **floats(hour=3600),
    )

    simplified(model, {"x": np.float32([[1.7e9 + 128 * np.arange(9)]])})


def test_group_norm_of_a_flat_input_stays_a_number():
    model = parse(
        """g (float[1, 8, 16, 16] x) => (float[1, 8, 16, 16] y) {
            a = Reshape(x, groups)  b = InstanceNormalization(a, ones, zeros)  y = Reshape(b, back) }""",
        groups=[0, 2, -1],
        back=[1, 8, 16, 16],
        **floats(ones=[1, 1], zeros=[0, 0]),
    )

    simplified(model, {"x": np.full((1, 8, 16, 16), 3.0707, np.float32)}, target_opset_version=21)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("step", "kind"), [("s = Sigmoid(b)  y = Greater(s, half)", "bool"), ("y = ArgMax <axis = 1> (b)", "int64")]
)
def test_trained_layers_still_merge_before_a_step(step, kind, dtype):
    model = parse(
        f"""g ({np.dtype(dtype).name.removesuffix("32")}[n, 3, 8, 8] x) => ({kind}[n, ?, 6, 6] y) {{
            a = Conv(x, w)  b = BatchNormalization(a, gain, shift, mean, variance)  {step} }}""",
        w=random(4, 3, 3, 3, dtype=dtype),
        variance=1 + random(4, dtype=dtype) ** 2,
        **{name: random(4, seed=seed, dtype=dtype) for seed, name in enumerate(("gain", "shift", "mean"), 1)},
        **floats(dtype, half=0.5),
    )

    assert "BatchNormalization" not in ops(simplify_safe(model).model)


def test_trained_layer_hides_what_is_before_it_from_a_step():
    model = blur("a = Relu(mean)  b = Conv(a, w)  y = Floor(b)")
    model.graph.initializer.extend(parse("g () => () {}", w=random(8, 1, 1, 1)).graph.initializer)

    assert "Div" not in ops(simplify_safe(model).model)


def test_zero_keeps_its_sign_before_a_divisor():
    model = parse(
        "g (float[n, 2] x) => (float[n, 1] y) { a = MatMul(x, w)  b = Neg(a)  y = Reciprocal(b) }",
        w=np.float32([[1], [-1]]),
    )

    assert run(simplify_safe(model).model, {"x": np.float32([[3, 3]])})[0].item() == -np.inf


def test_declined_rewrite_whose_operand_is_renamed_later():
    model = blur("z = Conv(sums, thirds)  p = Mul(z, half)  q = Mul(p, area)  y = Floor(q)  raw = Identity(sums)")
    model.graph.output.extend(parse("g () => (float[?, ?, ?, ?] raw) {}").graph.output)
    model.graph.initializer.extend(parse("g () => () {}", thirds=np.float32([[[[1 / 3]]]])).graph.initializer)

    assert "Identity" not in ops(simplified(model, {"x": LEVELS}))


def test_bias_that_rounds_is_not_cancelled():
    model = parse(
        "g (float[n, 4] x) => (float[n, 4] y) { shifted = Gemm(x, eye, far)  y = Sub(shifted, far) }",
        eye=np.eye(4, dtype=np.float32),
        far=np.full(4, 1.5 * 2**23, np.float32),
    )

    assert ops(simplified(model, {"x": random(9, 4, scale=5)})) == ["Gemm", "Sub"]


@pytest.mark.parametrize("unit", [2**-9, 2**-16])
def test_fixed_point_weights_are_not_taken_for_trained(unit):
    model = parse(
        "g (float[n, 9] x) => (float[n, 1] y) { sums = MatMul(x, w)  mean = Div(sums, total)  y = Floor(mean) }",
        w=np.arange(1, 19, 2, dtype=np.float32).reshape(9, 1) * np.float32(unit),
        **floats(total=81 * unit),
    )

    assert "Div" in ops(simplified(model, {"x": LEVELS[:, 0, 0, :1] * np.ones(9, np.float32)}))


def test_weights_that_were_once_int8_count_as_trained():
    model = parse(
        """g (float[n, 16, 8, 8] x) => (int64[n, 1, 6, 6] y) {
            c = Conv(x, w)  d = BatchNormalization(c, s, s, s, v)  y = ArgMax <axis = 1> (d) }""",
        w=np.round(random(32, 16, 3, 3, scale=30)) * np.float32(0.0013),
        s=random(32),
        v=np.ones(32, np.float32),
    )

    assert ops(simplify_safe(model).model) == ["Conv", "ArgMax"]
