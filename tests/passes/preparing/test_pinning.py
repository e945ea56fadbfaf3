"""--set-dim and --set-input, `-` for a stream, and a patch that is never entered."""

import json
import subprocess
import warnings

import numpy as np
import onnx
import onnxsim
import pytest

from models.cases import broadcast, parse, random
from onnxsim_guard import GuardError, patch, plan, simplify_safe
from tests.helpers import COMMAND, all_ops, assert_close, dims, ops, run, saved, spawn, stored


def decoder():
    return parse(
        """g (float[batch, sequence] x, float[batch, past] cache, bool[1] use_cache) => (float[batch, total] y) {
            y = If (use_cache) <
                then_branch = t () => (float[?, ?] joined) { joined = Concat <axis = 1> (cache, x) },
                else_branch = e () => (float[?, ?] alone) { alone = Neg(x) }>
        }"""
    )


def scaled(kind="float[2, 2]", **header):
    return parse(f"g (float[2, 2] x, {kind} k) => (float[2, 2] y) {{ f = Cast <to = 1> (k)  y = Mul(x, f) }}", **header)


@pytest.mark.parametrize("past", [0, 31])
def test_pins_reach_the_outputs_and_remove_the_if(cli, tmp_path, past):
    pins = ["--set-dim", "batch=1", f"past={past}", "sequence=2", "--set-input", "use_cache=true"]

    ran = cli(saved(decoder(), tmp_path / "in.onnx"), "out.onnx", 2, *pins, "--strict-check")

    result = onnx.load("out.onnx")
    assert (ran.status, ran.err) == (0, "")
    assert [dims(value) for value in (*result.graph.input, *result.graph.output)] == [[1, 2], [1, past], [1, past + 2]]
    assert "If" not in all_ops(result)


def test_refusal_of_dimensions_gives_some_that_would_fit():
    model = parse(
        """g (float[1, new] x, float[1, past] cache, float[1, total] mask) => (float[2, total] y) {
            joined = Concat <axis = 1> (cache, x)  y = Concat <axis = 0> (joined, mask)
        }"""
    )

    assert plan(model, dims={"new": 1, "past": 31, "total": 32}).warnings == ()
    with pytest.raises(GuardError, match=r"\[Concat\] cannot run on float32\[1, 32\] and .*total=32 would fit"):
        plan(model, dims={"new": 1, "past": 31, "total": 5})


@pytest.mark.parametrize("flags", [["--overwrite-input-shape", "x:4,6"], ["--set-dim", "n=4"]])
@pytest.mark.parametrize(
    "node",
    [
        "Reshape(x, one_row)",
        "Add(x, two_rows)",
        "MatMul(two_rows, x)",
        "Concat <axis = 1> (x, two_rows)",
        "Squeeze(x, first)",
        "Gather(x, tenth)",
        "LayerNormalization <axis = 0> (x, two_rows)",
        "local.Flat(x, one_row)",
    ],
)
def test_sizes_that_a_node_is_proved_not_to_fit_are_refused(cli, tmp_path, node, flags):
    model = parse(
        f"""g (float[n, 6] x) => (float[?, ?] y) {{ ["culprit"] a = {node}  y = Relu(a) }}
        <domain: "local", opset_import: ["": 17]> Flat (p, shape) => (q) {{ ["culprit"] q = Reshape(p, shape) }}""",
        domains=["local"],
        one_row=[1, 6],
        two_rows=random(2, 6),
        first=[0],
        tenth=[9],
    )

    ran = cli(saved(model, tmp_path / "in.onnx"), "out.onnx", *flags)

    assert (ran.status, len(ran.err.splitlines())) == (2, 1)
    assert "node 'culprit" in ran.err and flags[0] in ran.err
    assert not (tmp_path / "out.onnx").exists()


def test_branch_that_cannot_run_at_the_sizes_is_allowed():
    model = parse(
        """g (float[n, 6] x, bool single) => (float[?, 6] y) {
            y = If <then_branch = a () => (float[?, 6] p) { p = Reshape(x, one_row) },
                    else_branch = b () => (float[?, 6] q) { q = Relu(x) }> (single) }""",
        one_row=[1, 6],
    )
    feeds = {"x": random(4, 6), "single": np.array(False)}

    assert np.array_equal(run(simplify_safe(model, dims={"n": 4}).model, feeds), run(model, feeds))


def test_other_dimensions_stay_free():
    result = simplify_safe(decoder(), 1, dims={"batch": 4}, strict_check=True)

    assert result.ok
    assert dims(result.model.graph.input[0]) == [4, "sequence"]
    assert dims(result.model.graph.output[0]) == [4, "total"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("0.5", 0.5), ("1,2,3,4", [[1, 2], [3, 4]]), ("[[1,2],[3,4]]", [[1, 2], [3, 4]]), ("K.npy", np.eye(2))],
)
def test_value_is_a_scalar_a_list_or_a_file(cli, tmp_path, value, expected):
    np.save(tmp_path / "K.npy", np.eye(2))

    assert cli(saved(scaled(), tmp_path / "in.onnx"), "out.onnx", 1, "--set-input", f"k={value}").status == 0
    assert_close([(random(2, 2) * expected).astype(np.float32)], run("out.onnx", {"x": random(2, 2)}))


