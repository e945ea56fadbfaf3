"""The rules of docs/policy.md, in their order."""

import shlex

import numpy as np
import onnx
import pytest

from models import cases
from models.cases import broadcast, parse, random
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import KIB, MIB, blank_shapes, dims, guard, largest, ops, reasons


def two_grids(first=512, second=512):
    return parse(
        f"""g (float[{first}, {first}] x, float[{second}, {second}] z)
            => (float[{first}, {first}] y, float[{second}, {second}] w) {{
            ["first"] a = Sub(column, row)  y = Mul(x, a)
            ["second"] b = Sub(other_column, other_row)  w = Mul(z, b)
        }}""",
        column=random(first, 1),
        row=random(1, first),
        other_column=random(second, 1, seed=1),
        other_row=random(1, second, seed=1),
    )


def quantized():
    return parse(
        """g (float[2, 256] x) => (float[2, 512] y) {
            ["dequantize"] w = DequantizeLinear(q, scale)  y = MatMul(x, w)
        }""",
        q=random(256, 512, scale=30, dtype=np.int8),
        scale=np.float32(0.01),
    )


@pytest.mark.parametrize(("slack", "expected"), [(-1, ["Sub", "Add"]), (0, ["Add"])])
def test_threshold_is_on_the_net_bytes_of_a_fold(slack, expected):
    net = (64 * 64 - 2 * 64) * 4

    assert ops(guard(broadcast(64), tensor_size_threshold=net + slack).model) == expected


def test_source_that_another_node_reads_is_not_freed():
    result = guard(cases.tied_weights(512, 64), tensor_size_threshold=512 * 64 * 4 - 1)

    assert ops(result.model) == ["Gather", "Transpose", "MatMul"]


def test_transpose_of_an_unshared_weight_folds_with_no_budget():
    model = parse("g (float[1, 512] x) => (float[1, 600] y) { t = Transpose(w) y = MatMul(x, t) }", w=random(600, 512))

    assert ops(guard(model, max_growth=0, tensor_size_threshold=0).model) == ["MatMul"]


def test_default_limit_grows_with_the_nodes_that_a_fold_removes():
    def chain(length):
        steps = " ".join(f"v{k + 1} = Sin(v{k})" for k in range(length))
        text = f"g (float[400, 400] x) => (float[400, 400] y) {{ v0 = Sub(column, row) {steps} y = Add(x, v{length}) }}"
        return parse(text, column=random(400, 1), row=random(1, 400))

    assert ops(guard(chain(1)).model) == ["Sub", "Sin", "Add"]
    assert ops(guard(chain(2)).model) == ["Add"]


def test_index_computation_folds_up_to_the_gather_that_expands():
    model = parse(
        """g (float[64, 64, 256] x) => (float[64, 64, 256] y) {
            offsets = Sub(column, row)  index = Abs(offsets)  bias = Gather(table, index)  y = Add(x, bias)
        }""",
        column=np.arange(64).reshape(64, 1),
        row=np.arange(64),
        table=random(64, 256),
    )

    assert ops(guard(model).model) == ["Gather", "Add"]


def test_budget_goes_to_the_most_nodes_per_byte():
    result = guard(two_grids(200, 180), max_growth="200KB")

    assert reasons(result) == {"first": "max-growth"}


@pytest.mark.parametrize(("growth", "folds"), [("10%", False), ("30000%", True), ("2MB", True), (0, False)])
def test_growth_is_a_size_or_a_percentage(growth, folds):
    assert ("Sub" not in ops(guard(broadcast(128), max_growth=growth).model)) == folds


def test_shapes_stay_known_behind_a_held_node_with_no_budget():
    model = parse(
        """g (float[262144] x) => (float[?, ?] y) {
            grid = Sub(column, row)  shape = Shape(grid)  square = Reshape(x, shape)  y = Add(square, grid)
        }""",
        column=random(512, 1),
        row=random(1, 512),
    )

    result = guard(model, max_growth=0, tensor_size_threshold="1B").model

    assert sorted(ops(result)) == ["Add", "Reshape", "Sub"]
    assert blank_shapes(result) == []
    assert dims(result.graph.output[0]) == [512, 512]


def test_very_large_intermediate_is_never_built():
    result = simplify_safe(cases.big_then_small(1 << 17))

    assert "large-intermediate" in reasons(result).values()
    assert "ReduceMax" in ops(result.model)


@pytest.mark.parametrize(
    ("options", "held"),
    [
        ({"always_fold": "Sub"}, {}),
        ({"always_fold": ["first"]}, {"second": "oversized"}),
        ({"always_fold": ["first"], "never_fold": ["Sub"]}, {"second": "never-fold"}),
        ({"always_fold": ["Sub"], "never_fold": ["first"]}, {"first": "never-fold"}),
        ({"allow_bloat": True}, {}),
        ({"allow_bloat": True, "never_fold": "second"}, {"second": "never-fold"}),
        ({"always_fold": "Sub", "max_size": "1.5MB"}, {"first": "max-size"}),
        (
            {"never_fold": "Sub", "should_fold": lambda fold: fold.node.name == "first" or None},
            {"second": "never-fold"},
        ),
        ({"always_fold": "Sub", "should_fold": lambda fold: fold.node.name == "first"}, {"second": "should-fold"}),
        ({"should_fold": lambda fold: True, "max_size": "1MB"}, {"first": "max-size", "second": "max-size"}),
    ],
)
def test_first_rule_that_applies_decides(options, held):
    result = guard(two_grids(), **options)

    assert reasons(result) == held
    assert ops(result.model).count("Sub") == len(held)


