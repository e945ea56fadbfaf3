"""The bodies of If, Loop and Scan."""

import numpy as np
import pytest

from models.cases import parse, random
from tests.helpers import KIB, all_ops, assert_same_outputs, blank_shapes, guard, reasons, stored

WORK = "grid = Sub(column, row)  small = Neg(row)  a = Add({0}, grid)  r = Mul(a, small)"
SQUARE = "float[512, 512]"
OWNERS = {
    "If": f"""y = If(flag) <then_branch = t () => ({SQUARE} r) {{ {WORK.format("x")} }},
        else_branch = e () => ({SQUARE} r) {{ r = Abs(x) }}>""",
    "Loop": f"""turns = Cast <to = 7> (flag)  y = Loop(turns, , x) <body = b (int64 i, bool c, {SQUARE} s)
        => (bool again, {SQUARE} r) {{ again = Identity(c)  {WORK.format("s")} }}>""",
    "Scan": f"""y = Scan(x, x) <num_scan_inputs = 1, body = b ({SQUARE} s, float[512] line)
        => ({SQUARE} r) {{ {WORK.format("line")} }}>""",
}
OWNERS[
    "nested"
] = f"""y = If(flag) <then_branch = t2 () => ({SQUARE} y2) {{ {OWNERS["Loop"].replace(" y =", " y2 =")} }},
    else_branch = e2 () => ({SQUARE} y2) {{ y2 = Abs(x) }}>"""


def owning(text, inputs=", bool flag", **constants):
    model = f"g ({SQUARE} x {inputs}) => ({SQUARE} y) {{ {text} }}"
    return parse(model, column=random(512, 1), row=random(1, 512), **constants)


@pytest.mark.parametrize("owner", OWNERS)
def test_bodies_are_left_by_default_and_the_user_is_told(owner):
    result = guard(owning(OWNERS[owner]))

    assert (all_ops(result.model)["Sub"], all_ops(result.model)["Neg"]) == (1, 1)
    assert set(reasons(result, "left").values()) == {"in-subgraph"}


@pytest.mark.parametrize("owner", OWNERS)
def test_bodies_are_simplified_under_the_budget_on_request(owner):
    model = owning(OWNERS[owner])

    result = guard(model, include_subgraph=True)

    assert (all_ops(result.model)["Sub"], all_ops(result.model)["Neg"]) == (1, 0)
    assert list(reasons(result).values()) == ["oversized"]
    assert_same_outputs(model, result.model, flag=np.array(False))


def test_if_with_a_constant_condition_goes_without_bloat():
    result = guard(owning(OWNERS["If"], inputs="", flag=True)).model

    assert all_ops(result) == {"Sub": 1, "Add": 1, "Mul": 1}
    assert result.ByteSize() < 8 * KIB


@pytest.mark.parametrize("include_subgraph", [False, True])
def test_weight_tied_in_both_branches_stays_one_copy(include_subgraph):
    branch = (
        "() => (float[8, 4096] r) {{ head = Transpose <perm = [1, 0]> (table)  h = {}(rows)  r = MatMul(h, head) }}"
    )
    model = parse(
        f"""g (int64[8] ids, bool flag) => (float[8, 4096] y) {{
            rows = Gather(table, ids)
            y = If(flag) <then_branch = t {branch.format("Abs")}, else_branch = e {branch.format("Neg")}>
        }}""",
        table=random(4096, 64),
    )

    assert len(stored(guard(model, include_subgraph=include_subgraph).model)) == 1


@pytest.mark.parametrize(("condition", "blank"), [("Identity(c)", []), ("Less(i, one)", ["y"])])
def test_loop_that_cannot_stop_early_has_a_known_length(condition, blank):
    model = parse(
        f"""g (float[2] x) => (float[?, 2] y) {{
            y = Loop(turns, go) <body = b (int64 i, bool c) => (bool again, float[2] r) {{
                again = {condition}  r = Abs(x)
            }}>
        }}""",
        turns=3,
        go=True,
        one=1,
    )

    assert blank_shapes(guard(model).model) == blank


def test_shape_of_a_value_that_grows_in_a_loop_is_not_frozen():
    model = parse("""g (float[1] x, int64 turns) => (float[?] y, int64[?, 1] sizes) {
        y, sizes = Loop(turns, , x) <body = b (int64 i, bool c, float[1] s) => (bool again, float[?] r, int64[1] n) {
            again = Identity(c)  n = Shape(s)  r = Concat <axis = 0> (s, s)
        }>
    }""")
    model.graph.node[0].attribute[0].g.input[2].type.tensor_type.shape.dim[0].Clear()

    assert_same_outputs(model, guard(model, include_subgraph=True).model, turns=np.array(3))
