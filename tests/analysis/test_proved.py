"""A size is folded only where it is proved. Names, saved shapes and ONNX's inference are hints."""

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.analysis.saved_shapes import is_foreign
from onnxsim_guard.verify.inputs import makers_for, styles
from tests.helpers import all_ops, assert_close, assert_same_outputs, context_of, dims, ops, run, saved_dims

LOCAL = '<domain: "local", opset_import: ["": 17]>'
YES, NO = np.array(True), np.array(False)


def right_on(model, *cases, **options):
    """The result, which is valid, needed no repair, and agrees with the model on each of these inputs."""
    result = simplify_safe(model, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.report.skipped_steps, result.report.rewrites.undone) == ((), ())
    for feeds in cases:
        assert_same_outputs(model, result.model, **feeds)
    return result.model


def test_two_lengths_with_one_name_each_divide_their_own_sum():
    means = " ".join(
        f"""{v}_shape = Shape({v})  {v}_count = Gather({v}_shape, one)  {v}_divisor = Cast <to = 1> ({v}_count)
        {v}_sum = ReduceSum <keepdims = 0> ({v}, one)  {v}_mean = Div({v}_sum, {v}_divisor)"""
        for v in "ab"
    )
    text = f"g (float[batch, n, 2] a, float[batch, n, 2] b) => (float[?, 2] y) {{ {means}  y = Sub(a_mean, b_mean) }}"

    result = right_on(parse(text, one=[1]), {"a": random(2, 7, 2), "b": random(2, 4, 2)})

    assert saved_dims(result, "b_mean") == dims(result.graph.output[0]) == ["batch", 2]


def test_one_row_is_still_spread_over_a_batch_of_the_same_name():
    model = parse("""g (float[batch, 3] x, float[batch, 3] voice) => (float[?, 6] y) {
        size = Shape(x)  spread = Expand(voice, size)  y = Concat <axis = 1> (x, spread) }""")

    result = right_on(model, {"x": random(4, 3), "voice": random(1, 3)})

    assert saved_dims(result, "spread") == ["batch", 3]


def test_sizes_that_the_graph_needs_equal_are_folded():
    model = parse("""g (float[2, n] a, float[n, 2] b) => (float[2, 2] y, int64[1] gap) {
        y = MatMul(a, b)  p = Shape <start = 1> (a)  q = Shape <end = 1> (b)  gap = Sub(p, q) }""")

    assert "Shape" not in ops(right_on(model, {}))


def test_unrelated_namesakes_are_not_given_one_buffer():
    """onnxruntime reuses a buffer for a value with the same saved shape, and fails if that is too small."""
    model = parse(
        """g (float[n, 2] a, float[n, 2] b) => (float[1] y) {
            a1 = Reshape(a, flat)  a2 = Sin(a1)  a3 = Cos(a2)  total = ReduceSum(a3)
            b1 = Reshape(b, flat)  b2 = Add(b1, total)  b3 = Cos(b2)  y = ReduceSum(b3) }""",
        flat=[-1],
    )

    result = right_on(model, {"a": random(2, 2), "b": random(5, 2)})

    assert (saved_dims(result, "a3"), saved_dims(result, "b3")) == (["2*n"], ["(2*n)"])


def test_difference_of_unrelated_namesakes_is_not_saved_as_zero():
    model = parse("""g (float[n] a, float[n] b) => (int64[1] y, float[?] gap) {
        p = Shape(a)  q = Shape(b)  d = Sub(p, q)  zeros = ConstantOfShape(d)  gap = Cos(zeros)  y = Shape(gap) }""")

    assert saved_dims(right_on(model, {"a": random(5), "b": random(2)}), "zeros") == ["n - n"]


def test_check_feeds_equal_sizes_to_equal_names_where_one_must_be_raised():
    model = parse(
        "g (float[1, 1, n] a, float[1, 1, n] b) => (float[1, 1, ?] y, float[1, 1, n] z) { y = Conv(b, w)  z = Neg(a) }",
        w=random(1, 1, 40),
    )
    context = context_of(model, check_n=1)

    feeds = makers_for(context.graph, context.options, 1)[0].make(next(styles(0)), 0)

    assert feeds["a"].shape == feeds["b"].shape
    assert feeds["a"].shape[2] >= 40


