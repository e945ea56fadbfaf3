"""--inspect."""

import json
from dataclasses import fields
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard.report import Inspection
from tests.helpers import HOSTILE, KIB, MIB, saved, saved_with_side_file


def mixed():
    model = parse(
        """g (float[n, 128] x) => (float[n, 2048] y, float16[n, 128] z) {
            ["first"] a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, copy)  s = Relu(b)  ["wide"] y = MatMul(s, ones)
            h = Cast <to = 10> (x)  z = MatMul(h, half) }""",
        w=random(128, 128),
        copy=random(128, 128),
        ones=np.ones((128, 2048), np.float32),
        half=random(128, 128).astype(np.float16),
        idle=random(1024),
    )
    model.producer_name, model.doc_string = "maker", "." * 3000
    return model


@pytest.mark.parametrize("save", [saved, saved_with_side_file])
def test_bytes_are_split_by_cause_and_add_up(cli, tmp_path, save):
    path = save(mixed(), tmp_path / "in.onnx")
    size = sum(file.stat().st_size for file in tmp_path.iterdir())

    found = json.loads(cli(path, "--inspect", "--report", "-").out)

    assert found["weight_bytes"] == {"float32": 64 * KIB, "float16": 32 * KIB}
    graph = found["other_bytes"].pop("graph")
    assert found["other_bytes"] == {"patterned": MIB, "duplicates": 64 * KIB, "unused": 4 * KIB, "metadata": 3000}
    assert found["bytes"] == size == MIB + 164 * KIB + 3000 + graph
    assert (found["producer"], found["inputs"][0]["shape"]) == ("maker", ["n", 128])
    assert (found["largest"][0]["name"], found["largest"][0]["readers"]) == ("ones", ["wide [MatMul]"])


def test_savings_are_those_of_a_real_run(cli, tmp_path):
    path = saved(mixed(), tmp_path / "in.onnx")

    ran = cli(path, "--inspect", "--report", "r.json")

    assert len(ran.out.splitlines()) <= 24
    assert "--shrink would save the most" in ran.out
    found = json.loads(Path("r.json").read_text())
    for saving in found["savings"]:
        cli(path, "out.onnx", saving["flag"])
        expected = found["bytes"] - found["saved_by_default"] - saving["bytes"]
        assert Path("out.onnx").stat().st_size == pytest.approx(expected, abs=2 * KIB)


def test_names_stay_text(cli, tmp_path):
    model = mixed()
    model.producer_name = model.graph.node[2].name = HOSTILE

    ran = cli(saved(model, tmp_path / "in.onnx"), "--inspect", "--report", "r.html")

    page = Path("r.html").read_text()
    assert page.count("&lt;script&gt;") == 2
    assert "<script>" not in page
    assert "\x1b" not in page + ran.out


def test_folder_with_a_bad_file_and_an_output_that_is_not_written(cli, tmp_path):
    (tmp_path / "models").mkdir()
    saved(mixed(), tmp_path / "models/good.onnx")
    (tmp_path / "models/bad.onnx").write_bytes(b"<html>")

    ran = cli("models", "out", "--inspect", "--report", "r.json")

    found = json.loads(Path("r.json").read_text())
    assert (ran.status, len(found["models"]), len(found["failures"])) == (2, 1, 1)
    assert "out is not written" in ran.err
    assert not Path("out").exists()


def test_every_field_is_documented():
    page = (Path(__file__).parents[2] / "docs/report.md").read_text()

    assert [field.name for field in fields(Inspection) if f"`{field.name}`" not in page] == []


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_fit_in_16_bits_have_their_own_row(cli, tmp_path, narrow):
    model = parse(
        "g (float[1, 512] x) => (float[1, 512] y) { a = MatMul(x, trained)  y = MatMul(a, mask) }",
        trained=random(512, 512).astype(narrow).astype(np.float32),
        mask=np.tril(np.ones((512, 512), np.float32)),
    )

    ran = cli(saved(model, tmp_path / "in.onnx"), "--inspect", "--report", "r.json")

    report = json.loads(Path("r.json").read_text())
    assert (report["narrowable_bytes"], report["other_bytes"]["patterned"]) == (MIB, 2 * MIB)
    assert "1 MiB  50%  weights that fit in fewer bits" in ran.out
    assert "1 MiB  50%  patterned constants" in ran.out


def test_every_name_of_many_inputs_can_be_told(cli, tmp_path):
    names = [*(f"past_{layer}_{part}" for layer in range(30) for part in ("key", "value")), "extra_7", "extra_9"]
    model = parse(f"g (int64[1] ids, {', '.join(f'float[n] {name}' for name in names)}) => (y) {{ y = Neg(ids) }}")

    lines = cli(saved(model, tmp_path / "in.onnx"), "--inspect").out.splitlines()

    assert "Input ids: int64[1]" in lines
    assert "62 inputs past_{0..29}_key, past_{0..29}_value, extra_7, extra_9: float32[n]" in lines
