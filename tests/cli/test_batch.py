"""--batch, from the command and from Python."""

import json
import os

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from models.recipes import classifier
from onnxsim_guard import GuardError, plan, simplify_safe
from onnxsim_guard.passes.batching import table
from tests.helpers import (
    HOSTILE,
    all_ops,
    blank_shapes,
    dims,
    ops,
    run,
    saved,
    saved_dims,
    saved_with_side_file,
    stored,
)
from tests.passes.batching.helpers import assert_right


def batched(model, size, **options):
    result = simplify_safe(model, batch=size, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.ok, result.report.check.verdict, result.report.skipped_steps) == (True, "same", ())
    return result


def ends(result):
    return [dims(value) for value in (*result.model.graph.input, *result.model.graph.output)]


def shuffle(first=1):
    return parse(
        f"""g (float[{first}, 4, 5, 5] x) => (float[{first}, 3] y) {{
            maps = Conv(x, kernel)  ["group"] groups = Reshape(maps, pairs)
            mixed = Transpose <perm = [0, 2, 1, 3, 4]> (groups)  row = Reshape(mixed, flat)  y = Gemm(row, head) }}""",
        kernel=random(4, 4, 3, 3),
        head=random(36, 3),
        pairs=[1, 2, 2, 3, 3],
        flat=[1, 36],
    )


def swallowing(first=1):
    return parse(
        f"g (float[{first}, 3, 4] x) => (float[1, ?, 2] y) {{ r = Reshape(x, rows)  y = Softmax <axis = 1> (r) }}",
        rows=[1, -1, 2],
    )


def masked(first=1, kind="int64", name="mask"):
    """Its stored index names the first sample's mask."""
    return parse(
        f"""g (float[{first}, 4] x, {kind}[{first}, 4] {name}) => (float[{first}, 4] y) {{
            flags = Cast <to = 9> ({name})  keep = GatherND(flags, index)  y = Where(keep, x, zero) }}""",
        index=[[[0, place] for place in range(4)]],
        zero=np.float32(0),
    )


def detections():
    return parse(
        """g (float[1, 6] x) => (float[?, 1] y) {
            scores = Sigmoid(x)  row = Squeeze(scores)  good = Greater(row, half)
            ["pick"] places = NonZero(good)  turned = Transpose(places)  y = Gather(row, turned) }""",
        half=np.float32(0.5),
    )


def recurrent(first=1):
    return parse(
        f"""g (float[{first}, 5, 3] x, float[2, {first}, 4] h) => (float[{first}, 4] y, float[2, {first}, 4] next) {{
            steps = Transpose <perm = [1, 0, 2]> (x)
            all, next = GRU <hidden_size = 4, direction = "bidirectional"> (steps, w, r, , , h)
            y = ReduceMean <axes = [0], keepdims = 0> (next) }}""",
        w=random(2, 12, 3),
        r=random(2, 12, 4),
    )


@pytest.mark.parametrize("first", [1, "n"])
def test_baked_batch_is_freed_whatever_the_model_calls_it(first):
    result = batched(shuffle(first), "n")

    assert (ends(result), ops(result.model)) == ([["n", 4, 5, 5], ["n", 3]], ops(shuffle()))
    assert saved_dims(result.model, "groups") == ["n", 2, 2, 3, 3]
    assert not result.report.batch.was_free
    assert_right(shuffle(), result.model, 4)


@pytest.mark.parametrize("first", [1, "batch"])
def test_reshape_does_not_swallow_the_batch(first):
    result = batched(swallowing(first), 4)

    assert (ends(result), blank_shapes(result.model)) == ([[4, 3, 4], [4, 6, 2]], [])
    assert_right(swallowing(), result.model, 4)


def test_class_token_is_spread_by_a_node_where_the_sequence_comes_first():
    model = parse(
        """g (float[1, 3, 6] x) => (float[1, 6] y) {
            all = Concat <axis = 1> (token, x)  steps = Transpose <perm = [1, 0, 2]> (all)
            split = Reshape(steps, heads)
            q = Transpose <perm = [1, 0, 2]> (split)  k = Transpose <perm = [1, 2, 0]> (split)  scores = MatMul(q, k)
            shares = Softmax(scores)  mixed = MatMul(shares, q)  back = Transpose <perm = [1, 0, 2]> (mixed)
            joined = Reshape(back, rows)  out = Gemm(joined, w)  y = Gather(out, first) }""",
        token=random(1, 1, 6),
        w=random(6, 6),
        heads=[4, 2, 3],
        rows=[4, 6],
        first=[0],
    )

    result = batched(model, "n")

    assert (stored(result.model)["token"].shape, result.report.unknown_shapes) == ((1, 1, 6), ())
    assert_right(model, result.model, 3)


