"""The sizes and flags at which CHECK_N runs, and --strict-check."""

from pathlib import Path

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.verify.inputs import makers_for, styles
from tests.helpers import context_of, saved


def cached():
    return parse(
        """g (float[batch, sequence] x, float[batch, past] cache, float[batch, total] mask) => (float[?, ?] y) {
            joined = Concat <axis = 1> (cache, x)  both = Concat <axis = 0> (joined, mask)  y = Relu(both)
        }"""
    )


def strided():
    return parse(
        """g (float[batch, 1, samples] x) => (float[?, ?, ?] y) {
            frames = Conv <strides = [40]> (x, kernel)  y = Conv(frames, kernel)
        }""",
        kernel=random(1, 1, 10),
    )


def first_choices(model, runs, **options):
    context = context_of(model, check_n=runs, **options)
    maker = makers_for(context.graph, context.options, context.options.check_n)[0]
    return [maker.make(next(styles(0)), run) for run in range(maker.runs)]


def test_sizes_fit_each_other_and_vary():
    widths = [tuple(array.shape[1] for array in feeds.values()) for feeds in first_choices(cached(), 3)]

    assert all(sequence + past == total and sequence != past for sequence, past, total in widths)
    assert len(set(widths)) == 3
    assert simplify_safe(cached(), 3, strict_check=True).ok


def test_input_is_long_enough_for_its_strides():
    lengths = {feeds["x"].shape[2] for feeds in first_choices(strided(), 3)}

    assert len(lengths) == 3
    assert simplify_safe(strided(), 3, strict_check=True).ok


def test_given_sizes_are_kept_and_the_rest_follow():
    for feeds in first_choices(cached(), 2, check_dims={"past": 0, "batch": 5}):
        assert feeds["cache"].shape == (5, 0)
        assert feeds["mask"].shape == feeds["x"].shape


def test_one_run_is_two_where_there_is_a_flag():
    model = parse("g (bool flag, float[2] x) => (float[2] y) { minus = Neg(x)  y = Where(flag, x, minus) }")

    assert [feeds["flag"].item() for feeds in first_choices(model, 1)] == [True, False]


def test_strict_check_fails_where_nothing_was_compared(cli, tmp_path):
    path = saved(strided(), tmp_path / "in.onnx")

    lenient = cli(path, "out.onnx", 1, "--check-dim", "samples=5")
    strict = cli(path, "strict.onnx", 1, "--check-dim", "samples=5", "--strict-check", "-q")

    assert (lenient.status, strict.status, strict.err.count("\n")) == (0, 1, 1)
    assert Path("strict.onnx").exists()
    assert simplify_safe(path, 1, check_dims={"samples": 5}).ok
    assert not simplify_safe(path, 1, check_dims={"samples": 5}, strict_check=True).ok
