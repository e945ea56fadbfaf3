"""The rule engine, and the graph that follows its rewrites."""

import re
from pathlib import Path

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.engine.rewriting import RuleSet
from onnxsim_guard.passes.engine.rules import rule
from onnxsim_guard.passes.shapes import simplify_shapes
from tests.helpers import apply, context_of, guard, ops


def only(*rules):
    return RuleSet("under_test", rules, wanted=lambda options: True)


@rule("Mul(x, Mul(x, 0.5))")
def half_square(op, x):
    return op.Mul(op.Pow(x, np.float32([2])), np.float32([0.5]))


@pytest.mark.parametrize(
    ("nodes", "matches"),
    [
        ("h = Mul(x, half)  y = Mul(x, h)", True),
        ("h = Mul(half, x)  y = Mul(h, x)", True),
        ("h = Mul(x, third)  y = Mul(x, h)", False),
        ("h = Mul(other, half)  y = Mul(x, h)", False),
        ("h = Mul(x, half)  m = Mul(x, h)  y = Add(m, h)", False),
    ],
    ids=["as written", "other order", "other number", "other value", "second reader"],
)
def test_pattern_of_several_nodes(nodes, matches):
    text = f"g (float[4] x, float[4] other) => (float[4] y) {{ {nodes} }}"

    result = apply(only(half_square), parse(text, half=np.float32(0.5), third=np.float32(1 / 3)))

    assert ("Pow" in ops(result)) == matches


@pytest.mark.parametrize(("opset", "node"), [(17, "ReduceMax <axes = [1]> (n)"), (18, "ReduceMax(n, axes)")])
def test_setting_is_an_attribute_or_an_input_by_opset(opset, node):
    @rule("ReduceMax(Neg(x), axes=axes, keepdims=1)")
    def least(op, x, axes):
        return op.Neg(op.ReduceMin(x, axes=axes))

    model = parse(f"g (float[3, 4] x) => (float[3, 1] y) {{ n = Neg(x)  y = {node} }}", opset, axes=[1])

    assert ops(apply(only(least), model)) == ["ReduceMin", "Neg"]


def test_worklist_follows_a_rewrite_to_the_matches_that_it_opens():
    @rule("Neg(Neg(x))")
    def twice(op, x):
        return x

    model = parse(
        "g (float[4] x) => (float[4] y) { a = Neg(x)  b = Neg(a)  c = Neg(a)  d = Neg(c)  e = Neg(d)  y = Max(b, e) }"
    )

    assert ops(apply(only(twice), model)) == ["Neg", "Neg", "Neg", "Max"]


def test_rules_that_undo_each_other_stop_and_say_so():
    @rule("Add(a, b)")
    def swap(op, a, b):
        return op.Add(b, a)

    context = context_of(parse("g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }"))

    manager.run(only(swap), context)

    assert [warning.split(",")[0] for warning in context.findings.warnings] == ["under_test stopped at its bound"]


def test_use_lists_are_current_so_that_no_matmul_is_computed_twice():
    model = parse(
        """g (float[n, 4] x) => (float[n, 4] y, float[n, 4] z) {
            p = MatMul(x, w)  same = Cast <to = 1> (p)  y = Add(bias, same)  z = Neg(same) }""",
        w=random(4, 4),
        bias=random(4),
    )

    assert ops(apply(simplify_shapes, model)) == ["MatMul", "Add", "Neg"]


def test_analysis_follows_a_rewrite_without_starting_over():
    model = parse(
        """g (float[n, 6] x) => (float[?] y) {
            sizes = Shape(x)  both = Add(sizes, sizes)  width = Gather(both, one)  y = ConstantOfShape(width) }""",
        one=[1],
    )
    context = context_of(model)
    graph = context.graph
    assert not graph.values["y"].constant

    manager.run(simplify_shapes, context)

    assert context.graph is graph
    assert graph.values["y"].constant
    assert list(graph.values["width"].consumers) == graph.nodes


def test_rule_on_the_architecture_page_works():
    page = (Path(__file__).parents[3] / "docs/architecture.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    names = {}
    exec(code, names)
    model = parse("g (float[n, 4] x) => (float[n, 4] y) { e = Exp(x)  s = Add(one, e)  y = Log(s) }", one=np.float32(1))

    assert code.count("\n") < 20
    assert ops(apply(only(names["fuse_softplus"]), model)) == ["Softplus"]


def test_dead_constant_nodes_go_with_a_fold_even_where_dead_code_stays():
    model = parse(
        "g (float[96, 96] x) => (float[96, 96] y) { a = Neg(w)  dead = Abs(a)  b = Add(a, a)  y = Sub(x, b) }",
        w=random(96, 96),
    )

    result = guard(model, max_growth=0, perform_optimization=False)

    assert (ops(result.model), result.report.skipped_steps) == (["Sub"], ())