def test_sizes_for_a_test_run_set_namesakes_apart_only_where_the_model_allows():
    model = parse(
        """g (float[n] a, float[n] b, float[n] c) => (float y, float[n] z) { y = MatMul(a, b)  z = Neg(c) }"""
    )
    symbols = context_of(model).graph.symbols

    sizes = symbols.facts.solve(dict(zip(symbols.free, (2, 3, 4), strict=True)), {})

    assert [sizes[name] for name in symbols.free] == [2, 2, 4]


def test_traced_size_of_a_slice_to_an_input_is_not_believed():
    model = parse(
        """g (float[9] x, int64[1] end) => (float[?] y) <float[4] head> {
            head = Slice(x, zero, end)  first = Slice(head, zero, four)  y = Sin(first) }""",
        zero=[0],
        four=[4],
    )

    assert saved_dims(right_on(model, {"end": np.int64([7])}), "head") != [4]


@pytest.mark.skipif(is_foreign("com.microsoft.UnfoldTensor"), reason="this onnxruntime lacks UnfoldTensor")
@pytest.mark.parametrize("options", [{}, {"dims": {"n": 3}}])
def test_size_saved_for_an_op_of_onnxruntime_before_the_batch_was_freed_is_not_believed(options):
    model = parse(
        """g (float[n, 6] x) => (float[?, 2, 3] y) <float[1, 2, 3] windows> {
            windows = com.microsoft.UnfoldTensor <dim = 1, size = 3, step = 3> (x)
            first = Slice(windows, zero, one)  y = Sin(first) }""",
        domains=["com.microsoft"],
        zero=[0],
        one=[1],
    )

    assert "Slice" in ops(right_on(model, {"x": random(3, 6)}, **options))


def test_onnxruntime_lists_its_ops():
    assert [is_foreign(op) for op in ("com.microsoft.Tokenizer", "Loop", "vendor.Plugin")] == [False, False, True]


@pytest.mark.parametrize(
    ("batch", "before", "options", "is_folded"),
    [
        (2, "Sin", {}, True),
        ("n", "Sin", {}, False),
        ("n", "Sin", {"dims": {"n": 5}}, False),
        (2, "NonZero", {}, False),
    ],
)
def test_foreign_op_has_its_saved_shape_only_in_a_model_that_was_static(batch, before, options, is_folded):
    text = f"""g (float[{batch}, 4] x) => (int64[2] y, float[?, ?] z) <float[2, 8] r> {{
        a = {before}(x)  r = vendor.Plugin(a)  y = Shape(r)  z = Cos(r) }}"""

    result = simplify_safe(parse(text, domains=["vendor"]), **options).model

    assert ("Shape" not in ops(result), saved_dims(result, "r")) == (is_folded, [2, 8])


def test_traced_shape_of_a_growing_loop_state_is_not_believed():
    model = parse("""g (float[3] x, int64 turns) => (int64[1] y) <float[6] grown> {
        grown = Loop(turns, "", x) <body = b (int64 i, bool go, float[?] old) => (bool more, float[?] new) {
            more = Identity(go)  new = Concat <axis = 0> (old, old) }>
        y = Shape(grown) }""")

    assert run(right_on(model, {"turns": np.array(3)}), {"x": random(3), "turns": np.array(3)})[0] == [24]


def test_members_of_a_carried_sequence_are_not_as_the_body_declares():
    model = parse(
        """g (float[2] x, int64 turns) => (int64[1] y) {
        start = SequenceConstruct(x)
        all = Loop(turns, "", start) <body = b (int64 i, bool go, seq(float[2]) old) => (bool more, seq(float[2]) new) {
            more = Identity(go)  tail = SequenceAt(old, last)  size = Shape(tail)  twice = Add(size, size)
            longer = ConstantOfShape(twice)  new = SequenceInsert(old, longer) }>
        final = SequenceAt(all, last)  y = Shape(final) }""",
        last=-1,
    )

    right_on(model, {"turns": np.array(3)}, include_subgraph=True)


def test_members_of_a_mapped_sequence_are_not_as_the_body_declares():
    model = parse("""g (float[8] x, int64[2] lengths) => (int64[?] y) {
        parts = SplitToSequence(x, lengths)
        sizes = SequenceMap(parts) <body = b (float[4] part) => (int64[1] size) { size = Shape(part) }>
        y = ConcatFromSequence <axis = 0> (sizes) }""")

    right_on(model, {"lengths": np.int64([3, 5])}, include_subgraph=True)


