"""--without and --for as a user meets them: what is rewritten, what is taken back, and what is said."""

import json
import os
import re
import shlex
from random import Random

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from models.quirks import QUIRK_MODELS
from onnxsim_guard import GuardError, plan, simplify_safe
from onnxsim_guard import ops as op_table
from onnxsim_guard.legality.quirks import QUIRKS
from scripts.converters import op_forms
from tests.helpers import HOSTILE, KIB, all_ops, assert_close, guard, ops, run, saved, stored
from tests.passes.batching.graphs import random_model
from tests.passes.lowerings.forbidding import without

GRAPHS = int(os.environ.get("EXAMPLES", "150"))
# What the lowerings like to use.
_OTHERS = "Clip Div Expand Gather Gemm Max Pow Relu Slice Split Squeeze Sub Tile Unsqueeze Where bool".split()


def norm_of_scores(opset=17):
    return parse(
        """g (float[N, 5, 4] q, float[N, 5, 4] k) => (float[N, 5, 5] y) {
            ["scores"] s = Einsum <equation = "bid,bjd->bij"> (q, k)  ["norm"] y = LayerNormalization(s, scale) }""",
        opset=opset,
        scale=random(5),
    )


def with_a_sort(opset=17):
    return parse(
        """g (float[1, 8] x) => (float[1, 3] y) <int64[1] three = {3}> {
            early = Tanh(x)  ["sort"] top, at = TopK(early, three)  y = Relu(top) }""",
        opset=opset,
    )


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def test_ops_go_and_the_opset_stays():
    assert opset_of(without(norm_of_scores(), "Einsum", "LayerNormalization")) == 17


def test_what_takes_a_nodes_place_is_rewritten_in_turn():
    assert "Mul" in ops(without(norm_of_scores(), "LayerNormalization", "Pow", "ReduceMean", "Sub"))


def test_slice_assignment_becomes_a_slice_and_a_concat():
    places = np.stack(np.indices((1, 12, 2)), -1).astype(np.int64)
    model = parse(
        """g (float[1, 12, 6] x) => (float[1, 12, 6] y) <int64[1] zero = {0}, int64[1] two = {2}, float eight = {8}> {
            s = Sigmoid(x)  part = Slice(s, zero, two, two)
            moved = Mul(part, eight)  y = ScatterND(s, places, moved) }""",
        places=places,
    )

    result = without(model, "ScatterND")

    assert "Concat" in ops(result)
    assert max(array.size for array in stored(result).values()) <= 2


def test_later_passes_make_no_forbidden_op():
    model = parse(
        """g (float[2, 8] x) => (float[2, 4] y)
            <float sixth = {0.16666667}, float half = {0.5}, float zero = {0}, float one = {1}> {
            p = MatMul(x, w)  a = Add(p, b)  t = Tanh(a)
            m = Mul(t, sixth)  h = Add(m, half)  y = Clip(h, zero, one) }""",
        w=random(8, 4),
        b=random(4),
    )

    result = guard(model, without=["Gemm", "HardSigmoid"])

    assert {"Gemm", "HardSigmoid"} <= set(ops(guard(model).model))
    assert {"Gemm", "HardSigmoid"}.isdisjoint(ops(result.model))
    assert not result.report.legalized
    assert not result.report.rewrites.declined


def test_rewrite_that_leads_nowhere_is_taken_back():
    model = parse(
        "g (float[1, 4] x, int64[1, 4] n) => (float[1, 4] y) { c = Cast <to = 9> (n)  y = Where(c, x, z) }",
        z=np.float32(2),
    )

    result = guard(model, target="ncnn")

    assert ops(result.model) == ["Cast", "Where"]
    assert not result.report.legalized
    assert {entry.op_type for entry in result.report.illegal} == {"Cast", "Where"}


def test_ops_in_functions_and_bodies_go_too():
    model = parse(
        """g (float[4] x, bool c) => (float[4] y) {
            a = local.Soft(x)
            y = If(c) <then_branch = t () => (float[4] p) { p = Softsign(a) },
                else_branch = e () => (float[4] q) { q = Neg(a) }> }
        <domain: "local", opset_import: ["": 17]>
        Soft (v) => (w) { w = Softsign(v) }""",
        domains=["local"],
    )

    assert not without(model, "Softsign", feeds={"c": np.array(True)}).functions


def test_flag_that_cannot_be_met_writes_nothing_and_names_a_cut_that_works(cli, tmp_path):
    saved(with_a_sort(), tmp_path / "in.onnx")
    (tmp_path / "out.onnx").write_text("earlier")

    refused = cli("in.onnx", "out.onnx", "--without", "TopK")

    assert (refused.status, refused.err.count("\n")) == (2, 1)
    assert "1 TopK, first at 'sort'" in refused.err
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    cut = shlex.split(re.search("--outputs .*", refused.err)[0])
    assert cut == ["--outputs", "early"]
    assert cli("in.onnx", "out.onnx", "--without", "TopK", *cut).status == 0


def test_lowering_stays_within_the_budget():
    model = parse("g (float[2, 256] x) => (float[2, 256] y) <int64 last = {1}> { y = CumSum(x, last) }")

    with pytest.raises(GuardError, match="max_growth"):
        simplify_safe(model, without="CumSum", max_growth=128 * KIB)
    without(model, "CumSum", max_growth=300 * KIB)