def test_spread_constant_folds_only_within_the_budget():
    text = "g (float[1, 1, 4096] x) => (float[1, 2, 4096] y) { y = Concat <axis = 1> (token, x) }"
    model = parse(text, token=random(1, 1, 4096))

    small, large = batched(model, 2), batched(model, 512)

    assert (ops(small.model), ops(large.model)) == (["Concat"], ["Expand", "Concat"])
    assert large.report.after.bytes < 2 * large.report.before.bytes


@pytest.mark.parametrize(
    ("first", "kind", "name"),
    [(1, "int64", "mask"), ("n", "int64", "mask"), ("n", "bool", "b"), ("n", "int64", "i"), ("n", "float", "f")],
)
def test_each_sample_reads_its_own_mask(first, kind, name):
    model = masked(first, kind, name)
    flags = np.tril(np.ones((3, 4))).astype({"float": "float32"}.get(kind, kind))

    (y,) = run(batched(model, "n").model, {"x": np.ones((3, 4), np.float32), name: flags})

    assert y.tolist() == flags.tolist()


def test_one_given_sample_still_tells_the_masks_apart():
    sample = {"x": random(1, 4), "mask": np.ones((1, 4), np.int64)}

    assert_right(masked(), batched(masked("n"), "n", input_data=sample).model, 5)


def test_outputs_that_never_differ_do_not_vouch_for_a_free_batch():
    model = parse(
        "g (float[n, 4] x) => (bool[n, 4] y) { top = ReduceMax(x)  s = Add(x, top)  y = Greater(s, far) }",
        far=np.float32(50),
    )

    (y,) = run(batched(model, "n").model, {"x": np.float32([[0] * 4, [60] * 4])})

    assert y.tolist() == [[False] * 4, [True] * 4]


@pytest.mark.parametrize("size", ["rows", 6])
def test_free_batch_is_only_renamed_or_fixed(size):
    model = parse(
        """g (float[b, s, 4] x, float[1] gain) => (float[b, s, 4] y, float[?, 4] z) {
            y = Mul(x, gain)  z = Reshape(y, k) }""",
        k=[-1, 4],
    )

    result = batched(model, size)

    assert ends(result)[:3] == [[size, "s", 4], [1], [size, "s", 4]]
    assert (ops(result.model), result.report.batch.was_free) == (ops(model), True)
    assert result.report.batch.shared_inputs == ("gain",)


def test_free_batch_stays_on_the_axes_that_name_it():
    result = batched(recurrent("batch"), 3)

    assert (ends(result), result.report.batch.was_free) == ([[3, 5, 3], [2, 3, 4], [3, 4], [2, 3, 4]], True)


def test_recurrent_state_has_the_batch_on_its_second_axis(cli):
    saved(recurrent(), "in.onnx")

    ran = cli(*"in.onnx out.onnx --batch n --batch-inputs x h=1 --batch-outputs next=-2 --report r.json".split())

    assert "The inputs x and h (axis 1) have a free batch, called n." in ran.out
    assert_right(recurrent(), onnx.load("out.onnx"), 3, {"x": 0, "h": 1}, {"next": 1})
    with open("r.json") as file:
        assert json.load(file)["batch"] == {
            "size": "n",
            "inputs": {"x": 0, "h": 1},
            "outputs": {"y": 0, "next": 1},
            "shared_inputs": [],
            "was_free": False,
        }


@pytest.mark.parametrize("size", [1, 3, "n"])
def test_other_inputs_are_shared_and_every_output_gets_the_batch(size):
    model = parse(
        """g (float[1, length] x, float[length] bias)
                => (float total, float[length] y, float[2] fixed, float[1, length] x) {
            s = Add(x, bias)  total = ReduceSum <keepdims = 0> (s)  y = Neg(bias) }""",
        fixed=random(2),
    )

    result = batched(model, size)

    assert ends(result)[:3] == [[size, "length"], ["length"], [size]]
    assert not result.report.unknown_shapes
    assert_right(model, result.model, 2 if size == "n" else size, sizes={"length": 5})


def test_refusal_names_the_node_and_a_cut_that_works(cli):
    saved(detections(), "in.onnx")

    ran = cli("in.onnx", "out.onnx", "--batch", "n")

    assert (ran.status, os.listdir()) == (2, ["in.onnx"])
    assert "node 'pick' [NonZero]" in ran.err
    assert "--outputs 'row' 'good' cuts before it" in ran.err
    assert cli("in.onnx", "out.onnx", "--batch", "n", "--outputs", "row", "good").status == 0
    assert [dims(value) for value in onnx.load("out.onnx").graph.output] == [["6*n"], ["6*n"]]


