"""No rewrite is kept without evidence: whatever its size, its types, or the inputs that it takes to show a fault."""

import ast
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxsim_guard
from models.cases import parse, random
from models.faults import FAULTS, becomes
from onnxsim_guard import pipeline, simplify_safe
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.gate import testing
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.upstream.differences import Differences
from tests.helpers import all_ops, assert_same_outputs, context_of, guard, ops, run, saved
from tests.platforms import NEEDS_FORK


def offered(model, plant, **options):
    """What the gate declines of a change to the model, and the context afterwards."""
    context = context_of(model, **options)
    assert context.graph.nodes
    changed = scopes.copy_of(context.model)
    plant(changed.graph)
    declined = Differences(context, changed).offer_all()
    context.settle()
    return [each.verdict for each in declined], context


@pytest.mark.parametrize("name", FAULTS)
def test_fault_that_needs_its_own_inputs_is_found(name):
    fault = FAULTS[name]

    verdicts, context = offered(fault.model(), fault.plant)

    assert [verdict.is_wrong for verdict in verdicts] == [True]
    assert ops(context.model) == ops(fault.model())


def windowed_attention():
    return parse(
        """g (float[1, T, 32] x) => (float[1, T, 32] y) {
            q0 = MatMul(x, wq)  q1 = Reshape(q0, windows)  q = Transpose <perm = [0, 2, 1, 3]> (q1)
            k0 = MatMul(x, wk)  k1 = Reshape(k0, windows)  k = Transpose <perm = [0, 2, 3, 1]> (k1)
            v0 = MatMul(x, wv)  v1 = Reshape(v0, windows)  v = Transpose <perm = [0, 2, 1, 3]> (v1)
            s0 = MatMul(q, k)  s = Mul(s0, scale)  p = Softmax <axis = -1> (s)  o0 = MatMul(p, v)
            o = Transpose <perm = [0, 2, 1, 3]> (o0)  y = Reshape(o, rows) }""",
        windows=[-1, 16, 4, 8],
        rows=[1, -1, 32],
        scale=np.float32(8**-0.5),
        **{name: random(32, 32, seed=k, scale=0.2) for k, name in enumerate(("wq", "wk", "wv"))},
    )


def turned_pad(side):
    return parse(
        f"""g (float[1, 16, {side}, {side}] x) => (float[1, 16, ?, ?] y) {{
            p = Pad(x, pads, "", axes)  y = Conv(p, w) }}""",
        18,
        pads=[0, 0, 2, 0, 0, 0, 0, 2],
        axes=[0, 1, 3, 2],
        w=random(16, 16, 3, 3, scale=0.1),
    )


HARD_TO_SEE = {
    "pad_on_a_large_image": (turned_pad(224), {}),
    "windows_on_a_free_length": (windowed_attention(), {"x": random(1, 64, 32)}),
    "reductions_of_unknown_rank": (
        parse(
            """g (float[4, C, 4, 5] x, float[4, 4] other) => (float[4, 4] y) {
                sizes = Shape(x)  c = Gather(sizes, one)  single = Equal(c, one)
                t = If(single) <then_branch = a () => (float[4, 4, 5] p) { p = Squeeze(x, one) },
                                else_branch = b () => (float[4, C, 4, 5] q) { q = Identity(x) }>
                rows = ReduceMean <axes = [1], keepdims = 1> (t)  means = ReduceMean <axes = [2], keepdims = 0> (rows)
                y = Sub(other, means) }""",
            one=[1],
        ),
        {"x": random(4, 1, 4, 5)},
    ),
    "integer_means": (
        parse(
            """g (int32[8, 8] x) => (int32 y) {
                a = ReduceMean <axes = [1], keepdims = 0> (x)  y = ReduceMean <axes = [0], keepdims = 0> (a) }"""
        ),
        {"x": np.int32([[1] * 7 + [8], [2] * 7 + [9]] * 4)},
    ),
    "row_of_zeros": (
        parse("g (float[2, 3] x) => (float[2, 3] y) { n = ReduceL2 <axes = [1]> (x)  y = Div(x, n) }"),
        {"x": np.float32([[0, 0, 0], [1, 2, 2]])},
    ),
    "overflow_before_argmax": (
        parse("g (float[1, 3] x) => (int64[1, 1] y) { e = Exp(x)  y = ArgMax <axis = 1> (e) }"),
        {"x": np.float32([[1, 100, 200]])},
    ),
}