def test_members_of_an_input_sequence_need_not_share_a_named_size():
    model = parse(
        """g (seq(float[n]) parts) => (int64[1] y) {
            a = SequenceAt(parts, zero)  b = SequenceAt(parts, one)  p = Shape(a)  q = Shape(b)  y = Sub(p, q) }""",
        zero=0,
        one=1,
    )

    assert run(right_on(model), {"parts": [random(5), random(2)]})[0] == [3]


def test_traced_size_in_the_body_of_a_scan_is_not_believed():
    model = parse(
        """g (float[3, 8] x, int64[1] end) => (int64[2] y) {
        rows = Scan(x) <num_scan_inputs = 1, body = b (float[8] row) => (float[?] out) <float[2] cut> {
            cut = Slice(row, zero, end)  short = Slice(cut, zero, two)  out = Neg(short) }>
        y = Shape(rows) }""",
        zero=[0],
        two=[2],
    )

    right_on(model, {"end": np.int64([5])}, include_subgraph=True)


def test_what_a_branch_needs_in_one_call_of_a_function_is_not_assumed_in_another():
    model = parse(
        f"""g (float[n] x, float[m] z, bool c, bool d) => (int64[1] y) {{
            a = local.F(x, x, c)  b = local.F(z, x, d)  y = Shape(b) }}
        {LOCAL} F (p, q, flag) => (r) {{
            four = Constant <value = int64[1] {{4}}> ()
            r = If(flag) <then_branch = t () => (float[?] u) {{ fixed = Reshape(p, four)  u = Neg(q) }},
                else_branch = e () => (float[?] v) {{ v = ConstantOfShape(four) }}> }}""",
        domains=["local"],
    )

    right_on(model, {"x": random(7), "z": random(4), "c": NO, "d": YES})


def test_declared_rank_of_an_output_is_not_believed():
    model = parse(
        "g (float[n, 3] x) => (float[3] s, int64 rank) { s = Squeeze(x)  size = Shape(s)  rank = Size(size) }"
    )

    assert run(simplify_safe(model).model, {"x": random(2, 3)})[1] == 2


@pytest.mark.parametrize(
    "other", ["v = Tile(x, times)", "s = Shape(x)  t = Mul(s, twice)  v = ConstantOfShape(t)"], ids=["free", "folded"]
)
def test_if_before_opset_11_has_the_shape_of_the_branch_taken(other):
    model = parse(
        f"""g (float[2, 5] x, int64[2] times, bool flag) => (int64[2] y, float[?, ?] z) {{ {other}
        r = If(flag) <then_branch = t () => (float[?, ?] a) {{ a = Neg(x) }},
            else_branch = e () => (float[?, ?] b) {{ b = Cos(v) }}>
        y = Shape(r)  z = Sin(r) }}""",
        10,
        twice=[2, 2],
    )

    result = right_on(model, *({"times": np.int64([3, 2]), "flag": flag} for flag in (YES, NO)))

    assert all_ops(right_on(result, {"flag": NO})) == all_ops(result)


@pytest.mark.parametrize("row", ["size = Shape(x)  flipped = Neg(x)  row = Reshape(flipped, size)", "row = Neg(x)"])
@pytest.mark.parametrize("include_subgraph", [False, True])
def test_loop_of_no_turn_stacks_what_onnxruntime_stacks(row, include_subgraph):
    model = parse(f"""g (float[n, 5] x, int64 turns) => (int64[3] y) {{
        rows = Loop(turns, "") <body = b (int64 i, bool go) => (bool more, float[?, ?] row) {{
            more = Identity(go)  {row} }}>
        y = Shape(rows) }}""")

    right_on(model, {"turns": np.array(0)}, {"turns": np.array(2)}, include_subgraph=include_subgraph)


