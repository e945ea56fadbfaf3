"""The detours that exporters leave behind, each with a near miss."""

import numpy as np
import pytest
from onnx import TensorProto

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.passes.leftovers import remove_leftovers
from tests.helpers import all_ops, assert_right_at_every_size, guard, ops, stored
from tests.passes.rule_cases import floats, rewritten


def left(model, **feeds):
    return ops(rewritten(remove_leftovers, model, feeds))


@pytest.mark.parametrize(
    ("pad", "auto_pad", "expected"),
    [
        ("Pad(x, around)", "VALID", ["Conv"]),
        ("Pad(x, sides, zero, last)", "VALID", ["Conv"]),
        ("Pad(x, around, one)", "VALID", ["Pad", "Conv"]),
        ('Pad<mode = "edge">(x, around)', "VALID", ["Pad", "Conv"]),
        ("Pad(x, cropping)", "VALID", ["Pad", "Conv"]),
        ("Pad(x, batches)", "VALID", ["Pad", "Conv"]),
        ("Pad(x, around)", "SAME_UPPER", ["Pad", "Conv"]),
    ],
)
def test_conv_takes_over_a_padding_of_zeros(pad, auto_pad, expected):
    model = parse(
        f"""g (float[n, 2, h, w] x) => (float[?, ?, ?, ?] y) {{
            padded = {pad}  y = Conv<auto_pad = "{auto_pad}", strides = [2, 1]>(padded, kernel) }}""",
        18,
        kernel=random(3, 2, 3, 3),
        around=[0, 0, 1, 0, 0, 0, 1, 2],
        cropping=[0, 0, -1, 0, 0, 0, 1, 2],
        batches=[1, 0, 1, 0, 0, 0, 1, 2],
        sides=[2, 0],
        last=[-1],
        **floats(zero=0, one=1),
    )
    assert left(model) == expected


@pytest.mark.parametrize(
    ("first", "between", "last", "casts"),
    [
        ("float16", "float", "float16", 0),
        ("int32", "int64", "int32", 0),
        ("int8", "float16", "int8", 0),
        ("int32", "int64", "float", 1),
        ("float", "float16", "float", 2),
        ("int32", "float", "int32", 2),
        ("int8", "uint32", "int8", 2),
        ("int16", "float", "int8", 2),
    ],
)
def test_cast_that_loses_nothing_is_skipped(first, between, last, casts):
    wide, to = (getattr(TensorProto, name.upper()) for name in (between, last))
    model = parse(
        f"g ({first}[n] x) => ({last}[n] y) {{ a = Cast<to = {wide}>(x)  b = Cast<to = {to}>(a)  y = Abs(b) }}"
    )
    assert left(model).count("Cast") == casts


@pytest.mark.parametrize(
    ("places", "reduction", "expected"),
    [
        ([[0], [-1]], "none", ["Relu"]),
        ([[[0, 0], [0, 1]], [[1, 0], [1, 1]]], "none", ["Relu"]),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], "none", ["Reshape", "Relu"]),
        ([[1], [0]], "none", ["ScatterND", "Relu"]),
        ([[0]], "none", ["ScatterND", "Relu"]),
        ([[0], [1]], "add", ["ScatterND", "Relu"]),
    ],
)
def test_scatter_over_everything_is_its_updates(places, reduction, expected):
    *listed, depth = np.shape(places)
    model = parse(
        f"""g (float[2, 2, 3] x, float{[*listed, *[2, 2, 3][depth:]]} updates) => (float[2, 2, 3] y) {{
            written = ScatterND<reduction = "{reduction}">(x, places, updates)  y = Relu(written) }}""",
        places=places,
    )
    assert left(model) == expected


@pytest.mark.parametrize(("counted", "stays"), [("x", False), ("other", True)])
def test_scatter_over_a_range_of_every_row_is_its_updates(counted, stays):
    model = parse(
        f"""g (float[n, 3] x, float[n, 3] other) => (float[n, 3] y) {{
            shape = Shape({counted})  count = Gather(shape, zero)  range = Range(zero, count, one)
            rows = Unsqueeze(range, last)  updates = Neg({counted})  written = ScatterND(x, rows, updates)
            y = Relu(written) }}""",
        zero=0,
        one=1,
        last=[-1],
    )
    assert ("ScatterND" in left(model)) == stays


