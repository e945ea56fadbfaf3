"""onnxsim's fusions still happen while weights are set aside, and stay within the budget."""

import numpy as np
import onnxsim
import pytest

from models.cases import parse, random
from onnxsim_guard.storage import tuning
from tests.helpers import MIB, all_ops, guard, reasons


def statistics(k, channels):
    rows = random(4, channels, seed=k, scale=0.1)
    return {f"scale{k}": rows[0] + 1, f"shift{k}": rows[1], f"mean{k}": rows[2], f"variance{k}": np.abs(rows[3]) + 1}


def conv_norm(k, source, weight):
    return f"""conv{k} = Conv <pads = [1, 1, 1, 1]> ({source}, {weight})
        norm{k} = BatchNormalization(conv{k}, scale{k}, shift{k}, mean{k}, variance{k})  x{k + 1} = Relu(norm{k}) """


def convolutions(weights, channels=192):
    layers = "".join(conv_norm(k, f"x{k}", weight) for k, weight in enumerate(weights))
    image = f"float[1, {channels}, 4, 4]"
    return parse(
        f"g ({image} x0) => ({image} x{len(weights)}) {{ {layers} }}",
        **{name: random(channels, channels, 3, 3, seed=weights.index(name), scale=0.03) for name in weights},
        **{name: array for k in range(len(weights)) for name, array in statistics(k, channels).items()},
    )


def linear_layers(batch="2, 8", width=640):
    layers = "".join(
        f"""t{k} = Transpose <perm = [1, 0]> (w{k})  p{k} = MatMul(x{k}, t{k})
        s{k} = Add(p{k}, b{k})  x{k + 1} = Tanh(s{k}) """
        for k in range(4)
    )
    return parse(
        f"g (float[{batch}, {width}] x0) => (float[{batch}, {width}] x4) {{ {layers} }}",
        **{f"w{k}": random(width, width, seed=k, scale=0.04) for k in range(4)},
        **{f"b{k}": random(width, seed=k) for k in range(4)},
    )


def convolution_with_bias():
    return parse(
        "g (float[1, 512, 4, 4] x) => (float[1, 512, 2, 2] y) { c = Conv(x, w)  y = Add(c, bias) }",
        w=random(512, 512, 3, 3, scale=0.02),
        bias=random(512, 1, 1),
    )


def projections(bias=True, width=640):
    """Query, key and value of one input, each reshaped to a shape that is read from that input."""
    heads = "".join(
        f"p{n} = MatMul(x, w{n})  s{n} = {f'Add(p{n}, b{n})' if bias else f'Tanh(p{n})'}  {n} = Reshape(s{n}, traced) "
        for n in "qkv"
    )
    return parse(
        f"""g (float[1, 8, {width}] given) => (float[1, 8, 4, ?] y) {{
            x = Relu(given)  front = Shape <end = 2> (x)  traced = Concat <axis = 0> (front, back)
            {heads}  y = Sum(q, k, v)
        }}""",
        back=[4, -1],
        **{f"w{n}": random(width, width, seed=ord(n), scale=0.04) for n in "qkv"},
        **{f"b{n}": random(width, seed=ord(n)) for n in "qkv"},
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: convolutions(["a", "b", "c", "d", "e"]),
        linear_layers,
        lambda: linear_layers("2"),
        convolution_with_bias,
        projections,
        lambda: projections(bias=False),
    ],
    ids=["batch-norm", "batched-gemm", "gemm", "bias", "qkv-as-gemms", "qkv-joined"],
)
def test_large_weights_fuse_as_in_onnxsim(make, monkeypatch):
    monkeypatch.setattr(tuning, "BATCH", 2 * MIB)
    model = make()
    expected = all_ops(onnxsim.simplify(model, certify=False)[0])

    assert model.ByteSize() > tuning.SMALL_MODEL
    assert expected != all_ops(model)
    assert all_ops(guard(model).model) == expected


def test_shared_kernel_is_not_copied_but_the_free_fusion_happens():
    model = convolutions(["shared", "shared", "shared", "own"])

    result = guard(model)

    assert all_ops(result.model)["BatchNormalization"] == 3
    assert list(reasons(result).values()) == ["fusion-growth"]
    assert result.model.ByteSize() < model.ByteSize() + MIB


def test_shared_kernel_fuses_when_the_budget_allows():
    result = guard(convolutions(["shared", "shared", "shared"]), max_growth="4MB")

    assert "BatchNormalization" not in all_ops(result.model)


def test_two_scales_are_not_multiplied_into_a_grid():
    model = parse(
        "g (float[1024, 1024] x) => (float[1024, 1024] y) { scaled = Mul(x, column)  y = Mul(scaled, row) }",
        column=random(1024, 1),
        row=random(1, 1024),
    )

    assert guard(model).model.ByteSize() < MIB


def test_onnxsim_runs_once(caplog):
    with caplog.at_level("INFO", "onnxsim_guard.progress"):
        guard(projections(bias=False, width=16))

    assert caplog.messages.count("running onnxsim") == 1


def test_equal_nodes_merge_and_projections_join_without_onnxsim():
    twins = parse("g (float[4] x) => (float[4] y) { a = Exp(x)  b = Exp(x)  c = Sin(a)  d = Sin(b)  y = Sub(c, d) }")

    assert all_ops(guard(twins, skipped_optimizers="onnxsim").model) == {"Exp": 1, "Sin": 1, "Sub": 1}
    assert all_ops(guard(projections(bias=False), skipped_optimizers="onnxsim").model)["MatMul"] == 1


def test_linear_layer_between_reshapes_becomes_a_gemm_without_onnxsim():
    model = parse(
        """g (float[2, 3, 2, 4] x) => (float[6, 5] y) {
            a = Reshape(x, wide)  p = MatMul(a, w)  s = Add(p, b)  y = Reshape(s, flat) }""",
        wide=[2, 3, 8],
        flat=[6, 5],
        w=random(8, 5),
        b=random(5),
    )

    assert all_ops(guard(model, skipped_optimizers="onnxsim").model) == {"Reshape": 1, "Gemm": 1}
