"""--for: what is folded, narrowed and shrunk for the user's next tool, and what the user is told."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from models.cases import parse, random
from models.held import cost_volume, expanded_rows, half_kernel, tied_head, triangle, window_positions
from onnxsim_guard import GuardError, plan, simplify_safe
from onnxsim_guard.options.targets import combine
from tests.helpers import KIB, MIB, guard, ops, reasons, saved, stored


def patterned_weight():
    weight = np.tile(random(8, 512), (64, 1))
    return parse("g (float[2, 512] x) => (float[2, 512] y) { y = MatMul(x, weight) }", weight=weight)


def quantized_weights(path):
    quantize_dynamic(path, path.with_name("quantized.onnx"), weight_type=QuantType.QUInt8)
    model = onnx.load(path.with_name("quantized.onnx"))
    return Counter(
        node.op_type for node in model.graph.node if "Integer" in node.op_type and node.input[1] in stored(model)
    )


def test_onnxruntime_is_the_default():
    assert simplify_safe(cost_volume(), target="onnxruntime").model == simplify_safe(cost_volume()).model


def test_what_the_tool_cannot_take_is_folded_past_the_budget():
    result = guard(window_positions(), target="onnx2tf", max_growth=0, tensor_size_threshold=KIB)

    assert ops(result.model) == ["Conv", "Add", "Conv"]
    assert list(reasons(result, "folded").values()) == ["target"]
    assert "onnx2tf" in result.report.decisions[0].detail
    assert not result.report.warnings


@pytest.mark.parametrize(
    ("option", "reason"), [({"max_size": "100KB"}, "max-size"), ({"never_fold": "Tile"}, "never-fold")]
)
def test_max_size_and_named_nodes_win_with_a_warning(option, reason):
    result = guard(window_positions(), target="onnx2tf", **option)

    assert list(reasons(result).values()) == [reason]
    assert "still held" in result.report.warnings[0]


def test_several_tools_must_all_take_a_node():
    assert "Transpose" in ops(guard(tied_head(), target="openvino").model)
    assert "Transpose" not in ops(guard(tied_head(), target=["openvino", "quantize"]).model)


def test_quantizers_take_ops_that_no_converter_was_tried_on():
    model = parse(
        "g (float[512, 512] x) => (float[512, 512] y) { grid = Pow(column, row)  y = Mul(x, grid) }",
        column=np.abs(random(512, 1)),
        row=random(1, 512, scale=0.1),
    )

    assert "Pow" in ops(guard(model, target="quantize").model)
    assert "Pow" not in ops(guard(model, target="tract").model)


def test_tools_together_lack_what_either_does():
    assert {"Mish", "Loop"} <= combine(("mnn", "ncnn")).lacks
    assert "Mish" not in combine(("ncnn",)).lacks


def test_held_node_is_not_an_op_that_the_tool_must_run():
    result = guard(triangle(), target="ncnn", tensor_size_threshold=KIB)

    assert "Trilu" in ops(result.model)
    assert not result.report.warnings


def test_onnxsim_fuses_no_op_that_the_tool_lacks():
    model = parse(
        """g (float[2, 8] x) => (float[2, 8] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
            a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)
        }""",
        opset=20,
        ir=9,
    )

    assert ops(guard(model, target="mnn").model) == ["Gelu"]
    assert "Gelu" not in ops(guard(model, target="tract").model)


def test_no_narrowing_for_a_tool_that_it_hurts():
    assert reasons(guard(cost_volume()), "narrowed")
    assert not reasons(guard(cost_volume(), target="tract"), "narrowed")


@pytest.mark.parametrize("shrink", [False, True])
@pytest.mark.parametrize("case", [tied_head, half_kernel, patterned_weight])
def test_the_real_quantizer_reaches_every_weight(case, shrink, tmp_path):
    simplify_safe(case(), target="quantize", shrink=shrink, output_path=tmp_path / "out.onnx")

    assert quantized_weights(tmp_path / "out.onnx").total() == 1


@pytest.mark.parametrize(("case", "flags"), [(tied_head, []), (half_kernel, []), (patterned_weight, ["--shrink"])])
def test_summary_names_the_flag_when_a_weight_is_computed(cli, tmp_path, case, flags):
    path = saved(case(), tmp_path / "in.onnx")

    assert cli(path, "out.onnx", *flags).out.count("--for quantize") == 1
    assert not quantized_weights(tmp_path / "out.onnx")
    assert "Quantizers will" not in cli(path, "out.onnx", *flags, "--for", "quantize").out


def test_a_held_mask_is_no_weight():
    assert simplify_safe(triangle()).report.computed_weights == ()


def test_our_quantizing_flags_imply_it(cli, tmp_path):
    assert cli(saved(tied_head(), tmp_path / "in.onnx"), "out.onnx", "--dynamic-quantize").status == 0
    assert "MatMulInteger" in ops(onnx.load("out.onnx"))


def test_shrink_uses_only_ops_that_the_tool_takes():
    mask = np.where(np.triu(np.ones((512, 512), bool)), np.float32(-9), np.float32(2))
    model = parse("g (float[512, 512] x) => (float[512, 512] y) { y = Add(x, mask) }", mask=mask)
    options = {"shrink": True, "tensor_size_threshold": KIB}

    assert "Where" in ops(guard(model, **options).model)
    assert "Where" not in ops(guard(model, target="mnn", **options).model)
    assert ops(guard(model, target="onnx2tf", **options).model) == ["Add"]


def test_converted_size_is_projected_for_each_converter(cli, tmp_path):
    tools = ["openvino", "mnn", "tensorrt"]

    for report in (simplify_safe(expanded_rows(), target=tools).report, plan(expanded_rows(), target=tools)):
        openvino, mnn = report.conversions
        assert (openvino.bytes, openvino.refolded_bytes) == (pytest.approx(report.after.bytes, abs=KIB), 0)
        assert (mnn.bytes, mnn.refolded_bytes) == pytest.approx((MIB, MIB), rel=0.02)
    assert (
        "mnn folds constant nodes again"
        in cli(saved(expanded_rows(), tmp_path / "in.onnx"), "o.onnx", "--for", "mnn").out
    )


def test_unknown_tool_gets_the_nearest_names(cli, bloating):
    ran = cli(bloating, "out.onnx", "--for", "openvimo")

    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert "'openvino'" in ran.err
    assert "before any flag" in cli("--for", "mnn", bloating, "out.onnx").err
    with pytest.raises(GuardError, match=r"^target: .*use onnxruntime, openvino"):
        simplify_safe(bloating, target="zzz")


def test_named_fold_is_made_with_no_room_to_grow():
    result = guard(window_positions(), always_fold="Tile", max_growth=0)

    assert "Tile" not in ops(result.model)


def test_projection_counts_a_shared_kernel_as_often_as_the_converter_stores_it():
    kernel = random(64, 64, 3, 3)
    model = parse("g (float[1, 64, 9, 9] x) => (float[1, 64, 5, 5] y) { a = Conv(x, w)  y = Conv(a, w) }", w=kernel)

    conversions = plan(model, target=["mnn", "tract"]).conversions

    assert {each.tool: each.bytes // kernel.nbytes for each in conversions} == {"mnn": 2, "tract": 1}


def test_summary_for_a_converter_names_the_free_dimensions(cli, tmp_path):
    path = saved(parse("g (float[batch, 4] x) => (float[batch, 4] y) { y = Neg(x) }"), tmp_path / "in.onnx")

    assert "fixes any of: batch" in cli(path, "out.onnx", "--for", "mnn").out
    assert "--set-dim" not in cli(path, "out.onnx", "--for", "mnn", "--set-dim", "batch=1").out
