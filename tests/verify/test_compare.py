"""--compare, and `compare`."""

import math
from pathlib import Path

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, compare, simplify_safe
from tests.helpers import saved


def network(middle="Tanh", batch="n", scale=1.0):
    return parse(
        f"""g (float[{batch}, 8] x) => (float[{batch}, 8] y) {{
            ["enter"] a = MatMul(x, w)  ["bend"] b = {middle}(a)  ["leave"] c = MatMul(b, v)  y = Sigmoid(c) }}""",
        w=random(8, 8, scale=scale),
        v=random(8, 8, seed=1),
    )


def test_spoilt_node_is_named_with_its_distance():
    x = np.ones((1, 8), np.float32)

    found = compare(network(), network("Relu"), input_data={"x": x})

    before = x @ random(8, 8)
    assert (found.ok, found.value, found.node) == (False, "b", "bend")
    assert found.distance == pytest.approx(np.abs(np.tanh(before) - np.maximum(before, 0)).max())


def test_result_is_the_same_as_its_input_though_its_sizes_are_fixed():
    found = compare(network(), simplify_safe(network(), dims={"n": 5}).model)

    assert (found.ok, found.value, found.node, found.distance) == (True, None, None, None)


def test_value_that_keeps_its_name_and_changes_its_layout_is_passed_over():
    def model(turn, last):
        return parse(
            f"""g (float[4, 4] x) => (float[4, 4] y) {{
                a = {turn}(x)  b = Relu(a)  c = {turn}(b)  ["last"] d = {last}(c)  y = Neg(d) }}"""
        )

    assert compare(model("Transpose", "Sin"), model("Identity", "Cos")).node == "last"


@pytest.mark.parametrize(
    ("other", "words", "status", "said"),
    [
        (network(), [], 0, "the same: the outputs match on 3 test inputs"),
        (network(), [5], 0, "on 5 test inputs"),
        (network("Relu"), [], 1, "the first value that differs is 'b', the result of node 'bend' [Relu]"),
        (network("Relu"), ["--check-atol", 2], 0, "the same"),
        (network(), ["out.onnx"], 2, "takes no OUTPUT"),
        (network(), [0], 2, "give 1 or more"),
        (parse("g (float[n, 8] z) => (float[n, 8] y) { y = Neg(z) }"), [], 2, "only the first has the input 'x'"),
        (parse("g (float[n, 9] x) => (float[n, 9] y) { y = Neg(x) }"), [], 2, "float32['n', 9] in the second"),
        (parse("g (float[n, 8] x) => (float[n, 8] b) { b = Neg(x) }"), [], 2, "--outputs"),
        (parse("g (float[n, 8] x) => (float[n, 8] b) { b = Neg(x) }"), ["--outputs", "b"], 1, "output 'b' differs"),
        (parse("g (float[n, 8] x) => (float[n, 8] y) { y = my.Op(x) }", domains=["my"]), [], 2, "cannot be compared"),
    ],
)
def test_command(cli, tmp_path, other, words, status, said):
    saved(network(), tmp_path / "a.onnx"), saved(other, tmp_path / "b.onnx")

    ran = cli("a.onnx", "--compare", "b.onnx", *words)

    assert (ran.status, len((ran.out + ran.err).splitlines())) == (status, 1)
    assert said in ran.out + ran.err
    assert sorted(path.name for path in Path().iterdir()) == ["a.onnx", "b.onnx"]


def test_models_that_cannot_be_compared_raise():
    noise = parse("g (float[64] x) => (float[64] y) { y = RandomNormalLike(x) }")

    with pytest.raises(GuardError, match="every output is random"):
        compare(noise, noise)


def test_float16_is_held_to_a_share_of_the_peak():
    half = simplify_safe(network(), fp16_quantize=True).model

    assert compare(network(), half).ok
    assert not compare(network(), half, check_atol=1e-7, check_rtol=0).ok


def test_float16_overflow_that_a_cpu_hides_is_found_also_where_the_inputs_are_float16():
    def model(kind, dtype):
        return parse(
            f"""g ({kind}[2, 8] x) => ({kind}[2, 8] y) {{
                a = Add(x, lift)  ["grow"] b = Mul(a, lift)  c = Div(b, lift)  y = Div(c, lift) }}""",
            lift=dtype(1000),
        )

    found = compare(model("float", np.float32), model("float16", np.float16))

    assert (found.ok, found.value, found.node, found.distance) == (False, "b", "grow", math.inf)


def test_failed_check_names_the_value_too():
    def spoil(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Relu")

    check = simplify_safe(network(), 1, custom_rewriter=spoil).report.check

    assert (check.verdict, check.value, check.node) == ("different", "b", "bend")
    assert "the first value that differs is 'b'" in check.detail


def formula(nodes, inputs="float[4] x", result="float[?] y", **constants):
    return parse(f"g ({inputs}) => ({result}) {{ {nodes} }}", **constants)


@pytest.mark.parametrize("shape", ["4", "n, 8", "1, 100"])
def test_some_inputs_are_negative(shape):
    one, other = (formula(f"y = {op}(x)", f"float[{shape}] x", f"float[{shape}] y") for op in ("Relu", "Abs"))

    assert not compare(one, other).ok


def test_model_that_takes_no_negative_input_gets_none():
    assert compare(formula("y = Sqrt(x)"), formula("a = Abs(x)  y = Sqrt(a)")).ok


@pytest.mark.parametrize("outlier", [-1e9, 7e4])
def test_one_large_element_hides_no_difference(outlier):
    mask = np.float32([0, 0, 0, outlier])
    one, other = (formula(f"a = {op}(x)  y = Add(a, mask)", mask=mask) for op in ("Sigmoid", "Tanh"))

    assert not compare(one, other).ok


def test_output_is_not_cut_down_to_the_other_type():
    whole, fraction = formula("s = Sigmoid(x)  y = Cast <to = 7> (s)", result="int64[4] y"), formula("y = Sigmoid(x)")

    assert not compare(whole, fraction).ok
    assert compare(whole, formula("s = Sigmoid(x)  y = Floor(s)")).ok


def test_nan_among_small_differences_is_named():
    one, other = (formula("y = Mul(x, k)", k=np.float32(k)) for k in ([1, 1, 1, 1], [np.nan, 1, 1, 1.01]))

    assert "NaN on one side only, in 1 of 4" in compare(one, other).detail


def test_outputs_that_are_all_nan_are_not_called_the_same():
    model = formula("a = Sub(x, k)  y = Sqrt(a)", k=np.float32(100))

    with pytest.raises(GuardError, match="all NaN or empty"):
        compare(model, model)


def test_each_mix_of_two_flags_is_tried():
    def branching(op):
        return formula(
            f"""e = Not(d)  k = And(c, e)  y = If(k) <then_branch = a () => (float[4] u) {{ u = {op}(x) }},
                else_branch = b () => (float[4] v) {{ v = Neg(x) }}>""",
            "float[4] x, bool c, bool d",
        )

    assert not compare(branching("Tanh"), branching("Exp"), check_n=1).ok