def test_a_wrong_rule_writes_nothing(cli, monkeypatch):
    monkeypatch.setitem(table.RULES, "Softmax", table.RULES["Relu"])
    saved(parse("g (float[1, 4] x) => (float[1, 4] y) { y = Softmax <axis = 0> (x) }"), "in.onnx")

    ran = cli("in.onnx", "out.onnx", "--batch", "n", "--no-check-rewrites")

    assert (ran.status, os.listdir()) == (2, ["in.onnx"])
    assert "sample by sample: at a batch of 3, output 'y' differs" in ran.err


def test_model_that_cannot_be_run_needs_inputs(cli):
    text = "g (int64[1, 3] ids) => (float[1, 3] y) { rows = Sub(ids, far)  y = Gather(table, rows) }"
    model = parse(text, far=np.int64(1000), table=random(8))
    saved(model, "in.onnx")
    np.savez("two.npz", ids=np.array([[1001, 1002, 1003], [1007, 1000, 1004]]))

    ran = cli("in.onnx", "out.onnx", "--batch", 4)

    assert (ran.status, "--input-data-path" in ran.err, os.path.exists("out.onnx")) == (2, True, False)
    ran = cli("in.onnx", "out.onnx", "--batch", 4, "--input-data-path", "two.npz", "--fp16-quantize")
    assert (ran.status, ran.err) == (0, "")


def test_what_follows_noise_is_checked_too():
    model = parse(
        """g (float[1, 4] x) => (float[4] y) {
            noise = RandomNormal <shape = [1, 4]> ()  more = RandomUniformLike(x)
            s = Sum(x, noise, more)  y = Squeeze(s) }"""
    )

    result = batched(model, "n")

    assert (result.report.check.random_outputs, all_ops(result.model)["RandomNormalLike"]) == ((), 1)


def test_branch_on_the_batch_size_and_a_function_are_seen_through():
    model = parse(
        """g (float[1, 4] x) => (float[4] y) {
            n = Shape <end = 1> (x)  alone = Equal(n, one)
            row = If(alone) <then_branch = a () => (float[4] p) { p = Squeeze(x) },
                             else_branch = b () => (float[?, 4] q) { q = Identity(x) }>
            y = local.Shares(row) }
        <domain: "local", opset_import: ["": 17]> Shares (v) => (w) { w = Softmax <axis = 0> (v) }""",
        domains=["local"],
        one=[1],
    )

    assert_right(model, batched(model, "n").model, 3)


def test_body_that_no_sample_enters_stays():
    model = parse(
        """g (float[1, 4] x, bool flag) => (float[1, 4] y) {
            bias = If(flag) <then_branch = a () => (float[4] p) { p = Neg(w) },
                             else_branch = b () => (float[4] q) { q = Abs(w) }>
            y = Add(x, bias) }""",
        w=random(4),
    )

    result = batched(model, "n")

    assert all_ops(result.model) == all_ops(model)
    assert saved_dims(result.model, "bias") == [4]


def test_one_command_with_a_cut_pins_an_opset_a_tool_and_float16(cli, tmp_path):
    model = classifier()
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "side"
    saved_with_side_file(model, tmp_path / "in.onnx")

    flags = "--batch n --outputs row --set-dim side=32 --target-opset 11 --for mnn --fp16-quantize"
    ran = cli("in.onnx", "out.onnx", *flags.split())

    assert (ran.status, ran.err) == (0, "")
    assert "Input image: float32[n, 3, 32, 32]\nOutput row: float32[n, 136]" in ran.out
    assert onnx.load("out.onnx").opset_import[0].version == 11
    assert run("out.onnx", {"image": random(7, 3, 32, 32)})[0].shape == (7, 136)


