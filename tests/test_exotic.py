"""Valid models with the features that simplifiers tend to break."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from models.cases import broadcast, parse, random
from onnxsim_guard import simplify_safe
from tests.helpers import KIB, all_ops, assert_same_outputs, dims, feeds_for, guard, ops, run, stored
from tests.versions import needs

NEW_OPSET = needs(onnx="1.19", onnxruntime="1.32", to="load this opset")
CASTS_INT4 = needs(onnxruntime="1.32", to="cast int4")


def test_static_input_keeps_its_shape_through_a_reshape_that_changes_nothing():
    model = parse(
        """g (float[1, 4] x) => (float[1, 4] y) {
            a = Unsqueeze(free, axis)  b = Unsqueeze(four, axis)  target = Concat <axis = 0> (a, b)
            same = Reshape(x, target)  y = Relu(same)
        }""",
        free=-1,
        four=4,
        axis=[0],
    )

    result = guard(model).model

    assert (dims(result.graph.input[0]), ops(result)) == ([1, 4], ["Relu"])


def test_free_batch_stays_free():
    model = parse(
        """g (float[batch, 7, 32] x) => (float[batch, 8, 32] y) {
            size = Shape <end = 1> (x)  shape = Concat <axis = 0> (size, rest)
            tokens = Expand(token, shape)  y = Concat <axis = 1> (tokens, x)
        }""",
        rest=[1, 32],
        token=random(1, 1, 32),
    )

    result = guard(model).model

    assert dims(result.graph.output[0]) == ["batch", 8, 32]
    for batch in (1, 5):
        assert_same_outputs(model, result, **feeds_for(model, batch))


def test_twin_random_ops_stay_apart_with_their_own_attributes():
    model = parse(
        """g (float[64] x) => (float[64] uniform, float[64] normal, float[64] coin, float[64] dropped) {
            u = RandomUniform <shape = [64]> ()  v = RandomUniform <shape = [64]> ()  uniform = Sub(u, v)
            m = RandomNormalLike(x)  n = RandomNormalLike(x)  normal = Sub(m, n)
            coin = Bernoulli <seed = 3.0> (chances)  dropped = Dropout(chances, ratio, training)
        }""",
        chances=np.full(64, 0.5, np.float32),
        ratio=np.float32(0.5),
        training=True,
    )

    result = simplify_safe(model, 1)

    attributes = [{node.output[0]: list(node.attribute) for node in m.graph.node} for m in (model, result.model)]
    assert attributes[0] == attributes[1]
    assert result.ok


@pytest.mark.parametrize(("op", "domains"), [("MadeUpPlugin", []), ("vendor.Plugin", ["vendor"])])
def test_unknown_op_is_kept_and_its_input_held(op, domains):
    model = parse(
        f"g (float[1, 1024] x) => (float[1, 10] y) {{ wide = Tile(row, repeats)  y = {op} <keep = 10> (x, wide) }}",
        domains=domains,
        row=random(1, 1024),
        repeats=[2048, 1],
    )

    result = simplify_safe(model)

    assert ops(result.model) == ["Tile", op.rpartition(".")[2]]
    assert result.model.opset_import == model.opset_import
    assert result.model.graph.node[1].attribute == model.graph.node[1].attribute
    assert not result.report.warnings


def test_annotations_survive_and_outputs_keep_their_order():
    model = parse(
        """g (float[4] x) => (float[4] z, float[4] priors, float[4] a) {
            ["scale"] s = Mul(x, w)  r = Relu(s)  z = Identity(r)  a = Identity(r)  priors = Neg(k)
        }""",
        ir=10,
        w=random(4, seed=1),
        k=random(4),
    )
    model.producer_name, model.model_version = "lab", 7
    model.graph.value_info.append(helper.make_tensor_value_info("s", TensorProto.FLOAT, [4]))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0.1), "step"))
    model.graph.quantization_annotation.add(tensor_name="s").quant_parameter_tensor_names.add(key="SCALE", value="step")

    def annotated(model):
        graph = model.graph
        named = {item.name: item for item in (*graph.value_info, *graph.initializer, *graph.node)}
        return [model, graph, graph.input[0], graph.output[0], named["scale"], named["w"], named["s"]]

    for number, item in enumerate(annotated(model)):
        item.doc_string = f"about {number}"
        item.metadata_props.add(key="number", value=str(number))

    result = guard(model).model

    for before, after in zip(annotated(model), annotated(result), strict=True):
        assert (after.doc_string, after.metadata_props) == (before.doc_string, before.metadata_props)
    assert [value.name for value in result.graph.output] == ["z", "priors", "a"]
    assert (result.producer_name, result.model_version) == ("lab", 7)
    assert result.graph.quantization_annotation == model.graph.quantization_annotation
    assert "step" in stored(result)


def test_functions_and_their_overloads_survive():
    model = parse(
        """g (float[4] x) => (float[4] y) { a = local.F:first(x)  b = local.F:second(x)  y = Sub(a, b) }
        <domain: "local", overload: "first", opset_import: ["": 17], doc_string: "negates">
        F (p) => (q) { q = Neg(p) }
        <domain: "local", overload: "second", opset_import: ["": 17]>
        F (p) => (q) { q = Exp(p) }""",
        ir=10,
        domains=["local"],
    )

    assert guard(model).model.functions == model.functions


def test_sequences_and_optionals():
    model = parse(
        """g (float[4] x, int64 at) => (float[4] y, bool present) {
            both = SequenceConstruct(k, k)  all = SequenceInsert(both, x)  last = SequenceAt(all, at)
            maybe = Optional(last)  present = OptionalHasElement(maybe)  y = OptionalGetElement(maybe)
            none = Optional <type = float[4]> ()
        }""",
        k=random(4),
    )

    assert "SequenceInsert" in ops(guard(model).model)


def test_sparse_tensors_stay_sparse():
    def sparse(name):
        values, indices = numpy_helper.from_array(random(3), name), numpy_helper.from_array(np.array([1, 70, 900]))
        return helper.make_sparse_tensor(values, indices, [512, 512])

    model = parse("g (float[512, 512] x) => (float[512, 512] y) { a = Add(x, given)  y = Sub(a, made) }")
    model.graph.sparse_initializer.append(sparse("given"))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["made"], sparse_value=sparse("made")))

    result = simplify_safe(model)

    assert result.model.ByteSize() < KIB
    assert not result.report.warnings
    assert_same_outputs(model, result.model)


def test_strings_fold_and_long_ones_keep_the_limit():
    def spread(word, count):
        model = parse(f"g (float[1] x) => (string[{count}] y) {{ y = Tile(word, repeats) }}", 19, repeats=[count])
        model.graph.initializer.append(helper.make_tensor("word", TensorProto.STRING, [1], [word.encode()]))
        return guard(model)

    assert list(stored(spread("né", 3).model)["y"]) == ["né"] * 3
    assert [held.bytes for held in spread("x" * 10_000, 1000).report.held] == [pytest.approx(1e7, rel=0.01)]


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, pytest.param(ml_dtypes.int4, marks=CASTS_INT4), np.float16]
)
@pytest.mark.parametrize("side", [3, 1024])
def test_narrow_element_types(dtype, side):
    model = parse(
        f"g (float[{side}, {side}] x) => (float[{side}, {side}] y) {{ wide = Cast <to = 1> (w)  y = Mul(x, wide) }}",
        opset=21,
        ir=10,
        w=random(side, side, scale=2).clip(-7, 7).astype(dtype),
    )

    assert ops(guard(model, shrink=True).model) == (["Mul"] if side == 3 else ["Cast", "Mul"])


def test_chained_float16_ops_fold_as_onnxruntime_runs_them():
    model = parse(
        "g (float16[4] x) => (float16[4] y) { small = Exp(k)  back = Log(small)  y = Add(x, back) }",
        k=np.float16([-20, -15, 0, 3]),
    )

    result = guard(model).model

    assert ops(result) == ["Add"]
    assert_same_outputs(model, result, exact=True)


@pytest.mark.parametrize("name", ["", "twin"])
def test_nodes_unnamed_or_equally_named_and_out_of_order(name):
    model = broadcast(512)
    expected = run(model, feeds_for(model))
    for node in model.graph.node:
        node.name = name
    model.graph.node.reverse()

    result = simplify_safe(model).model

    assert ops(result) == ["Sub", "Add"]
    assert np.array_equal(run(result, feeds_for(model)), expected)


@pytest.mark.parametrize("opset", [*range(7, 22), *(pytest.param(n, marks=NEW_OPSET) for n in range(22, 25))])
def test_every_opset_is_kept(opset):
    model = parse(
        """g (float[512, 512] x) => (float[512, 512] y) {
            wide = Tile(rows, repeats)  shape = Shape(wide)  flat = Flatten <axis = 0> (x)
            square = Reshape(flat, shape)  y = MatMul(square, wide)
        }""",
        opset=opset,
        ir=max(4, helper.find_min_ir_version_for([helper.make_opsetid("", opset)])),
        rows=random(2, 512),
        repeats=[256, 1],
    )

    result = guard(model, shrink=True).model

    assert (result.opset_import, result.ir_version) == (model.opset_import, model.ir_version)
    assert (all_ops(result)["Tile"], all_ops(result)["Shape"]) == (1, 0)


def test_newest_opset_folds_even_if_onnxruntime_is_behind():
    model = broadcast(4)
    model.ir_version, model.opset_import[0].version = onnx.IR_VERSION, onnx.defs.onnx_opset_version()

    assert ops(simplify_safe(model).model) == ["Add"]


def test_integer_division_by_a_constant_zero_is_left():
    model = parse("g (int64[1] x) => (int64[1] y) { q = Div(one, zero)  y = Add(x, q) }", one=[1], zero=[0])

    result = simplify_safe(model).model

    assert ops(result) == ["Div", "Add"]
    onnx.checker.check_model(result)
