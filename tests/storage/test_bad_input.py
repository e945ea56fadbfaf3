"""Bad input gets one line, exit status 2, and leaves the earlier output whole."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from models.cases import broadcast, parse
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.storage.validation import MAX_NESTING, MAX_RANK
from tests.helpers import MIB, saved, saved_with_side_file, spawn
from tests.platforms import NEEDS_LINKS, ON_WINDOWS, limited, posix_only

GOOD = broadcast(512).SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def assert_refused(cli, cause, *arguments):
    Path("out.onnx").write_bytes(b"earlier")

    ran = cli(*arguments)

    assert (ran.status, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert cause in ran.err
    assert Path("out.onnx").read_bytes() == b"earlier"


def text(graph, **options):
    return parse(graph, **options).SerializeToString()


def nested(depth):
    model = parse("g (float[1] x, bool c) => (float[1] y) { y = Neg(x) }")
    graph = model.graph
    for level in range(depth):
        output = graph.node.pop().output[0]
        names = (f"then{level}", f"else{level}")
        bodies = {
            f"{name[:4]}_branch": helper.make_graph(
                [helper.make_node("Neg", ["x"], [name])], name, [], [helper.make_tensor_value_info(name, 1, [1])]
            )
            for name in names
        }
        graph.node.append(helper.make_node("If", ["c"], [output], **bodies))
        graph = graph.node[0].attribute[0].g
    return model


def with_tensor(**fields):
    model = parse("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    model.graph.initializer.append(TensorProto(name="w", **{"data_type": TensorProto.FLOAT} | fields))
    return model.SerializeToString()


FILES = {
    "empty": (b"", "empty"),
    "truncated": (GOOD[:3000], "truncated"),
    "noise": (np.random.default_rng(0).bytes(5000), "not an ONNX model"),
    "lfs": (LFS, "git lfs pull"),
    "pickle": (pickle.dumps({"weight": 1}, 2), "PyTorch checkpoint"),
    "page": (b"\n<!DOCTYPE html><html></html>", "web page"),
    "cycle": (text("g (float[1] x) => (float[1] y) { a = Add(x, y)  y = Neg(a) }"), "cycle"),
    "dangling": (text("g (float[1] x) => (float[1] y) { y = Add(x, lost) }"), "'lost', which nothing defines"),
    "no-output": (text("g (float[1] x) => (float[1] y) { z = Neg(x) }"), "nothing defines the output"),
    "twice": (text("g (float[1] x) => (float[1] y) { y = Neg(x)  y = Abs(x) }"), "defined twice"),
    "short-data": (with_tensor(dims=[1 << 30], raw_data=b"1234"), "does not match its shape"),
    "negative": (with_tensor(dims=[-1], raw_data=b"1234"), "negative shape"),
    "absurd": (with_tensor(dims=[1 << 40, 1 << 40]), "absurd shape"),
    "type": (with_tensor(data_type=999), "unknown type"),
    "rank": (with_tensor(dims=[1] * (MAX_RANK + 1), raw_data=b"1234"), f"limit is {MAX_RANK}"),
    "nesting": (nested(MAX_NESTING + 1).SerializeToString(), f"more than {MAX_NESTING} deep"),
    "recursion": (
        text(
            """g (float[1] x) => (float[1] y) { y = l.F(x) }
            <domain: "l", opset_import: ["l": 1]> F (a) => (b) { b = l.F(a) }""",
            domains=["l"],
        ),
        "nested more than",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_bad_file(cli, name):
    data, cause = FILES[name]
    Path("in.onnx").write_bytes(data)

    assert_refused(cli, cause, "in.onnx", "out.onnx")
    with pytest.raises(GuardError, match=cause):
        simplify_safe(data)


def test_missing_file(cli):
    assert_refused(cli, "No such file", "in.onnx", "out.onnx")


@pytest.mark.parametrize(("member", "cause"), [("model.onnx", "zip archive"), ("a/data.pkl", "PyTorch checkpoint")])
def test_archive(cli, member, cause):
    with zipfile.ZipFile("in.onnx", "w") as archive:
        archive.writestr(member, GOOD)

    assert_refused(cli, cause, "in.onnx", "out.onnx")


def test_nesting_up_to_the_limit_works():
    assert not simplify_safe(nested(MAX_NESTING)).report.warnings


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "is missing"),
        (lambda side: os.truncate(side, 3000), "too short"),
        (lambda side: side.write_bytes(LFS), "git lfs pull"),
        pytest.param(
            lambda side: side.symlink_to(side.rename(side.parent.parent / "elsewhere")),
            "outside the model's folder",
            marks=NEEDS_LINKS,
        ),
    ],
)
def test_bad_side_file(cli, tmp_path, damage, cause):
    (tmp_path / "model").mkdir()
    path = saved_with_side_file(broadcast(512), tmp_path / "model/in.onnx")
    damage(tmp_path / "model/in.onnx.data")

    assert_refused(cli, cause, path, "out.onnx")


@pytest.mark.parametrize("absolute", [False, True])
def test_side_file_named_outside_the_folder(cli, tmp_path, absolute):
    model = onnx.load(saved_with_side_file(broadcast(512), tmp_path / "in.onnx"), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(tmp_path / "in.onnx.data") if absolute else "../in.onnx.data"
    (tmp_path / "model").mkdir()
    (tmp_path / "model/in.onnx").write_bytes(model.SerializeToString())

    assert_refused(cli, "outside the model's folder", "model/in.onnx", "out.onnx")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max-size lots", "'lots' is not a size"),
        ("--max-growth 0.1", "write '10%'"),
        ("--max-size=-1", "is not a size"),
        ("--max-growth 5%%", "not a size or a percentage"),
        ("--overwrite-input-shape x:1,two", "is not a shape"),
        ("--overwrite-input-shape z:1,2", "no input 'z'"),
        ("--overwrite-input-shape x:1,2,3", "has 2 dimensions"),
        ("--unused-output q", "no output 'q'"),
        ("--always-fold Sub --never-fold Sub", "under both"),
        ("--report out.txt", ".json or .html"),
        ("--report nowhere/out.json", "folder does not exist"),
        ("--shrnk", "'--shrink'"),
        ("--jobs 0", "is not a count"),
        ("--target-opset 999", "opset"),
        ("--enable-optimization nothing", "no pass"),
        ("--providers Nothing", "--providers"),
        ("1 --input-data-path x:missing.npy", "cannot read"),
    ],
)
def test_bad_flag(cli, bloating, flags, cause):
    assert_refused(cli, cause, bloating, "out.onnx", *flags.split())


@pytest.mark.parametrize(("output", "cause"), [("nowhere/out.onnx", "folder does not exist"), (".", "is a folder")])
def test_output_is_checked_before_the_input_is_read(cli, output, cause):
    assert_refused(cli, cause, "missing.onnx", output)


@pytest.mark.parametrize(
    ("graph", "constants", "cause"),
    [
        ("y = ConstantOfShape(shape)", {"shape": [1 << 40] * 3}, "absurd shape"),
        ("ones = Tile(one, many)  y = Reshape(x, ones)", {"one": [1], "many": [1 << 31]}, "rank"),
    ],
)
def test_absurd_dimensions_are_refused_under_a_memory_cap(tmp_path, graph, constants, cause):
    path = saved(parse(f"g (float[1] x) => (float[] y) {{ {graph} }}", **constants), tmp_path / "in.onnx")

    ran = spawn(path, tmp_path / "out.onnx", preexec_fn=limited("RLIMIT_DATA", 1024 * MIB))

    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 1)
    assert cause in ran.stderr


def test_truncated_archive_of_test_data(cli, bloating):
    np.savez("x.npz", x=np.ones(500))
    os.truncate("x.npz", 200)

    assert_refused(cli, "cannot read x.npz", bloating, "out.onnx", 1, "--input-data-path", "x:x.npz")


@pytest.mark.parametrize("arguments", ["in.onnx loop.onnx", "loop.onnx out.onnx", "in.onnx loop.onnx/out.onnx"])
@NEEDS_LINKS
def test_link_that_loops(cli, bloating, arguments):
    Path("loop.onnx").symlink_to("loop.onnx")

    assert_refused(cli, "loop.onnx", *arguments.split(), "--report", "report.json")


@posix_only("names, in which a backslash is a letter")
def test_side_file_named_with_a_backslash(cli, tmp_path):
    path = saved_with_side_file(broadcast(512), tmp_path / "in.onnx", location="weights\\in.data")
    Path("weights\\in.data").unlink()

    assert_refused(cli, "backslash", path, "out.onnx")


@pytest.mark.skipif(not ON_WINDOWS, reason="only Windows lacks --exec")
def test_exec_on_windows():
    ran = spawn("--exec", "cmd")

    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert "needs Linux or macOS" in ran.stderr
