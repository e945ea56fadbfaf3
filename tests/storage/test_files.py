"""Reading and writing: side files, text formats, kills and full disks."""

import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from models.cases import broadcast, parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.storage import tuning
from onnxsim_guard.storage.weights import Weights
from tests.helpers import (
    COMMAND,
    KIB,
    MIB,
    assert_same_outputs,
    feeds_for,
    ops,
    run,
    saved,
    saved_with_side_file,
    spawn,
)
from tests.platforms import NEEDS_FORK, NEEDS_LINKS, ON_WINDOWS, limited, posix_only
from tests.versions import lacking, needs

EXTERNAL = "--save-as-external-data"


def linear(seed=0, width=256):
    text = f"g (float[1, {width}] x) => (float[1, {width}] y) {{ h = MatMul(x, w)  y = Identity(h) }}"
    return parse(text, w=random(width, width, seed=seed))


def computes(path, model):
    feeds = feeds_for(model)
    return np.array_equal(run(onnx.load(path), feeds), run(model, feeds))


def sizes(folder):
    return {path.name: path.stat().st_size for path in folder.iterdir()}


def test_rerun_never_grows_the_side_file(cli, tmp_path):
    path = saved_with_side_file(linear(), tmp_path / "in.onnx")

    ran = cli(path, "out.onnx", EXTERNAL)
    first = sizes(tmp_path)
    cli(path, "out.onnx", EXTERNAL)

    assert "its weights to out.onnx.data" in ran.out
    assert sizes(tmp_path) == first
    assert sorted(first) == ["in.onnx", "in.onnx.data", "out.onnx", "out.onnx.data"]
    assert first["out.onnx.data"] == 256 * KIB
    assert os.stat("out.onnx.data").st_mode == os.stat("out.onnx").st_mode == path.stat().st_mode
    assert computes("out.onnx", linear())


@pytest.mark.parametrize("flags", [[], [EXTERNAL], [1, EXTERNAL]])
@pytest.mark.parametrize("save", [saved, saved_with_side_file])
def test_output_may_be_the_input(cli, tmp_path, save, flags):
    path = save(linear(), tmp_path / "model.onnx")

    assert cli(path, path, *flags).status == 0
    assert ops(onnx.load(path)) == ["MatMul"]
    assert computes(path, linear())


def test_side_file_of_another_model_is_not_touched(cli, tmp_path):
    other = saved_with_side_file(linear(1), tmp_path / "other.onnx", location="out.onnx.data")

    ran = cli(saved(linear(), tmp_path / "in.onnx"), "out.onnx", EXTERNAL)

    assert "another model uses out.onnx.data" in ran.err
    assert computes(other, linear(1))
    assert computes("out.onnx", linear())


