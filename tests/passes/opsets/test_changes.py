"""The steps between opsets that onnxruntime cannot judge: it has one kernel for both sides, or none for one."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import defs
from onnx.reference import ReferenceEvaluator

from models.cases import parse
from onnxsim_guard import simplify_safe
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.opsets import adapters, changes
from onnxsim_guard.passes.opsets.changes import Change
from onnxsim_guard.passes.opsets.messages import OpsetError
from tests.helpers import assert_close, assert_same_outputs, feeds_at, graphs, guard, ops, run, stored
from tests.passes.opsets.cases import LINE, MASKED, ROW, SCATTERED
from tests.versions import needs

at_29 = needs(onnx="1.24", to="know opset 29")
at_28 = needs(onnx="1.24", onnxruntime="1.32", to="run opset 28")


def model_at(opset, text, ml=None):
    model = parse(f"g {text}", opset, ir=10)
    if ml:
        scopes.set_opsets(model, {defs.ONNX_ML_DOMAIN: ml})
    return model


def at(target, model, **options):
    result = simplify_safe(model, target_opset_version=target, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert not result.report.skipped_steps
    return result


def by_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def attribute(model, op, name):
    entry = scopes.attribute(next(node for node in model.graph.node if node.op_type == op), name)
    return entry and onnx.helper.get_attribute_value(entry)


def inputs_of(model, op, place, feeds):
    """What each such node gets at that place in a run."""
    probe = scopes.copy_of(model)
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=n.input[place]) for n in model.graph.node if n.op_type == op)
    return run(probe, feeds)


# The list


def every_step():
    for new in defs.get_all_schemas_with_history():
        if new.domain in ("", defs.ONNX_ML_DOMAIN) and defs.has(new.name, new.since_version - 1, new.domain):
            yield (new.name, new.since_version), defs.get_schema(new.name, new.since_version - 1, new.domain), new


def test_every_version_of_every_op_is_classified():
    """For one that is not: compare its schema's text with that of the version before, and add it to changes.py."""
    assert [step for step, _, _ in every_step() if step not in changes.CHANGES] == []


@at_29
def test_list_names_each_step_once_and_nothing_else():
    listed = [(op, v) for table in changes._LISTS.values() for v, names in table.items() for op in names.split()]

    assert sorted(listed) == sorted(step for step, _, _ in every_step())


@at_29
def test_step_that_is_said_to_change_nothing_keeps_the_signature_and_every_type():
    def signature(schema):
        settings = {name: (a.type, a.required, a.default_value) for name, a in schema.attributes.items()}
        return settings, [formal.option for formal in (*schema.inputs, *schema.outputs)], schema.min_input

    for step, old, new in every_step():
        if changes.CHANGES.get(step) is Change.SAME:
            assert signature(old) == signature(new), step
            assert all(was.types <= now.types for was, now in zip(old.inputs, new.inputs, strict=True)), step


def test_step_that_allows_more_or_means_something_else_has_an_adapter():
    for (op, version), change in changes.CHANGES.items():
        down, up = (adapters.adapters_for(op, *way) for way in ((version, version - 1), (version - 1, version)))
        found = {Change.WIDER: down, Change.MEANING: down + up}.get(change)
        assert found is None or any(each.version == version for each in found), (op, version)


def test_version_that_is_not_listed_needs_a_run(monkeypatch):
    for op in ("Sin", "RandomUniformLike"):
        monkeypatch.delitem(changes.CHANGES, (op, 22))

    assert at(21, model_at(22, f"{ROW} {{ y = Sin(x) }}")).report.rewrites.checked == 1
    with pytest.raises(OpsetError, match=r"RandomUniformLike.*random.*lowest opset that works is 22"):
        at(21, model_at(22, f"{ROW} {{ y = RandomUniformLike(x) }}"))


# The second judge


@at_29
@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (f'{SCATTERED} {{ y = ScatterElements<reduction = "mean">(x, i, u) }}', {"i": np.int64([1, 1])}),
        (
            '(int32[3] x, int32[2,1] i, int32[2] u) => (int32[3] y) { y = ScatterND<reduction = "mean">(x, i, u) }',
            {"i": np.int32([[2], [2]]), "u": np.int32([-9, -2])},
        ),
        ("(int64 n) => (float[?] y) { y = HammingWindow(n) }", {"n": np.array(8)}),
        ("(float[2,3,4] x, float[4,5] w) => (float[?,?,?] y) { y = Gemm(x, w) }", {}),
        (
            "(float[2,3,2,2] x) => (float[?,?,?,?] y) { y = MeanVarianceNormalization(x) }",
            {"x": 1000 + np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2) / 8},
        ),
    ],
    ids=["mean", "mean of integers", "window", "batched product", "small variance"],
)
def test_opset_that_onnxruntime_lacks_is_lowered_and_tested(text, feeds):
    model = model_at(29, text)
    feeds = feeds_at(model, {}) | feeds

    result = at(18, model)

    assert_close(by_reference(model, feeds), run(result.model, feeds))
    assert result.report.rewrites.checked and not result.report.warnings


