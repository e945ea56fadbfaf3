"""What is saved about shapes where dimensions are free, and that no wrong size is saved or folded."""

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from tests.helpers import assert_right_at_every_size, assert_same_outputs, dims, guard, ops, run, saved_dims

LOCAL = '<domain: "local", opset_import: ["": 17]>'


def checked(model, **options):
    result = simplify_safe(model, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert not result.report.skipped_steps
    assert assert_right_at_every_size(model, result.model)
    return result


@pytest.mark.parametrize(
    ("inputs", "node", "expected"),
    [
        ("float[batch, sequence, 4] x", "Flatten <axis = 2> (x)", ["batch*sequence", 4]),
        ("float[past, 4] x, float[sequence, 4] z", "Concat <axis = 0> (x, z)", ["past + sequence", 4]),
        ("float[1, 1, height] x", "Conv <strides = [4], pads = [1, 1]> (x, kernel)", [1, 1, "(height + 3)//4"]),
        ("float[n] x", "Slice(x, zero, three)", ["min(n, 3)"]),
    ],
)
def test_sizes_are_saved_as_expressions(inputs, node, expected):
    constants = {"kernel": random(1, 1, 3), "zero": [0], "three": [3]}
    model = parse(f"g ({inputs}) => (float[] y) {{ r = {node}  y = Sin(r) }}", **constants)

    result = checked(model)

    assert saved_dims(result.model, "r") == saved_dims(result.model, "y") == expected
    assert result.report.unknown_shapes == result.report.blank_starts == ()


def test_size_that_depends_on_data_gets_a_name_and_is_reported_where_it_starts():
    text = """g (float[n] x) => (int64[?, ?] y) { ["find"] r = NonZero(x)  twice = Concat <axis = 1> (r, r)
        y = Neg(twice) }"""

    result = checked(parse(text))

    assert saved_dims(result.model, "twice") == [1, "2*nonzero_1"]
    assert [(start.node, start.op_type) for start in result.report.blank_starts] == [("find", "NonZero")]


@pytest.mark.parametrize("name", ["?", "None", "unk__3"])
def test_equal_placeholders_promise_nothing(name):
    model = parse("g (float[a] x, float[a] z) => (int64[1] y) { p = Shape(x)  q = Shape(z)  y = Sub(p, q) }")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = name

    result = simplify_safe(model).model

    assert result.graph.input == model.graph.input
    assert_same_outputs(model, result, x=random(5), z=random(2))


def test_name_that_stands_twice_in_one_shape_promises_nothing():
    model = parse(
        "g (float[n, n] x) => (int64[1] y) { p = Shape <end = 1> (x)  q = Shape <start = 1> (x)  y = Sub(p, q) }"
    )

    assert_same_outputs(model, simplify_safe(model).model, x=random(5, 2))


def test_input_named_like_an_expression_is_not_taken_for_it():
    model = parse(
        """g (float[n] x, float[m] z) => (float[?] y, float[?] w) { a = Concat <axis = 0> (x, one)  y = Neg(a)
            w = Neg(z) }""",
        one=random(1),
    )
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n + 1"

    result = simplify_safe(model).model

    assert (saved_dims(result, "a"), saved_dims(result, "w")) == (["(n + 1)"], ["n + 1"])


def test_declared_output_keeps_a_chosen_name_and_loses_a_made_up_one():
    text = "g (float[n, m] x) => (float[rows, Negy_dim_1] y, int64[2] size) { y = Neg(x)  size = Shape(y) }"

    assert dims(checked(parse(text)).model.graph.output[0]) == ["rows", "m"]


def test_false_saved_name_is_not_believed():
    text = """g (float[n] x) => (int64[1] y) <float[n] r> { r = Concat <axis = 0> (x, x)  p = Shape(r)
        q = Shape(x)  y = Sub(p, q) }"""
    model = parse(text)

    assert run(simplify_safe(model).model, {"x": random(3)})[0] == [3]


def test_custom_op_keeps_the_names_that_were_saved_for_it():
    text = "g (float[n, 4] x) => (float[n, 4] y) <float[n, 4] r> { r = vendor.Op(x)  s = Sin(r)  y = Neg(s) }"

    result = simplify_safe(parse(text, domains=["vendor"])).model

    assert saved_dims(result, "r") == saved_dims(result, "s") == ["n", 4]


def test_shapes_pass_through_functions_with_their_attributes():
    model = parse(
        f"""g (float[n, m] x) => (float[?, ?] y) {{ a = local.Twice <along = 1> (x)  b = local.Twice(a)  y = Neg(b) }}
        {LOCAL} Twice <along: int = 0> (p) => (q) {{ q = Concat <axis: int = @along> (p, p) }}""",
        ir=9,
        domains=["local"],
    )

    assert saved_dims(checked(model).model, "b") == ["2*n", "2*m"]


def test_shapes_pass_through_bodies():
    model = parse(
        """g (float[n, 2] x, bool flag) => (float[?, ?, ?] y) {
        either = If(flag) <then_branch = t () => (float[?, ?] a) { a = Neg(x) },
            else_branch = e () => (float[?, ?] b) { b = Abs(x) }>
        y = Scan(either) <num_scan_inputs = 1, body = s (float[?] row) => (float[?, ?] r) { r = Unsqueeze(row, front) }>
    }""",
        front=[0],
    )

    result = simplify_safe(model).model

    assert (saved_dims(result, "either"), saved_dims(result, "y")) == (["n", 2], ["n", 1, 2])


def test_what_a_branch_needs_is_not_assumed_outside_it():
    model = parse(
        """g (float[n] x, bool flag) => (float[?] y, int64[1] size) {
            y = If(flag) <then_branch = t () => (float[4] a) { a = Reshape(x, four) },
                else_branch = e () => (float[?] b) { b = Abs(x) }>
            size = Shape(x)
        }""",
        four=[4],
    )

    assert_same_outputs(model, simplify_safe(model, include_subgraph=True).model, x=random(7), flag=np.array(False))


def test_shapes_pass_through_onnxruntimes_own_ops():
    model = parse(
        """g (float[1, 6, 8] x) => (float[?, ?, ?, ?] y) {
            normal = SimplifiedLayerNormalization(x, gain)  active = com.microsoft.FastGelu(normal)
            front = Shape <end = 2> (active)  target = Concat <axis = 0> (front, heads)  y = Reshape(active, target)
        }""",
        domains=["com.microsoft"],
        gain=random(8),
        heads=[2, 4],
    )

    result = simplify_safe(model).model

    assert (ops(result), saved_dims(result, "y")) == (
        ["SimplifiedLayerNormalization", "FastGelu", "Reshape"],
        [1, 6, 2, 4],
    )
    assert_same_outputs(model, result)


MISJUDGED = {
    "float range": parse(
        "g (float[1] x) => (int64[1] y) { r = Range(a, b, d)  c = Add(r, x)  y = Shape(c) }",
        a=np.float32(-1),
        b=np.float32(1.919),
        d=np.float32(0.001),
    ),
    "einsum": parse(
        """g (float[1, 2, 3] x, float[3, 3, 2] w) => (float[?, ?] y) {
            c = Einsum <equation = "bij,bjk->bik"> (x, w)  n = Shape <end = 1> (c)
            t = Concat <axis = 0> (n, rest)  y = Reshape(c, t)
        }""",
        rest=[-1],
    ),
    "conv transpose": parse(
        """g (float[1, 1, 4] x) => (int64[3] y) {
            c = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]> (x, w)  y = Shape(c)
        }""",
        w=random(1, 1, 3),
    ),
    "resize in a function": parse(
        f"""g (float[2, 10] x) => (int64[2] y) {{ r = local.F(x)  y = Shape(r) }}
        {LOCAL} F (a) => (b) {{ s = Constant <value = float[2] {{1, 0.7}}> ()  b = Resize(a, "", s) }}""",
        domains=["local"],
    ),
    "opset 10 slice": parse(
        "g (float[n] x) => (float[?] y) { a = Slice(x, last, end, axis, step)  y = Neg(a) }",
        10,
        last=[-1],
        end=[1 - 2**63],
        axis=[0],
        step=[-2],
    ),
    "minus one beside an empty axis": parse(
        """g (float[m, 2, k, 3] x) => (float[?, ?, ?, ?, ?] y) {
            n = Shape <end = 1> (x)  t = Concat <axis = 0> (n, rest)  y = Reshape(x, t)
        }""",
        rest=[2, 0, 1, 3],
    ),
}


@pytest.mark.parametrize("name", MISJUDGED)
def test_size_that_inference_misjudges_is_neither_saved_nor_folded(name):
    checked(MISJUDGED[name])


def test_one_current_saved_shape_does_not_vouch_for_the_stale_ones():
    text = "g (float[1, 3] x) => (float[1, 3] y) { a = Reshape(x, k)  s = Shape(a)  b = Relu(a)  y = Reshape(b, s) }"
    model = onnx.shape_inference.infer_shapes(parse(text, k=[-1, 3]))
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "n"
    model.graph.value_info.append(model.graph.input[0])

    assert run(guard(model, skipped_optimizers=[]).model, {"x": random(2, 3)})[0].shape == (2, 3)


def test_output_size_that_depends_on_the_data_gets_a_name():
    model = parse("g (float[4] x) => (int64[1, ?] y) { y = NonZero(x) }")

    [output] = simplify_safe(model).model.graph.output

    assert output.type.tensor_type.shape.dim[1].dim_param