@pytest.mark.parametrize("name", HARD_TO_SEE)
def test_rewrite_that_is_wrong_on_rare_inputs_is_not_made(name):
    model, feeds = HARD_TO_SEE[name]

    result = simplify_safe(model, target="onnxruntime")

    assert_same_outputs(model, result.model, **feeds)
    assert not result.report.skipped_steps


def test_region_of_gigabytes_is_shortened_and_judged():
    fused = parse(
        """g (float[8, 16384, 4096] x) => (float[?, ?, ?, ?] y) { a = Reshape(x, heads)
            b = Transpose <perm = [0, 2, 1, 3]> (a)  c = Transpose <perm = [1, 0, 2, 3]> (b)  y = Sin(c) }""",
        heads=[8, 16384, 32, 128],
    )

    right, wrong = (simplify_safe(model, skipped_optimizers="pad_in_conv") for model in (fused, turned_pad(8192)))

    assert (ops(right.model), right.report.rewrites.not_run) == (["Reshape", "Transpose", "Sin"], 0)
    assert (ops(wrong.model), len(wrong.report.rewrites.undone)) == (["Pad", "Conv"], 1)


def test_equal_shapes_are_no_evidence(monkeypatch):
    monkeypatch.setattr(testing, "LARGEST_RUN", 0)
    model = parse("g (float[512, 512] x) => (float[512, 512] y) { n = Relu(x)  a = Relu(n)  y = Neg(a) }")

    (verdict,), context = offered(model, becomes("Identity"))

    assert (verdict.evidence, verdict.is_wrong, ops(context.model)) == (None, False, ["Relu", "Relu", "Neg"])


def test_rewrite_that_cannot_be_run_is_declined():
    model = parse(
        """g (float[2, 3] x) => (float[2, 3] y) { a = Abs(x)  b = mine.Unknown(a)  y = Neg(b) }""",
        domains=["mine"],
    )
    context = context_of(model)
    changed = scopes.copy_of(context.graph.model)
    changed.graph.node[-1].input[0] = "a"
    del changed.graph.node[1]

    ((replacement, verdict),) = Differences(context, changed).offer_all()

    assert (verdict.evidence, verdict.is_wrong, context.revision) == (None, False, 0)
    assert {node.op for node in replacement.matched} == {"mine.Unknown"}


def test_identities_need_no_run():
    model = parse(
        "g (float[2] x) => (float[2] y) { a = mine.Op(x)  b = Identity(a)  c = Neg(b)  d = Neg(a)  y = mine.Op(c, d) }",
        domains=["mine"],
    )

    def merge(graph):
        graph.node[-1].input[0] = "d"
        del graph.node[1]

    verdicts, context = offered(model, merge)

    assert (verdicts, ops(context.model), context.findings.tally.summary().exact) == ([], ["Op", "Neg", "Op"], 1)


@pytest.mark.parametrize(("op", "is_wrong"), [("Abs", []), ("Sigmoid", [True])])
def test_type_with_no_kernel_is_tested_in_float32(op, is_wrong):
    model = parse(f"g (bfloat16[8] x) => (bfloat16[8] y) {{ n = {op}(x)  a = Abs(n)  y = Neg(a) }}")

    def drop(graph):
        graph.node[1].input[0] = "x"
        del graph.node[0]

    verdicts, context = offered(model, drop)

    assert ([verdict.is_wrong for verdict in verdicts], len(ops(context.model))) == (is_wrong, 2 + len(is_wrong))


def two_scales(last):
    text = f"g (float[4, 64] x) => ({last[0]}) {{ a = Mul(x, first)  b = Mul(a, second)  c = Sin(b)  {last[1]} }}"
    return parse(text, first=np.float32(6.2831), second=np.float32(300.7))


def test_rewrite_before_a_quantizer_must_keep_every_bit():
    quantizing = two_scales(("uint8[4, 64] y, float s, uint8 z", "y, s, z = DynamicQuantizeLinear(c)"))

    kept, fused = guard(quantizing), guard(two_scales(("float[4, 64] y", "y = Neg(c)")), check_n=0)

    assert (all_ops(kept.model)["Mul"], all_ops(fused.model)["Mul"]) == (2, 1)
    assert_same_outputs(quantizing, kept.model, exact=True)