@at_29
def test_window_keeps_its_old_coefficients_there_and_back():
    model, feeds = model_at(17, "(int64 n) => (float[?] y) { y = HammingWindow(n) }"), {"n": np.array(8)}

    raised = at(29, model).model

    assert_close(run(model, feeds), by_reference(raised, feeds))
    assert ops(at(17, raised).model) == ["HammingWindow"]


@at_29
def test_reference_catches_a_step_that_has_no_adapter(monkeypatch):
    monkeypatch.setattr(adapters, "_ADAPTERS", [each for each in adapters._ADAPTERS if each.version != 29])

    with pytest.raises(OpsetError, match=r"ScatterElements.*differs"):
        at(18, model_at(29, f'{SCATTERED} {{ y = ScatterElements<reduction = "mean">(x, i, u) }}'))


def test_node_that_neither_judge_can_run_is_told_and_not_counted():
    """onnx.reference has one Add, which would line the second operand up from the last axis."""
    model = parse("g (float[3,3] x, float[3] b) => (float[3,3] y) { y = Add<broadcast = 1, axis = 0>(x, b) }", 6, ir=3)

    report = at(13, model, perform_optimization=False).report

    assert not report.rewrites.checked
    assert [warning for warning in report.warnings if "could not be run" in warning and "Add_0" in warning]


def test_side_that_the_reference_has_no_version_of_is_not_held_against_the_step():
    """onnxruntime rejects drawn scales, and onnx.reference takes them, but has no Resize of opset 11."""
    text = '(float[1,1,2,2] x, float[4] s) => (float[?,?,?,?] y) { y = Resize<mode = "cubic">(x, "", s) }'
    model, feeds = model_at(19, text), {"s": np.float32([1, 1, 2, 2])}

    assert_same_outputs(model, at(11, model).model, **feeds)


def test_reference_is_not_imported_with_the_passes():
    code = "import sys, onnxsim_guard.pipeline; sys.exit('onnx.reference' in sys.modules)"

    assert not subprocess.run([sys.executable, "-c", code], check=False).returncode


# Steps that change a result


@at_28
@pytest.mark.parametrize("target", [17, 24, 28])
def test_mask_of_one_column_still_stands_for_every_key(target):
    model = model_at(23, MASKED(1))
    feeds = feeds_at(model, {})

    expected = run(model_at(23, MASKED(5)), feeds | {"m": feeds["m"].repeat(5, axis=1)})

    assert_close(expected, run(at(target, model).model, feeds))


@at_28
@pytest.mark.parametrize("columns", [1, 3, "T"])
def test_short_mask_still_hides_the_remaining_keys(columns):
    model = model_at(25, MASKED(columns).replace("float[3,", "bool[3,"))
    feeds = feeds_at(model, {"T": 2})

    assert_close(run(model, feeds), run(at(23, model).model, feeds))


@at_28
def test_head_counts_that_became_an_error_are_dropped():
    text = "(float[1,2,3,4] q) => (float[?,?,?,?] y) { y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, q, q) }"

    guard(model_at(24, text), target_opset_version=25)


@needs(onnxruntime="1.32", to="leave out a window that starts in the padding")
@pytest.mark.parametrize(
    "node",
    [
        "AveragePool<kernel_shape = [3], strides = [3], pads = [1,1], count_include_pad = 1,",
        "AveragePool<kernel_shape = [3], strides = [3], pads = [1,1],",
        "MaxPool<kernel_shape = [2], strides = [4], dilations = [2], pads = [0,1],",
        'MaxPool<kernel_shape = [1], strides = [2], auto_pad = "VALID",',
    ],
)
def test_pool_whose_last_window_may_start_in_the_padding_loses_its_ceil_mode(node):
    model = model_at(22, f"{LINE} {{ y = {node} ceil_mode = 1>(x) }}")

    result = at(13, model).model

    assert not attribute(result, node.partition("<")[0], "ceil_mode")
    for length in range(3, 9):
        assert_same_outputs(model, result, **feeds_at(model, {"H": length}))