@pytest.mark.parametrize("options", [{}, {"mutable_initializer": True}, {"initializers_as_constants": False}])
def test_value_replaces_a_default(options):
    result = simplify_safe(scaled(k=random(2, 2)), 1, constant_inputs={"k": 3}, strict_check=True, **options)

    assert result.ok
    assert [value.name for value in result.model.graph.input] == ["x"]
    assert_close([random(2, 2) * 3], run(result.model, {"x": random(2, 2)}))


def test_large_value_is_not_charged_to_the_budget():
    model = parse("g (float[1, 1024] x, float[1024, 1024] w) => (float[1, 1024] y) { y = MatMul(x, w) }", ir=3, opset=8)

    result = simplify_safe(model, 1, constant_inputs={"w": random(1024, 1024)}, strict_check=True)

    assert result.ok
    assert result.report.warnings == ()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--set-dim bach=1", "'batch'"),
        ("--set-dim batch=1,past=2", "a space between"),
        ("--set-dim batch=-1", "batch=1"),
        ("--set-dim batch=1 3", "CHECK_N before"),
        (f"--set-dim batch={1 << 70}", "give a size"),
        ("1 --check-dim sequense=4", "'sequence'"),
        ("--set-input use_cach=true", "'use_cache'"),
        ("--set-input use_cache=2", "true or false"),
        ("--set-input use_cache=maybe", "true or false"),
        ("--set-input use_cache=[true,false]", "shape [2]"),
        ("--set-input x=1", "--set-dim"),
        ("--set-input x=[[1],[2,3]]", "cannot hold"),
        ("--set-input x=missing.npy", "cannot read"),
        ("--strict-check", "CHECK_N"),
        ("-o other.onnx", "take no flag"),
    ],
)
def test_mistake_gets_one_line(cli, tmp_path, flags, words):
    ran = cli(saved(decoder(), tmp_path / "in.onnx"), "out.onnx", *flags.split())

    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert words in ran.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"n": 1}}, "^dims: "),
        ({"dims": ["n"]}, "^dims is "),
        ({"constant_inputs": {"k": 1.5}}, "^constant_inputs: .* cannot hold"),
        ({"constant_inputs": {"k": "1"}}, "^constant_inputs: .* cannot hold the text '1'"),
        ({"constant_inputs": {"k": 300}}, "^constant_inputs: .* cannot hold"),
    ],
)
def test_python_mistakes_name_keywords(options, message):
    with pytest.raises(GuardError, match=message):
        simplify_safe(scaled("int8[2, 2]"), **options)


def test_dimension_with_two_sizes_is_warned_of(cli, tmp_path):
    flags = ["--set-dim", "batch=1", "--set-dim", "batch=2"]

    ran = cli(saved(decoder(), tmp_path / "in.onnx"), "out.onnx", *flags)

    assert (ran.status, ran.err.count("\n")) == (0, 1)
    assert "the last, 2, is used" in ran.err


def test_whole_shape_that_overrules_a_dimension_is_warned_of():
    model = parse("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")

    def warnings(size):
        return simplify_safe(model, dims={"n": 1}, overwrite_input_shapes={"x": [size, 2]}).report.warnings

    assert "--overwrite-input-shape makes 'n' 3 in 'x', which overrules --set-dim" in warnings(3)
    assert not warnings(1)


def test_summary_names_the_free_dimensions(cli, tmp_path):
    model = parse("g (float[batch, length] x) => (float[batch, length] y) { y = Neg(x) }")

    assert "Free dimensions: batch, length." in cli(saved(model, tmp_path / "in.onnx"), "out.onnx").out


def test_exporters_placeholders_are_not_offered_as_dimensions():
    model = parse("g (float[n] x) => (float[Negy_dim_0] y) { y = Neg(x) }")

    with pytest.raises(GuardError, match=r"it has 'n'$"):
        simplify_safe(model, dims={"width": 1})


def test_empty_pipe_is_not_blamed_on_a_download(tmp_path):
    ran = spawn("-", tmp_path / "out.onnx", input="")

    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert "check the command" in ran.stderr


def test_dash_is_standard_input_and_output(tmp_path):
    def piped(*arguments):
        data = broadcast(512).SerializeToString()
        return subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, cwd=tmp_path, timeout=120)

    model, report = piped("-", "-", "1", "--strict-check"), piped("-", "--dry-run", "--report", "-")

    assert (model.returncode, report.returncode) == (0, 0)
    assert ops(onnx.load_from_string(model.stdout)) == ["Sub", "Add"]
    assert b"Check: the same" in model.stderr
    assert json.loads(report.stdout)["decisions"][0]["node"] == "outer"
    assert not list(tmp_path.iterdir())


def test_model_and_report_cannot_share_standard_output(cli, bloating):
    ran = cli(bloating, "-", "--report", "-")

    assert (ran.status, ran.out) == (2, "")
    assert "both standard output" in ran.err


def test_patch_that_is_never_entered_warns():
    with pytest.warns(RuntimeWarning, match="never entered") as caught:
        patch()

    assert caught[0].filename == __file__


def test_patch_as_a_block_or_a_decorator_does_not_warn():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        guarded = patch()(lambda: onnxsim.simplify(broadcast(512)))
        with patch():
            assert len(stored(guarded().model)) == 2
        del guarded

    assert [warning for warning in caught if warning.category is RuntimeWarning] == []
