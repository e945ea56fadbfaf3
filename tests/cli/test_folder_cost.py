"""A folder's models share one reading of the output folder."""

import os
from collections import Counter
from pathlib import Path

import pytest

from models.cases import parse, random
from onnxsim_guard.storage import claims
from onnxsim_guard.storage.staging import Staging
from onnxsim_guard.workers import calls
from tests.helpers import assert_same_outputs, saved, saved_with_side_file, spawn
from tests.platforms import NEEDS_FORK, posix_only

RERUN = ("in", "out", "--save-as-external-data", "--no-check-rewrites")


def layer(seed):
    return parse("g (float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }", w=random(32, 32, seed=seed))


def folders(root, names):
    """Models, and the results of an earlier run."""
    for folder in ("in", "out"):
        (root / folder).mkdir()
    for seed, name in enumerate(names):
        saved(layer(seed), root / "in" / name)
        saved_with_side_file(layer(99), root / "out" / name)


@NEEDS_FORK
def test_rerun_reads_and_lists_the_output_folder_once_for_all_models(cli, tmp_path, monkeypatch):
    def counted(kind, function, is_counted=lambda path: True):
        def wrapper(path=".", *rest):
            if is_counted(path):
                with open(tmp_path / "work", "a") as log:  # A file, since workers count too.
                    log.write(f"{kind}\n")
            return function(path, *rest)

        return wrapper

    folders(tmp_path, [f"{n}.onnx" for n in range(6)])
    monkeypatch.setattr(claims, "side_files_named_by", counted("read", claims.side_files_named_by))
    for name in ("listdir", "scandir"):
        monkeypatch.setattr(
            os, name, counted("list", getattr(os, name), lambda path: str(path) == str(tmp_path / "out"))
        )

    assert cli(*RERUN).status == 0

    assert Counter(Path("work").read_text().split()) == {"read": 2 * 6, "list": 2}


@pytest.mark.parametrize("forks", [pytest.param(True, marks=NEEDS_FORK), False], ids=["forked", "fresh"])
def test_rerun_spares_other_models_and_sweeps_leftovers(cli, tmp_path, monkeypatch, forks):
    monkeypatch.setattr(calls, "can_fork", lambda: forks)
    folders(tmp_path, ["a.onnx"])
    os.rename("out/a.onnx", "out/kept")
    Path("out", f"{Staging(Path('a.onnx'))._prefix}{2**30}-0").touch()

    assert cli(*RERUN).status == 0

    assert sorted(os.listdir("out")) == ["a.onnx", "a.onnx.1.data", "a.onnx.data", "kept"]
    assert_same_outputs(layer(99), Path("out/kept"))


@posix_only("names, which may be any bytes")
def test_claims_follow_the_results_of_the_same_run(tmp_path):
    """The first result lets go of b's side file. The last two have one name for theirs."""
    odd = [os.fsdecode(name) for name in (b"c\xfe.onnx", b"c\xff.onnx")]
    folders(tmp_path, ["a.onnx"])
    saved_with_side_file(layer(99), tmp_path / "out/a.onnx", "b.onnx.data")
    for seed, name in enumerate(["b.onnx", *odd], 1):
        saved(layer(seed), tmp_path / "in" / name)

    assert spawn(*RERUN, "-q", cwd=tmp_path).returncode == 0

    side_files = sorted(path.name for path in (tmp_path / "out").glob("*.data"))
    assert side_files == ["a.onnx.data", "b.onnx.data", "c_.onnx.1.data", "c_.onnx.data"]
