"""What the user is told: the summary, --explain, --dry-run, the JSON report, and folders."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx
import pytest

from models import cases
from models.cases import broadcast, parse, random
from onnxsim_guard import Decision, Report
from onnxsim_guard.report import Action, Reason
from tests.helpers import COMMAND, HOSTILE, hostile, ops, saved
from tests.platforms import ON_WINDOWS

DOCS = Path(__file__).parents[2] / "docs"


def on_a_terminal(*arguments, **environment):
    if ON_WINDOWS:
        pytest.skip("needs a POSIX pseudo-terminal")
    ours, theirs = os.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | environment
    process = subprocess.Popen(
        [*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment | {"TERM": "xterm"}
    )
    os.close(theirs)
    text = b""
    with process, suppress(OSError):
        while chunk := os.read(ours, 4096):
            text += chunk
    os.close(ours)
    return text.decode()


def test_summary_gives_the_sizes_the_held_node_and_the_way_out(cli, bloating):
    ran = cli(bloating, "out.onnx")

    assert (ran.status, ran.err) == (0, "")
    assert "Plain onnxsim is projected to produce 1 MiB" in ran.out
    assert "folding it adds 1020 KiB, over the 256 KiB limit for this fold (--always-fold outer folds it)" in ran.out
    assert "\x1b" not in ran.out


def test_summary_fits_one_screen_and_explain_lists_every_node(cli, tmp_path):
    path = saved(cases.many_medium(60), tmp_path / "in.onnx")

    summary, explanation = (cli(path, "out.onnx", *flags).out.splitlines() for flags in ([], ["--explain"]))

    assert len(summary) <= 24
    assert sum(line.startswith(("held ", "folded ")) for line in explanation) == 60


def test_summary_says_why_a_model_grew(cli, bloating):
    grown = cli(saved(broadcast(128), bloating.with_name("small.onnx")), "out.onnx").out

    assert "The model grows by 63 KiB in constants" in grown
    assert "a smaller --max-growth" in grown
    assert "grows" not in cli(bloating, "out.onnx").out


def test_summary_names_unknown_shapes(cli, tmp_path):
    model = parse("g (float[4] x) => (int64[1, ?] y) { found = NonZero(x)  y = Neg(found) }")

    lines = [line for line in cli(saved(model, tmp_path / "in.onnx"), "o").out.splitlines() if "known" in line]

    assert lines == ["Shapes are not fully known from NonZero_0 [NonZero] on: a size depends on the data."]


def test_explain_covers_what_onnxsim_declines(cli, tmp_path):
    text = 'g (float[4] x) => (float[4] y) { ["dq"] w = DequantizeLinear(q, s)  y = Add(x, w) }'
    path = saved(parse(text, q=random(4, dtype="int8"), s=random()), tmp_path / "in.onnx")

    assert "left dq [DequantizeLinear]: onnxsim never folds" in cli(path, "out.onnx", "--explain").out


def test_quiet_prints_nothing_and_verbose_prints_the_steps(cli, bloating):
    assert cli(bloating, "out.onnx", "--quiet") == (0, "", "")
    assert "running onnxsim" in cli(bloating, "out.onnx", "--verbose").err


def test_terminal_gets_progress_and_colour_unless_refused(bloating):
    output = bloating.with_name("out.onnx")

    coloured, uncoloured = on_a_terminal(bloating, output), on_a_terminal(bloating, output, NO_COLOR="1")

    assert "\x1b[" in coloured
    assert "\x1b" not in uncoloured
    assert "running onnxsim" in uncoloured


@pytest.mark.parametrize("output", [[], ["out.onnx"]])
def test_dry_run_explains_and_writes_no_model(cli, bloating, output):
    ran = cli(bloating, *output, "--dry-run")

    assert ran.out.startswith("held outer")
    assert ran.out.count("--always-fold outer") == 1
    assert os.listdir() == ["in.onnx"]


def test_max_size_that_overrules_always_fold_is_named(cli, bloating):
    assert "overrules --always-fold" in cli(bloating, "out.onnx", "--always-fold", "Sub", "--max-size", "64K").out


def test_max_size_that_cannot_be_met_writes_the_smallest_result_and_exits_3(cli, bloating):
    ran = cli(bloating, "out.onnx", "--max-size", "1K")

    assert ran.status == 3
    assert "--max-size 1 KiB cannot be met" in ran.err
    assert ops(onnx.load("out.onnx")) == ["Sub", "Add"]


def test_json_report_is_version_1(cli, bloating):
    cli("in.onnx", "out.onnx", 1, "--report", "report.json")

    report = json.loads(Path("report.json").read_text())

    assert list(report) == [
        "version", "before", "after", "unguarded", "decisions", "check", "warnings", "skipped_steps", "unknown_shapes",
        "shrinkable_bytes", "max_size", "max_size_met", "dry_run", "input", "output", "side_file",
        "blank_starts", "rewrites", "targets", "conversions", "computed_weights", "strict_check", "free_dimensions",
        "dropped_debug_bytes", "cut", "float16", "unfused", "legalized", "illegal", "opset_for_tools", "retyped",
        "narrowed_types", "batch", "unit_dimensions",
    ]  # fmt: skip
    assert (report["version"], report["check"]["verdict"]) == (1, "same")
    assert [report[key]["bytes"] for key in ("before", "after")] == list(map(os.path.getsize, ["in.onnx", "out.onnx"]))
    assert sum(report["after"]["bytes_by_reader"].values()) == report["after"]["bytes"]
    assert report["decisions"] == [
        {
            "node": "outer",
            "op_type": "Sub",
            "action": "held",
            "reason": "oversized",
            "bytes": (512 * 512 - 2 * 512) * 4,
            "detail": "folding it adds 1020 KiB, over the 256 KiB limit for this fold",
            "remedy": "--always-fold outer",
            "module": "",
            "source": "",
        }
    ]


def test_every_word_of_the_report_is_documented():
    page = (DOCS / "report.md").read_text()
    words = [field.name for field in fields(Report) + fields(Decision)] + [*Action, *Reason]

    assert [word for word in words if f"`{word}`" not in page] == []


def test_hostile_name_stays_text_in_the_terminal_and_the_json(tmp_path):
    path, report = saved(hostile(), tmp_path / "in.onnx"), tmp_path / "report.json"

    shown = on_a_terminal(path, tmp_path / "out.onnx", "--explain", "--graph-diff", "--report", report, NO_COLOR="1")

    assert "<script>[bold]\\x1b" in shown
    assert "\x1b" not in shown + report.read_text()
    assert json.loads(report.read_text())["decisions"][0]["node"] == HOSTILE


@pytest.mark.parametrize("jobs", [1, 2])
def test_folder_goes_on_past_a_bad_file(cli, jobs):
    Path("models/deep").mkdir(parents=True)
    saved(broadcast(512), "models/a.onnx")
    saved(broadcast(4), "models/deep/c.onnx")
    Path("models/b.onnx").write_text("<html>")
    Path("models/config.json").write_text("{}")
    Path("models/config.pbtxt").write_text("max_batch_size: 8")

    ran = cli("models", "results", "--jobs", jobs, "--report", "report.json")

    assert ran.status == 2
    assert "b.onnx: it is a web page" in ran.err
    assert "2 of 3 models" in ran.out
    assert [ops(onnx.load(f"results/{name}.onnx")) for name in ("a", "deep/c")] == [["Sub", "Add"], ["Add"]]
    report = json.loads(Path("report.json").read_text())
    assert (len(report["models"]), len(report["failures"])) == (2, 1)


def test_folder_shows_a_progress_bar(bloating):
    assert "] 0/1 in.onnx" in on_a_terminal(bloating.parent, bloating.parent / "results")


@pytest.mark.parametrize("flags", ["--help", "--version", "a b --max-size lots", "a b --report r.txt", "a b -j x"])
def test_help_and_our_own_mistakes_do_not_import_onnx(flags):
    ran = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *flags.split()], capture_output=True)
    imported = {line.rpartition(b"|")[2].strip() for line in ran.stderr.splitlines()}

    assert b"onnxsim_guard.cli.command" in imported
    assert not imported & {b"onnx", b"numpy", b"onnxruntime", b"onnxsim"}


def test_count_in_the_place_of_output_is_warned_of(cli, bloating):
    assert "CHECK_N goes after OUTPUT" in cli(bloating, 3).err


def test_projection_for_onnxsim_is_of_the_model_before_quantizing(cli, tmp_path):
    model = parse("g (float[1, 256] x) => (float[1, 256] y) { y = MatMul(x, w) }", w=random(256, 256))
    path = saved(model, tmp_path / "in.onnx")

    assert "produce 256 KiB, before quantizing." in cli(path, "out.onnx", "--dynamic-quantize").out
    assert "stops before --dynamic-quantize" in cli(path, "--dry-run", "--dynamic-quantize").err


def test_quantizer_that_breaks_the_model_writes_nothing(cli, tmp_path):
    text = 'g (float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) { y = Resize(x, "", scales) }'
    path = saved(parse(text, scales=np.float32([1, 1, 2, 2])), tmp_path / "in.onnx")

    Path("out.onnx").write_bytes(b"earlier")

    ran = cli(path, "out.onnx", "--bf16-quantize")

    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert Path("out.onnx").read_bytes() == b"earlier"
    assert "the ONNX checker rejects the result" in ran.err
