"""A mistake in a rule is an error as the rule is defined, and a refusal has its reason."""

from collections.abc import Iterator

import pytest

from models.cases import parse
from onnxsim_guard import simplify_safe
from onnxsim_guard.passes.engine import Node, Search, Value, rule
from onnxsim_guard.passes.engine.patterns import RuleError
from tests.helpers import saved
from tests.passes.rule_cases import floats


def takes_x(op, x):
    return x


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("Rleu(x)", "no op Rleu"),
        ("(Relu | Tnah)(x)", "no op Tnah"),
        ({"Rleu"}, "no op Rleu"),
        ("Softmax(x, axes=-1)", "no setting axes"),
        ("Relu(z)", "takes x, which its pattern lacks"),
        ({"Relu"}, "takes x, which its pattern lacks"),
        ("Relu(x) | Neg(z)", "needs x, which some spelling lacks"),
        ("root = Sqrt(square)\nsquare = Mul(x, x)\ny = Neg(root)", "square must stand once, above"),
        ("square = Mul(x, x)\ny = Sqrt(sqaure)", "no line uses the step square"),
        ("y = Relu(x) | x", "must start with an op"),
    ],
)
def test_mistake_is_found_at_once(pattern, said):
    with pytest.raises(RuleError, match=said):
        rule(pattern)(takes_x)


def test_rule_must_take_what_its_search_finds():
    def find(graph, node) -> Iterator[tuple[list[Node], Value, int]]:
        yield [node], node.input(0), 1

    with pytest.raises(RuleError, match="does not take what its search finds"):
        rule(Search({"Relu"}, find))(takes_x)


def layer_norm(axis):
    return parse(
        f"""g (float[2, 4, 8] x) => (float[2, 4, 8] y) {{
            m = ReduceMean <axes = [{axis}]> (x)  c = Sub(x, m)  s = Mul(c, c)  v = ReduceMean <axes = [{axis}]> (s)
            e = Add(v, epsilon)  r = Sqrt(e)  ["last"] y = Div(c, r) }}""",
        17,
        **floats(epsilon=1e-5),
    )


def test_explanation_says_why_a_formula_is_not_fused(cli, tmp_path):
    said = cli(saved(layer_norm(1), tmp_path / "in.onnx"), "out.onnx", "--explain").out

    assert "last [Div] is not fused into LayerNormalization: the mean is not over the last axes" in said


def test_formula_that_is_fused_is_not_reported():
    assert simplify_safe(layer_norm(2)).report.unfused == ()
    assert [entry.node for entry in simplify_safe(layer_norm(1)).report.unfused] == ["last"]