@pytest.mark.parametrize(
    ("down", "across", "stays"), [([1, 2], [0, 1], False), ([1, 2], [1, 2], True), ([0, 1], [1, 2], True)]
)
def test_gather_of_every_pair_takes_rows_and_then_columns(down, across, stays):
    model = parse(
        """g (float[4, 5] x, int64[n] columns) => (float[?, ?, ?] y, int64 needs_one) {
            needs_one = Gather(columns, zero)  count = Size(columns)  rows = Range(zero, count, one)
            i = Unsqueeze(rows, down)  j = Unsqueeze(columns, across)
            both = Max(i, j)  shape = Shape(both)  all_i = Expand(i, shape)  all_j = Expand(j, shape)
            first = Unsqueeze(all_i, last)  second = Unsqueeze(all_j, last)  pairs = Concat<axis = -1>(first, second)
            y = GatherND(x, pairs) }""",
        down=down,
        across=across,
        last=[-1],
        zero=0,
        one=1,
    )
    assert ("GatherND" in left(model, columns=np.array([4, -1, 0]))) == stays


@pytest.mark.parametrize(("axis", "stays"), [(0, False), (1, True)])
def test_broadcast_does_not_run_for_a_size_that_one_operand_has(axis, stays):
    model = parse(
        """g (float[a, b] x, float[c] z) => (int64[1] y) {
            both = Max(z, x)  shape = Shape(both)  y = Gather(shape, axis) }""",
        axis=[axis],
    )
    assert ("Max" in left(model)) == stays


@pytest.mark.parametrize(
    ("detour", "expected"),
    [
        ("Cast<to = 6>(x)", ["Shape"]),
        ("Transpose<perm = [2, 0, 1]>(x)", ["Shape", "Gather"]),
        ("Transpose(x)", ["Shape", "Gather"]),
        ("NonZero(x)", ["NonZero", "Shape"]),
    ],
)
def test_node_does_not_run_for_its_shape_alone(detour, expected):
    model = parse(f"g (float[a, b, c] x) => (int64[?] y) {{ made = {detour}  y = Shape<start = 1>(made) }}")
    assert left(model, x=random(2, 3, 4)) == expected


@pytest.mark.parametrize(("opset", "between"), [(10, ""), (13, '"",')])
@pytest.mark.parametrize("factor", [2, 3])
def test_resize_scales_are_stored_if_they_are_a_power_of_two(opset, between, factor):
    model = parse(
        f"""g (float[n, 2, h, w] x) => (float[?, ?, ?, ?] y) {{
            shape = Shape(x)  old = Slice(shape, start, end)  new = Mul(old, factor)
            above = Cast<to = 1>(new)  below = Cast<to = 1>(old)  ratios = Div(above, below)
            scales = Concat<axis = 0>(ones, ratios)  y = Resize(x, {between} scales) }}""",
        opset,
        start=[2],
        end=[4],
        factor=[factor],
        **floats(ones=[1, 1]),
    )
    result = rewritten(remove_leftovers, model)
    assert (ops(result) == ["Resize"]) == (factor == 2)
    assert ([1, 1, 2, 2] in [array.tolist() for array in stored(result).values()]) == (factor == 2)


SIZES = {"one": 1, "two": 2, "flat": [-1], "fill": np.float32(1)}


@pytest.mark.parametrize(("more", "squeezes"), [("", 0), (", int64 longer", 1)])
def test_sizes_stay_lists_unless_a_step_is_needed_as_a_scalar(more, squeezes):
    model = parse(
        f"""g (float[n] x) => (float[?] y {more}) {{
            list = Shape(x)  size = Squeeze(list)  longer = Add(size, one)  twice = Mul(longer, two)
            target = Reshape(twice, flat)  y = Expand(fill, target) }}""",
        **SIZES,
    )
    found = left(model)
    assert found.count("Squeeze") == found.count("Reshape") == squeezes


@pytest.mark.parametrize(("step", "is_read"), [("two", True), ("one", False)])
def test_size_that_a_tensor_has_is_read_from_it(step, is_read):
    model = parse(
        f"""g (float[n] x) => (float[?] joined, float[?] y) {{
            joined = Concat<axis = 0>(x, x)  size = Size(x)  computed = Mul(size, {step})
            target = Reshape(computed, flat)  y = Expand(fill, target) }}""",
        **SIZES,
    )
    result = rewritten(remove_leftovers, model)
    assert (ops(result) == ["Concat", "Shape", "Expand"]) == is_read
    assert assert_right_at_every_size(model, result)


def looping(again):
    return parse(
        f"""g (float[3] x) => (float[3] y) <bool yes = {{1}}> {{
            y = Loop<body = turn (int64 i, bool on, float[3] before) => (bool again, float[3] after) {{
                after = Sin(before)  total = ReduceSum<keepdims = 0>(after)  again = {again} }}>(turns, yes, x) }}""",
        turns=3,
        **floats(limit=1),
    )


def test_short_loop_with_a_stored_true_is_unrolled():
    assert ops(guard(looping("Identity(on)")).model) == ["Sin"] * 3
    assert all_ops(simplify_safe(looping("Greater(total, limit)")).model)["Loop"] == 1
