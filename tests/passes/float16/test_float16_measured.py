"""What --fp16-quantize finds by running the model, and what its fixed rules see where samples do not."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.passes.float16.search import fewest_needed
from tests.helpers import run, saved, stored
from tests.passes.rule_cases import floats


def on_a_device(model, feeds):
    """ONNX's own evaluator rounds each float16 value. onnxruntime does not."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)[0]


def share(model, result, feeds):
    expected = run(model, feeds)[0]
    return np.abs(on_a_device(result.model, feeds) - expected).max() / (np.abs(expected).max() or 1)


def kept(result, reason):
    return [entry.node for entry in result.report.float16.kept if entry.reason == reason]


def test_activation_near_the_end_of_the_range_stays_float32():
    model = parse(
        """g (float[4, 8] x) => (float[4, 8] y) {
            p = MatMul(x, w)  r = Relu(p)  ["hot"] q = MatMul(r, w)  ["norm"] y = LayerNormalization(q, gain) }""",
        w=random(8, 8, scale=200),
        gain=random(8),
    )

    measured, unmeasured = (simplify_safe(model, fp16_quantize=True, check_rewrites=each) for each in (True, False))

    assert (measured.ok, kept(measured, "range")) == (True, ["hot", "norm"])
    assert share(model, measured, {"x": random(4, 8)}) < 0.02
    assert unmeasured.report.float16.errors == ()
    assert not np.isfinite(on_a_device(unmeasured.model, {"x": random(4, 8)})).all()


@pytest.mark.parametrize(
    "body",
    [
        """c = Cast <to = 9> (turns)  y = If(c) <then_branch = a () => (float[4, 8] u) { BODY  u = Identity(t) },
            else_branch = b () => (float[4, 8] v) { v = Abs(x) }>""",
        """y = Loop(turns, "", x) <body = b (int64 i, bool go, float[4, 8] old) => (bool on, float[4, 8] new) {
            on = Identity(go)  BODY  new = Add(t, old) }>""",
    ],
)
def test_values_in_bodies_are_measured(body):
    inner = 'p = MatMul(x, w)  r = Relu(p)  ["hot"] q = MatMul(r, w)  t = Softsign(q)'
    model = parse(
        f"g (float[4, 8] x, int64 turns) => (float[4, 8] y) {{ {body.replace('BODY', inner)} }}",
        w=random(8, 8, scale=200),
    )

    assert "hot" in kept(simplify_safe(model, fp16_quantize=True), "range")


@pytest.mark.parametrize("row", [0, 999])
def test_special_token_is_found_in_a_large_table(row):
    table = random(1000, 8)
    table[row] *= 3000
    model = parse(
        """g (int64[1, 4] ids) => (float[1, 4, 8] y) {
            e = Gather(table, ids)  ["hot"] q = MatMul(e, w)  y = LayerNormalization(q, gain) }""",
        table=table,
        w=random(8, 8, scale=30),
        gain=random(8),
    )

    assert "hot" in kept(simplify_safe(model, fp16_quantize=True), "range")


def test_data_of_the_user_is_what_is_measured():
    model = parse('g (float[4] x) => (float[4] y) { ["grow"] a = Mul(x, k)  y = Softsign(a) }', **floats(k=100))

    assert kept(simplify_safe(model, fp16_quantize=True), "range") == []
    assert "grow" in kept(simplify_safe(model, fp16_quantize=True, input_data={"x": [900.0] * 4}), "range")


def test_few_nodes_stay_float32_to_bring_the_error_down():
    bends = "  ".join(f"t{k + 1} = Softsign(t{k})" for k in range(3))
    model = parse(
        f"""g (float[64] t0) => (float[64] y) {{ {bends}
            ["up"] a = Add(t3, far)  ["bend"] b = Relu(a)  ["down"] c = Sub(b, far)  d = Tanh(c)  y = Neg(d) }}""",
        **floats(far=1000),
    )

    result = simplify_safe(model, fp16_quantize=True)

    assert (result.ok, kept(result, "error")) == (True, ["up", "bend", "down"])
    assert share(model, result, {"t0": random(64)}) < 0.02


def test_search_is_bounded_and_finds_scattered_nodes():
    trials = []

    def suffices(needed):
        return lambda chosen: trials.append(chosen) or needed <= chosen

    assert fewest_needed(range(1000), suffices({7, 500, 501})) == {7, 500, 501}
    trials.clear()
    assert fewest_needed(range(1000), suffices(set(range(0, 1000, 9)))) >= set(range(0, 1000, 9))
    assert len(trials) <= 65


def test_error_that_the_weights_cause_fails_and_the_model_is_written(cli, tmp_path):
    model = parse(
        "g (float[4, 64] x) => (float[4, 64] y) { a = MatMul(x, w)  y = Sin(a) }", w=random(64, 64, scale=100)
    )

    ran = cli(saved(model, tmp_path / "in.onnx"), "out.onnx", "--fp16-quantize", "--report", "r.json")

    assert (ran.status, Path("out.onnx").exists()) == (1, True)
    assert "output 'y' is off by" in ran.err
    assert json.loads(Path("r.json").read_text())["float16"]["errors"][0]["error"] > 0.02
    result = simplify_safe(model, fp16_quantize=True)
    assert (result.ok, stored(result.model)["w"].dtype) == (False, np.float16)


