"""Models that onnxruntime runs, and that the ONNX checker or onnxsim refuses."""

import numpy as np
import onnx
import pytest
from onnx import helper

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import assert_same_outputs, guard, ops
from tests.versions import needs


def relu():
    return parse("g (float[n, 8] x) => (float[n, 8] y) { same = Identity(x)  y = Relu(same) }")


def simplified(model, **options):
    """The Identity goes, no step is left out, and the outputs stay."""
    result = simplify_safe(model, **options)
    assert "Identity" not in ops(result.model)
    assert not result.report.skipped_steps
    assert_same_outputs(model, result.model, x=random(3, 8))
    return result


@pytest.mark.parametrize(
    ("op", "domain"), [("com.microsoft.Gelu", "com.microsoft"), ("ai.onnx.ml.Binarizer", "ai.onnx.ml")]
)
def test_missing_import_is_added_and_announced(op, domain):
    result = simplified(parse(f"g (float[n, 8] x) => (float[n, 8] y) {{ same = Identity(x)  y = {op}(same) }}"))

    onnx.checker.check_model(result.model)
    assert [domain in warning for warning in result.report.warnings] == [True]


def test_default_domain_need_not_be_imported():
    model = relu()
    model.opset_import[0].CopyFrom(helper.make_opsetid("com.microsoft", 1))

    onnx.checker.check_model(simplified(model).model)


@pytest.mark.parametrize(
    ("node", "opset"),
    [("LayerNormalization(same, gain, gain)", 12), ("GroupNormalization <num_groups = 8> (same, gain, gain)", 18)],
)
def test_op_outside_its_opsets(node, opset):
    model = parse(f"g (float[n, 8] x) => (float[n, 8] y) {{ same = Identity(x)  y = {node} }}", opset, gain=random(8))

    assert simplified(model).model.opset_import == model.opset_import


def test_op_outside_its_opsets_in_a_function():
    model = parse(
        """g (float[n, 8] x) => (float[n, 8] y) { same = Identity(x)  y = local.F(same, gain) }
        <domain: "local", opset_import: ["": 18]>
        F (a, g) => (b) { b = GroupNormalization <num_groups = 8> (a, g, g) }""",
        18,
        domains=["local"],
        gain=random(8),
    )

    assert simplified(model).model.functions == model.functions


@needs(onnx="1.24", to="check a model that spells the domain out")
@pytest.mark.parametrize("in_nodes", [False, True])
def test_default_domain_spelt_out(in_nodes):
    model = relu()
    for item in (*model.opset_import, *(model.graph.node if in_nodes else ())):
        item.domain = "ai.onnx"

    result = simplified(model)

    onnx.checker.check_model(result.model)
    assert (result.model.opset_import, len(result.report.warnings)) == (model.opset_import, in_nodes)


@pytest.mark.parametrize("options", [{}, {"custom_rewriter": lambda model: None}])
def test_input_and_outputs_without_a_rank_keep_their_declarations(options):
    model = parse(
        """g (float[] x) => (float[] y) {
            same = Identity(x)  a = com.microsoft.Gelu(same)  b = Neg(a)  y = Identity(b)
        }""",
        domains=["com.microsoft"],
    )
    model.graph.output.add(name="a")

    graph = simplified(model, **options).model.graph

    assert (graph.input, [value.name for value in graph.output]) == (model.graph.input, ["y", "a"])
    assert [node.op_type for node in graph.node] == ["Gelu", "Neg"]


def test_input_without_a_rank_that_is_returned():
    model = parse("g (float[] x) => (float[] y) { same = Identity(x)  y = Identity(same) }")

    result = simplify_safe(model).model

    assert ops(result) == ["Identity"]
    assert_same_outputs(model, result, x=random(2))


def test_ir_version_rises_to_one_that_can_declare_every_type():
    result = guard(parse("g (float[4] x) => (float[4] y) { q = Cast <to = 17> (x)  y = Cast <to = 1> (q) }", 19, ir=8))

    assert result.model.ir_version == 9
    assert "IR version to 9" in result.report.warnings[0]


@pytest.mark.parametrize(("target", "versions"), [(None, [13, 13]), (18, [18, 18])])
def test_repeated_import(target, versions):
    model = parse("g (float[2, 3] x) => (float[2] y) { y = ReduceMean <axes = [1], keepdims = 0> (x) }", 13)
    model.opset_import.add(domain="", version=13)

    assert [entry.version for entry in guard(model, target_opset_version=target).model.opset_import] == versions


def test_last_of_two_initializers_of_one_name_counts():
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { same = Identity(x)  y = Add(same, w) }", w=random(8))
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(8, seed=1), "w"))

    onnx.checker.check_model(simplified(model).model)


def test_repeated_metadata_and_a_very_old_ir_version():
    model = relu()
    model.ir_version = 2
    model.metadata_props.extend([onnx.StringStringEntryProto(key="twice")] * 2)

    assert simplified(model).model.metadata_props == model.metadata_props


def test_scan_8_takes_lengths_before_its_states():
    model = parse(
        """g (float[1, 2] s, float[1, 3, 2] x) => (float[1, 2] y, float[1, 3, 2] z) {
            y, z = Scan(lengths, s, x) <num_scan_inputs = 1,
                body = b (float[2] a, float[2] e) => (float[2] o, float[2] p) { o = Add(a, e)  p = Neg(o) }>
        }""",
        8,
        4,
        lengths=[3],
    )

    assert ops(guard(model).model) == ["Scan"]


@pytest.mark.parametrize("loaded", [False, True])
def test_prose_need_not_be_utf8(loaded):
    model = relu()
    model.doc_string = model.graph.node[1].doc_string = "caf?"
    data = model.SerializeToString().replace(b"caf?", b"caf\xe9")

    result = simplify_safe(onnx.load_from_string(data) if loaded else data).model

    assert result.SerializeToString().count(b"caf\xe9") == 2


@pytest.mark.parametrize("name", [b"graph", b"batch", b"alpha", b"weight", b"Elu", b"vendor"])
def test_name_that_is_not_utf8_is_refused(name):
    text = "graph1 (float[batch] x) => (float[batch] y) { a = Elu <alpha = 1.0> (x)  y = Add(a, weight) }"
    data = parse(text, domains=["vendor"], weight=np.float32(1)).SerializeToString()

    with pytest.raises(GuardError, match="not valid UTF-8"):
        simplify_safe(data.replace(name, b"\xff" + name[1:]))