@needs(onnxruntime="1.32", to="read both versions alike")
def test_step_up_that_onnxruntime_reads_alike_is_told():
    def warnings(kernel):
        text = f"{LINE} {{ y = MaxPool<kernel_shape = [{kernel}], strides = [2], ceil_mode = 1>(x) }}"
        return at(22, model_at(13, text)).report.warnings

    assert "opset 22 changed MaxPool" in warnings(1)[0] and not warnings(2)


@pytest.mark.parametrize(
    ("setting", "pads"),
    [('auto_pad = "SAME_UPPER"', [0, 1]), ('auto_pad = "SAME_LOWER"', [1, 0]), ("output_shape = [8]", [1, 0])],
)
def test_transposed_convolution_says_where_its_odd_pad_goes(setting, pads):
    text = (
        f"(float[1,1,4] x, float[1,1,3] w) => (float[?,?,?] y) {{ y = ConvTranspose<strides = [2], {setting}>(x, w) }}"
    )

    assert attribute(guard(model_at(13, text), target_opset_version=10).model, "ConvTranspose", "pads") == pads


@at_28
def test_infinity_does_not_reach_a_cast_that_would_make_nan_of_it():
    model = model_at(24, "(float[N] x) => (float[?] y) { a = Cast<to = 18>(x)  y = Cast<to = 1>(a) }")
    feeds = {"x": np.float32([np.inf, -np.inf, 1])}

    result = at(21, model).model

    assert ops(result) == ["Clip", "Cast", "Cast"] and np.isfinite(list(stored(result).values())).all()
    assert_same_outputs(model, result, **feeds)


@at_28
def test_only_zero_is_shifted_past_its_width():
    model = model_at(28, '(uint8[3] x, uint8[3] n) => (uint8[3] y) { y = BitShift<direction = "LEFT">(x, n) }')
    feeds = {"x": np.uint8([255, 255, 255]), "n": np.uint8([7, 8, 200])}

    assert inputs_of(at(13, model).model, "BitShift", 0, feeds)[-1].tolist() == [255, 0, 0]


def test_default_axes_that_the_checker_would_lose_are_written():
    model = model_at(11, "(float[2,3,2,2] x) => (float[2,3,2,2] y) { y = MeanVarianceNormalization(x) }")

    assert attribute(guard(model, target_opset_version=17).model, "MeanVarianceNormalization", "axes") == [0, 2, 3]


# What an old opset does not allow


@pytest.mark.parametrize(
    ("op", "operands"),
    [("Min", "float[N,4] a, float b"), ("Sum", "float[N,1] a, float[4] b"), ("Max", "float[N] a, float[M] b")],
)
def test_operands_have_one_shape_at_opset_7(op, operands):
    model = model_at(13, f"({operands}) => (float[?,?] y) {{ r = {op}(a, b, a)  y = Flatten(r) }}")
    feeds = feeds_at(model, {"M": 1})
    feeds["a"].flat[:2] = np.inf, -np.inf

    result = at(7, model).model

    assert len({inputs_of(result, op, place, feeds)[0].shape for place in range(3)}) == 1
    assert_same_outputs(model, result, **feeds)


@pytest.mark.parametrize("target", [7, 10])
@pytest.mark.parametrize(
    ("length", "index", "given"),
    [("S", "<int64[1] i = {-1}>", ""), (5, "<int32[2] i = {-5,2}>", ""), ("S", "", ", int32[3] i")],
    ids=["last of a free axis", "stored", "at run time"],
)
def test_no_index_is_negative_before_opset_11(target, length, index, given):
    text = f"(float[N,{length},4] x{given}) => (float[?,?,?] y) {index} {{ y = Gather<axis = -2>(x, i) }}"
    model = model_at(13, text)
    feeds = feeds_at(model, {"S": 5}) | ({"i": np.int32([-5, -1, 4])} if given else {})

    result = at(target, model).model

    assert all((indices >= 0).all() for indices in inputs_of(result, "Gather", 1, feeds))
    assert_same_outputs(model, result, **feeds)


@pytest.mark.parametrize(("opset", "index"), [(13, "ArgMax<keepdims = 0>(x)"), (9, "Identity(n)")])
def test_index_that_cannot_be_negative_gets_no_nodes(opset, index):
    model = model_at(opset, f"(float[N,4] x, int64[2] n) => (float[?,?] y) {{ i = {index}  y = Gather(x, i) }}")

    assert set(ops(at(10, model).model)) <= {"ArgMax", "Gather"}


