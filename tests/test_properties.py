"""Random graphs under random options."""

import itertools
import os
from contextlib import nullcontext, suppress
from unittest import mock

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.policy.min_cut import SINK, SOURCE, Network
from onnxsim_guard.storage import tuning
from tests.helpers import KIB, MIB, assert_same_outputs, blank_shapes, graphs

SIDE = 96
EXAMPLES = int(os.environ.get("EXAMPLES", "120"))
# Each makes `{v}` from the earlier values `{a}` and `{b}`. Every axis has size 1 or SIDE.
STEPS = [
    "{v} = Add({a}, {b})",
    "{v} = Sub({a}, {b})",
    "{v}m = Mul({a}, {b})  {v} = Tanh({v}m)",
    "{v} = Max({a}, {b})",
    "{v} = Neg({a})",
    "{v} = Identity({a})",
    "{v} = Transpose <perm = [1, 0]> ({a})",
    "{v} = Expand({a}, square)",
    "{v}s = Shape({a})  {v}r = Div(square, {v}s)  {v} = Tile({a}, {v}r)",
    "{v} = ReduceMax <axes = [0]> ({a})",
    "{v} = ReduceMin <axes = [1]> ({a})",
    "{v}s = Shape({a})  {v} = ConstantOfShape <value = float[1] {{0.5}}> ({v}s)",
    "{v}s = Shape({b})  {v} = Expand({a}, {v}s)",
    "{v}e = Expand({a}, square)  {v} = Trilu({v}e)",
    "{v}d = Cast <to = 11> ({a})  {v}n = Neg({v}d)  {v} = Cast <to = 1> ({v}n)",
    "{v}c = Less({a}, row)  {v} = Where({v}c, {b}, column)",
    "{v}e = Expand({a}, square)  {v}i = Expand(order, square)  {v} = GatherElements <axis = 0> ({v}e, {v}i)",
    "{v}e = Expand({a}, square)  {v}i = Expand(order, square)  {v} = GatherElements <axis = 1> ({v}e, {v}i)",
    "{v}e = Expand({a}, square)  {v}p = MatMul({v}e, weight)  {v} = Add({v}p, row)",
    *(
        f"""{{v}} = If({condition}) <
        then_branch = t () => (float[?, ?] t) {{{{ e = Expand({{a}}, square)  t = Abs(e) }}}},
        else_branch = f () => (float[?, ?] f) {{{{ e = Sub(column, row)  f = Add(e, {{b}}) }}}}>"""
        for condition in ("flag", "no")
    ),
]


@st.composite
def models(draw):
    values, lines = ["x", "weight", "twin", "row", "column"], []
    for k in range(draw(st.integers(2, 12))):
        a, b = (draw(st.sampled_from(values[::-1])) for _ in "ab")
        lines.append(draw(st.sampled_from(STEPS)).format(v=f"v{k}", a=a, b=b))
        values.append(f"v{k}")
    lines.append(f"y = Sub(x, {values[-1]})")
    outputs = ", ".join(
        f"float[?, ?] {name}" for name in ["y", *sorted(draw(st.sets(st.sampled_from(values[5:]), max_size=3)))]
    )
    return parse(
        f"g (float[{SIDE}, {SIDE}] x, bool flag) => ({outputs}) {{ {' '.join(lines)} }}",
        weight=random(SIDE, SIDE, scale=0.1),
        twin=random(SIDE, SIDE, scale=0.1),
        row=random(1, SIDE),
        column=random(SIDE, 1),
        order=np.arange(SIDE)[::-1].reshape(SIDE, 1),
        square=[SIDE, SIDE],
        no=False,
    )


# Small models then take the routes of large ones: lazy, in the scratch file, and in batches.
TINY = {"LAZY_FROM": 128, "KEPT_IN_MEMORY": 0, "LARGE_WEIGHT": 256, "SMALL_MODEL": 0, "BATCH": 1}
TINY |= {"WHOLE_LOAD": 0, "PARTITION_LOAD": 2}
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "max_growth": st.sampled_from([0, 40 * KIB, 100 * KIB]),
        "max_size": st.sampled_from([1, KIB, 40 * KIB, 80 * KIB, 120 * KIB]),
        "tensor_size_threshold": st.sampled_from([1, KIB, 64 * KIB]),
        "never_fold": st.sampled_from(["Expand", "Neg", "Transpose", "v1"]),
        "always_fold": st.sampled_from(["Tile", "Sub", "v2"]),
        "allow_bloat": st.booleans(),
        "narrow": st.booleans(),
        "shrink": st.booleans(),
        "include_subgraph": st.booleans(),
        "perform_optimization": st.booleans(),
    },
)


@settings(max_examples=EXAMPLES)
@given(models(), OPTIONS, st.booleans())
def test_results_are_right_small_valid_unmarked_and_repeatable(model, options, is_tiny):
    with mock.patch.multiple(tuning, **TINY) if is_tiny else nullcontext():
        check_result(model, options)


def check_result(model, options):
    result = simplify_safe(model, **options)
    data = result.model.SerializeToString()

    for flag in (True, False):
        assert_same_outputs(model, result.model, flag=np.array(flag))
    assert result.report.max_size_met == (len(data) <= options.get("max_size", len(data)))
    assert result.report.max_size_met or options["max_size"] < 80 * KIB
    if not options.get("allow_bloat") and "always_fold" not in options:
        shapes = sum(value.ByteSize() + 16 for graph in graphs(result.model.graph) for value in graph.value_info)
        assert len(data) - shapes <= model.ByteSize() + options.get("max_growth", MIB) + KIB
    onnx.checker.check_model(result.model, full_check=True)
    assert blank_shapes(result.model) == [] or (options.get("max_size") and not result.model.graph.value_info)
    assert not result.report.skipped_steps
    assert b"onnxsim" not in data
    assert simplify_safe(model, **options).model.SerializeToString() == data


@settings(max_examples=3 * EXAMPLES)
@given(models(), st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=3))
def test_damaged_bytes_give_a_model_or_a_guard_error(model, damage):
    for tensor in model.graph.initializer[:2]:  # Or nearly all damage would fall on the weights.
        tensor.CopyFrom(numpy_helper.from_array(random(1, 1), tensor.name))
    data = bytearray(model.SerializeToString())
    for place, byte in damage:
        data[int(place * len(data))] = byte

    with suppress(GuardError):
        assert simplify_safe(bytes(data)).model.ir_version


VERTICES = st.sampled_from([SOURCE, SINK, *range(5)])


@given(st.lists(st.tuples(VERTICES, VERTICES, st.integers(0, 9)), max_size=20))
def test_cut_is_minimal(edges):
    def cost(side):
        return sum(capacity for tail, head, capacity in edges if tail in side and head not in side)

    network = Network()
    for edge in edges:
        network.connect(*edge)

    sides = ({SOURCE, *chosen} for count in range(6) for chosen in itertools.combinations(range(5), count))
    assert cost(network.source_side()) == min(map(cost, sides))