@pytest.mark.parametrize("keeping", [{"never_fold": "scores"}, {"skipped_optimizers": ["einsum_as_matmul"]}])
def test_node_can_be_kept_as_it_was(keeping):
    assert "Einsum" not in ops(guard(norm_of_scores(), without="Einsum").model)
    with pytest.raises(GuardError, match="Einsum"):
        simplify_safe(norm_of_scores(), without="Einsum", **keeping)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--without", "isnan"], "nearest .*'IsNaN'"),
        (["--without", "com.microsft"], "nearest .*'com.microsoft'"),
        (["--without", "float16"], "bool, int64, float64"),
        (["--without", "Relu", "3"], "put INPUT, OUTPUT and CHECK_N before"),
        (["--max-rank", "0"], "1 or more"),
        (["--max-rank", "4.5"], "1 or more"),
    ],
)
def test_bad_value_gets_one_line(cli, tmp_path, flags, said):
    ran = cli(saved(with_a_sort(), tmp_path / "in.onnx"), "out.onnx", *flags)

    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert re.search(said, ran.err)


@pytest.mark.parametrize("run_", [lambda *given, **named: simplify_safe(*given, **named).report, plan])
def test_what_a_tool_lacks_stays_with_a_warning(run_):
    [warning] = run_(with_a_sort(), target=["mnn", "ncnn"]).warnings

    assert re.search("ncnn .* 1 TopK, first at 'sort'.*--outputs early", warning)


def test_summary_and_report_say_what_was_rewritten(cli, tmp_path):
    model = norm_of_scores()
    model.graph.node[0].name = HOSTILE

    ran = cli(saved(model, tmp_path / "in.onnx"), "out.onnx", "--without", "Einsum", "--explain", "--report", "r.json")

    assert "Rewrote 1 node for --without, assuming finite inputs: 1 Einsum." in ran.out
    assert "with einsum_as_matmul" in ran.out
    assert "\x1b" not in ran.out
    [entry] = json.loads((tmp_path / "r.json").read_text())["legalized"]
    assert (entry["node"], entry["refused_by"], entry["rule"]) == (HOSTILE, "--without", "einsum_as_matmul")


def test_opset_is_lowered_for_a_tool_unless_the_user_names_one():
    lowered, named = (guard(norm_of_scores(20), target="rknn", target_opset_version=opset) for opset in (None, 20))

    assert (opset_of(lowered.model), lowered.report.opset_for_tools, lowered.report.warnings) == (19, 19, ())
    assert opset_of(named.model) == 20
    assert re.search("rknn .* opset 20.*--target-opset", named.report.warnings[0])


def test_opset_is_raised_for_a_tool():
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }", opset=7, ir=4)

    assert opset_of(guard(model, target="tensorrt").model) == 9


def test_opset_that_cannot_be_lowered_stays_with_a_warning():
    model = parse("g (int64[4] a, int64[4] b) => (int64[4] y) { y = BitwiseAnd(a, b) }", opset=18)

    result = guard(model, target="ncnn")

    assert (opset_of(result.model), result.report.opset_for_tools) == (18, None)
    assert "1 BitwiseAnd" in result.report.warnings[0]
    assert "opset 18" in result.report.warnings[1]


def test_inspecting_for_a_tool_says_what_can_be_cured(cli, tmp_path):
    model = parse(
        """g (float[1, 8] x) => (float[1, 3] y) <int64[1] three = {3}, int64[2] twice = {1, 2}> {
            a = Tile(x, twice)  y, at = TopK(a, three) }""",
        opset=18,
    )

    ran = cli(saved(model, tmp_path / "in.onnx"), "--inspect", "--for", "ncnn", "openvino")

    assert ran.status == 0
    for line in ("opset 18: --for ncnn cures it", "1 Tile: --for ncnn cures it", "1 TopK: it would stay"):
        assert f"  {line}\n" in ran.out
    assert "Nothing in this file is known to stop openvino." in ran.out


@pytest.mark.parametrize("quirk", QUIRKS, ids=lambda quirk: quirk.name)
def test_each_named_bug_is_seen_in_its_model_and_cured(quirk):
    model = QUIRK_MODELS[quirk.name][0]()
    as_it_is = plan(model, target=quirk.tool, never_fold={node.op_type for node in model.graph.node})

    assert quirk.form in {entry.form for entry in as_it_is.illegal}
    assert not guard(model, target=quirk.tool).report.illegal


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 23, reason="needs Attention")
def test_tensorrt_takes_attention_only_on_four_axes():
    model = parse(
        "g (float[1, 3, 8] x) => (float[1, 3, 8] y) { y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, x, x) }",
        opset=23,
        ir=11,
    )

    result = guard(model, target="tensorrt")

    assert [entry.form for entry in result.report.legalized] == ["Attention (heads that share an axis)"]
    assert not result.report.illegal


def test_probe_tries_every_op():
    tried = {word for line in op_forms.lines() for word in re.findall(r"\w+", line)}

    assert op_table.STANDARD - tried == op_forms.NOT_TRIED


def test_random_ops_are_forbidden_in_random_graphs(record_property):
    met = 0
    for seed in range(GRAPHS):
        model, choose = random_model(seed), Random(seed)
        present = sorted(all_ops(model))
        names = [*choose.sample(present, min(len(present), choose.randint(1, 2))), *choose.sample(_OTHERS, 2)]
        feeds = {
            value.name: random(*(d.dim_value for d in value.type.tensor_type.shape.dim), seed=seed)
            for value in model.graph.input
        }
        try:
            result = simplify_safe(model, without=names)
            onnx.checker.check_model(result.model, full_check=True)
            assert set(names).isdisjoint(all_ops(result.model))
            assert not result.report.skipped_steps
            assert_close(run(model, feeds), run(result.model, feeds))
            met += 1
        except Exception as error:
            error.add_note(f"seed {seed}, without {names}:\n{onnx.printer.to_text(model)}")
            if not isinstance(error, GuardError) or "cannot be met" not in str(error):
                raise

    record_property("met", met)
    assert met >= GRAPHS // 4