def test_negative_class_is_counted_from_the_front():
    text = """(int64[5] i) => (float[?,?] y) <int64 n = {3}, float[2] v = {0,1}> { y = OneHot<axis = -2>(i, n, v) }"""
    model, feeds = model_at(11, text), {"i": np.int64([-4, -3, -1, 2, 3])}

    result = at(9, model).model

    assert inputs_of(result, "OneHot", 0, feeds)[0].tolist() == [3, 0, 2, 2, 3]
    assert attribute(result, "OneHot", "axis") == 0


def negative_axes(model):
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    entries = (entry for node in nodes for entry in node.attribute if entry.name.endswith(("axis", "axes")))
    found = [axis for entry in entries for axis in (entry.i, *entry.ints)]
    found += [axis for n in nodes if n.op_type == "Slice" and n.input[3:] for axis in stored(model)[n.input[3]]]
    return [axis for axis in found if axis < 0]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (13, "y = Hardmax(x)"),
        (13, "a = Constant<value = int32[1] {-1}>()  s = Constant<value = int32[1] {0}>()  y = Slice(x, s, a, a)"),
        (11, "u = Unsqueeze<axes = [-1, 0]>(x)  t = Tanh(u)  y = Flatten<axis = -2>(t)"),
        (10, "y = Concat<axis = -1>(x, x)"),
        (9, "y = Softmax<axis = -1>(x)"),
    ],
    ids=["default", "input", "unordered", "at the target already", "below the target"],
)
def test_no_axis_is_negative_before_opset_11(opset, nodes):
    assert negative_axes(guard(model_at(opset, f"{ROW} {{ {nodes} }}"), target_opset_version=10).model) == []


def test_scan_and_its_body_both_lose_their_negative_axes():
    text = """(float[3,4] x) => (float[3,4] y) <int64[1] a = {-1}> {
        y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [-1],
            body = b (float[3] r) => (float[3] s) { t = ReduceSum(r, a)  s = Sub(r, t) }>(x) }"""

    assert negative_axes(guard(model_at(13, text), target_opset_version=10).model) == []


def test_negative_axis_that_a_later_step_writes_is_put_right():
    def count_from_the_back(model):
        scopes.attribute(next(node for node in model.graph.node if node.op_type == "Concat"), "axis").i = -1
        return model

    model = model_at(13, f"{ROW} {{ y = Concat<axis = 1>(x, x) }}")

    assert negative_axes(guard(model, target_opset_version=9, custom_rewriter=count_from_the_back).model) == []


def test_scatter_gets_its_old_name():
    model = model_at(13, f"{SCATTERED} {{ y = ScatterElements(x, i, u) }}")
    feeds = feeds_at(model, {}) | {"i": np.int64([-1, 1])}

    assert inputs_of(at(10, model).model, "Scatter", 1, feeds)[0].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (
            """y = If(c) <then_branch = a () => (float[N,4] p) { p = Neg(x) },
                else_branch = b () => (float[N,8] q) { q = Concat<axis = 1>(x, x) }>""",
            "different shapes",
        ),
        (
            """y = Loop(n, c) <body = b (int64 i, bool on) => (bool again, float[N] r) {
                again = Not(on)  r = ReduceSum<axes = [1], keepdims = 0>(x) }>""",
            "fewer than 3 inputs",
        ),
    ],
    ids=["If", "Loop"],
)
def test_control_flow_that_came_with_opset_11_is_in_the_way(nodes, cause):
    with pytest.raises(OpsetError, match=f"{cause}.*lowest opset that works is 11"):
        at(10, model_at(11, f"(float[N,4] x, bool c, int64 n) => (float[?,?] y) {{ {nodes} }}"))


# Nothing newer than the target

LEAKY = """<ir_version: 9, opset_import: ["": 19, "local": 1]>
    g (float[N] x) => (float[N] y) { a = local.Leaky(x)  b = local.Leaky<slope = 0.25>(a)  y = local.Outer(b) }
    <domain: "local", opset_import: ["": 19]>
    Leaky <slope: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
    <domain: "local", opset_import: ["": 19, "local": 1]> Outer (p) => (q) { q = local.Leaky(p) }"""


