"""--fp16-quantize."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from models.cases import broadcast, parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.storage.halving import halved_tensor
from onnxsim_guard.storage.weights import Weights
from tests.helpers import KIB, all_ops, blank_shapes, feeds_for, ops, run, saved, saved_dims, stored, type_of

LEAST = np.finfo(np.float32).min


def halved(model, **options):
    result = simplify_safe(model, fp16_quantize=True, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert list(result.model.graph.input) == list(model.graph.input)
    assert [value.type.tensor_type.elem_type for value in result.model.graph.output] == [
        value.type.tensor_type.elem_type for value in model.graph.output
    ]
    return result


def assert_near(model, result, **given):
    """On a CPU, onnxruntime keeps float32 between float16 ops. ONNX's own evaluator rounds, as a device does."""
    feeds = feeds_for(model) | given
    for outputs in (run(result.model, feeds), ReferenceEvaluator(result.model).run(None, feeds)):
        for expected, actual in zip(run(model, feeds), outputs, strict=True):
            assert actual.shape == expected.shape
            assert np.abs(actual - expected).max() <= 5e-3 * np.abs(expected).max()


def dtypes(result):
    return {name: array.dtype.name for name, array in stored(result.model).items()}


def test_resize_keeps_its_scales_and_every_shape_stays_saved():
    model = parse(
        """g (float[n, 2, h, w] x, uint8[n, 1, 1, 1] gain) => (float[n, 2, ?, ?] y) {
            c = Conv(x, kernel)  up = Resize(c, "", scales)  g = Cast <to = 1> (gain)  y = Mul(up, g) }""",
        kernel=random(2, 2, 1, 1),
        scales=np.float32([1, 1, 2, 2]),
    )

    result = halved(model)

    assert dtypes(result) == {"kernel": "float16", "scales": "float32"}
    assert [type_of(result.model, name) for name in ("c", "up", "g")] == [TensorProto.FLOAT16] * 3
    assert saved_dims(result.model, "up") == ["n", 2, "2*h", "2*w"]
    assert_near(model, result)


def test_wholly_masked_row_gives_no_nan_and_the_mask_is_named():
    model = parse(
        """g (float[2, 8] x, float[2, 8] keep) => (float[2, 8] y) {
            product = MatMul(x, w)  scores = Neg(product)
            drop = Sub(one, keep)  mask = Mul(drop, least)  masked = Add(scores, mask)
            shares = Softmax(masked)  y = MatMul(shares, w) }""",
        w=random(8, 8, scale=20),
        one=np.float32(1),
        least=LEAST,
    )

    result = halved(model)

    assert result.report.float16.too_large == ("least",)
    assert dtypes(result)["w"] == "float16"
    assert_near(model, result, keep=np.float32([[0] * 8, [1] + [0] * 7]))


def test_mask_may_come_from_the_caller():
    model = parse(
        """g (float[1, 2, 8] x, float[2, 8] mask) => (float[1, 2, 8] y) {
            scores = MatMul(x, w)  masked = Add(scores, mask)  y = Softmax(masked) }""",
        w=random(8, 8),
    )

    assert_near(model, halved(model), mask=np.float32([[LEAST] * 8, [0] * 4 + [LEAST] * 4]))


def test_mask_that_a_node_fills_and_a_branch_returns():
    model = parse(
        """g (float[n, 8] x, bool masks) => (float[n, 8] y) {
            size = Shape(x)
            mask = If(masks) <
                then_branch = a () => (float[n, 8] low) { low = ConstantOfShape <value = float[1] {-3e38}> (size) },
                else_branch = b () => (float[n, 8] own) { own = MatMul(x, w) }>
            scores = Tanh(x)  masked = Add(scores, mask)  y = Softmax(masked) }""",
        w=random(8, 8),
    )

    result = halved(model)

    assert dtypes(result)["w"] == "float16"
    for masks in (True, False):
        assert_near(model, result, masks=np.array(masks))


def test_weight_that_would_overflow_stays_with_what_follows_from_it():
    model = parse(
        "g (float[2, 64] x) => (float[2, 64] y) { big = MatMul(x, large)  r = Relu(big)  y = MatMul(r, plain) }",
        large=random(64, 64, scale=1e5),
        plain=random(64, 64, seed=1),
    )

    result = halved(model)

    assert dtypes(result) == {"large": "float32", "plain": "float16"}
    assert_near(model, result)


def test_sizes_positions_and_angles_stay_float32():
    model = parse(
        """g (float[n] x, float[1] time) => (float[n] waves, float[m] part, float mean, float[1] phase) {
            n = Size(x)  length = Cast <to = 1> (n)
            places = Range(zero, length, one)  angles = Mul(places, rate)  sines = Sin(angles)  waves = Add(sines, x)
            share = Mul(length, rate)  end = Cast <to = 7> (share)  ends = Unsqueeze(end, first)
            part = Slice(x, first, ends)
            sum = ReduceSum <keepdims = 0> (x)  mean = Div(sum, length)
            turn = Mul(time, rate)  phase = Cos(turn) }""",
        zero=np.float32(0),
        one=np.float32(1),
        rate=np.float32(0.7),
        first=[0],
    )

    assert_near(model, halved(model), x=np.ones(70_001, np.float32), time=np.float32([4099]))


