"""IsNaN, Where and bool as arithmetic, which must never multiply an infinity by 0."""

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import assert_same_outputs, ops, run
from tests.passes.lowerings.forbidding import without

LEAST = np.finfo(np.float32).min
# The first query sees no key.
FEEDS = {"q": random(2, 3, 4), "v": random(2, 3, 4, seed=1), "seen": np.tril(np.ones((2, 3, 3), bool), -1)}


def attention(masking, **constants):
    return parse(
        f"""g (float[N, S, 4] q, float[N, S, 4] v, bool[N, S, S] seen) => (float[N, S, 4] y) <float zero = {{0}}> {{
            keys = Transpose <perm = [0, 2, 1]> (q)  scores = MatMul(q, keys)  {masking}
            shares = Softmax <axis = -1> (masked)  bad = IsNaN(shares)  safe = Where(bad, zero, shares)
            y = MatMul(safe, v) }}""",
        **constants,
    )


def by_flags(hidden):
    return attention("mask = Where(seen, zero, hidden)  masked = Add(scores, mask)", hidden=np.float32(hidden))


def bools_in(model):
    graph = model.graph
    values = [v.name for v in (*graph.input, *graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 9]
    return values + [tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.BOOL]


def test_guard_behind_a_finite_mask_goes_with_its_where():
    assert ops(without(by_flags(LEAST), "IsNaN", feeds=FEEDS)).count("Where") == 1


def test_guard_stays_without_a_flag():
    assert "IsNaN" in ops(simplify_safe(by_flags(LEAST)).model)


@pytest.mark.parametrize(
    "model",
    [
        by_flags(-np.inf),
        attention("masked = Where(seen, scores, hidden)", hidden=np.float32(-np.inf)),
        attention("m = Where(seen, zero, hidden)  once = Add(scores, m)  masked = Add(once, m)", hidden=LEAST),
    ],
    ids=["added infinity", "selected infinity", "two masks that overflow together"],
)
def test_row_that_is_wholly_masked_still_gives_zeros(model):
    result = without(model, "IsNaN", feeds=FEEDS)

    assert not run(result, FEEDS)[0][:, 0].any()


def test_guard_behind_a_causal_mask_of_infinities_goes():
    causal = np.triu(np.full((3, 3), -np.inf, np.float32), 1)

    assert "Where" not in ops(without(attention("masked = Add(scores, causal)", causal=causal), "IsNaN", feeds=FEEDS))


def test_padding_mask_becomes_arithmetic():
    model = parse(
        """g (float[1, 4, 4] s, int64[1, 4] mask) => (float[1, 4, 4] y) <float zero = {0}> {
            given = Cast <to = 9> (mask)  seen = And(given, causal)  bias = Where(seen, zero, least)
            a = Add(s, bias)  y = Softmax <axis = -1> (a) }""",
        causal=np.tril(np.ones((1, 4, 4), bool)),
        least=LEAST,
    )

    result = without(model, "bool", feeds={"mask": np.array([[1, 2, -1, 0]], np.int64)})

    assert not bools_in(result)
    assert ops(result).count("Cast") == 1


@pytest.mark.parametrize("comparison", ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_comparison_becomes_arithmetic(comparison, dtype):
    model = parse(f"""g ({dtype}[N] a, {dtype}[N] b) => ({dtype}[N] y) {{
        c = {comparison}(a, b)  d = Not(c)  e = Less(b, a)  f = Xor(d, e)  y = Where(f, a, b) }}""")
    feeds = {
        name: np.array(row, f"{dtype}32" if dtype == "float" else dtype)
        for name, row in zip("ab", ([-2, 0, 3, 5], [1, 0, 3, -7]), strict=True)
    }

    assert not bools_in(without(model, "bool", feeds=feeds))


@pytest.mark.parametrize("hazard", ["Div(a, b)", "Log(b)", "Sqrt(b)", "Exp(a)", "Mul(a, huge)"])
def test_branch_that_may_not_be_finite_is_never_multiplied(hazard):
    model = parse(
        f"""g (float[4] a, float[4] b) => (float[4] y) <float zero = {{0}}, float huge = {{3e38}}> {{
            risky = {hazard}  fine = Greater(b, zero)  y = Where(fine, risky, a) }}"""
    )
    feeds = {"a": np.array([1, 200, 0, 0.5], np.float32), "b": np.array([0, -1, 0, 2], np.float32)}

    assert "Where" in ops(without(model, "bool", feeds=feeds))
    with pytest.raises(GuardError, match="1 Where"):
        simplify_safe(model, without="Where")


def test_divisor_that_is_kept_from_zero_counts_as_finite():
    model = parse("""g (float[N, 4] a, bool[N, 4] c) => (float[N, 4] y) <float small = {1e-5}, float zero = {0}> {
        squares = Mul(a, a)  mean = ReduceMean <axes = [-1]> (squares)  lifted = Add(mean, small)  root = Sqrt(lifted)
        normal = Div(a, root)  y = Where(c, normal, zero) }""")

    without(model, "Where", feeds={"c": random(3, 4) > 0})


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinite_constant_is_selected_exactly(infinity):
    model = parse("g (float[4] a, bool[4] c) => (float[4] y) { y = Where(c, a, end) }", end=np.float32(infinity))
    feeds = {"c": np.array([True, False, False, True])}

    assert_same_outputs(model, without(model, "Where", feeds=feeds), exact=True, **feeds)


def test_reader_that_needs_a_bool_gets_one():
    model = parse("""g (float[6] a, float[6] b) => (int64[1, ?] y) <float half = {0.5}> {
        p = Greater(a, half)  q = Less(b, half)  both = Or(p, q)  y = NonZero(both) }""")

    without(model, "Or")


HAZARDS = {
    "infinite bias": "risky = Gemm(a, w, bias)",
    "epsilon lost in float16": """s = Mul(b, b)  t = Add(s, tiny)  d = Cast <to = 10> (t)  n = Cast <to = 10> (b)
        q = Div(n, d)  risky = Cast <to = 1> (q)""",
    "maximum of nothing": "none = Compress(b, rows)  risky = ReduceMax <keepdims = 0> (none)",
    "norm with no epsilon": "risky = LayerNormalization <epsilon = 0.0> (b, ones)",
    "square of a known large number": "c = Clip(a, zero, fifty)  e = Exp(c)  risky = Mul(e, e)",
    "two masks that are inputs": "s = Add(a, b)  risky = Softmax(s)",
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_value_that_finite_inputs_can_spoil_is_not_taken_for_finite(hazard):
    model = parse(
        f"""g (float[1, 2] a, float[1, 2] b, bool[1, 2] fine, bool[2] rows) => (float[1, 2] y)
            <float zero = {{0}}, float tiny = {{1e-12}}, float fifty = {{50}}, float[2] ones = {{1, 1}}> {{
            {HAZARDS[hazard]}  y = Where(fine, risky, a) }}""",
        w=random(2, 2),
        bias=np.array([0, -np.inf], np.float32),
    )

    with pytest.raises(GuardError, match="1 Where"):
        simplify_safe(model, without="Where")


def test_comparison_of_integers_does_not_wrap():
    model = parse("g (int64[4] a, int64[4] b) => (float[4] y) { c = Greater(a, b)  y = Cast <to = 1> (c) }")
    most = np.iinfo(np.int64).max

    without(model, "bool", feeds={"a": np.array([-5, most, -most, 3]), "b": np.array([most, -5, most, 3])})


def test_infinite_mask_and_its_guard_go_together():
    without(by_flags(-np.inf), "IsNaN", "Where", feeds=FEEDS)


def test_comparison_that_an_old_opset_lacks_is_refused_at_once():
    model = parse("g (float[4] a, float[4] b) => (float[4] y) { c = Equal(a, b)  y = Cast <to = 1> (c) }")

    with pytest.raises(GuardError, match="1 Equal"):
        simplify_safe(model, target="mnn", target_opset_version=9)


def test_mask_that_became_arithmetic_still_counts_as_finite():
    model = parse(
        """g (float[2, 4] s, float[2, 4] mask) => (float[2, 4] y) <float zero = {0}> {
            seen = Cast <to = 9> (mask)  bias = Where(seen, zero, least)  a = Add(s, s)  t = Tanh(a)  m = Add(t, bias)
            shares = Softmax(m)  highest = ReduceMax <axes = [-1]> (bias)  blind = Less(highest, zero)
            y = Where(blind, zero, shares) }""",
        least=LEAST,
    )

    assert not bools_in(without(model, "bool", feeds={"mask": np.array([[1, 0, 2, 0], [0, 0, 0, 0]], np.float32)}))