@pytest.mark.parametrize(("target", "has_default"), [(17, False), (19, True)])
def test_default_of_a_function_moves_to_its_calls_before_ir_9(target, has_default):
    result = at(target, onnx.parser.parse_model(LEAKY)).model

    assert [bool(function.attribute_proto) for function in result.functions] == [has_default, False]
    assert run(result, {"x": np.float32([-16])})[0].tolist() == [-1]


def encoder(attributes, types=("float", "int64"), opset=17):
    text = f"({types[0]}[N] x) => ({types[1]}[N] y) {{ y = ai.onnx.ml.LabelEncoder<{attributes}>(x) }}"
    return model_at(opset, text, ml=4)


@pytest.mark.parametrize("opset", [9, 11, 17])
@pytest.mark.parametrize(
    "attributes",
    [
        "keys_floats = [1.0, 2.0], values_int64s = [5, 6], default_int64 = 9",
        "keys_tensor = float[2] {1,2}, values_tensor = int64[2] {5,6}, default_tensor = int64[1] {9}",
    ],
    ids=["lists", "tensors"],
)
def test_ml_domain_is_as_old_as_the_target(opset, attributes):
    result = at(11, encoder(attributes, opset=opset)).model

    assert scopes.opsets(result) == {"": 11, defs.ONNX_ML_DOMAIN: 2}
    assert run(result, {"x": np.float32([1, 2, 3])})[0].tolist() == [5, 6, 9]


def test_labels_become_categories_before_opset_11():
    model = encoder('keys_strings = ["a", "b"], values_int64s = [5, 6]', ("string", "int64"))

    result = at(10, model).model

    assert (ops(result), scopes.opsets(result)[defs.ONNX_ML_DOMAIN]) == (["CategoryMapper"], 1)
    assert run(result, {"x": np.array(["b", "c"], object)})[0].tolist() == [6, -1]


def test_refusal_names_the_opset_that_has_the_ml_version():
    with pytest.raises(OpsetError, match=r"repeated.*lowest opset that works is 20"):
        at(13, encoder("keys_floats = [1.0, 1.0], values_int64s = [5, 6]"))


def test_tree_is_lowered_only_if_its_thresholds_fit_float32():
    def tree(threshold):
        text = f"""(double[N,1] x) => (float[N,1] y) {{ y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
            nodes_treeids = [0,0,0], nodes_nodeids = [0,1,2], nodes_featureids = [0,0,0], nodes_truenodeids = [1,0,0],
            nodes_falsenodeids = [2,0,0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], target_treeids = [0,0],
            nodes_values_as_tensor = double[3] {{{threshold},0,0}}, target_nodeids = [1,2], target_ids = [0,0],
            target_weights_as_tensor = double[2] {{3,4}}>(x) }}"""
        return model_at(17, text, ml=3)

    assert scopes.opsets(guard(tree(0.5), target_opset_version=15).model)[defs.ONNX_ML_DOMAIN] == 1
    with pytest.raises(OpsetError, match=r"needs float64.*lowest opset that works is 16"):
        at(15, tree(0.1))


def test_ml_op_in_a_function_is_lowered_too():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17, "local": 1, "ai.onnx.ml": 4]>
        g (float[N] x) => (int64[N] y) { y = local.Encode(x) }
        <domain: "local", opset_import: ["": 17, "ai.onnx.ml": 4]> Encode (p) => (q) {
            q = ai.onnx.ml.LabelEncoder<keys_tensor = float[1] {1}, values_tensor = int64[1] {5},
                default_tensor = int64[1] {9}>(p) }""")

    result = guard(model, target_opset_version=17).model

    assert [scopes.opsets(owner)[defs.ONNX_ML_DOMAIN] for owner in (result, *result.functions)] == [3, 3]


def test_value_of_a_newer_kind_is_in_the_way():
    model = model_at(17, "(float[N] x, optional(float[N]) o) => (float[N] y) { y = Neg(x) }")

    with pytest.raises(OpsetError, match=r"'o'.*IR version 8.*lowest opset that works is 15"):
        at(13, model)


@needs(onnx="1.18", to="name a node's devices")
def test_device_configurations_go_before_ir_11():
    model = model_at(21, f"{ROW} {{ y = Neg(x) }}")
    model.ir_version = 11
    model.configuration.add(name="pair", num_devices=2)
    model.graph.node[0].device_configurations.add(configuration_id="pair")

    result = at(17, model)

    assert not result.model.configuration and not result.model.graph.node[0].device_configurations
    assert "device configurations" in result.report.warnings[0]
