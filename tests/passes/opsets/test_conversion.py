"""--target-opset: each rule and adapter, and what a conversion owes the user."""

import numpy as np
import onnx
import pytest
from onnx import defs

from models.cases import parse, random
from onnxsim_guard import GuardError, plan, simplify_safe
from onnxsim_guard.analysis.runtime import newest_opset
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.legalizing import conversion
from onnxsim_guard.passes.opsets import adapters
from onnxsim_guard.passes.opsets.messages import OpsetError
from tests.helpers import (
    all_ops,
    assert_same_outputs,
    context_of,
    feeds_at,
    guard,
    ops,
    reasons,
    run,
    saved,
    saved_dims,
    saved_with_side_file,
)
from tests.passes.opsets.cases import DOWN, HEADS, UP, X
from tests.versions import needs, skip_without

CASES = {f"{name}, down": case for name, case in DOWN.items()} | {f"{name}, up": case for name, case in UP.items()}
MISRUN_BY_OLD_ONNXRUNTIME = {
    "affine grid",
    "layer norm with its statistics",
    "narrow types",
    "reduction of no axes",
}
SIZES = {"N": 3, "M": 5, "H": 8, "W": 9, "B": 2, "S": 3, "T": 5, "P": 4}


def skip_unless_runnable(opset):
    if opset > newest_opset():
        pytest.skip(f"needs an onnxruntime that runs opset {opset}")


def model_at(opset, text):
    skip_unless_runnable(opset)
    return parse(f"g {text}", opset, ir=10)


def converted(model, target):
    """By the conversion alone."""
    skip_unless_runnable(target)
    context = context_of(model, target_opset_version=target)
    manager.run(manager.Sequence(conversion.raise_opset, conversion.lower_opset), context)
    context.weights.load_into(context.model)
    onnx.checker.check_model(context.model, full_check=True)
    assert scopes.opsets(context.model)[""] == target
    return context


@pytest.mark.parametrize("name", CASES)
def test_node_computes_the_same_at_the_target(name):
    source, target, text = CASES[name]
    if name.removesuffix(", down") in MISRUN_BY_OLD_ONNXRUNTIME:
        skip_without(onnxruntime="1.32", to="run the input model rightly, on empty tensors too")
    model = model_at(source, text)

    context = converted(model, target)

    assert_same_outputs(model, context.model, **feeds_at(model, SIZES))
    rewrites = context.findings.tally.summary()
    assert rewrites.checked and not rewrites.undone and not rewrites.declined


def test_query_that_sees_no_key_gives_what_it_gave():
    model = model_at(23, f"({HEADS}, float[B,1,S,T] m) => (float[?,?,?,?] y) {{ y = Attention(q, k, v, m) }}")
    feeds = feeds_at(model, SIZES)
    feeds["m"][0, 0, 0], feeds["m"][0, 0, 1] = -np.inf, np.finfo(np.float32).min

    assert_same_outputs(model, converted(model, 13).model, **feeds)


def test_wrong_adapter_stops_the_conversion(monkeypatch):
    def forget_the_sampling(op, form):
        form.drop("coordinate_transformation_mode")

    faulty = adapters.Adapter(forget_the_sampling, {"Upsample"}, 12, up=True, down=False)
    monkeypatch.setattr(adapters, "_ADAPTERS", [*adapters._ADAPTERS, faulty])

    with pytest.raises(OpsetError, match=r"1 Upsample.*differs.*highest opset that works is 11"):
        converted(model_at(9, UP["linear upsample"][2]), 13)


def test_random_op_that_stays_needs_no_test():
    model = model_at(13, "(float[N] x) => (float[N] y) { y = RandomUniformLike(x) }")

    assert ops(converted(model, 11).model) == ops(converted(model, 21).model) == ["RandomUniformLike"]