def test_model_that_cannot_run_is_converted_with_a_warning():
    model = parse(
        "g (float[4, 8] x) => (float[4, 8] y) { a = MatMul(x, w)  y = my.Op(a) }", domains=["my"], w=random(8, 8)
    )

    result = simplify_safe(model, fp16_quantize=True)

    assert (result.ok, stored(result.model)["w"].dtype) == (True, np.float16)
    assert ["nothing was measured" in each and "--custom-lib" in each for each in result.report.warnings] == [True]


@pytest.mark.parametrize(("word", "node"), [("Tanh", "bend"), ("bend", "bend"), ("MatMul", "add"), ("mix", "add")])
def test_user_keeps_an_op_or_a_node_even_if_it_was_fused(word, node):
    model = parse(
        """g (float[n, 8] x) => (float[n, 8] y) {
            ["mix"] a = MatMul(x, w)  ["add"] b = Add(a, bias)  ["bend"] c = Tanh(b)  y = Neg(c) }""",
        w=random(8, 8),
        bias=random(8),
    )

    result = simplify_safe(model, fp16_quantize=True, keep_float32=word)

    assert (kept(result, "asked"), result.report.warnings) == ([node], ())


def test_name_to_keep_is_checked(cli, bloating):
    assert "matches no op or node" in cli(bloating, "out.onnx", "--fp16-quantize", "--keep-float32", "Subb").err
    assert "named by --keep-float32" in cli(bloating, "out.onnx", "--fp16-quantize", "--keep-float32", "Sub").out
    with pytest.raises(GuardError, match="no effect without fp16_quantize"):
        simplify_safe(bloating, keep_float32="Sub")


ZEROS = np.zeros((2, 16), np.float32)


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("a = MatMul(x, sums)  b = Add(a, tiny)  y = Log(b)", ZEROS),
        ("p = Mul(x, x)  a = MatMul(p, sums)  y = Log(a)", ZEROS + 100),
        ("s = Shape(x)  e = ConstantOfShape <value = float[1] {1e-10}> (s)  a = Max(x, e)  y = Log(a)", ZEROS),
        ("a = Add(x, one_tiny)  y = Log(a)", ZEROS),
        ("p = Softmax(x)  y = Log(p)", np.eye(2, 16, dtype=np.float32) * 20),
        ("p = Sigmoid(x)  q = Sub(one, p)  a = Add(q, tiny)  y = Log(a)", ZEROS + 11),
        ("a = Sub(x, pressure)  y = Tanh(a)", ZEROS + 1013.6),
        ("a = Add(x, tiny)  r = Relu(x)  b = Add(a, r)  y = Div(x, b)", ZEROS),
        ("a = Mul(x, one_tiny)  r = Relu(a)  y = Div(r, one_tiny)", ZEROS + 1),
    ],
)
def test_fixed_rules_keep_a_value_from_its_pole(nodes, x):
    model = parse(
        f"g (float[2, 16] x) => (float[2, 16] y) {{ {nodes} }}",
        sums=np.ones((16, 16), np.float32),
        one_tiny=np.float32([1] * 15 + [1e-9]),
        **floats(tiny=1e-10, one=1, pressure=1013.25),
    )

    assert share(model, simplify_safe(model, fp16_quantize=True, check_rewrites=False), {"x": x}) < 0.002


@pytest.mark.parametrize("ids", ["c = Cast <to = 1> (id)", "c = Gather(labels, id)"])
def test_ids_stay_whole_through_a_concat(ids):
    model = parse(
        f"""g (float[2, 1] x, int64[2, 1] id) => (float[2, 2] y) {{
            {ids}  t = Tanh(x)  d = Concat <axis = 1> (t, c)  y = Gather(d, rows) }}""",
        labels=np.arange(5000, dtype=np.float32),
        rows=[1, 0],
    )
    result = simplify_safe(model, fp16_quantize=True, check_rewrites=False)

    assert on_a_device(result.model, {"x": random(2, 1), "id": np.int64([[3095], [4097]])})[:, 1].tolist() == [
        4097,
        3095,
    ]


def test_branch_that_no_input_takes_stays_float32():
    model = parse(
        """g (float[4, 8] x, int64 k) => (float[4, 8] y) { c = Equal(k, rare)
            y = If(c) <then_branch = a () => (float[4, 8] u) { ["unseen"] p = MatMul(x, w)  u = Softsign(p) },
                else_branch = b () => (float[4, 8] v) { ["seen"] q = MatMul(x, w)  v = Tanh(q) }> }""",
        w=random(8, 8),
        rare=np.int64(777),
    )

    stay = kept(simplify_safe(model, fp16_quantize=True), "not-run")

    assert "unseen" in stay
    assert "seen" not in stay


def test_dropout_that_trains_draws_alike_in_both_runs():
    model = parse(
        "g (float[4, 64] x) => (float[4, 64] y) { a = Tanh(x)  y = Dropout(a, ratio, trains) }",
        ratio=np.float32(0.5),
        trains=np.bool_(True),
    )

    assert simplify_safe(model, fp16_quantize=True).ok
