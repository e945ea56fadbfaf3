"""PyTorch's debugging metadata is read for the report, and then dropped."""

import json

import pytest
from onnx import TensorProto, helper

from models.cases import broadcast, parse, random
from onnxsim_guard import plan, simplify_safe
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.debug_info import Origin
from tests.helpers import HOSTILE, KIB, guard, reasons, saved

NAMESPACE = ": net.Net/head: net.Head/head.grid: net.Grid/add: aten.add.Tensor"
TRACE = """File "/home/someone/net.py", line 7, in forward
    return self.head(x)
  File "/home/someone/head.py", line 21, in forward
    grid = column + row
  File "/env/site-packages/torch/nn/modules/linear.py", line 125, in forward
    return F.linear(input, self.weight, self.bias)"""


def note(item, **entries):
    for key, value in entries.items():
        item.metadata_props.add(key=key, value=value)


def exported(model, trace=TRACE):
    for node in scopes.nodes(model.graph):
        note(node, **{"namespace": NAMESPACE, "pkg.torch.onnx.stack_trace": trace})
    return model


def annotatable(model):
    return [message for message in scopes.messages(model) if hasattr(message, "metadata_props")]


def every_scope():
    model = parse(
        """g (float[2] x, bool flag) => (float[2] y) <float[2] chosen> {
            chosen = If(flag) <then_branch = t () => (float[2] a) <float[2] inner = {3, 4}> { a = Mul(x, inner) },
                else_branch = e () => (float[2] b) { b = Add(x, outer) }>
            size = Shape(x)  filled = ConstantOfShape <value = float[1] {2}> (size)
            called = local.twice(chosen)  y = Add(called, filled)
        }
        <domain: "local", opset_import: ["": 17]>
        twice (p) => (q) { two = Constant <value = float {2}> ()  q = Mul(p, two) }""",
        ir=10,
        domains=["local"],
        outer=random(2),
    )
    model.functions[0].value_info.append(helper.make_tensor_value_info("two", TensorProto.FLOAT, []))
    for item in annotatable(model):
        note(item, **{"pkg.torch.onnx.a": "secret", "pkg.onnxscript.b": "secret", "author": "me"})
    return model


@pytest.mark.parametrize("options", [{}, {"inline_functions": True}, {"target_opset_version": 17, "check_n": 1}])
def test_dropped_in_every_scope(options):
    model = every_scope()

    result = guard(model, **options)

    assert b"secret" not in result.model.SerializeToString()
    assert result.report.before.bytes == model.ByteSize()


def test_result_is_as_if_it_had_never_been_there():
    model, clean = every_scope(), every_scope()
    for item in annotatable(clean):
        del item.metadata_props[:2]

    result = simplify_safe(model)

    assert result.model == simplify_safe(clean).model
    assert result.report.dropped_debug_bytes == model.ByteSize() - clean.ByteSize()


def test_other_metadata_and_doc_strings_stay():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Abs(a) }", ir=10)
    own = {"pkg.torchvision.weights": "v2", "my.pkg.torch.version": "2", "namespace": "team/vision: prod"}
    first, second = model.graph.node
    note(first, **own)
    note(second, namespace=NAMESPACE)
    note(model, **own, **{"pkg.torch.export": "secret"})
    second.doc_string = "mine"

    result = guard(model).model

    kept = [{entry.key: entry.value for entry in item.metadata_props} for item in (result, *result.graph.node)]
    assert kept == [own, own, {}]
    assert result.graph.node[1].doc_string == "mine"


def test_kept_on_request(cli, tmp_path):
    path = saved(exported(broadcast(512)), tmp_path / "in.onnx")

    assert "of the exporter's debugging metadata" in cli(path, "lean.onnx").out
    assert "debugging metadata" not in cli(path, "full.onnx", "--keep-debug-info").out
    assert b"/home/someone" not in (tmp_path / "lean.onnx").read_bytes()
    assert b"/home/someone" in (tmp_path / "full.onnx").read_bytes()


@pytest.mark.parametrize("flags", [["out.onnx"], ["out.onnx", "--keep-debug-info"], ["--dry-run"]])
def test_held_node_has_its_module_and_line(cli, tmp_path, flags):
    path = saved(exported(broadcast(512)), tmp_path / "in.onnx")
    module, source = "head.grid (Grid)", "/home/someone/head.py:21: grid = column + row"

    ran = cli(path, *flags, "--explain", "--report", "r.json", "--report", "r.html")

    [held] = json.loads((tmp_path / "r.json").read_text())["decisions"]
    assert (held["module"], held["source"]) == (module, source)
    assert f"{module} at {source}" in ran.out
    assert f"{module} at {source}" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_source_line_stays_text(cli, tmp_path):
    path = saved(exported(broadcast(512), f'File "a.py", line 1, in f\n  {HOSTILE}'), tmp_path / "in.onnx")

    ran = cli(path, "out.onnx", "--explain", "--report", "r.html")

    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script>[bold]" in ran.out
    assert "\x1b" not in ran.out
    assert "&lt;script&gt;[bold]" in page


def test_trace_that_is_not_utf8_is_read_and_dropped():
    data = exported(broadcast(512)).SerializeToString().replace(b"someone", b"s\xe9meone")

    result = simplify_safe(data)

    assert b"meone" not in result.model.SerializeToString()
    assert "head.py:21" in result.report.held[0].source


@pytest.mark.parametrize(("namespace", "module"), [("add: aten.add.Tensor", ""), (": net.Net/add: aten.add", "Net")])
def test_call_outside_any_submodule(namespace, module):
    assert (Origin(namespace).module, Origin(namespace).source) == (module, "")


def test_dropped_bytes_are_no_room_for_folds():
    model = parse(
        "g (float[128, 128] x) => (float[128, 128] y) { grid = Add(column, row)  y = Mul(x, grid) }",
        column=random(128, 1),
        row=random(1, 128),
    )

    result = guard(exported(model, "x" * 400 * KIB), max_growth=32 * KIB)

    assert list(reasons(result).values()) == ["max-growth"]


@pytest.mark.parametrize("make", [lambda: broadcast(512), lambda: parse("g (float x) => (float y) { y = Neg(x) }")])
@pytest.mark.parametrize("keep", [False, True])
def test_projection_for_onnxsim_leaves_it_out(make, keep):
    expected = simplify_safe(make()).report.unguarded.bytes
    model = exported(make(), "x" * 20 * KIB)

    for report in (simplify_safe(model, keep_debug_info=keep).report, plan(model, keep_debug_info=keep)):
        assert report.unguarded.bytes == pytest.approx(expected, abs=100)
