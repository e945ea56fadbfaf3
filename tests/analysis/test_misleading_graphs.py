"""Random graphs whose names and saved shapes mislead: each must still give the same outputs at any size."""

import os
from contextlib import suppress

import numpy as np
import onnx
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from tests.helpers import assert_close, run

EXAMPLES = int(os.environ.get("EXAMPLES", "120"))
TRACED = {"a": random(3, 2), "b": random(3, 2), "end": np.int64([3]), "turns": np.array(1), "flag": np.array(True)}
BODY = "l (int64 {v}i, bool {v}go, float[{rows}, 2] {v}old) => (bool {v}more, float[?, 2] {v}new)"
# Each makes `{v}` from the earlier values `{a}` and `{b}`, all of two columns. `{rows}` is what a body declares.
STEPS = [
    "{v} = Sin({a})",
    "{v} = Add({a}, {b})",
    "{v} = Concat <axis = 0> ({a}, {b})",
    "{v} = Slice({a}, zero, end)",
    "{v} = Slice({a}, zero, three)",
    "{v}s = Shape({b})  {v}m = ReduceMax <axes = [0]> ({a})  {v} = Expand({v}m, {v}s)",
    "{v}s = Shape({b})  {v} = Expand({a}, {v}s)",
    "{v}s = Shape({b})  {v}n = Gather({v}s, zero)  {v} = Slice({a}, zero, {v}n)",
    "{v}s = Shape({b})  {v}n = Gather({v}s, zero)  {v}f = Cast <to = 1> ({v}n)  {v} = Add({a}, {v}f)",
    "{v}s = Shape({a})  {v}f = Reshape({a}, flat)  {v}g = Cos({v}f)  {v} = Reshape({v}g, {v}s)",
    "{v}n = Concat <axis = 0> (end, one)  {v} = Tile({a}, {v}n)",
    """{v} = If(flag) <then_branch = t () => (float[?, 2] {v}t) {{ {v}t = Neg({a}) }},
        else_branch = e () => (float[?, 2] {v}e) {{ {v}e = Concat <axis = 0> ({a}, {b}) }}>""",
    f"""{{v}} = Loop(turns, "", {{a}}) <body = {BODY} {{{{ {{v}}more = Identity({{v}}go)
        {{v}}s = Shape({{v}}old)  {{v}}c = ConstantOfShape({{v}}s)
        {{v}}new = Concat <axis = 0> ({{v}}old, {{v}}c) }}}}>""",
    """{v}r = Loop(turns, "") <body = l (int64 {v}i, bool {v}go) => (bool {v}more, float[?, ?] {v}row) {{
        {v}more = Identity({v}go)  {v}row = Neg({a}) }}>
        {v}s = Shape({v}r)  {v}n = Gather({v}s, one)  {v}f = Cast <to = 1> ({v}n)  {v} = Add({b}, {v}f)""",
    """{v} = Scan({a}) <num_scan_inputs = 1, body = s (float[2] {v}in) => (float[2] {v}out) {{
        {v}s = Shape({b})  {v}f = Cast <to = 1> ({v}s)  {v}out = Add({v}in, {v}f) }}>""",
]
SEQUENCE_STEPS = [
    """{v}q = SequenceConstruct({a})
    {v}all = Loop(turns, "", {v}q) <body = l (int64 {v}i, bool {v}go, seq(float[{rows}, 2]) {v}old)
        => (bool {v}more, seq(float[{rows}, 2]) {v}new) {{ {v}more = Identity({v}go)
        {v}h = Slice({b}, zero, end)  {v}new = SequenceInsert({v}old, {v}h) }}>
    {v} = SequenceAt({v}all, last)""",
    "{v}q = SequenceConstruct({a}, {b})  {v} = SequenceAt({v}q, turns)",
]
CONSTANTS = {"zero": [0], "one": [1], "three": [3], "flat": [-1], "last": -1}


@st.composite
def models(draw):
    """With static inputs, named ones, or ones that were freed after the shapes were saved."""
    opset, kind = draw(st.sampled_from([10, 11, 13, 17])), draw(st.sampled_from(["static", "named", "freed"]))
    values, lines = ["a", "b"], []
    for k in range(draw(st.integers(1, 6))):
        a, b = (draw(st.sampled_from(values[::-1])) for _ in "ab")
        step = draw(st.sampled_from(STEPS + SEQUENCE_STEPS * (opset >= 13)))
        lines.append(step.format(v=f"v{k}", a=a, b=b, rows=draw(st.sampled_from(["?", "3", "n"]))))
        values.append(f"v{k}")
    rows = 3 if kind == "static" else "n"
    inputs = f"float[{rows}, 2] a, float[{rows}, 2] b, int64[1] end, int64 turns, bool flag"
    text = f"""g ({inputs}) => (float[?, ?] y, int64[2] size) {{
        {" ".join(lines)}  y = Neg({values[-1]})  size = Shape({draw(st.sampled_from(values[::-1]))}) }}"""
    model = parse(text, opset, **CONSTANTS)
    if kind != "named":
        save_traced_shapes(model, draw(st.sets(st.sampled_from(values[2:]))))
    return model


def save_traced_shapes(model, names):
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
    for name, array in zip(sorted(names), (outputs_of(probe, TRACED) or [])[2:], strict=False):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape))


def outputs_of(model, feeds):
    with suppress(Exception):
        return run(model, feeds)
    return None


def sound_runs(model, cases):
    """After no turn of a loop, onnxruntime itself gives a traced size. Such a run is no standard to meet."""
    untraced = onnx.ModelProto.FromString(model.SerializeToString())
    untraced.graph.ClearField("value_info")
    for feeds in cases:
        outputs, true = outputs_of(model, feeds), outputs_of(untraced, feeds)
        if outputs and true and all(map(np.array_equal, outputs, true)):
            yield feeds, outputs


ROWS = st.sampled_from([1, 3, 3, 2, 5])
FEEDS = st.fixed_dictionaries(
    {
        "a": ROWS.map(lambda rows: random(rows, 2)),
        "b": ROWS.map(lambda rows: random(rows, 2, seed=1)),
        "end": ROWS.map(lambda rows: np.int64([rows])),
        "turns": st.sampled_from([1, 2, 0]).map(np.array),
        "flag": st.booleans().map(np.array),
    }
)


@settings(max_examples=EXAMPLES)
@given(models(), st.lists(FEEDS, min_size=4, max_size=4), st.booleans())
def test_results_are_right_where_names_and_saved_shapes_are_not(model, drawn, include_subgraph):
    cases = [TRACED, *drawn, *(feeds | {name: TRACED[name] for name in "ab"} for feeds in drawn)]
    expected = list(sound_runs(model, cases))
    assume(expected)

    result = simplify_safe(model, include_subgraph=include_subgraph, check_rewrites=False)

    assert not result.report.skipped_steps
    for feeds, outputs in expected:
        assert_close(outputs, run(result.model, feeds))