@NEEDS_LINKS
def test_download_cache_of_symbolic_links(cli, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    saved_with_side_file(linear(), snapshot / "model.onnx")
    for number, path in enumerate(list(snapshot.iterdir())):
        path.rename(blobs / str(number))
        path.symlink_to(f"../../blobs/{number}")

    ran = cli(snapshot / "model.onnx", "out.onnx", 1)

    assert "Check: the same" in ran.out
    assert computes("out.onnx", linear())


@pytest.mark.real_workers
@pytest.mark.under_wine
def test_python_call_streams_from_path_to_path(tmp_path):
    path, output = saved_with_side_file(linear(), tmp_path / "in.onnx"), tmp_path / "out.onnx"

    result = simplify_safe(path, 1, output_path=output, external_data_threshold="1KB")

    assert result.report.side_file == f"{output}.data"
    assert result.model.ByteSize() < KIB
    assert result.report.after.bytes == sizes(tmp_path)["out.onnx"] + sizes(tmp_path)["out.onnx.data"]
    assert computes(output, linear())


PRINTS_WHOLE = needs(onnx="1.24", to="print names and every digit")


def test_weights_are_never_rounded_on_the_way_to_text(cli, bloating):
    ran = cli(bloating, "out.onnxtxt")

    if ran.status:
        assert lacking(onnx="1.24") and "rounds the weights" in ran.err
    else:
        assert_same_outputs(onnx.load(bloating), onnx.parser.parse_model(Path("out.onnxtxt").read_text()), exact=True)


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", [".textproto", ".pbtxt", ".json", pytest.param(".onnxtxt", marks=PRINTS_WHOLE)])
def test_text_formats_by_extension(cli, tmp_path, suffix):
    path = saved(broadcast(512), tmp_path / f"in{suffix}")

    assert cli(path, f"out{suffix}", 1).status == 0
    assert "outer" in Path(f"out{suffix}").read_text()
    assert ops(onnx.load(f"out{suffix}")) == ["Sub", "Add"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(cli, encoding):
    text = '<ir_version: 8, opset_import: ["": 17]>\r\ng (float[1] x) => (float[1] y) {\r\n y = Neg(x)\r\n}'
    Path("in.onnxtxt").write_bytes(text.encode(encoding))

    assert cli("in.onnxtxt", "out.onnx").status == 0
    assert ops(onnx.load("out.onnx")) == ["Neg"]


@NEEDS_FORK
def test_kill_at_each_rename_leaves_the_earlier_pair_or_the_new_one(tmp_path):
    old, new, output = linear(1), linear(2), tmp_path / "out.onnx"
    options = {"output_path": output, "external_data_threshold": 0}
    seen = set()
    for survived in itertools.count():
        simplify_safe(old, **options)
        if not (child := os.fork()):
            os.setpgid(0, 0)
            renames = [os.replace] * survived + [lambda *paths: os.killpg(0, signal.SIGKILL)]
            os.replace = lambda *paths, renames=renames: renames.pop(0)(*paths)
            try:
                simplify_safe(new, **options)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1] != 0

        seen.add((computes(output, old), computes(output, new), killed))
        if not killed:
            break

    assert seen == {(True, False, True), (False, True, True), (False, True, False)}
    assert sorted(sizes(tmp_path)) == ["out.onnx", "out.onnx.data"]


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
@posix_only("signals")
def test_kill_while_the_command_writes(tmp_path, how):
    old, new = linear(1), linear(2, width=4096)
    source, folder = saved(new, tmp_path / "in.onnx"), tmp_path / "results"
    folder.mkdir()
    output = saved_with_side_file(old, folder / "out.onnx")
    before = sizes(folder)

    def is_writing():
        try:
            return any(size for name, size in sizes(folder).items() if name not in before)
        except FileNotFoundError:
            return False

    with subprocess.Popen([*COMMAND, source, output, EXTERNAL], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not is_writing():
            time.sleep(0.0005)
        process.send_signal(signal.Signals[how])
        assert "Traceback" not in process.stderr.read()

    assert process.returncode != 0
    assert computes(output, new if onnx.load(output).ByteSize() > MIB else old)


@pytest.mark.parametrize("flags", [[], [EXTERNAL]])
def test_full_disk_leaves_the_earlier_output(tmp_path, flags):
    source = saved(linear(2, width=1024), tmp_path / "in.onnx")
    output = saved_with_side_file(linear(1), tmp_path / "out.onnx")
    before = sizes(tmp_path)

    ran = spawn(source, output, *flags, preexec_fn=limited("RLIMIT_FSIZE", MIB))

    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 1)
    assert "File too large" in ran.stderr
    assert sizes(tmp_path) == before
    assert computes(output, linear(1))


@posix_only("named pipes and signals")
def test_run_that_the_system_kills_ends_with_a_message(tmp_path):
    os.mkfifo(tmp_path / "in.onnx")

    with subprocess.Popen(
        [*COMMAND, "in.onnx", "out.onnx"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        with (tmp_path / "in.onnx").open("wb"):  # Opening returns once the worker is reading.
            os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGKILL)
        message = process.stderr.read()

    assert process.returncode == 4
    assert "lack of memory" in message


@pytest.mark.parametrize("flags", [[], [EXTERNAL]])
@pytest.mark.parametrize("exists", [False, True])
@NEEDS_LINKS
def test_output_is_written_through_a_link(cli, tmp_path, flags, exists):
    (tmp_path / "store").mkdir()
    if exists:
        saved(linear(1), tmp_path / "store/real.onnx")
    Path("out.onnx").symlink_to("store/real.onnx")

    for _ in range(2):
        assert cli(saved(linear(), tmp_path / "in.onnx"), "out.onnx", *flags).err == ""

    assert Path("out.onnx").is_symlink()
    assert os.listdir("store") == ["real.onnx"]
    assert computes("out.onnx", linear())


@pytest.mark.parametrize("blob", ["blobs/0", "cache/" + "0a" * 20])
@NEEDS_LINKS
def test_shared_blob_is_not_rewritten(cli, blob):
    Path(blob).parent.mkdir()
    Path("model.onnx").symlink_to(saved(linear(), Path(blob)))

    ran = cli("model.onnx", "model.onnx")

    assert "the blob is untouched" in ran.err
    assert (ops(onnx.load("model.onnx")), onnx.load(blob)) == (["MatMul"], linear())


@pytest.mark.parametrize("is_pipe", [False, True])
@posix_only("paths for descriptors")
def test_link_to_a_descriptor_is_a_stream_that_gets_only_the_model(tmp_path, is_pipe):
    link = tmp_path / "out.onnx"
    link.symlink_to("/proc/self/fd/1")

    with (tmp_path / "redirected").open("w+b") as file:
        command = [*COMMAND, saved(linear(), tmp_path / "in.onnx"), link]
        ran = subprocess.run(command, stdout=subprocess.PIPE if is_pipe else file, stderr=subprocess.PIPE)
        data = ran.stdout if is_pipe else file.read()

    assert link.is_symlink()
    assert b"Wrote" in ran.stderr
    assert ops(onnx.load_from_string(data)) == ["MatMul"]


@pytest.mark.parametrize("name", ["kept.pb", "kept", "kept.json"])
def test_model_of_any_name_keeps_its_side_file(cli, tmp_path, name):
    other = saved_with_side_file(linear(1), tmp_path / name, location="out.onnx.data")

    cli(saved(linear(), tmp_path / "in.onnx"), "out.onnx", EXTERNAL)

    assert computes(other, linear(1))


@pytest.mark.parametrize("flags", [[], [1, EXTERNAL]])
@posix_only("names, which may be any bytes")
def test_output_name_need_not_be_utf8(tmp_path, flags):
    output = tmp_path / os.fsdecode(b"caf\xe9.onnx")

    assert spawn(saved(linear(), tmp_path / "in.onnx"), output, *flags).returncode == 0
    assert computes(output.rename(tmp_path / "plain.onnx"), linear())


@pytest.mark.parametrize("save", [saved, saved_with_side_file])
def test_extension_in_capitals(tmp_path, save):
    result = simplify_safe(save(linear(), tmp_path / "in.onnx"), output_path=tmp_path / "o.JSON")

    assert ops(result.model) == ops(onnx.load(tmp_path / "o.JSON", "json")) == ["MatMul"]


def test_path_of_test_data_may_hold_a_drive_letter(cli, tmp_path):
    path = saved(linear(), tmp_path / "in.onnx")
    arguments = (path, "out.onnx", 1, "--input-data-path")

    assert r"cannot read C:\data\x.npy" in cli(*arguments, r"x:C:\data\x.npy").err
    data = tmp_path / "x.npy" if ON_WINDOWS else r"C:\data\x.npy"
    np.save(data, random(1, 256))
    assert "Check: the same" in cli(*arguments, f"x:{data}").out


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param([], marks=pytest.mark.under_wine),
        [1, "--shrink", "--enable-onnxruntime-optimization", "--dynamic-quantize"],
    ],
)
def test_in_place_with_a_side_file_and_names_outside_the_code_page(tmp_path, flags):
    """A user's name is a part of the folder for temporary files, on Windows."""
    folder = tmp_path / "模型 é"
    folder.mkdir()
    path = saved(linear(), tmp_path / "in.onnx").rename(folder / "модель.onnx")
    environment = os.environ | {"TMPDIR": str(folder), "PYTHONIOENCODING": "cp1252"}

    for _ in range(2):
        ran = spawn(path, path, EXTERNAL, *flags, env=environment, encoding="cp1252")

        assert (ran.returncode, ran.stderr) == (0, "")
        assert r"\u6a21\u578b é" in ran.stdout
    assert sorted(sizes(folder)) == ["модель.onnx", "модель.onnx.data"]
    # How far a quantized model is off depends on the processor, so it is held to one that was quantized elsewhere.
    assert spawn(saved(linear(), tmp_path / "in.onnx"), tmp_path / "plain.onnx", *flags).returncode == 0
    assert np.array_equal(run(path, feeds_for(linear())), run(tmp_path / "plain.onnx", feeds_for(linear())))


