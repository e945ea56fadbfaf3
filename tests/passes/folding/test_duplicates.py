"""Equal constants are stored once."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from models.cases import parse, random
from tests.helpers import all_ops, assert_same_outputs, guard, ops, reasons, run, stored

WEIGHT = random(128, 128)


def twins(second=WEIGHT, inputs="", ir=8):
    return parse(
        f"""g (float[2, 128] x, float[2, 128] z {inputs}) => (float[2, 128] y) {{
            a = MatMul(x, first)  b = MatMul(z, second)  y = Sub(a, b)
        }}""",
        opset=9,
        ir=ir,
        first=WEIGHT,
        second=second,
    )


def test_equal_weights_are_merged_and_reported():
    result = guard(twins())

    assert len(stored(result.model)) == 1
    assert list(reasons(result, "merged").values()) == ["duplicate"]


def test_merging_is_off_with_onnxsims_pass():
    assert len(stored(guard(twins(), skipped_optimizers=["eliminate_duplicate_initializer"]).model)) == 2


def test_weights_that_differ_in_one_element_stay_apart():
    other = WEIGHT.copy()
    other[3, 5] += 1

    assert len(stored(guard(twins(other)).model)) == 2


def test_constant_node_merges_with_an_initializer():
    model = twins()
    del model.graph.initializer[1]
    model.graph.node.insert(0, helper.make_node("Constant", [], ["second"], value=numpy_helper.from_array(WEIGHT)))

    result = guard(model).model

    assert [node.op_type for node in result.graph.node] == ["MatMul", "MatMul", "Sub"]
    assert len(stored(result)) == 1


def test_overridable_initializer_is_neither_merged_nor_folded():
    model = twins(inputs=", float[128, 128] second")

    result = guard(model, mutable_initializer=True).model

    assert_same_outputs(model, result, second=random(128, 128, seed=5))


@pytest.mark.parametrize("mutable", [False, True])
def test_ir3_keeps_its_rules(mutable):
    model = twins(inputs=", float[128, 128] first, float[128, 128] second", ir=3)

    result = guard(model, mutable_initializer=mutable).model

    assert (result.ir_version, len(result.graph.input), len(stored(result))) == ((3, 4, 2) if mutable else (4, 2, 1))


def test_equal_outputs_keep_their_names():
    model = parse(
        "g (float[1] x) => (float[128, 128] a, float[128, 128] b, float[1] y) { y = Neg(x) }", a=WEIGHT, b=WEIGHT
    )

    result = guard(model).model

    assert [value.name for value in result.graph.output] == ["a", "b", "y"]
    assert len(stored(result)) == 1


def test_zeros_of_both_signs_stay_apart():
    model = parse("g (float[4] x) => (float[4] a, float[4] b) { a = Div(x, plus)  b = Div(x, minus) }")
    model.graph.initializer.extend(
        helper.make_tensor(name, TensorProto.FLOAT, [1], [zero]) for name, zero in (("plus", 0.0), ("minus", -0.0))
    )

    a, b = run(guard(model).model, {"x": np.ones(4, np.float32)})

    assert (a[0], b[0]) == (np.inf, -np.inf)


def test_equal_bytes_of_another_type_or_shape_stay_apart():
    model = parse(
        """g (float[4] x, int32[4] n) => (float[4] a, int32[4] b, float[4, 4] c) {
            a = Max(x, floats)  b = Max(n, integers)  c = Max(x, column)
        }""",
        floats=np.zeros(4, np.float32),
        integers=np.zeros(4, np.int32),
        column=np.zeros((4, 1), np.float32),
    )

    assert len(stored(guard(model).model)) == 3


def test_weights_of_sibling_bodies_are_stored_once():
    model = parse("""g (float[2, 128] x, bool flag) => (float[2, 128] y) {
        y = If(flag) <
            then_branch = a () => (float[2, 128] r) { r = MatMul(x, w) },
            else_branch = b () => (float[2, 128] r) { n = Neg(x)  r = MatMul(n, w) }>
    }""")
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    onnx.checker.check_model(model)

    result = guard(model).model

    assert len(result.graph.initializer) == len(stored(result)) == 1
    assert (ops(result), all_ops(result)["MatMul"]) == (["If"], 2)
    assert_same_outputs(model, result, flag=np.array(False))