@pytest.mark.parametrize(("target", "ir_version"), [(11, 6), (13, 7), (17, 8), (18, 8)])
def test_result_is_dated_for_the_target_and_keeps_names_and_metadata(target, ir_version):
    model = model_at(18, f"{X} <int64[1] a = {{1}}> {{ m = Mish(x)  y = ReduceMean(m, a) }}")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    model.metadata_props.add(key="labels", value="cat, dog")
    model.graph.node[1].name, model.graph.node[1].doc_string = "pool", "over the channels"

    result = guard(model, target_opset_version=target, check_n=1).model

    assert (result.ir_version, scopes.opsets(result)) == (ir_version, {"": target})
    assert result.metadata_props == model.metadata_props
    assert (result.graph.node[-1].name, result.graph.node[-1].doc_string) == ("pool", "over the channels")
    assert saved_dims(result, "m") == ["N", 4, 6]


def test_latest_is_the_newest_that_onnxruntime_runs():
    result = guard(model_at(11, f"{X} {{ y = ReduceMean<axes = [1]>(x) }}"), target_opset_version="latest")

    assert scopes.opsets(result.model) == {"": newest_opset()}


def test_bodies_are_converted():
    text = """(float[N,6] x, bool c, int64 n) => (float[?,?] y) <int64[1] a = {1}> {
        y = Loop<body = turn (int64 i, bool on, float[N,6] h) => (bool again, float[N,6] next) {
            again = Identity(on)
            next = If(c) <then_branch = yes () => (float[N,6] p) { s = ReduceSum(h, a)  p = Sub(h, s) },
                          else_branch = no () => (float[N,6] q) { q = HardSwish(h) }> }>(n, "", x) }"""
    model = model_at(18, text)

    down = guard(model, target_opset_version=11).model
    up = guard(down, target_opset_version=18).model

    assert "HardSwish" not in all_ops(down)
    for flag in (True, False):
        assert_same_outputs(model, up, c=np.array(flag))


FUNCTIONS = """<ir_version: 8, opset_import: ["": 18, "local": 1]>
    g (float[N,6] x) => (float[?,?] y) { a = local.Centre(x)  b = local.Centre(a)  y = local.Twice(b) }
    <domain: "local", opset_import: ["": 18]>
    Centre (x) => (y) { a = Constant<value_ints = [1]>()  m = ReduceMean(x, a)  d = Sub(x, m)  y = Mish(d) }
    <domain: "local", opset_import: ["": 18]>
    Twice (x) => (y) { y = Add(x, x) }"""


@pytest.mark.parametrize(("target", "names"), [(21, ["Centre", "Twice"]), (17, ["Centre", "Twice"]), (13, [])])
def test_functions_are_converted_and_inlined_only_below_ir_8(target, names):
    result = guard(onnx.parser.parse_model(FUNCTIONS), target_opset_version=target).model

    assert [function.name for function in result.functions] == names
    assert ("local" in scopes.opsets(result)) == bool(names)