def test_should_fold_sees_the_node_its_readers_and_its_bytes_once():
    seen = []

    guard(broadcast(64), should_fold=seen.append)

    (fold,) = seen
    assert (fold.node.name, [reader.op_type for reader in fold.readers]) == ("outer", ["Add"])
    assert (fold.output_bytes, fold.added_bytes) == (64 * 64 * 4, (64 * 64 - 2 * 64) * 4)


def test_never_fold_keeps_even_a_tiny_node():
    assert ops(guard(broadcast(2), never_fold="Sub").model) == ["Sub", "Add"]


@pytest.mark.parametrize("options", [{}, {"allow_bloat": True}])
def test_quantized_weights_stay_quantized(options):
    result = guard(quantized(), **options)

    assert largest(result.model).dtype == np.int8
    assert reasons(result, "left") == {"dequantize": "declined"}


def test_always_fold_folds_what_onnxsim_declines():
    assert ops(guard(quantized(), always_fold="DequantizeLinear").model) == ["MatMul"]


def test_always_fold_says_why_a_node_cannot_fold():
    result = guard(broadcast(8), always_fold="y")

    (warning,) = result.report.warnings
    assert "x, which is not constant" in warning


def test_name_under_both_lists_is_an_error():
    with pytest.raises(GuardError, match="'Sub' is under both"):
        simplify_safe(broadcast(8), always_fold="Sub", never_fold=["Sub"])


def test_name_that_matches_nothing_gets_the_nearest_names():
    (warning,) = guard(broadcast(8), never_fold="outre").report.warnings

    assert "'outre' matches no" in warning
    assert "'outer'" in warning


def test_size_known_only_from_values_is_still_within_the_limit():
    model = parse(
        "g (int64[1] x) => (int64[2, ?] y) { places = NonZero(flags)  y = Add(x, places) }",
        flags=random(512, 512) > -1,
    )

    result = guard(model)

    assert "NonZero" in ops(result.model)
    assert result.model.ByteSize() < model.ByteSize() + KIB


def test_unrolled_loop_keeps_the_limit():
    model = parse(
        """g (float[1] x) => (float[?, 256, 256] y) {
            stack = Loop(turns, go) <body = b (int64 i, bool c) => (bool again, float[256, 256] plane) {
                again = Identity(c)  f = Cast <to = 1> (i)  scaled = Mul(column, f)  plane = Add(scaled, row)
            }>
            y = Add(x, stack)
        }""",
        turns=16,
        go=True,
        column=random(256, 1),
        row=random(1, 256),
    )

    assert simplify_safe(model).model.ByteSize() <= model.ByteSize() + MIB


def test_overwritten_shapes_are_projected():
    model = parse(
        """g (float[n, h, w, 3] "img:0") => (float[n, h, w, 3] y) {
            shape = Shape("img:0")  full = Expand(mean, shape)  y = Concat <axis = 0> ("img:0", full)
        }""",
        mean=random(3),
    )

    result = simplify_safe(model, overwrite_input_shapes={"img:0": [1, 1024, 1024, 3]}).model

    assert dims(result.graph.output[0]) == [2, 1024, 1024, 3]
    assert ops(result) == ["Expand", "Concat"]
    assert result.ByteSize() < KIB


def test_inlined_functions_are_projected():
    model = parse(
        """g (float[512, 512] x) => (float[512, 512] y) { y = local.Shift(x, column, row) }
        <domain: "local", opset_import: ["": 17]>
        Shift (a, b, c) => (d) { grid = Sub(b, c)  d = Add(a, grid) }""",
        domains=["local"],
        column=random(512, 1),
        row=random(1, 512),
    )

    assert ops(guard(model, inline_functions=True).model) == ["Sub", "Add"]


def test_held_nodes_are_converted_to_the_target_opset():
    model = parse(
        """g (float[1024, 1024] x) => (float[1024, 1024] y) {
            grid = Pad <pads = [0, 0, 1020, 1020]> (corner)  y = Add(x, grid)
        }""",
        opset=10,
        corner=random(4, 4),
    )

    result = guard(model, target_opset_version=17).model

    assert result.opset_import[0].version == 17
    assert ops(result) == ["Pad", "Add"]


@pytest.mark.parametrize("flags", [[], ["--max-size", "64KB"], ["--no-large-tensor", "2MB", "--max-growth", "1KB"]])
def test_remedy_of_a_held_node_folds_it(cli, bloating, flags):
    line = cli(bloating, "out.onnx", "--explain", *flags).out.splitlines()[0]
    remedy = line.rpartition("(")[2].removesuffix(" folds it)")

    cli(bloating, "out.onnx", *flags, *shlex.split(remedy))

    assert line.startswith("held outer")
    assert ops(onnx.load("out.onnx")) == ["Add"]
