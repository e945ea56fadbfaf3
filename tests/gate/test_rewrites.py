"""Each rewrite is run before and after, and a wrong one is undone there alone."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from models.cases import parse, random
from onnxsim_guard import pipeline, simplify_safe
from onnxsim_guard.passes.engine.rules import Rule
from onnxsim_guard.upstream import simplifier
from tests.helpers import all_ops, assert_right_at_every_size, assert_same_outputs, guard, ops, saved
from tests.platforms import NEEDS_FORK, ON_WINDOWS, posix_only
from tests.versions import needs

if not ON_WINDOWS:
    from scripts import fuzz


def keep_then_drop(declared="[4, 4]", last="Sub(other, means)"):
    return parse(
        f"""g (float[4, 4, 5] x, float[4, 4] other) => (float{declared} y) {{
            rows = ReduceMean <axes = [1], keepdims = 1> (x)
            means = ReduceMean <axes = [2], keepdims = 0> (rows)
            y = {last}
        }}"""
    )


GOT_WRONG_BY_ONNXSIM = {
    "reductions_keep_then_drop": keep_then_drop(),
    "scale_that_adds_channels": parse(
        "g (float[N, 1, 5, 5] x) => (float[N, 4, 3, 3] y) { colour = Mul(x, tint)  y = Conv(colour, w) }",
        tint=random(1, 3, 1, 1),
        w=random(4, 3, 3, 3),
    ),
    "pad_with_axes_before_conv": parse(
        'g (float[N, 2, 6, 6] x) => (float[N, 3, H, W] y) { padded = Pad(x, pads, "", axes)  y = Conv(padded, w) }',
        18,
        pads=[0, 0, 2, 0, 0, 0, 2, 0],
        axes=[0, 1, 3, 2],
        w=random(3, 2, 3, 3),
    ),
    "counted_loop_that_breaks": parse(
        """g (float[N, 4] x) => (float[N, 4] y) <int64 trips = {5}, int64 one = {1}> {
            y = Loop <body = step (int64 i, bool on, float[N, 4] state) => (bool again, float[N, 4] next) {
                again = Less(i, one)  next = Add(state, state)
            }> (trips, "", x)
        }"""
    ),
    "two_wrong_outputs_of_one_node": parse(
        """g (float[N] x) => (float[N] y, float[N] z) <int64 trips = {4}, bool stop = {0}> {
            y, z = Loop <body = step (int64 i, bool on, float[N] a, float[N] b) => (bool go, float[N] c, float[N] d) {
                go = Identity(stop)  c = Add(a, x)  d = Sub(b, a)
            }> (trips, "", x, x)
        }"""
    ),
    "scan_body_returns_its_input": parse(
        """g (float[2] s, float[3, 2] xs) => (float[2] f, float[3, 2] ys) {
            f, ys = Scan(s, xs) <num_scan_inputs = 1, body = b (float[2] a, float[2] e) => (float[2] n, float[2] o)
            <int64 z = {0}> { n = Add(a, e)  q = SequenceConstruct(a, a)  t = SequenceAt(q, z)  o = Identity(t) }>
        }"""
    ),
}


@pytest.mark.parametrize("name", GOT_WRONG_BY_ONNXSIM)
def test_result_is_right_with_no_flag(name):
    model = GOT_WRONG_BY_ONNXSIM[name]

    result = guard(model)

    assert assert_right_at_every_size(model, result.model)
    assert not result.report.warnings


def test_loop_that_breaks_on_rare_data_is_not_unrolled():
    model = parse(
        """g (float x) => (float y) <int64 trips = {4}, float limit = {1000}> {
            y = Loop <body = step (int64 i, bool on, float state) => (bool again, float next) {
                next = Add(state, state)  again = Less(next, limit)
            }> (trips, "", x)
        }"""
    )

    assert_same_outputs(model, guard(model).model, x=np.array(600, np.float32))


def test_same_pass_still_works_elsewhere():
    model = parse(
        """g (float[4, 4, 5] x, float[4, 4] other) => (float[4, 4] y, float[4] z) {
            rows = ReduceMean <axes = [1], keepdims = 1> (x)
            means = ReduceMean <axes = [2], keepdims = 0> (rows)
            y = Sub(other, means)
            a = ReduceMax <axes = [1], keepdims = 0> (x)  b = ReduceMax <axes = [1], keepdims = 0> (a)  z = Neg(b)
        }"""
    )

    result = guard(model)

    assert all_ops(result.model) == {"ReduceMean": 2, "Sub": 1, "ReduceMax": 1, "Neg": 1}
    assert [undone.pass_name for undone in result.report.rewrites.undone] == ["fuse_consecutive_reduce"]


def twins(width=4):
    """Two of each fusion. Those that end in `a` get a fault planted in them."""
    outputs = [f"float[?, ?] linear_{k}, float[?, ?, ?] turned_{k}" for k in "ab"]
    nodes = [
        f"""p_{k} = MatMul(x_{k}, w_{k})  g_{k} = Add(p_{k}, bias_{k})  linear_{k} = Tanh(g_{k})
            t_{k} = Transpose <perm = [1, 0, 2]> (cube_{k})  u_{k} = Transpose <perm = [0, 2, 1]> (t_{k})
            turned_{k} = Sin(u_{k})"""
        for k in "ab"
    ]
    inputs = [f"float[{width}, {width}] x_{k}, float[3, 3, 3] cube_{k}" for k in "ab"]
    values = np.random.default_rng(1).standard_normal((2, width + 1, width), np.float32) / width
    weights = {f"w_{k}": rows[1:] for k, rows in zip("ab", values, strict=True)}
    biases = {f"bias_{k}": rows[0] * width for k, rows in zip("ab", values, strict=True)}
    return parse(f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}", **weights, **biases)


def drop_bias(graph, node):
    del node.input[2]


def swap_inputs(graph, node):
    node.input[:2] = node.input[1], node.input[0]


def change_attribute(graph, node):
    kept = [attribute for attribute in node.attribute if attribute.name != "alpha"]
    node.ClearField("attribute")
    node.attribute.extend([*kept, onnx.helper.make_attribute("alpha", 1.05)])


def change_constant(graph, node):
    bias = next(tensor for tensor in graph.initializer if tensor.name == node.input[2])
    changed = numpy_helper.to_array(bias).copy()
    changed[0] += 0.5
    graph.initializer.append(numpy_helper.from_array(changed, "changed"))
    node.input[2] = "changed"


def wrong_perm(graph, node):
    node.attribute[0].ints[:] = [2, 0, 1]


def plant(monkeypatch, fault, op_type, reading):
    real = simplifier.real_simplify()

    def simplify(model, **options):
        result, ok = real(model, **options)
        for node in result.graph.node:
            is_fused = node.op_type == "Gemm" or [list(a.ints) for a in node.attribute] == [[1, 2, 0]]
            if is_fused and (node.op_type, node.input[0]) == (op_type, reading):
                fault(result.graph, node)
        return result, ok

    monkeypatch.setattr(simplifier, "real_simplify", lambda: simplify)


@pytest.mark.parametrize("width", [4, 1200], ids=["small", "weights set aside"])
@pytest.mark.parametrize("fault", [drop_bias, swap_inputs, change_attribute, change_constant])
@NEEDS_FORK
def test_planted_fault_in_a_gemm_is_undone_and_its_twin_stays(monkeypatch, fault, width):
    plant(monkeypatch, fault, "Gemm", "x_a")

    result = guard(twins(width), skipped_optimizers="fuse_gemm")

    assert all_ops(result.model) == {"MatMul": 1, "Add": 1, "Gemm": 1, "Tanh": 2, "Transpose": 2, "Sin": 2}
    assert len(result.report.rewrites.undone) == 1


@NEEDS_FORK
def test_planted_perm_is_undone_and_its_twin_stays(monkeypatch):
    plant(monkeypatch, wrong_perm, "Transpose", "cube_a")

    assert all_ops(guard(twins()).model) == {"Gemm": 2, "Tanh": 2, "Transpose": 3, "Sin": 2}


def test_sound_rewrites_are_counted_and_none_is_undone():
    rewrites = guard(twins()).report.rewrites

    assert (rewrites.checked, rewrites.not_run, rewrites.undone) == (4, 0, ())


def test_fault_in_a_body_is_undone():
    model = parse(
        """g (bool flag, float[4, 4, 5] x, float[4, 4] other) => (float[4, 4] y) {
            y = If(flag) <then_branch = t () => (float[4, 4] a) {
                rows = ReduceMean <axes = [1], keepdims = 1> (x)
                means = ReduceMean <axes = [2], keepdims = 0> (rows)
                a = Sub(other, means)
            }, else_branch = e () => (float[4, 4] b) { b = Neg(other) }>
        }"""
    )

    result = guard(model, include_subgraph=True)

    assert all_ops(result.model)["ReduceMean"] == 2


def test_rule_of_our_own_is_checked_too(monkeypatch):
    model = parse(
        "g (float[n, 4] x) => (float[n, 4] y) { a = Slice(x, last, past, one, back)  y = Sin(a) }",
        last=[-1],
        past=[-9],
        one=[1],
        back=[-1],
    )

    careless = Rule("drop_every_slice", {"Slice"}, lambda op, node: node.input(0))
    monkeypatch.setattr(pipeline, "simplify_shapes", replace(pipeline.simplify_shapes, rules=[careless]))

    result = guard(model)

    assert ops(result.model) == ["Slice", "Sin"]
    assert [undone.pass_name for undone in result.report.rewrites.undone] == ["drop_every_slice"]


@pytest.mark.parametrize(
    ("failing", "sound", "left"),
    [
        (
            "a = Transpose(x)  b = Transpose <perm = [0, 1]> (a)  c = Transpose(b)  y = MatMul(c, w)",
            "d = Transpose <perm = [1, 0]> (x)  e = Transpose <perm = [1, 0]> (d)  z = Sin(e)",
            "Transpose",
        ),
        pytest.param(
            "a = Softmax(x)  y = Log(a)",
            "d = Softmax <axis = 0> (x)  z = Log(d)",
            "Softmax",
            marks=needs(onnxruntime="1.32", to="show in float64 that LogSoftmax is the more accurate"),
        ),
    ],
)
def test_assertion_in_onnxsim_costs_no_other_rewrite(failing, sound, left):
    model = parse(f"g (float[4, 4] x) => (float[4, 4] y, float[4, 4] z) {{ {failing}  {sound} }}", w=random(4, 4))

    result = guard(model)

    producers = {node.output[0]: node for node in result.model.graph.node}
    assert producers["z"].input[0] == "x"
    assert not result.report.warnings
    rewrites = result.report.rewrites
    assert rewrites.checked - rewrites.exact == 2


def test_summary_explanation_and_report_tell_of_it(cli, tmp_path):
    path = saved(keep_then_drop(), tmp_path / "in.onnx")

    ran = cli(path, "out.onnx", "--explain", "--report", "r.json")

    assert "1 undone," in ran.out
    assert "1 undone (--explain says why)" in cli(path, "out.onnx").out
    assert "undid fuse_consecutive_reduce at" in ran.out
    (undone,) = json.loads((tmp_path / "r.json").read_text())["rewrites"]["undone"]
    assert len(undone["nodes"]) == 2
    assert undone["difference"] == "the result is float32[4] instead of float32[4, 1]"


def test_check_can_be_turned_off(cli, tmp_path):
    ran = cli(saved(keep_then_drop(), tmp_path / "in.onnx"), "out.onnx", "--no-check-rewrites")

    assert "Rewrites:" not in ran.out
    assert all_ops(onnx.load("out.onnx"))["ReduceMean"] == 1


@pytest.mark.parametrize("check_rewrites", [True, False])
def test_changed_output_shape_is_not_blamed_on_the_declaration(check_rewrites):
    model = keep_then_drop("[4, 1]", "Neg(means)")

    result = simplify_safe(model, check_rewrites=check_rewrites)

    assert_same_outputs(model, result.model)
    assert not any("declared" in warning for warning in result.report.warnings)


def test_rewriter_is_exempt():
    def spoil(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", "Cos")

    result = simplify_safe(parse("g (float[4] x) => (float[4] y) { y = Sin(x) }"), custom_rewriter=spoil)

    assert (ops(result.model), result.report.rewrites.undone) == (["Cos"], ())


def normalized_convolution():
    """Its outputs are in the hundreds, so that those near zero miss the default tolerance once it is fused."""
    generator = np.random.default_rng(0)
    channels = {name: generator.random(16, np.float32) + 0.5 for name in ("scale", "bias", "mean", "variance")}
    return parse(
        """g (float[1, 16, 32, 32] x) => (float[1, 16, 30, 30] y) {
            c = Conv(x, w)  y = BatchNormalization(c, scale, bias, mean, variance)
        }""",
        w=generator.standard_normal((16, 16, 3, 3), np.float32) * 30,
        **channels,
    )


def test_difference_of_the_size_of_rounding_keeps_the_fusion():
    result = simplify_safe(normalized_convolution(), 2)

    assert (result.ok, ops(result.model)) == (True, ["Conv"])
    assert "rounding" in result.report.check.detail


def test_tolerance_that_was_given_is_held_to():
    result = simplify_safe(normalized_convolution(), 2, check_atol=1e-5)

    assert (result.ok, ops(result.model)) == (True, ["Conv", "BatchNormalization"])


@posix_only("forks, as the fuzzer does")
def test_every_default_pass_has_a_generator():
    assert set(fuzz.default_passes()) == set(fuzz.BY_PASS)


@pytest.mark.slow
@posix_only("forks, as the fuzzer does")
def test_near_misses_of_each_pass_come_out_right():
    verdicts = {graph.seed: fuzz.judge(graph, "guard") for graph in fuzz.graphs(len(fuzz.GENERATORS))}

    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.outcome is not fuzz.Outcome.RIGHT} == {}
