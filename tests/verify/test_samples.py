"""--input-data-path, and `input_data`."""

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import saved

X, IDS = random(2, 4), np.int32([0, 1])


@pytest.fixture
def check(cli, tmp_path):
    model = parse("g (float[n, 4] x, int32[m] ids) => (float[m, 4] y) { y = Gather(x, ids) }")
    saved(model, tmp_path / "in.onnx")

    def run(*samples, flags=(1,)):
        for place, sample in enumerate(samples):
            np.savez(tmp_path / f"{place}.npz", **sample)
        return cli("in.onnx", "out.onnx", *flags, "--input-data-path", *(f"{n}.npz" for n in range(len(samples))))

    return run


def test_each_file_is_a_sample(check):
    assert "match on 2 test inputs" in check({"x": X, "ids": IDS}, {"x": random(5, 4), "ids": IDS + 3}).out
    assert "could not be checked" in check({"x": X, "ids": IDS}, {"x": X, "ids": IDS + 3}).out


def test_wider_types_are_converted(check):
    assert "the same" in check({"x": X.astype(np.float64), "ids": IDS.astype(np.int64)}).out


def test_inputs_that_a_sample_lacks_are_made(check):
    assert "match on 3 test inputs" in check({"x": random(20, 4)}, flags=[3]).out


@pytest.mark.parametrize(
    ("sample", "said"),
    [
        ({"x": X, "idz": IDS}, "no input 'idz'; the nearest is 'ids'"),
        ({"x": X.T}, "the data has shape [4, 2]"),
        ({"x": X[0]}, "the data has shape [4]"),
        ({"ids": np.int64([2**40])}, "cannot hold"),
        ({"ids": np.float32([0.5])}, "cannot hold"),
        ({"x": np.full((2, 4), 1e300)}, "cannot hold"),
        ({"x": np.array([{}])}, "cannot read 0.npz"),
        ({}, "holds no array"),
    ],
)
def test_data_that_does_not_fit_is_refused(check, tmp_path, sample, said):
    ran = check(sample)

    assert (ran.status, len(ran.err.splitlines())) == (2, 1)
    assert said in ran.err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("flags", [[], [1, "--set-input", "ids=[0]"], [1, "--dry-run"]])
def test_data_that_nothing_uses_is_warned_of(check, flags):
    ran = check({"x": X, "ids": IDS}, flags=flags)

    assert ran.status == 0
    assert "is not used" in ran.err


def test_python_takes_a_list_of_samples():
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")

    assert "on 2 test inputs" in simplify_safe(model, 1, input_data=[{"x": [1]}, {"x": [2.5, 3]}]).report.check.detail


def test_arrays_that_do_not_fit_each_other_are_refused():
    model = parse("g (float[n, 4] a, float[n, 4] b) => (float[n, 8] y) { y = Concat <axis = 1> (a, b) }")

    with pytest.raises(GuardError, match="'n' is 2 in 'a' and 3 in 'b'"):
        simplify_safe(model, check_n=1, input_data={"a": X, "b": random(3, 4)})
