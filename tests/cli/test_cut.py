"""--inputs and --outputs."""

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, plan, simplify_safe
from tests.helpers import blank_shapes, dims, feeds_for, ops, run, saved, stored


def network():
    return parse(
        """g (float[n, 2, h, 8] x, float[n, 2, 1, 1] gain) => (float[n, 2, ?, 4] y) {
            ["stem"] small = Conv <strides = [2, 2]> (x, kernel)
            ["halves"] left, right = Split <axis = 1> (small)
            joined = Add(left, right)
            scaled = Mul(joined, gain)
            y = Conv(scaled, head) }""",
        kernel=random(2, 2, 1, 1),
        head=random(2, 2, 1, 1, seed=1),
    )


def cut(model, **options):
    result = simplify_safe(model, 1, strict_check=True, **options)
    assert result.ok
    onnx.checker.check_model(result.model, full_check=True)
    return result


def ends(result):
    return tuple([(v.name, dims(v)) for v in side] for side in (result.model.graph.input, result.model.graph.output))


def test_outputs_come_in_order_with_their_shapes_and_the_rest_goes():
    model = network()

    result = cut(model, outputs=["joined", "halves"])

    half = ["n", 1, "(h + 1)//2", 4]
    assert ends(result) == ([("x", ["n", 2, "h", 8])], [("joined", half), ("left", half), ("right", half)])
    assert list(stored(result.model)) == ["kernel"]
    assert result.report.before.nodes == len(model.graph.node)
    feeds = feeds_for(model)
    model.graph.output.add(name="joined")
    assert np.allclose(run(result.model, {"x": feeds["x"]})[0], run(model, feeds)[1])


def test_input_may_be_one_of_a_nodes_results():
    result = cut(network(), inputs=["left", "small"], outputs="joined")

    assert ends(result)[0] == [("left", ["n", 1, "(h + 1)//2", 4]), ("small", ["n", 2, "(h + 1)//2", 4])]
    assert ops(result.model) == ["Split", "Add"]


@pytest.mark.parametrize(
    "pins",
    [
        {"dims": {"n": 1, "h": 6}},
        {"dims": {"n": 1, "(h + 1)//2": 3}},
        {"overwrite_input_shapes": {"x": [1, 2, 6, 8], "gain": [1, 2, 1, 1]}},
        {"overwrite_input_shapes": {"small": [1, 2, 3, 4], "gain": [1, 2, 1, 1]}},
    ],
)
def test_pins_may_name_what_is_cut_off_or_what_is_new(pins):
    result = cut(network(), inputs=["stem", "gain"], target="mnn", target_opset_version=18, **pins)

    assert ends(result) == ([("small", [1, 2, 3, 4]), ("gain", [1, 2, 1, 1])], [("y", [1, 2, 3, 4])])
    assert blank_shapes(result.model) == []


def test_constant_input_need_not_be_listed_and_a_weight_may_be():
    result = cut(network(), inputs=["joined", "head"], dims={"n": 1}, constant_inputs={"gain": 2.0})

    assert [name for name, _ in ends(result)[0]] == ["joined", "head"]
    assert "head" not in stored(result.model)


def test_what_only_the_dropped_nodes_require_is_not_assumed():
    model = parse("g (float[n] x) => (float[4] y) { r = Relu(x)  y = MatMul(r, w) }", w=random(4, 4))

    assert ends(cut(model, outputs="r"))[1] == [("r", ["n"])]


def test_listed_input_that_is_not_needed_stays_with_a_warning():
    result = cut(network(), inputs=["x", "gain"], outputs="small")

    assert len(result.model.graph.input) == 2
    assert "no output needs 'gain'" in result.report.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "joind"}, "^outputs: the model has no value or node 'joind'; the nearest is 'joined'"),
        ({"inputs": "joined"}, "^inputs: the outputs also need 'gain'"),
        ({"outputs": []}, "one or more names"),
        ({"outputs": "small", "dims": {"height": 4}}, "no free dimension 'height'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(GuardError, match=message):
        plan(network(), **options)


def test_value_in_a_body_is_refused_and_an_outer_one_that_a_body_reads_is_cut():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        r = Relu(x)
        ["choose"] y = If(c) <then_branch = a () => (float[2] p) { p = Neg(r) },
                              else_branch = b () => (float[2] q) { q = Exp(r) }> }""")

    assert ops(cut(model, inputs=["r", "c"]).model) == ["If"]
    with pytest.raises(GuardError, match="'p' is inside choose"):
        plan(model, outputs="p")


def test_command_shows_the_new_ends_and_does_not_take_output_for_outputs(cli, tmp_path):
    path = saved(network(), tmp_path / "in.onnx")

    assert "Output small: float32[n, 2, (h + 1)//2, 4]" in cli(path, "out.onnx", "--outputs", "stem").out
    assert "take no flag" in cli(path, "--output", "out.onnx").err


@pytest.mark.parametrize("pins", [{}, {"n": 3}])
def test_input_of_which_only_the_shape_is_read_is_not_needed(pins):
    nodes = "s = Shape(x)  same = Reshape(x, s)  a = Transpose(same)  y = Reshape(a, s)"
    model = parse(f"g (float[n, 4] x) => (float[?, ?] y) {{ {nodes} }}")

    result = cut(model, inputs=["a"], dims=pins).model

    assert [value.name for value in result.graph.input] == ["a"]
    np.testing.assert_array_equal(run(result, {"a": random(4, 3)})[0], random(4, 3).reshape(3, 4))


def test_size_that_no_new_input_has_still_needs_its_input():
    model = parse("g (float[n, 4] x) => (float[?, ?] y) { s = Shape(x)  a = ReduceMax(x)  y = Expand(a, s) }")

    with pytest.raises(GuardError, match="also need 'x'"):
        cut(model, inputs=["a"])
