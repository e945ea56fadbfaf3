"""CHECK_N, and what happens when a step is at fault."""

import os
import signal

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, compare, simplify_safe
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.verify import contract, reference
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
    model = parse("g (float[16] x) => (float[16] y) { s = Neg(two) d = Add(x, s) y = Sqrt(d) }", two=np.float32(0.5))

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


@pytest.mark.parametrize(("noise", "verdict"), [(0, "same"), (1, "unchecked")])
def test_running_twice_decides_whether_an_output_is_random(noise, verdict):
    model = parse(
        "g (float[64] x, float level) => (float[64] y) { r = RandomNormalLike(x)  n = Mul(r, level)  y = Add(x, n) }"
    )

    assert simplify_safe(model, 1, input_data={"level": noise}).report.check.verdict == verdict


def test_coin_that_falls_alike_twice_is_still_random():
    coins = "  ".join(f"r{k} = RandomNormalLike(x)  y{k} = Sign(r{k})" for k in range(8))
    model = parse(f"g (float[1] x) => ({', '.join(f'float[1] y{k}' for k in range(8))}) {{ {coins} }}")

    assert len(simplify_safe(model, 1).report.check.random_outputs) == 8


def quantizing():
    """Its dynamic quantizers turn the last bit of a Tanh into whole steps."""
    layers = "  ".join(
        f"t{k} = Tanh(x{k})  q{k}, s{k}, z{k} = DynamicQuantizeLinear(t{k})  d{k} = DequantizeLinear(q{k}, s{k}, z{k})"
        f"  x{k + 1} = MatMul(d{k}, w)"
        for k in range(4)
    )
    return parse(f"g (float[512, 64] x0) => (float[512, 64] x4) {{ {layers} }}", w=random(64, 64, scale=0.2))


@NEEDS_FORK
@pytest.mark.parametrize(
    ("build", "shift", "is_same"), [(quantizing, 1e-3, True), (quantizing, 1, False), (rounding_sensitive, 1e-3, False)]
)
def test_difference_under_the_optimizer_is_held_to_how_far_rounding_moves_the_input(monkeypatch, build, shift, is_same):
    real = reference.open_session

    def open_session(path, custom_lib, *, optimized=False):
        """The optimizer keeps the input model's outputs, and moves the result's."""
        session = real(path, custom_lib)
        if optimized and path.name == "result.onnx":
            run = session.run
            session.run = lambda feeds: [output + np.float32(shift) for output in run(feeds)]
        return session

    monkeypatch.setattr(reference, "open_session", open_session)

    found = compare(build(), build(), 1)

    assert found.ok == is_same
    assert ("rounding alone moves the input model's own output by" in found.detail) == is_same
    assert not compare(build(), build(), 1, check_atol=1e-5).ok
