"""Models on which the guard's own steps could corrupt a weight, hang, crash or break a name."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.storage import tuning
from onnxsim_guard.upstream import simplifier
from tests.helpers import assert_same_outputs, guard, ops, run, saved, stored
from tests.platforms import NEEDS_FORK
from tests.versions import needs


def test_folded_weights_that_onnxsim_and_we_both_read_from_the_scratch_file():
    shapes = {
        "w": (tuning.KEPT_IN_MEMORY // 4096, 1024),
        "a1": [1280],
        "a2": [1280],
        "b": (8, 1280),
        "c": (1, 1280),
        "d": (64, 1280),
    }
    model = parse(
        """g (float[4096, 1024] x, float[8, 1280] z, float[64, 1280] q)
            => (float[4096, 1024] y, float[8, 1280] o, float[64, 1280] p) {
            W = Neg(w)  A1 = Neg(a1)  A2 = Neg(a2)  B = Neg(b)  C = Neg(c)  D = Neg(d)
            y = Max(x, W)  t = Max(z, B)  u = Min(t, A1)  v = Sub(u, A2)  o = Min(v, C)  p = Max(q, D)
        }""",
        **{name: random(*shape, seed=k) for k, (name, shape) in enumerate(shapes.items())},
    )

    folded = stored(simplify_safe(model).model)

    assert all(np.array_equal(folded[name.upper()], -array) for name, array in stored(model).items())


@pytest.mark.parametrize(("flags", "status"), [("--max-size 1000", 3), ("--max-growth 0", 0)])
def test_limit_that_no_plan_meets_ends(cli, tmp_path, flags, status):
    text = """g (float[128] x) => (float[128] y) {
        a = Slice(c, s0, s1)  b = Slice(c, s1, s2)  t = Mul(x, a)  y = Add(t, b)
    }"""
    path = saved(parse(text, c=random(256), s0=[0], s1=[128], s2=[256]), tmp_path / "in.onnx")

    assert cli(path, "out.onnx", *flags.split()).status == status


@pytest.mark.parametrize("divide", ["Div", "local.Divide"])
@pytest.mark.real_workers
def test_fold_that_crashes_onnxruntime_is_left(divide):
    model = parse(
        f"""g (float[512, 512] x) => (float[512, 512] y, float[1] z) {{
            d = {divide}(a, b)  i = Expand(d, s)  y = GatherElements(x, i)  z = Neg(k)
        }}
        <domain: "local", opset_import: ["": 17]> Divide (p, q) => (r) {{ r = Div(p, q) }}""",
        domains=["local"],
        a=[-(2**63)],
        b=[-1],
        s=[512, 512],
        k=random(1),
    )

    assert ops(simplify_safe(model).model) == [divide.rpartition(".")[2], "Expand", "GatherElements"]


@needs(onnxruntime="1.32", to="load a search whose body reads an outer weight")
def test_body_of_a_search_keeps_its_names():
    model = parse(
        """g (int32[B, S] input_ids) => (int32[B, L] sequences, int32[B, S] logits) {
            sequences = com.microsoft.GreedySearch <eos_token_id = 0, pad_token_id = 0, model_type = 0, decoder = step (
                int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask, float[2, B, 1, P, 4] past_0
            ) => (float[B, S, 6] logits, float[2, B, 1, P, 4] present_0) {
                rows = Gather(table, input_ids)  logits = Identity(rows)  present_0 = Neg(past_0)
            }> (input_ids, longest)
            logits = Neg(sequences)
        }""".replace("int32[B, S] logits", "int32[B, L] logits"),
        domains=["com.microsoft"],
        table=np.abs(random(6, 6)) * np.float32(np.arange(6) > 0),  # The end token never wins.
        longest=np.int32([10]),
    )

    result = guard(model, check_n=1).model

    before, after = (helper.get_node_attr_value(m.graph.node[0], "decoder") for m in (model, result))
    assert [v.name for v in (*after.input, *after.output)] == [v.name for v in (*before.input, *before.output)]


def test_body_input_does_not_capture_the_outer_value_that_it_shadows():
    model = parse(
        """g (float[2] x) => (float[2] y) {
            outer = Identity(x)
            y = vendor.Apply <body = b (float[2] x) => (float[2] r) { r = Sub(x, outer) }> (outer)
        }""",
        domains=["vendor"],
    )

    body = simplify_safe(model).model.graph.node[-1].attribute[0].g

    assert body.input[0].name == body.node[0].input[0] == "x" != body.node[0].input[1]


def reciprocal(ones):
    return parse(
        f"g (int64[90000] x, int64[90000] z) => (int64[90000] y) {{ {ones}  d = Div(ones, x)  y = Mul(d, z) }}",
        one=[1],
        size=[90000],
    )


def test_integer_reciprocal_stays_out_of_the_reach_of_onnxruntimes_optimizer():
    model = reciprocal("ones = Expand(one, size)")

    assert not run(guard(model).model, {"x": np.full(90000, 2), "z": np.full(90000, 8)}, optimized=True)[0].any()


def test_check_also_runs_the_result_with_the_optimizer_on():
    def drop_the_expand(model):
        for node in model.graph.node:
            if node.op_type == "Div":
                node.input[0] = "one"

    result = simplify_safe(reciprocal("ones = Expand(one, size)"), 1, custom_rewriter=drop_the_expand)

    assert not result.ok
    assert "optimizer on" in result.report.check.detail


def spoil_range_opt(monkeypatch, op_type):
    real = simplifier.real_simplify()

    def simplify(model, **options):
        result, ok = real(model, **options)
        if options.get("range_opt"):
            result.graph.node[0].op_type = op_type
        return result, ok

    monkeypatch.setattr(simplifier, "real_simplify", lambda: simplify)
    return parse("g (float[4] x) => (float[4] y) { y = Sin(x) }")


@NEEDS_FORK
def test_verdict_covers_what_range_opt_rewrites(monkeypatch):
    check = simplify_safe(spoil_range_opt(monkeypatch, "Cos"), 1, range_opt=True).report.check

    assert check.verdict == "unchecked"
    assert "before range_opt; after it output 'y' differs" in check.detail


@NEEDS_FORK
def test_invalid_model_from_range_opt_is_not_returned(monkeypatch):
    with pytest.raises(GuardError, match="checker rejects"):
        simplify_safe(spoil_range_opt(monkeypatch, "Add"), range_opt=True)


def test_attributes_stay_out_of_the_side_file(cli, tmp_path):
    model = parse("g (int64[4] x) => (float[4] y) { y = ai.onnx.ml.LabelEncoder(x) }", 19, 9)
    model.opset_import.add(domain="ai.onnx.ml", version=4)
    tables = {"keys": np.arange(500), "values": random(500), "default": random(1)}
    model.graph.node[0].attribute.extend(
        helper.make_attribute(f"{k}_tensor", numpy_helper.from_array(v)) for k, v in tables.items()
    )

    cli(saved(model, tmp_path / "in.onnx"), "out.onnx", "--save-as-external-data")

    assert onnx.load("out.onnx", load_external_data=False).graph.node[0].attribute == model.graph.node[0].attribute


def test_tensor_that_shape_inference_reads_stays_out_of_the_side_file(tmp_path):
    text = "g (float[600] x) => (float[2] y) { q = SplitToSequence(x, sizes)  y = SequenceAt(q, i) }"
    model = parse(text, sizes=np.full(300, 2, np.int32), i=5)

    result = simplify_safe(model, 1, output_path=tmp_path / "out.onnx", external_data_threshold=0)

    assert (result.report.check.verdict, result.report.warnings) == ("same", ())
    assert_same_outputs(model, tmp_path / "out.onnx")


def in_sparse_attribute(model, tensor):
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(1000)), [1000])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse))


def in_function_default(model, tensor):
    constant = helper.make_node("Constant", [], ["c"])
    constant.attribute.add(name="value", ref_attr_name="table", type=onnx.AttributeProto.TENSOR)
    defaults = [helper.make_attribute("table", tensor)]
    model.functions.append(helper.make_function("local", "F", [], ["c"], [constant], model.opset_import, [], defaults))
    model.graph.node.insert(0, helper.make_node("F", [], ["c"], domain="local"))


def in_training_graph(model, tensor):
    model.graph.node.insert(0, helper.make_node("Neg", ["x"], ["c"]))
    model.training_info.add(algorithm=helper.make_graph([], "step", [], [], [tensor]))


@pytest.mark.parametrize("place", [in_sparse_attribute, in_function_default, in_training_graph])
def test_tensor_in_a_side_file_is_carried_over_from_any_place(tmp_path, place):
    (tmp_path / "in").mkdir()
    random(1000).tofile(tmp_path / "in/d.bin")
    tensor = TensorProto(name="t", data_type=TensorProto.FLOAT, dims=[1000], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="d.bin")
    model = parse("g (float[1000] x) => (float[1000] y) { y = Add(x, c) }", ir=9, domains=["local"])
    place(model, tensor)
    (tmp_path / "in/m.onnx").write_bytes(model.SerializeToString())

    simplify_safe(tmp_path / "in/m.onnx", output_path=tmp_path / "out.onnx")

    assert random(1000).tobytes() in (tmp_path / "out.onnx").read_bytes()


@needs(onnx="1.18", to="describe sharding")
def test_sharding_spec_follows_a_merged_weight():
    text = "g (float[4, 4] x) => (float[4, 4] y) { a = MatMul(x, w1)  b = Relu(a)  y = MatMul(b, w2) }"
    model = parse(text, 21, 11, w1=random(4, 4), w2=random(4, 4))
    model.configuration.add(name="two", num_devices=2)
    model.graph.node[2].device_configurations.add(configuration_id="two").sharding_spec.add(
        tensor_name="w2", device=[0, 1]
    )

    node = guard(model).model.graph.node[2]

    assert node.device_configurations[0].sharding_spec[0].tensor_name == node.input[1] == "w1"


def test_values_that_a_training_graph_reads_keep_their_names():
    model = parse(
        """g (float[2, 4] x) => (float[2, 4] y) {
            product = MatMul(x, w)  sum = Add(product, b)  same = Identity(sum)  y = Relu(same)  unread = Neg(x)
        }""",
        w=random(4, 4),
        b=random(4),
        spare=random(2),
    )
    step = helper.make_node("Sum", ["product", "same", "unread"], ["loss"])
    info = model.training_info.add(algorithm=helper.make_graph([step], "step", [], []))
    info.update_binding.add(key="spare", value="loss")

    result = guard(model).model

    defined = {name for node in result.graph.node for name in node.output} | stored(result).keys()
    assert defined >= {"product", "same", "unread", "spare"}