@pytest.mark.parametrize("size", [0, 1000])
def test_spelt_out_norm_neither_overflows_nor_loses_its_epsilon(size):
    model = parse(
        """g (float[2, 8] x) => (float[2, 8] y) {
            squares = Mul(x, x)  mean = ReduceMean <axes = [1]> (squares)  padded = Add(mean, epsilon)
            root = Sqrt(padded)  scale = Reciprocal(root)  normal = Mul(x, scale)  y = Add(normal, bias) }""",
        epsilon=np.float32(1e-12),
        bias=random(8),
    )

    assert_near(model, halved(model), x=random(2, 8) * np.float32(size))


def test_loop_body_is_converted_and_keeps_its_declared_types():
    model = parse(
        """g (float[2, 8] x, int64 turns) => (float[2, 8] y) {
            y = Loop(turns, always, x) <body = b (int64 i, bool go, float[2, 8] old) => (bool on, float[2, 8] new) {
                on = Identity(go)  product = MatMul(old, w)  new = Tanh(product) }> }""",
        w=random(8, 8, scale=0.3),
        always=np.array(True),
    )

    result = halved(model)

    assert dtypes(result)["w"] == "float16"
    assert all_ops(result.model)["Cast"] == 2
    assert_near(model, result)


def test_held_nodes_stay_held():
    model = broadcast(512)

    result = halved(model)

    assert "Sub" in ops(result.model)
    assert result.report.after.bytes < 4 * KIB
    assert blank_shapes(result.model) == []
    assert_near(model, result)


def test_weight_that_is_float16_already_loses_its_cast():
    model = parse(
        "g (float[2, 512] x) => (float[2, 512] y) { w = Cast <to = 1> (half)  y = MatMul(x, w) }",
        half=random(512, 512).astype(np.float16),
    )

    assert ops(halved(model).model) == ["Cast", "MatMul", "Cast"]


def test_tied_weight_is_not_copied_as_it_is_for_a_quantizer(cli, tmp_path):
    model = parse(
        """g (int64[2] ids) => (float[2, 2048] y) {
            rows = Gather(table, ids)  head = Transpose(table)  y = MatMul(rows, head) }""",
        table=random(2048, 64),
    )
    path = saved(model, tmp_path / "in.onnx")

    assert cli(path, "out.onnx", "--fp16-quantize").status == 0
    assert Path("out.onnx").stat().st_size < 0.51 * path.stat().st_size


def test_check_gives_the_error_of_the_model_that_is_written(cli, tmp_path):
    model, x = parse("g (float[2, 8] x) => (float[2, 8] y) { y = MatMul(x, w) }", w=random(8, 8)), random(2, 8)
    np.save(tmp_path / "x.npy", x)
    flags = "--fp16-quantize --input-data-path x:x.npy --report r.json"

    ran = cli(saved(model, tmp_path / "in.onnx"), "out.onnx", 1, *flags.split())

    error = np.abs(run(model, {"x": x})[0] - ReferenceEvaluator("out.onnx").run(None, {"x": x})[0]).max()
    assert ran.status == 0
    assert json.loads(Path("r.json").read_text())["float16"]["errors"][0]["error"] == pytest.approx(error, rel=0.01)
    assert f"The largest error in float16 is {error:.2g}, in y" in ran.out


def test_follows_the_quantizers_that_onnxsim_runs_first(cli, tmp_path):
    model = parse(
        "g (float[2, 64] x) => (float[2, 64] y) { p = MatMul(x, w)  y = Mul(p, gain) }",
        w=random(64, 64),
        gain=random(2, 64),
    )

    assert cli(saved(model, tmp_path / "in.onnx"), "out.onnx", 1, "--fp16-quantize", "--dynamic-quantize").status == 0
    assert {"int8", "float16"} <= {array.dtype.name for array in stored(onnx.load("out.onnx")).values()}


def test_weights_are_converted_in_pieces():
    weights, array = Weights(), random(3_000_001)

    tensor = halved_tensor(weights.tensor(array, "w"), weights)

    span, expected = weights.span(tensor), array.astype(np.float16).tobytes()
    assert max(map(len, span.chunks())) < len(expected) / 2
    assert span.read() == bytes(span.view()) == expected
    assert span.read(3, 10) == expected[3:13]
    weights.close()


def test_bound_just_below_one_still_protects_a_log():
    model = parse(
        "g (float[1] x) => (float[1] y) { p = Sigmoid(x)  b = Clip(p, low, high)  rest = Sub(one, b)  y = Log(rest) }",
        low=np.float32(0.25),
        high=np.float32(0.9999),
        one=np.float32(1),
    )

    np.testing.assert_allclose(run(halved(model).model, {"x": np.float32([20])})[0], np.log(1e-4), rtol=1e-2)
