"""Unrolling a Loop is growth, which the policy decides and explains."""

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard import plan, simplify_safe
from onnxsim_guard.policy.unrolling import MOST_ADDED_NODES, MOST_NODES
from tests.helpers import KIB, MIB, all_ops, assert_right_at_every_size, guard, reasons, saved, stored

ROW = "float[N, 8]"
# Each turn takes two nodes, so these many turns are just past the limit.
LONG = MOST_ADDED_NODES // 2 + 3


def loop(name, turns, source, work="{name}_sum = Add({name}_in, x)  {name}_out = Tanh({name}_sum)", condition='""'):
    return f"""{name}_turns = Constant <value = int64 {{{turns}}}> ()
        {name} = Loop <body = {name}_body (int64 {name}_i, bool {name}_on, {ROW} {name}_in)
            => (bool {name}_again, {ROW} {name}_out) {{
            {name}_again = Identity({name}_on)  {work.replace("{name}", name)}
        }}> ({name}_turns, {condition}, {source}) """


def model_of(text, inputs="", **given):
    return parse(f"g ({ROW} x {inputs}) => ({ROW} y) {{ {text} }}", **given)


def nested(outer, inner):
    return model_of(loop("y", outer, "x", loop("z", inner, "y_in") + "y_out = Neg(z)"))


def loops_in(result):
    return all_ops(result.model)["Loop"]


def test_long_loop_stays_and_the_user_is_told(cli, tmp_path):
    model = model_of(loop("y", 1000, "x"))
    path = saved(model, tmp_path / "in.onnx")

    result = guard(model)

    [held] = result.report.held
    assert (loops_in(result), held.op_type, held.reason) == (1, "Loop", "unrolling")
    assert result.model.ByteSize() < model.ByteSize() + KIB
    assert plan(model).held == result.report.held
    assert held.remedy in cli(path, "out.onnx").out
    assert cli(path, "out.onnx", *held.remedy.split()).status == 0
    unrolled = (tmp_path / "out.onnx").stat().st_size
    assert result.report.unguarded.bytes == pytest.approx(unrolled, rel=0.25)


@pytest.mark.parametrize("condition", ['""', "yes"])
@pytest.mark.parametrize("turns", [-1, 0, 1, 4])
def test_short_loop_is_unrolled(turns, condition):
    model = model_of(loop("y", turns, "x", condition=condition), yes=True)

    result = guard(model)

    assert not loops_in(result)
    assert assert_right_at_every_size(model, result.model)
    assert "Loop" not in plan(model).after.ops


def test_loop_that_never_starts_goes():
    assert not loops_in(guard(model_of(loop("y", 1000, "x", condition="no"), no=False)))


def test_each_loop_is_decided_on_its_own():
    result = guard(model_of(loop("a", 3, "x") + loop("y", LONG, "a")))

    assert (loops_in(result), all_ops(result.model)["Tanh"]) == (1, 4)


def test_nested_loops_multiply():
    assert not loops_in(guard(nested(3, 3)))
    result = guard(nested(20, 20))
    assert (loops_in(result), all_ops(result.model)["Tanh"]) == (1, 20)
    assert list(reasons(result).values()) == ["unrolling"]


def test_short_loops_share_the_budget():
    names = [f"v{k}" for k in range(9)] + ["y"]
    model = model_of("".join(loop(name, 50, source) for name, source in zip(names, ["x", *names], strict=False)))

    result = guard(model, max_growth=32 * KIB)

    assert 0 < loops_in(result) < 10
    assert set(reasons(result).values()) == {"max-growth"}
    assert result.model.ByteSize() <= model.ByteSize() + 32 * KIB


@pytest.mark.parametrize(
    "order", [{"always_fold": "Loop"}, {"allow_bloat": True}, {"target": "ncnn"}, {"should_fold": lambda fold: True}]
)
def test_order_unrolls_past_the_budget_but_not_past_max_size(order):
    model = model_of(loop("y", LONG, "x"))

    result = guard(model, max_growth=0, **order)
    capped = guard(model, max_size=8 * KIB, **order)

    assert (loops_in(result), result.report.warnings) == (0, ())
    assert list(reasons(capped).values()) == ["max-size"]
    assert capped.report.max_size_met


def test_tool_that_has_loop_keeps_it():
    assert loops_in(guard(model_of(loop("y", LONG, "x")), target="openvino")) == 1


@pytest.mark.parametrize(
    ("veto", "reason"),
    [
        ({"never_fold": "y"}, "never-fold"),
        ({"should_fold": lambda fold: False if fold.node.output == ["y"] else None}, "should-fold"),
    ],
)
def test_veto_keeps_one_loop(veto, reason):
    result = guard(model_of(loop("a", 2, "x") + loop("y", 2, "a")), target="ncnn", **veto)

    assert (loops_in(result), list(reasons(result).values())) == (1, [reason])
    assert "1 Loop, first at" in result.report.warnings[0]