def test_neighbouring_rewrites_that_share_a_run_are_each_counted():
    layers = " ".join(f"p{k} = MatMul(x{k}, w)  x{k + 1} = Add(p{k}, bias)" for k in range(5))
    model = parse(f"g (float[2, 4] x0) => (float[2, 4] x5) {{ {layers} }}", w=random(4, 4), bias=random(4))

    result = guard(model, skipped_optimizers=["fold_into_weights"])

    assert (ops(result.model), result.report.rewrites.checked) == (["Gemm"] * 5, 5)


@pytest.mark.parametrize("enabled", ["neg_to_mul", "gguf_q8_0"], ids=["lossless", "lossy"])
def test_enabling_a_pass_leaves_the_check_on(enabled):
    result = simplify_safe(turned_pad(8), extra_optimizers=[enabled], skipped_optimizers="pad_in_conv")

    assert ops(result.model) == ["Pad", "Conv"]


def test_each_optional_pass_that_is_checked_or_waived_still_runs():
    model = parse("g (float[2, 64] x) => (float[2, 64] y) { a = Neg(x)  y = MatMul(a, w) }", w=random(64, 64))
    feeds = {"x": random(2, 64)}

    result = simplify_safe(model, extra_optimizers=["neg_to_mul", "gguf_q8_0"])

    assert "Neg" not in ops(result.model)
    assert 0 < np.abs(run(result.model, feeds)[0] - run(model, feeds)[0]).max() < 1


@NEEDS_FORK
def test_declined_rewrite_is_in_the_summary_and_the_explanation(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(testing, "LARGEST_RUN", 0)
    model = parse("g (float[512, 512] x) => (float[512, 512] y) { n = Relu(x)  a = Relu(n)  y = Neg(a) }")
    path = saved(model, tmp_path / "in.onnx")

    summary, explained = cli(path, "out.onnx").out, cli(path, "out.onnx", "--explain").out

    assert "1 could not be run, and so were not made (--explain says why)" in summary
    assert "it is too large to run, even when shortened" in explained
    assert ops(onnx.load("out.onnx")) == ["Relu", "Relu", "Neg"]


def test_only_the_gate_calls_what_changes_the_graph():
    def callers(method):
        for path in Path(onnxsim_guard.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Attribute) and node.attr == method and "graph" in ast.unparse(node.value):
                    yield path.name

    assert callable(Graph.replace)
    assert set(callers("replace")) == {"commits.py"}


def test_no_pass_changes_the_model_past_the_gate(monkeypatch):
    model = parse(
        """g (float[n, 512] x, float[512, 512] m, bool flag) => (float[n, 512] y, float[512, 512] z) {
            sizes = Shape(x)  same = Reshape(x, sizes)  twice = Neg(row)  shifted = Add(same, twice)
            wide = Expand(copy, square)  index = Tile(places, rows)  picked = GatherElements <axis = 1> (m, index)
            z = Add(picked, wide)
            a = If(yes) <then_branch = t () => (float[n, 512] p) { p = Relu(shifted) },
                         else_branch = e () => (float[n, 512] q) { q = Neg(shifted) }>
            y = If(flag) <then_branch = u () => (float[n, 512] r) { r0 = Relu(a)  r = Mul(r0, row) },
                          else_branch = v () => (float[n, 512] s) { s0 = Identity(a)  s = Neg(s0) }> }""",
        row=random(1, 512),
        copy=random(1, 512),
        square=[512, 512],
        places=np.arange(512).reshape(1, 512),
        rows=[512, 1],
        yes=True,
    )
    context, real_run, changers = context_of(model, include_subgraph=True), manager.run, set()

    def contents():
        graphs = scopes.graphs(context.model.graph)
        nodes = [(n.op_type, *n.input, *n.output, *(a.i for a in n.attribute)) for g in graphs for n in g.node]
        return nodes, [tensor.SerializeToString() for graph in graphs for tensor in graph.initializer]

    def watched(pass_, context):
        assert context.graph.nodes
        before, commits = contents(), context.revision
        modified = real_run(pass_, context)
        if contents() != before and pass_.name != "finish":
            assert context.revision > commits, pass_.name
            changers.add(pass_.name)
        return modified

    monkeypatch.setattr(manager, "run", watched)

    manager.run(pipeline.pipeline(), context)

    assert changers >= {"inline_constant_ifs", "fold_constants", "simplify_shapes", "cheapen", "merge_duplicates"}
