"""The command beside the real onnxsim command."""

import json
import logging
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxsim
import pytest

from models.cases import parse, random
from onnxsim_guard.cli import onnxsim_flags
from onnxsim_guard.driver.job import Job
from onnxsim_guard.upstream import internals
from onnxsim_guard.workers.calls import run_native
from tests.helpers import COMMAND, KIB, all_ops, dims, ops, saved, spawn
from tests.platforms import posix_only

# What the flags that we hand on have in their names. A new flag of any other kind needs a decision.
FOLLOW_UP_WORDS = ("quantize", "calibration", "fp8", "mlir", "coreml", "tflite")


def lean():
    """Nothing here bloats, and each family of flags has something to change."""
    statistics = {name: np.abs(random(4, seed=k)) + 0.5 for k, name in enumerate(("scale", "shift", "mean", "spread"))}
    return parse(
        """g (float[n, 3, 8, 8] "in:0", float[32] bias) => (float[n, 32] y, float[n, 32] extra) {
            conv = Conv <pads = [1, 1, 1, 1]> ("in:0", kernel)
            norm = BatchNormalization(conv, scale, shift, mean, spread)
            active = local.Act(norm)
            batch = Shape <end = 1> (active)  target = Concat <axis = 0> (batch, rest)  flat = Reshape(active, target)
            turned = Transpose <perm = [1, 0]> (weight)  product = MatMul(flat, turned)
            same = Identity(product)  y = Add(same, bias)  extra = Sigmoid(y)
        }
        <domain: "local", opset_import: ["": 17]>
        Act (a) => (b) { b = Relu(a) }""",
        domains=["local"],
        kernel=random(4, 3, 3, 3),
        weight=random(32, 256, scale=0.1),
        bias=random(32),
        rest=[256],
        **statistics,
    )


@pytest.fixture
def plain_onnxsim(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnxsim", *map(str, arguments)])
        try:
            onnxsim.main()
        except SystemExit as exit_:
            return exit_.code or 0
        return 0

    return run


def outline(path):
    model = onnx.load(path)
    inputs = [(value.name, dims(value)) for value in model.graph.input]
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return all_ops(model), inputs, [value.name for value in model.graph.output], opsets


def acceptable_beside(path):
    """onnxsim's outline, or that with a Gemm: the guard knows the Reshape's rank, and so can fuse one."""
    counts, *rest = theirs = outline(path)
    fused = counts - Counter(["Transpose", "MatMul", "Add"]) + Counter(["Gemm"])
    return [theirs, (fused, *rest)] if counts["MatMul"] and counts["Add"] else [theirs]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "2 --test-input-shape in:0:2,3,8,8 --check-rtol 1e-3 --check-atol 1e-3 --input-fill ones",
        "--skip-optimization",
        "--skip-optimization fuse_bn_into_conv eliminate_identity",
        "--skip-optimizer eliminate_identity",
        "--skip-fuse-bn",
        "--enable-fuse-bn --dynamic-input-shape",
        "--skip-constant-folding",
        "--skip-shape-inference",
        "--overwrite-input-shape in:0:2,3,8,8",
        "--input-shape in:0:2,3,8,8",
        "--unused-output extra",
        "--mutable-initializer",
        "--initializers-as-non-constants",
        "--no-large-tensor",
        "--include-subgraph --no-certify --skip-schema-import",
        "--inline-functions",
        "--target-opset 20",
        "--providers CPUExecutionProvider",
        "--save-as-external-data",
        "--external-data-threshold 1KB",
        "--graph-diff",
        "--profile trace.json",
        "--dynamic-quantize",
        "--weight-only-quantize",
        "--inline-functions --fp16-quantize",
        "--inline-functions --overwrite-input-shape in:0:1,3,8,8 --static-quantize --calibration-samples 2",
    ],
)
def test_same_ops_inputs_opsets_and_status(cli, plain_onnxsim, tmp_path, flags):
    path = saved(lean(), tmp_path / "in.onnx")

    ran = cli(path, "ours.onnx", *flags.split())

    assert ran.status == plain_onnxsim(path, "theirs.onnx", *flags.split()) == 0
    assert outline("ours.onnx") in acceptable_beside("theirs.onnx")
    assert Path("ours.onnx.data").exists() == Path("theirs.onnx.data").exists()


def test_every_flag_in_onnxsims_help_is_accounted_for():
    text = subprocess.run([sys.executable, "-m", "onnxsim", "--help"], capture_output=True, text=True).stdout
    flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)) - {"--help", "--version"}
    destinations = {
        flag: action.dest for action in internals.argument_parser()._actions for flag in action.option_strings
    }
    ours = {*onnxsim_flags.SAME_NAME, *onnxsim_flags.TRANSLATED, *onnxsim_flags.OBSOLETE}
    our_help = spawn("--help").stdout.split()

    assert len(flags) >= 80
    assert [f for f in flags if destinations[f] not in ours and not any(word in f for word in FOLLOW_UP_WORDS)] == []
    assert [flag for flag in flags if flag not in our_help] == []