@pytest.mark.parametrize("save", [saved, saved_with_side_file])
def test_weights_that_were_read_lazily_do_not_keep_the_input_open(cli, tmp_path, save):
    """Windows replaces no file that is mapped."""
    model = parse(
        """g (float[256, 256] x) => (float[256, 256] y) {
            a = MatMul(x, w)  b = Add(a, bias)  c = Mul(b, ones)  d = Sub(c, turned)  y = Max(d, rows)
        }""",
        w=random(256, 256),
        bias=random(256),
        ones=np.ones((256, 256), np.float32),
        turned=random(256, 256).T.copy(),
        rows=np.tile(random(256), (256, 1)),
    )
    path = save(model, tmp_path / "model.onnx")

    ran = cli(path, path, 1, "--shrink", EXTERNAL)

    assert (ran.status, ran.err) == (0, "")
    assert_same_outputs(model, path)


@pytest.mark.skipif(not ON_WINDOWS, reason="only Windows refuses to replace an open file")
@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
@pytest.mark.under_wine
def test_output_that_another_program_has_open_is_left_as_it_was(cli, tmp_path, name):
    source = saved(linear(2), tmp_path / "in.onnx")
    output = saved_with_side_file(linear(1), tmp_path / "out.onnx")
    before = sizes(tmp_path)

    with open(name, "rb"):
        ran = cli(source, output, EXTERNAL)

    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert "close the program that has it open" in ran.err
    assert sizes(tmp_path) == before
    assert computes(output, linear(1))


def test_null_device_takes_the_model(cli, bloating):
    assert cli(bloating, os.devnull).status == 0
    assert os.listdir() == ["in.onnx"]


@pytest.mark.under_wine
def test_reading_the_scratch_file_does_not_let_later_weights_overwrite_it(tmp_path):
    weights, spans = Weights(tmp_path), []
    pieces = [bytes([k]) * (tuning.KEPT_IN_MEMORY + 1) for k in range(3)]

    for piece in pieces:
        spans.append(weights.keep(piece))
        assert spans[-1].view()[0] == spans[-1].read(0, 1)[0] == piece[0]

    assert [span.read() == piece for span, piece in zip(spans, pieces, strict=True)] == [True] * 3
    weights.close()