def test_function_whose_setting_comes_from_its_caller_is_inlined():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18, "local": 1]>
        g (float[N,6] x) => (float[?,?] y) <int64[1] a = {1}> { m = local.Outer(x, a)  y = local.Twice(m) }
        <domain: "local", opset_import: ["": 18]> Mean (x, a) => (y) { y = ReduceMean(x, a) }
        <domain: "local", opset_import: ["": 18]> Twice (x) => (y) { y = Add(x, x) }
        <domain: "local", opset_import: ["": 18, "local": 1]> Outer (x, a) => (y) {
            t = local.Twice(x)  y = local.Mean(t, a) }
        """)

    result = guard(model, target_opset_version=17)

    assert ops(result.model) == ["Twice", "ReduceMean", "Twice"]
    assert "inlined 2 of the model's functions" in result.report.warnings[0]


def test_refusal_lists_each_op_and_the_lowest_opset_that_works():
    text = """(float[1,4,2] x, int32[N] n) => (float[?,?,?] y, int32[?] m) {
        a = DFT(x)  b = Gelu(a)  y = DFT(b)  m = BitwiseAnd(n, n) }"""
    model = model_at(20, text)
    model.graph.node[0].name = "spectrum"

    for call in (simplify_safe, plan):
        with pytest.raises(GuardError, match=r"2 DFT, at 'spectrum'.*1 BitwiseAnd.*lowest opset that works is 18$"):
            call(model, target_opset_version=13)


def test_refusal_says_where_a_fixed_dimension_opens_a_way():
    text = """(float[1,1,H,8] x) => (float[?,?,?,?] y) <int64[2] s = {4,4}>
        { y = Resize<axes = [2,3], keep_aspect_ratio_policy = "not_larger">(x, "", "", s) }"""
    model = model_at(18, text)

    with pytest.raises(GuardError, match="dims for H would open a way for Resize"):
        simplify_safe(model, target_opset_version=13)
    assert ops(simplify_safe(model, target_opset_version=13, dims={"H": 4}).model) == ["Resize"]


@pytest.mark.parametrize(
    "width", ["2,3", pytest.param("-1,3", marks=needs(onnxruntime="1.32", to="take a 0 beside a -1"))]
)
def test_empty_cache_still_works_without_allowzero(width):
    text = f"""(float[batch,6,past] x) => (float[?,?,?,?] y) <int64[2] w = {{{width}}}> {{
        b = Shape<end = 1>(x)  p = Shape<start = 2>(x)  s = Concat<axis = 0>(b, p, w)
        y = Reshape<allowzero = 1>(x, s) }}"""
    model = model_at(18, text)

    result = guard(model, target_opset_version=13)

    assert_same_outputs(model, result.model, **feeds_at(model, {"past": 0}))
    assert [warning.partition(":")[0] for warning in result.report.warnings] == ["at opset 13, batch must not be 0"]


def test_decomposed_constant_is_held_like_the_op_was():
    text = """(float[1024,1024] x) => (float[1024,1024] y) <int64[2] s = {1024,1024}> {
        ones = ConstantOfShape<value = float[1] {1}>(s)  mask = Trilu(ones)  y = Mul(x, mask) }"""

    result = guard(model_at(17, text), target_opset_version=11)

    assert result.report.after.bytes < 20_000 and reasons(result)


def test_conversion_needs_no_other_step():
    model = model_at(18, f"{X} <int64 one = {{1}}, int64[1] z = {{0}}> {{ a = Add(z, one)  y = ReduceMean(x, a) }}")

    guard(model, target_opset_version=11, perform_optimization=False, skip_constant_folding=True)


def test_each_default_that_changes_and_each_op_that_goes_has_an_adapter():
    """The rest of what a schema shows is handled from the schema."""
    for new in (schema for schema in defs.get_all_schemas_with_history() if not schema.domain):
        version = new.since_version
        if version > 7 and defs.has(new.name, version - 1):
            old = defs.get_schema(new.name, version - 1)
            shared = old.attributes.keys() & new.attributes.keys()
            changed = any(old.attributes[n].default_value != new.attributes[n].default_value for n in shared)
            if changed or new.deprecated:
                assert any(each.ops for each in adapters.adapters_for(new.name, version - 1, version)), new.name


def test_operand_of_opset_6_still_lines_up_from_its_axis():
    text = """g (float[2,3,3] x, float[3] b) => (float[2,3,3] y) {
        a = Add<broadcast = 1, axis = 1>(x, b)  y, mask = Dropout<is_test = 1>(a) }"""
    model = parse(text, 6, ir=3)
    feeds = feeds_at(model, {})

    result = simplify_safe(model, target_opset_version=13).model

    assert np.array_equal(run(result, feeds)[0], feeds["x"] + feeds["b"][:, None])


def test_command_keeps_weights_in_a_side_file_and_writes_nothing_when_refused(cli, tmp_path):
    text = "g (float[N,512] x) => (float[?,?] y) { m = MatMul(x, w)  y = LayerNormalization(m, s) }"
    model = parse(text, w=random(512, 512), s=random(512))
    source, refused = saved_with_side_file(model, tmp_path / "in.onnx"), model_at(17, UP["dft"][2])

    cli(source, tmp_path / "out.onnx", "--target-opset", "12", "--save-as-external-data")
    status = cli(saved(refused, tmp_path / "spectrum.onnx"), tmp_path / "no.onnx", "--target-opset", "12").status

    assert_same_outputs(model, onnx.load(tmp_path / "out.onnx"))
    assert (tmp_path / "out.onnx").stat().st_size < 10_000
    assert status and not (tmp_path / "no.onnx").exists()
