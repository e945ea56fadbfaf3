"""Each rule by itself, against the input model run on one sample at a time."""

import numpy as np
import onnx
import pytest
from onnx import defs
from onnx.reference import ReferenceEvaluator

from models.cases import parse, random
from onnxsim_guard import GuardError, ops
from onnxsim_guard.analysis.runtime import newest_opset
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.batching.table import RULES, WITHOUT_RULE
from tests.helpers import run
from tests.passes.batching.cases import CASES
from tests.passes.batching.helpers import assert_right, by_rules
from tests.versions import skip_without


def test_every_standard_op_has_a_rule_or_a_reason_for_none():
    assert sorted(ops.STANDARD - RULES.keys()) == sorted(WITHOUT_RULE)
    assert [name for name in RULES if name not in ops.STANDARD and not name.startswith("ai.onnx.ml.")] == []


def by_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    if name in ("deform", "dynamic conv", "idle reduce"):
        skip_without(onnxruntime="1.32", to="run this model")
    model = CASES[name]()
    opset = scopes.opsets(model)[""]
    if opset > defs.onnx_opset_version():
        pytest.skip("this onnx lacks the opset")
    runner = run if opset <= newest_opset() else by_reference

    free, fixed = by_rules(model, "n"), by_rules(model, 2)

    for result, count in ((free, 1), (free, 3), (fixed, 2)):
        assert_right(model, result, count, sizes={"h": 4, "w": 3}, runner=runner)
    if all(value.type.tensor_type.HasField("shape") for value in model.graph.output):
        onnx.checker.check_model(fixed, full_check=True)


def test_a_kernel_for_each_sample_takes_a_fixed_batch():
    model = parse("g (float[1,2,5,5] x, float[1,2,3,3] kernel) => (float[1,1,3,3] y) { y = Conv(x, kernel) }")

    assert_right(model, by_rules(model, 3), 3)
    with pytest.raises(GuardError, match="own kernel, which takes a fixed size"):
        by_rules(model, "n")


@pytest.mark.parametrize(
    "noise",
    [
        "RandomNormal<shape=[1,64]>()",
        "RandomUniform<shape=[1,64]>()",
        "RandomNormalLike(half)",
        "RandomUniformLike(x)",
        "Bernoulli(half)",
        "Multinomial<sample_size=64>(half)",
        "Dropout(half, ratio, yes)",
    ],
)
def test_each_sample_draws_its_own_noise(noise):
    text = f"g (float[1,64] x) => (float[1,64] y) {{ noise = {noise}  cast = Cast<to=1>(noise)  y = Add(x, cast) }}"
    model = parse(text, half=np.full((1, 64), 0.5, np.float32), ratio=np.float32(0.5), yes=np.array(True))

    (y,) = run(by_rules(model, "n"), {"x": np.zeros((3, 64), np.float32)})

    assert y.shape == (3, 64)
    assert len({row.tobytes() for row in y}) == 3


@pytest.mark.parametrize(
    ("last", "why"),
    [
        ("y = Unique(row)", "its own number of results"),
        ("keep = Greater(row, w)  y = Compress(row, keep)", "takes one 'keep' for all samples"),
        ("at = ArgMax(row)  y = Slice(row, at, at)", "takes one 'at' for all samples"),
        ("at = ArgMax(row)  y = ConstantOfShape(at)", "would differ from sample to sample"),
        ("y = custom.Op(row)", "no rule"),
        (
            """top = ReduceMax(row)  big = Cast<to=9>(top)  y = If(big) <
            then_branch = a () => (float[4] p) { p = Neg(row) },
            else_branch = b () => (float[4] q) { q = Abs(row) }>""",
            "condition depends on a sample's data",
        ),
        (
            """turns = ArgMax<keepdims=0>(row)  y = Loop(turns, , row) <body = b (int64 i, bool go, float[4] h)
            => (bool on, float[4] next) { on = Identity(go)  next = Neg(h) }>""",
            "turns depends on a sample's data",
        ),
    ],
)
def test_what_cannot_take_a_batch_is_refused_with_a_cut(last, why):
    text = f"g (float[1,4] x) => (float[?] y) {{ row = Squeeze(x)  {last} }}"
    model = parse(text, domains=["custom"], w=random(4))
    model.graph.node[-1].name = "last"

    with pytest.raises(GuardError, match=f"node 'last'.*{why}.*--outputs '"):
        by_rules(model, "n")
