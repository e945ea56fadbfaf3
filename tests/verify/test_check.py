"""CHECK_N, and what happens when a step is at fault."""

import os
import signal

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.verify import contract
from tests.helpers import assert_same_outputs, ops, saved
from tests.platforms import NEEDS_FORK


def rounding_sensitive():
    """Multiplying the two scales together rounds differently, and the sine magnifies it."""
    return parse(
        """g (float[256] x) => (float[256] y) {
            same = Identity(x)  a = Mul(same, first)  b = Mul(a, second)  y = Sin(b)
        }""",
        first=np.float32(1234.567),
        second=np.float32(7654.321),
    )


def test_matching_nans_are_equal():
    model = parse("g (float[16] x) => (float[16] y) { s = Neg(two) d = Add(x, s) y = Sqrt(d) }", two=np.float32(2))

    assert simplify_safe(model, 3).report.check.verdict == "same"


def test_integer_input_may_be_a_divisor():
    model = parse(
        "g (int64[1] step) => (float[1, 4] y) { k = Div(total, step)  y = Gather(table, k) }",
        total=[12],
        table=random(13, 4),
    )

    assert simplify_safe(model, 3).report.check.verdict == "same"


def test_random_outputs_are_named_and_the_rest_compared(cli, tmp_path):
    model = parse("g (float[8] x) => (float[8] y, float[8] noisy) { y = Neg(x)  noisy = RandomNormalLike(x) }")

    ran = cli(saved(model, tmp_path / "in.onnx"), "out.onnx", 2)

    assert ran.status == 0
    assert "Check: the same" in ran.out
    assert "not compared: noisy" in ran.out


def test_model_that_cannot_run_is_written_and_the_flag_that_helps_works(cli, tmp_path):
    model = parse("g (float[n] x) => (int64[7, 3] y) { at = NonZero(x)  y = Reshape(at, shape) }", shape=[7, 3])
    path = saved(model, tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", random(21))

    ran = cli(path, "out.onnx", 1)

    assert (ran.status, os.path.exists("out.onnx")) == (0, True)
    assert "could not be checked" in ran.out
    assert "--test-input-shape" in ran.out
    assert "the same" in cli(path, "out.onnx", 1, "--test-input-shape", "21").out
    assert "the same" in cli(path, "out.onnx", 1, "--input-data-path", "x:x.npy").out


def test_custom_op_cannot_be_checked_and_the_message_names_no_scratch_file():
    model = parse("g (float[4] x) => (float[4] y) { y = vendor.Op(x) }", domains=["vendor"])

    check = simplify_safe(model, 1).report.check

    assert check.verdict == "unchecked"
    assert "--custom-lib" in check.detail
    assert "input.onnx" not in check.detail


def test_pass_that_changes_the_outputs_is_found_and_left_out(cli, tmp_path):
    model = rounding_sensitive()
    path = saved(model, tmp_path / "in.onnx")
    assert ops(simplify_safe(model).model) == ["Mul", "Sin"]

    ran = cli(path, "out.onnx", 2)

    assert ran.status == 0
    assert "left out fuse_consecutive_mul: with it, output 'y' differs by up to" in ran.err
    assert ops(onnx.load("out.onnx")) == ["Mul", "Mul", "Sin"]
    assert_same_outputs(model, onnx.load("out.onnx"), exact=True)


def test_difference_that_no_step_explains_fails(cli, tmp_path):
    model = parse(
        "g (double[512, 512] x) => (double[512, 512] y) { wide = Tile(row, repeats)  y = MatMul(x, wide) }",
        row=random(1, 512, dtype=np.float64),
        repeats=[512, 1],
    )
    exactly = ["--check-rtol", 0, "--check-atol", 0]

    ran = cli(saved(model, tmp_path / "in.onnx"), "out.onnx", 1, "--downcast-float64", *exactly)

    assert ran.status == 1
    assert "the result is different: output 'y' differs by up to" in ran.err


def test_rewriter_that_changes_the_outputs_gives_not_ok():
    def spoil(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", "Cos")

    result = simplify_safe(parse("g (float[4] x) => (float[4] y) { y = Sin(x) }"), 1, custom_rewriter=spoil)

    assert (result.ok, ops(result.model)) == (False, ["Cos"])


def die_in(monkeypatch, optimizer, how):
    real, test_process = simplifier.real_simplify(), os.getpid()

    def simplify(model, **options):
        assert os.getpid() != test_process
        if optimizer not in options["skipped_optimizers"]:
            os.kill(os.getpid(), how)
        return real(model, **options)

    monkeypatch.setattr(simplifier, "real_simplify", lambda: simplify)


@NEEDS_FORK
def test_pass_that_crashes_is_left_out(monkeypatch):
    die_in(monkeypatch, "eliminate_nop_pad", signal.SIGSEGV)

    result = simplify_safe(rounding_sensitive())

    assert result.report.warnings == ("left out eliminate_nop_pad: with it, onnxsim crashed (Segmentation fault)",)
    assert ops(result.model) == ["Mul", "Sin"]


@NEEDS_FORK
def test_kill_for_memory_is_reported(monkeypatch):
    die_in(monkeypatch, "eliminate_nop_pad", signal.SIGKILL)

    with pytest.raises(GuardError, match="lack of memory"):
        simplify_safe(rounding_sensitive())


@pytest.mark.parametrize(
    ("after", "breach"),
    [
        ("(float[n, 4] x, float[1] z) => (float[n, 4] y)", None),
        ("(float[n, 4] x, float[1] z) => (float[2, 4] y)", None),
        ("(float[1] z, float[n, 4] x) => (float[n, 4] y)", "inputs changed"),
        ("(float[2, 4] x, float[1] z) => (float[n, 4] y)", "input 'x' changed"),
        ("(float[n, 4] x, float[1] z) => (double[n, 4] y)", "element type"),
        ("(float[n, 4] x, float[1] z) => (float[n, m] y)", "output 'y' changed"),
    ],
)
def test_signature_check(after, breach):
    before = parse("g (float[n, 4] x, float[1] z) => (float[n, 4] y) { y = Neg(x) }").graph

    found = contract.signature_breach(before.input, before.output, parse(f"g {after} {{ y = Neg(x) }}"), False)

    assert breach in found if breach else found is None


def test_flaw_of_the_input_that_known_shapes_reveal_is_named():
    # onnxruntime runs a Gemm on a vector only while it cannot tell the rank at load time.
    model = parse(
        """g (float[4] x) => (float[?, ?] y) {
            s = Shape(x)  t = Abs(s)  r = Reshape(x, t)  q = Squeeze(r)  y = Gemm(q, w)
        }""",
        w=random(4, 2),
    )

    with pytest.raises(GuardError, match="have rank 2"):
        simplify_safe(model)


def test_result_that_the_checker_rejects_is_not_returned():
    def spoil(model):
        model.graph.node[0].op_type = "And"

    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, x) }")

    with pytest.raises(GuardError, match="checker rejects"):
        simplify_safe(model, custom_rewriter=spoil)