def test_skipping_onnxsims_pass_keeps_every_loop():
    assert loops_in(guard(model_of(loop("y", 2, "x")), skipped_optimizers=["eliminate_loop_with_const_trip_count"]))


def test_veto_follows_a_node_into_its_copies():
    result = guard(nested(2, 2), always_fold="y", never_fold="z")

    assert list(reasons(result).values()) == ["never-fold"] * 2


def test_weight_of_the_body_holds_the_loop_and_is_never_stored_twice():
    model = model_of(loop("y", 3, "x", "wide = MatMul(y_in, up)  t = Tanh(wide)  y_out = MatMul(t, down)"))
    weights = model_of("y = Abs(x)", up=random(8, 1024), down=random(1024, 8, scale=0.03)).graph.initializer
    model.graph.node[-1].attribute[0].g.initializer.extend(weights)

    assert list(reasons(guard(model)).values()) == ["unrolling"]
    unrolled = guard(model, always_fold="Loop", skipped_optimizers=["eliminate_duplicate_initializer"])
    assert (loops_in(unrolled), len(stored(unrolled.model))) == (0, 2)


@pytest.mark.parametrize(
    ("weight", "stays"), [("f = Cast <to = 1> (y_i)  up = Mul(one, f)", 1), ("up = Gather(three, y_i)", 0)]
)
def test_weight_that_each_turn_makes_anew_holds_the_loop(weight, stays):
    work = f"{weight}  wide = MatMul(y_in, up)  t = Tanh(wide)  y_out = MatMul(t, down)"
    weights = {"one": random(8, 1024), "three": random(3, 8, 1024), "down": random(1024, 8, scale=0.03)}

    assert loops_in(guard(model_of(loop("y", 3, "x", work), **weights))) == stays


@pytest.mark.parametrize("opset", [11, 17])
def test_order_unrolls_stacked_outputs_swapped_states_and_branches(opset):
    model = parse(
        f"""g ({ROW} x) => ({ROW} y, {ROW} z, float[3, N, 8] history, int64[3] turns) {{
            start = Neg(x)
            y, z, history, turns = Loop <body = b (int64 i, bool on, {ROW} p, {ROW} q)
                => (bool again, {ROW} next, {ROW} old, {ROW} seen, int64 turn) {{
                again = Identity(on)  old = Identity(p)  turn = Identity(i)  early = Less(i, one)
                next = If(early) <then_branch = t () => ({ROW} r) {{ r = Add(p, q) }},
                    else_branch = e () => ({ROW} r) {{ r = Mul(q, x) }}>
                seen = Tanh(next)
            }}> (three, yes, x, start)
        }}""",
        opset,
        one=1,
        three=3,
        yes=True,
    )

    result = guard(model, target="ncnn")

    assert not {"Loop", "If"} & all_ops(result.model).keys()
    assert assert_right_at_every_size(model, result.model)
    assert loops_in(guard(model)) == 1


def test_sequence_is_carried_through_the_turns():
    model = parse(
        """g (float[2] x) => (float[6] y) {
            none = SequenceEmpty()
            all = Loop <body = b (int64 i, bool on, seq(float[2]) some) => (bool again, seq(float[2]) more) {
                again = Identity(on)  f = Cast <to = 1> (i)  row = Add(x, f)  more = SequenceInsert(some, row)
            }> (three, "", none)
            y = ConcatFromSequence <axis = 0> (all)
        }""",
        13,
        three=3,
    )

    assert not loops_in(guard(model))


def test_seeded_noise_differs_from_turn_to_turn():
    work = "noise = RandomUniformLike <seed = 1.0> (y_in)  y_out = Sub(noise, y_in)"

    assert loops_in(guard(model_of(loop("y", 2, "x", work)))) == 1


def test_order_that_cannot_be_obeyed_gets_a_warning():
    free = model_of(loop("y", 2, "x", condition="go"), inputs=", bool go")
    endless = model_of(loop("y", MOST_NODES, "x"))

    for model, why in ((free, "not known"), (endless, f"{MOST_NODES:,} nodes")):
        result = simplify_safe(model, always_fold="Loop")
        [warning] = result.report.warnings
        assert why in warning
        assert result.model.ByteSize() < MIB


def test_constant_loop_is_explained_once():
    model = model_of(
        loop("c", LONG, "k", "mid = Neg(c_in)  c_out = Tanh(mid)") + "y = Add(x, c)", k=np.ones((1, 8), np.float32)
    )

    decisions = [decision for decision in guard(model).report.decisions if decision.op_type == "Loop"]

    assert [decision.reason for decision in decisions] == ["unrolling"]
