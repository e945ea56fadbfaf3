"""Wrong rewrites that a careless test would pass, since something near them hides the difference."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.gate.samples import Fill, draw
from onnxsim_guard.gate.sizes import SizePicker
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.symbolic.expressions import symbol
from onnxsim_guard.symbolic.facts import Facts
from tests.gate.test_evidence import offered
from tests.helpers import all_ops, assert_same_outputs, guard, ops
from tests.versions import needs


def dropping(op):
    def plant(main):
        for graph in scopes.graphs(main):
            for node in [node for node in graph.node if node.op_type == op]:
                for reader in graph.node:
                    reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
                graph.node.remove(node)

    return plant


def turning_into(op):
    def plant(graph):
        graph.node[-1].op_type = op

    return plant


def swapping_inputs(graph):
    graph.node[-1].input.reverse()


def changing_a_late_index(graph):
    graph.initializer[0].CopyFrom(numpy_helper.from_array(np.where(np.arange(40) == 30, 0, np.arange(40)), "picks"))


PLANTED = {
    "slice_to_three": (
        parse("g (float[C] x) => (float[?] y) { s = Slice(x, a, b)  y = Neg(s) }", a=[0], b=[3]),
        dropping("Slice"),
    ),
    "slice_whose_bound_is_too_far_to_reach": (
        parse("g (float[C] x) => (float[?] y) { s = Slice(x, a, b)  y = Neg(s) }", a=[0], b=[70_000_000]),
        dropping("Slice"),
    ),
    "slice_to_a_later_inputs_size": (
        parse(
            """g (float[A] x, float[B] m) => (float[?] y, float z) {
                z = Gather(m, first)  b = Shape(m)  s = Slice(x, a, b)  y = Neg(s) }""",
            a=[0],
            first=np.int64(0),
        ),
        dropping("Slice"),
    ),
    "two_flags": (parse("g (bool a, bool b) => (bool y) { y = Or(a, b) }"), turning_into("Xor")),
    "cap_on_a_count": (
        parse(
            "g (int64 n) => (int64[?] y) { k = Min(n, cap)  y = Range(start, k, step) }",
            cap=np.int64(100),
            start=np.int64(0),
            step=np.int64(1),
        ),
        dropping("Min"),
    ),
    "mod_before_a_comparison": (
        parse("g (int64[8] x) => (bool[8] y) { k = Mod(x, m)  y = Equal(k, c) }", m=np.int64(5000), c=np.int64(7)),
        dropping("Mod"),
    ),
    "index_past_the_shortened_length": (
        parse("g (float[100, 1024] x) => (float[40, 1024] y) { y = Gather(x, picks) }", picks=np.arange(40)),
        changing_a_late_index,
    ),
    "product_of_shortened_matrices": (
        parse("g (float[512, 512] a, float[512, 512] b) => (float[512, 512] y) { y = MatMul(a, b) }"),
        swapping_inputs,
    ),
    "transpose_of_equal_shortened_axes": (
        parse("g (float[512, 512] x) => (float[512, 512] y) { t = Transpose(x)  y = Neg(t) }"),
        dropping("Transpose"),
    ),
    "mask_that_changes_past_the_shortened_length": (
        parse(
            "g (float[512, 512] x, float[512, 512] v) => (float[512, 512] y) { n = Neg(v)  y = Where(mask, x, n) }",
            mask=np.tile(np.arange(512) < 40, (512, 1)),
        ),
        dropping("Neg"),
    ),
    "divisors_that_start_with_ones": (
        parse("g (int64[4096, 48] x) => (int64[4096, 48] y) { y = Div(x, by) }", by=1 + 2 * (np.arange(48) > 30)),
        turning_into("Mul"),
    ),
    "integers_beyond_the_drawn_ones": (
        parse(
            "g (int64[128] x) => (int64[128] y) { r = Add(x, k)  m = Min(r, cap)  y = Neg(m) }",
            k=2**61 + np.arange(128),
            cap=np.full(128, 2**60),
        ),
        dropping("Min"),
    ),
    "high_bound_for_each_channel": (
        parse("g (float[4, 16] x) => (float[4, 16] y) { m = Min(x, cap)  y = Neg(m) }", cap=np.full(16, 1e7, "f")),
        dropping("Min"),
    ),
    "fractions_in_text": (
        parse(
            "g (float[16] x) => (float[16] y) { c = Cast <to = 1> (k)  f = Floor(c)  y = Add(x, f) }",
            k=np.array([f"{n}.5" for n in range(16)], object),
        ),
        dropping("Floor"),
    ),
    "cut_of_the_batch_after_strides": (
        parse(
            """g (float[N, 1, H] x) => (float[?, 1, ?] y) {
                p = MaxPool <kernel_shape = [8], strides = [8]> (x)  s = Slice(p, start, end, start)  y = Neg(s) }""",
            start=[0],
            end=[40],
        ),
        dropping("Slice"),
    ),
    "right_only_in_a_branch": (
        parse(
            """g (float[N, 3] x, bool c) => (float[?, 3] y, float[?, 3] z) {
                y = If(c) <
                    then_branch = a () => (float[?, 3] p) {
                        q = Squeeze(x, axes)  r = CumSum(x, axis)  u = Neg(r)  p = Add(u, q) },
                    else_branch = b () => (float[?, 3] e) { e = Abs(x) }>
                sums = CumSum(x, axis)  z = Neg(sums) }""",
            axes=[0],
            axis=np.int64(0),
        ),
        dropping("CumSum"),
    ),
    "cast_of_an_unknown_type": (
        parse("g (float[4] x) => (float[4] y) { a = mine.Op(x)  b = Cast <to = 1> (a)  y = Neg(b) }", domains=["mine"]),
        dropping("Cast"),
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_planted_fault_is_declined(name):
    verdicts, _ = offered(*PLANTED[name])

    assert len(verdicts) == 1


@pytest.mark.parametrize(
    ("outputs", "last"),
    [("uint8[64] q, float s", "q, s, z = DynamicQuantizeLinear(b)"), ("bool[64] y", "y = IsInf(b)")],
)
def test_step_right_after_a_rewrite_does_not_excuse_it(outputs, last):
    first, second = np.float32([1e35, 1e-35] if "IsInf" in last else [0.3, 1.7])
    model = parse(f"g (float[64] x) => ({outputs}) {{ a = Mul(x, c)  b = Mul(a, d)  {last} }}", c=first, d=second)

    assert all_ops(guard(model).model)["Mul"] == 2


def test_comparison_does_not_excuse_a_wrong_mean():
    model = parse(
        """g (int32[8, 8] x) => (bool y) {
            a = ReduceMean <axes = [1], keepdims = 0> (x)  b = ReduceMean <axes = [0], keepdims = 0> (a)
            y = Greater(b, limit) }""",
        limit=np.int32(2000),
    )

    assert all_ops(guard(model).model)["ReduceMean"] == 2


def test_kernel_of_zeros_does_not_vouch_for_another():
    model = parse(
        """g (float[1, 2, 6, 6] x, float[1, 2, 6, 6] u) => (float[1, 2, ?, ?] y, float[1, 2, ?, ?] z) {
            p = Pad(x, pads, "", axes)  y = Conv(p, zeros)  q = Pad(u, pads, "", axes)  z = Conv(q, w) }""",
        18,
        pads=[0, 0, 2, 0, 0, 0, 0, 2],
        axes=[0, 1, 3, 2],
        zeros=np.zeros((2, 2, 3, 3), np.float32),
        w=random(2, 2, 3, 3),
    )

    assert_same_outputs(model, guard(model, check_n=0).model)


@pytest.mark.parametrize("first", ["mine.Op", "Squeeze"])
def test_sound_rewrites_are_made_on_a_value_of_unknown_type_or_rank(first):
    model = parse(
        f"""g (float[N, M, 4] x) => (float[?, ?] y) {{ a = {first}(x)
            b = Transpose <perm = [1, 0]> (a)  c = Transpose <perm = [1, 0]> (b)  d = Relu(c)  y = Relu(d) }}""",
        domains=["mine"],
    )

    assert ops(simplify_safe(model).model)[1:] == ["Relu"]


@pytest.mark.parametrize(("name", "low", "high"), [("int4", -8, 7), ("uint4", 0, 15), ("int8", -128, 127)])
def test_drawn_integers_span_their_type(name, low, high):
    dtype = to_numpy(getattr(TensorProto, name.upper()))

    drawn = draw(dtype, (8000,), Fill(integers=range(-999, 999)), 0).astype(np.int64)

    assert (drawn.min(), drawn.max()) == (low, high)


def test_batch_does_not_grow_with_a_strided_image():
    batch, rows = symbol("batch"), symbol("height") // 32

    chosen = SizePicker(["batch", "height"]).for_region([batch, rows], [5], Facts())

    assert chosen[0] == {"batch": 2, "height": 96}
    assert (chosen[-1]["batch"], chosen[-1]["height"] // 32 >= 10) == (10, True)


def test_run_on_axes_of_one_vouches_for_nothing(monkeypatch):
    model = parse("g (float[N, M] x) => (float[?, ?] y) { t = Transpose(x)  y = Neg(t) }")
    monkeypatch.setattr(SizePicker, "for_region", lambda *_: [{"N": 1, "M": 1}])
    monkeypatch.setattr(SizePicker, "last_resorts", lambda *_: [])

    (verdict,), _ = offered(model, dropping("Transpose"))

    assert not verdict.is_wrong


def test_softmax_of_one_element_still_gives_nan_where_the_model_asks():
    model = parse(
        "g (float[2, 1] x) => (float[2, 1] y) { p = Softmax(x)  masked = IsNaN(p)  y = Where(masked, zero, p) }",
        zero=np.float32(0),
    )

    assert_same_outputs(model, guard(model).model, x=np.float32([[0], [-np.inf]]))


@needs(onnx="1.24", onnxruntime="1.24", to="run opset 23")
def test_node_that_runs_only_on_a_batch_of_one_is_still_tested():
    model = parse(
        "g (float[B, 2, S, 4] x, float[1, S, 2] c, float[1, S, 2] s) => (float[B, 2, S, 4] y) {"
        "y = RotaryEmbedding(x, c, s) }",
        23,
    )

    assert "RotaryEmbedding" not in ops(simplify_safe(model, target_opset_version=17).model)
