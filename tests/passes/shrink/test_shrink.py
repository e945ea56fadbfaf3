"""--shrink rebuilds stored constants, bit for bit."""

import os

import numpy as np
import onnxsim
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from models import cases
from models.cases import parse, random
from onnxsim_guard import simplify_safe
from tests.helpers import KIB, assert_same_outputs, guard, largest, ops, reasons, run

PRICE = 512


def holding(*arrays, opset=17):
    """A model whose outputs are these constants, so that their bytes can be compared."""
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset, **{f"c{k}": a for k, a in enumerate(arrays)})
    model.graph.output.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in model.graph.initializer
    )
    return model


def rebuilt_by(*arrays, opset=17, **options):
    result = simplify_safe(holding(*arrays, opset=opset), shrink=True, tensor_size_threshold=PRICE, **options)
    assert not result.report.skipped_steps
    for array, output in zip(arrays, run(result.model, {"x": np.ones(1, np.float32)})[1:], strict=True):
        assert (output.dtype, output.shape, output.tobytes()) == (array.dtype, array.shape, array.tobytes())
    return [op for op in ops(result.model) if op != "Neg"]


def grid(rows, columns):
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).astype(np.float32) / np.float32(7)


ABOVE = np.triu(np.ones((128, 128), bool), 1)
PICKS = np.random.default_rng(0).integers(0, 5, (128, 128))
PATTERNS = {
    "fill": (np.full((64, 64), 0.3, np.float32), ["ConstantOfShape"]),
    "expand": (np.repeat(random(64, 1), 64, 1), ["Expand"]),
    "tile": (np.tile(random(4, 8), (16, 8)), ["Tile"]),
    "range": (np.arange(5, 30005, 3), ["Range"]),
    "upper": (ABOVE * np.float32(3), ["ConstantOfShape", "Trilu"]),
    "lower": (~ABOVE * np.float32(3), ["ConstantOfShape", "Trilu"]),
    "two-values": (np.where(ABOVE, np.float32(-np.inf), np.float32(1)), ["ConstantOfShape", "Trilu", "Where"]),
    "tiled-mask": (np.tile(ABOVE * np.float32(3), (4, 1, 1)), ["ConstantOfShape", "Trilu", "Expand"]),
    "half": (random(64, 64, dtype=np.float16).astype(np.float32), ["Cast"]),
    "single": (random(64, 64).astype(np.float64), ["Cast"]),
    "bytes": (PICKS, ["Cast"]),
    "flags": ((PICKS > 2).astype(np.float32), ["Cast"]),
    "few-values": (random(5)[PICKS], ["Cast", "Gather"]),
    "few-slices": (random(5, 16)[PICKS[0]], ["Gather"]),
    "grid": (grid(64, 96), ["Expand", "Expand", "Concat"]),
    "noise": (random(128, 128), []),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern_is_rebuilt(name):
    array, expected = PATTERNS[name]

    assert rebuilt_by(array) == expected


@pytest.mark.parametrize(("twin", "op"), [(np.transpose, "Transpose"), (np.ravel, "Reshape")])
def test_rearranged_twin_is_stored_once(twin, op):
    weight = random(48, 64)

    assert rebuilt_by(weight, twin(weight)) == [op]


def test_index_needs_no_cast():
    index = np.random.default_rng(0).integers(0, 1 << 17, 1 << 17)
    model = parse("g (float[131072] x) => (float[131072] y) { y = Gather(x, index) }", index=index)

    result = guard(model, shrink=True).model

    assert (ops(result), largest(result).dtype) == (["Gather"], np.int32)


@pytest.mark.parametrize("opset", [7, 8, 9, 11, 13])
@pytest.mark.parametrize("name", ["fill", "range", "upper"])
def test_only_ops_of_the_models_opset_are_used(name, opset):
    first_opset = {"Expand": 8, "ConstantOfShape": 9, "Where": 9, "Range": 11, "Trilu": 14}

    assert all(first_opset.get(op, 1) <= opset for op in rebuilt_by(PATTERNS[name][0], opset=opset))


def test_op_under_always_fold_is_not_used():
    assert rebuilt_by(PATTERNS["fill"][0], always_fold="ConstantOfShape") == ["Expand"]


def test_constant_below_the_price_of_a_node_is_left():
    assert reasons(guard(holding(np.zeros(255 * KIB, np.uint8)), shrink=True), "shrunk") == {}


def test_summary_mentions_the_flag_when_it_would_save_much(cli, bloating):
    assert "--shrink" not in cli(bloating, "out.onnx").out
    (bloating.parent / "full.onnx").write_bytes(holding(np.ones((1024, 1024), np.float32)).SerializeToString())

    assert "--shrink would save about 4 MiB" in cli("full.onnx", "out.onnx").out


@pytest.mark.parametrize(
    "model",
    [
        cases.stereo_small,
        lambda: cases.expand_then_sqrt(1024),
        lambda: cases.causal_mask(1024),
        lambda: cases.tied_weights(4000),
        lambda: cases.half_weights(512, 1024),
    ],
    ids=["stereo_small", "expand_then_sqrt", "causal_mask", "tied_weights", "half_weights"],
)
def test_bloat_from_onnxsim_is_undone_for_good(model):
    model = model()
    once, _ = onnxsim.simplify(model, certify=False)
    bloated, _ = onnxsim.simplify(once, certify=False)  # stereo_small takes two runs.
    limit = model.ByteSize() * 1.1 + 64 * KIB

    shrunk = simplify_safe(bloated, shrink=True).model

    assert shrunk.ByteSize() <= limit < bloated.ByteSize()
    assert simplify_safe(shrunk).model.ByteSize() <= limit
    assert_same_outputs(model, shrunk)


# As bits: both zeros, one, infinity, a subnormal, and quiet and signalling NaNs with payloads.
AWKWARD = np.uint32([0, 1 << 31, 0x3F800000, 0x7F800000, 1, 0x7FC00000, 0x7FC00123, 0xFFC00001, 0x7F800001])


@st.composite
def patterned(draw, rule):
    """A tensor that fits the rule, or misses it by one element."""
    generator = np.random.default_rng(draw(st.integers(0, 1 << 16)))
    rows, columns = draw(st.sampled_from([(48, 64), (96, 36), (1, 4096), (61, 67), (0, 64)]))
    dtype = np.dtype(draw(st.sampled_from(["float32", "float32", "float64", "float16", "int64", "int32"])))
    with np.errstate(all="ignore"):
        pool = np.concatenate([AWKWARD.view(np.float32), random(9, scale=99)]).astype(dtype)

    def values(*shape):
        return generator.choice(pool, shape)

    above = np.triu(np.ones((rows, columns), bool), draw(st.integers(-3, 3)))
    array = {
        "fill": lambda: np.full((rows, columns), values(1)),
        "expand": lambda: np.repeat(values(rows, 1), columns, 1),
        "tile": lambda: np.tile(values(rows, 4), (2, columns // 4)),
        "arithmetic": lambda: (np.arange(rows * columns) * generator.choice([1, -3, 0.1, 0.25]) - 6).astype(dtype),
        "triangle": lambda: np.where(above, *values(2)),
        "narrower": lambda: generator.integers(-1, generator.choice([2, 200, 2000]), (rows, columns)).astype(dtype),
        "few-values": lambda: values(rows, columns),
        "few-slices": lambda: values(3, columns)[generator.integers(0, 3, rows)],
        "short-axis": lambda: np.stack(np.broadcast_arrays(values(rows, 1), values(1, columns)), -1),
        "twin": lambda: np.where(above, values(rows, columns), random(rows, columns, scale=1e3).astype(dtype)),
    }[rule]()
    arrays = [array, array.T.copy()] if rule == "twin" else [array]
    if array.size and draw(st.booleans()):
        bits = arrays[-1].view(f"u{dtype.itemsize}")
        bits.flat[generator.integers(array.size)] ^= bits.dtype.type(
            draw(st.sampled_from([1, 1 << 8 * dtype.itemsize - 1]))
        )
    return arrays


@pytest.mark.parametrize(
    "rule",
    ["fill", "expand", "tile", "arithmetic", "triangle", "narrower", "few-values", "few-slices", "short-axis", "twin"],
)
def test_every_rule_is_bit_exact(rule):
    shrank = []

    @settings(max_examples=int(os.environ.get("EXAMPLES", "25")))
    @given(patterned(rule))
    def check(arrays):
        shrank.extend(rebuilt_by(*arrays))

    check()

    assert shrank