@pytest.mark.parametrize(
    "options",
    [
        {"initializers_as_constants": False},
        {"perform_optimization": False, "skip_constant_folding": True},
        {"check_n": 6, "check_dims": {"n": 7}, "test_input_shapes": {"image": [4, 3, 32, 32]}},
        {"target_opset_version": 21, "strict_check": True},
        {"downcast_float64": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_with_other_options(options):
    assert_right(classifier(), batched(classifier(), "n", **options).model, 2)


def test_unused_output_of_a_file(tmp_path):
    result = batched(saved(recurrent(), tmp_path / "in.onnx"), 2, unused_output="next")

    assert ends(result) == [[2, 5, 3], [2, 1, 4], [2, 4]]


def test_batch_too_large_to_run_is_checked_at_a_small_one():
    result = batched(classifier(), 1 << 24)

    assert ends(result)[1] == [1 << 24, 10]
    assert result.report.check.detail.startswith("sample by sample at a batch of 3")


def test_dry_run_projects_the_batched_model():
    report = plan(classifier(), batch="n")

    assert (report.batch.inputs, report.free_dimensions, report.after.ops["Expand"]) == ({"image": 0}, ("n",), 1)


def test_names_from_the_model_stay_text(cli):
    model = parse("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE

    ran = cli(saved(model, "in.onnx"), "out.onnx", "--batch", 2, "--report", "r.html")

    with open("r.html", encoding="utf-8") as file:
        page = file.read()
    assert ("\x1b" in ran.out, "<script>" in page, "The input &lt;script" in page) == (0, 0, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch 0", "--batch cannot be 0; give a whole number"),
        ("--batch -1", "or a name for a free size"),
        ("--batch 2.5", "--batch cannot be '2.5'"),
        ("--batch 99999999999999999999", "from 1 to 2^31"),
        ("--batch steps", "'steps' already stands for another size"),
        ("--batch-inputs x", "--batch-inputs has no effect without --batch"),
        ("--batch-outputs y=1", "--batch-outputs has no effect without --batch"),
        ("--batch 2 --batch-inputs xx", "no input 'xx'; the nearest is 'x'"),
        ("--batch 2 --batch-inputs x=3", "'x' has no axis 3; give one from 0 to 2"),
        ("--batch 2 --batch-inputs x=last", "write it like state=1"),
        ("--batch 2 --batch-inputs x=2", "a fixed batch of 4 on axis 2"),
        ("--batch 2 --batch-inputs gain", "declares no axis"),
        ("--batch 2 --batch-outputs z=0", "no output 'z'"),
        ("--batch 2 --batch-outputs y=-4", "'y' has no axis -4"),
        ("--batch 2 --overwrite-input-shape x:3,2,4", "input 'x' has a fixed batch of 3"),
    ],
)
def test_bad_request_gets_one_line(cli, flags, message):
    saved(parse("g (float[1, steps, 4] x, float gain) => (float[1, steps, 4] y) { y = Mul(x, gain) }"), "in.onnx")

    ran = cli("in.onnx", "out.onnx", *flags.split())

    assert (ran.status, ran.err.count("\n"), os.listdir()) == (2, 1, ["in.onnx"])
    assert message in ran.err


@pytest.mark.parametrize("options", [{"batch": True}, {"batch": 2.0}, {"batch": 2, "batch_inputs": {"x": "a"}}])
def test_bad_keyword(options):
    with pytest.raises(GuardError, match=r"^batch(_inputs)? is .*; give"):
        simplify_safe(shuffle(), **options)


def test_refused_input_shape_leads_to_the_flag_only_for_first_sizes(cli):
    saved(shuffle(), "in.onnx")

    first, other = (cli("in.onnx", "o.onnx", "--overwrite-input-shape", shape) for shape in ("4,4,5,5", "1,4,6,6"))

    assert (first.status, "node 'group' [Reshape]" in first.err, "--batch" in first.err) == (2, True, True)
    assert (other.status, "--batch" in other.err) == (2, False)


@pytest.mark.parametrize(
    ("model", "shape", "warning"),
    [
        (swallowing(), "4,3,4", "no output's first size follows"),
        (swallowing(), "x:-1,3,4", "axis 0 of 'x' stays 1"),
        (swallowing(), "1,5,4", None),
        (parse("g (float[1, 4] x) => (float[4, 1] y) { y = Transpose(x) }"), "3,4", None),
    ],
    ids=["swallowed", "minus one", "another axis", "followed"],
)
def test_input_shape_that_does_not_give_a_batch_warns(cli, model, shape, warning):
    ran = cli(saved(model, "in.onnx"), "out.onnx", "--overwrite-input-shape", shape)

    assert ran.status == 0
    assert (warning in ran.err and "--batch" in ran.err) if warning else not ran.err


def test_dimension_that_can_only_be_one_is_not_listed_as_free(cli):
    ran = cli(saved(shuffle("n"), "in.onnx"), "out.onnx")

    assert "The dimension n is declared free, but can only be 1" in ran.out
    assert "Free dimensions" not in ran.out


def test_fused_ops_are_lowered_before_the_batch_is_followed():
    model = parse("g (float[1, 4] x) => (float[1, 4] y) { y = com.microsoft.Gelu(x) }", domains=["com.microsoft"])

    with pytest.raises(GuardError, match=r"com\.microsoft$"):
        simplify_safe(model, batch=3)
    assert "Erf" in ops(simplify_safe(model, batch=3, without="com.microsoft").model)