@pytest.mark.parametrize(
    "line",
    [
        "in.onnx out.onnx",
        "in.onnx --dry-run",
        "-q in.onnx --include-subgraph out.onnx 3",
        "--no-large-tensor=2KB in.onnx out.onnx --for tensorrt --set-dim n=1 n=2 --fp16-quantize",
        "in.onnx 5 --no-large-tensor --report r.json -j 2",
        "--shrink -- in.onnx out.onnx",
    ],
)
def test_line_without_onnxsims_flags_means_the_same_without_its_parser(line, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(internals, "argument_parser")
        _, *alone = onnxsim_flags.parse(line.split())
    monkeypatch.setattr(onnxsim_flags, "_read_own", lambda argv: None)

    assert alone == list(onnxsim_flags.parse(line.split())[1:])


def test_flag_of_onnxsim_may_have_a_space_in_its_value():
    _, request, _ = onnxsim_flags.parse(["in.onnx", "--unused-output=two words", "--dry-run"])

    assert (request.output, request.options.unused_output) == (None, {"two words"})


@pytest.mark.parametrize("flag", ["--dynamic-quantize", "--fp16-quantize", "--enable-onnxruntime-optimization"])
def test_other_steps_do_not_fold_what_was_held(cli, bloating, flag):
    assert cli(bloating, "out.onnx", flag).status == 0
    assert "Sub" in ops(onnx.load("out.onnx"))
    assert Path("out.onnx").stat().st_size < 8 * KIB


def test_profile_and_graph_diff_are_produced(cli, tmp_path):
    ran = cli(saved(lean(), tmp_path / "in.onnx"), "out.onnx", "--profile", "trace.json", "--graph-diff")

    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "Identity" in ran.out.partition("before")[0]


def test_emitter_that_is_not_installed_fails_as_in_onnxsim_and_the_model_is_kept(cli, plain_onnxsim, bloating):
    ran = cli(bloating, "out.onnx", "--emit-coreml")

    assert ran.status == plain_onnxsim(bloating, "theirs.onnx", "--emit-coreml") == 1
    assert "coremltools" in ran.err + ran.out
    assert ops(onnx.load("out.onnx")) == ["Sub", "Add"]


def test_quantizing_drops_the_old_weights_and_the_check_says_when_it_ran(cli, tmp_path):
    path = saved(lean(), tmp_path / "in.onnx")

    assert "before any quantizing" in cli(path, "out.onnx", 1, "--inline-functions", "--dynamic-quantize").out
    assert Path("out.onnx").stat().st_size < path.stat().st_size


def test_shapes_that_the_graph_does_not_fit_are_refused(cli, tmp_path):
    model = parse("g (float[1, n] x) => (float[1, 2] y) { y = MatMul(x, w) }", w=random(4, 2))

    assert "does not fit" in cli(saved(model, tmp_path / "in.onnx"), "out.onnx", "--overwrite-input-shape", "1,5").err
    assert not Path("out.onnx").exists()


def test_passes_are_listed():
    assert "fuse_bn_into_conv" in spawn("--list-default-optimizers").stdout


def test_torch_is_not_imported_where_it_is_installed(bloating, tmp_path):
    (tmp_path / "torch.py").write_text("import pathlib; pathlib.Path(__file__).with_name('imported').touch()")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}

    assert spawn(bloating, tmp_path / "out.onnx", env=environment).returncode == 0
    assert not (tmp_path / "imported").exists()
    subprocess.run([sys.executable, "-c", "import onnxsim"], env=environment, check=True)
    assert (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--target-opset", "13.0"], "'13.0' is not an opset; write it like 13"),
        (["--fp16-quantize", "--bf16-quantize"], "--fp16-quantize and --bf16-quantize each convert"),
    ],
)
def test_mistake_in_a_flag_gets_one_clear_line(cli, bloating, flags, said):
    ran = cli(bloating, "out.onnx", *flags)

    assert (ran.status, len(ran.err.splitlines())) == (2, 1)
    assert said in ran.err


def test_failure_under_verbose_has_no_traceback(cli, bloating, monkeypatch):
    monkeypatch.setattr(Job, "save", lambda *arguments: 1 / 0)

    ran = cli(bloating, "out.onnx", "--verbose")

    assert ran.status == 4
    assert "ZeroDivisionError: division by zero, at test_drop_in.py:" in ran.err.splitlines()[-1]
    assert "Traceback" not in ran.err


def print_a_traceback():
    os.write(2, b'skipped... Traceback (most recent call last):\n  File "a.py", line 1\n    run()\nKeyError: 1\n')


def test_traceback_that_onnxsim_prints_is_cut_to_its_error(caplog):
    with caplog.at_level(logging.DEBUG, "onnxsim_guard"):
        run_native("onnxsim", print_a_traceback)

    assert caplog.messages == ["skipped... KeyError: 1"]


@posix_only("writes into a pipe that has no reader")
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--list-default-optimizers"], 0, ""),
        (["--help"], 0, ""),
        (["IN", "out.onnx"], 0, ""),
        (["IN", "-", "-q"], 2, "the pipe was closed early"),
        (["IN", "out.onnx", "-q", "--report", "-"], 2, "the pipe was closed early"),
    ],
)
def test_output_into_a_closed_pipe(bloating, tmp_path, arguments, status, said):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, *(bloating if word == "IN" else word for word in arguments)]

    with open(writer, "wb") as pipe:
        ran = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, cwd=tmp_path)

    assert (ran.returncode, len(ran.stderr.splitlines())) == (status, int(bool(said)))
    assert said in ran.stderr