@pytest.mark.parametrize(("dtype", "is_shared"), [(1, False), (11, True)], ids=["float32", "float64"])
def test_length_that_may_outgrow_its_float_keeps_the_rounding(dtype, is_shared):
    model = parse(
        f"""g (float[n] x) => (int64[1] rounded, int64[1] exact) {{
            length = Shape(x)  scaled = Mul(length, up)  exact = Div(scaled, down)  wide = Cast <to = {dtype}> (scaled)
            ratio = Div(wide, divisor)  whole = Floor(ratio)  rounded = Cast <to = 7> (whole) }}""",
        up=[441],
        down=[160],
        divisor=onnx.helper.tensor_dtype_to_np_dtype(dtype).type(160),
    )
    lengths = np.arange(1 << 20)
    misrounded = lengths[np.floor(np.float32(441 * lengths) / np.float32(160)) != 441 * lengths // 160]

    assert ("Floor" not in ops(right_on(model, {"x": random(misrounded[0])}))) == is_shared


@pytest.mark.parametrize(
    ("shape", "count", "is_exact"),
    [
        ("n, 3, h, w", "Mul(third, fourth)", True),
        ("n, 3, h, w", "Add(third, third)", True),
        ("n, 3, h, w", "Mul(first, fourth)", False),
        ("n, m, h, w", "Mul(third, fourth)", False),
    ],
)
def test_float32_is_assumed_to_hold_only_an_axis_or_the_area_of_an_image(shape, count, is_exact):
    model = parse(f"""g (float[{shape}] x) => (int64[1] y) {{
        first = Shape <end = 1> (x)  third = Shape <start = 2, end = 3> (x)  fourth = Shape <start = 3> (x)
        count = {count}  real = Cast <to = 1> (count)  back = Cast <to = 7> (real)  y = Sub(back, count) }}""")

    assert (context_of(model).graph.values["y"].symbolic.elements == (0,)) == is_exact


def test_image_resized_by_a_fraction_has_its_size_saved_but_not_folded():
    model = parse(
        'g (float[1, 3, h, w] x) => (float[?, ?, ?, ?] y) { r = Resize(x, "", scales)  y = Sin(r) }',
        scales=np.float32([1, 1, 1.5, 0.5]),
    )
    analysis = context_of(model).graph

    assert [analysis.symbols.facts.has_fresh(size) for size in analysis.values["r"].sizes[2:]] == [True, False]
    assert saved_dims(right_on(model, {}), "r") == [1, 3, "h + h//2", "w//2"]


@pytest.mark.parametrize(
    ("given", "wrap"), [("optional(float[n, 4]) maybe", ""), ("float[n, 4] x", "maybe = Optional(x)")]
)
def test_shapes_pass_through_an_optional(given, wrap):
    model = parse(f"""g ({given}) => (float[?, ?] y, int64[1] width) {{
        {wrap}  held = OptionalGetElement(maybe)  y = Sin(held)  width = Shape <start = 1> (held) }}""")
    feeds = {model.graph.input[0].name: random(3, 4)}

    result = right_on(model)

    assert_close(run(model, feeds), run(result, feeds))
    assert ("Shape" not in ops(result), dims(result.graph.output[0])) == (True, ["n", 4])


def test_classical_pipeline_has_no_blank_shape():
    model = parse(
        """g (float[rows, 2] x) => (int64[?] y) {
            label, scores = ai.onnx.ml.LinearClassifier <
                coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 0.0], intercepts = [0.0, 1.0, 2.0],
                classlabels_ints = [0, 1, 2]
            > (x)
            best = ArgMax <axis = 1> (scores)  picked = ai.onnx.ml.ArrayFeatureExtractor(names, best)
            flat = Reshape(picked, any)  y = Add(flat, label) }""",
        domains=["ai.onnx.ml"],
        names=[7, 8, 9],
        any=[-1],
    )

    result = right_on(model, {})

    assert [saved_dims(result, name) for name in ("scores", "picked", "y")] == [["rows", 3], [1, "rows"], ["rows"]]


@pytest.mark.parametrize(
    ("node", "feed"),
    [
        ("DictVectorizer <int64_vocabulary = [1, 2, 5]>", {5: 1.0}),
        ('CastMap <map_form = "SPARSE", max_map = 3>', {1: 1.0}),
    ],
)
def test_row_that_is_made_of_a_map_has_a_known_length(node, feed):
    text = f"g (map(int64, float) x) => (int64[2] y) {{ row = ai.onnx.ml.{node} (x)  y = Shape(row) }}"
    model = parse(text, domains=["ai.onnx.ml"])

    result = right_on(model)

    assert ops(result) == []
    assert_close(run(model, {"x": feed}), run(result, {"x": feed}))


def test_shapes_saved_behind_a_custom_op_are_kept_and_not_folded():
    model = parse(
        "g (float[2] x) => (int64[1] y) <float[5] s> { r = vendor.Plugin(x)  s = Sin(r)  y = Shape(s) }",
        domains=["vendor"],
    )

    result = simplify_safe(model).model

    assert (ops(result), saved_dims(result, "s")) == (["Plugin", "Sin", "Shape"], [5])
