"""Attention and RotaryEmbedding, from the forms that exporters write."""

from dataclasses import replace

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.engine.rules import rule
from onnxsim_guard.passes.fusions import fuse_standard_ops
from tests.helpers import assert_same_outputs, context_of, guard, ops, saved_dims
from tests.passes.rule_cases import OPSET_23, floats, rewritten

pytestmark = OPSET_23

LEAST = np.finfo(np.float32).min
CONSTANTS = floats(zero=0, half=0.5, minus=-0.5, least=LEAST, never=-np.inf, by_place=[1, 2, 3, 4, 5])
APART = "float[2, 4, 3, 8] q, float[2, 4, 5, 8] k, float[2, 4, 5, 8] v"
SCORES = "columns = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(q, columns)  scaled = Mul(scores, half)"
MASKED = f"{SCORES}  masked = Add(scaled, mask)  weights = Softmax(masked)"
PLAIN = f"{MASKED}  y = MatMul(weights, v)"
GUARDED = f"{MASKED}  lost = IsNaN(weights)  kept = Where(lost, zero, weights)  y = MatMul(kept, v)"


def model_of(inputs, nodes, outputs="float[?, ?, ?, ?] y", **constants):
    return parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", 23, 10, **CONSTANTS, **constants)


def fused(model, **options):
    return rewritten(fuse_standard_ops, model, **options)


@pytest.mark.parametrize("nodes", [PLAIN, GUARDED])
@pytest.mark.parametrize("shape", [(2, 1, 3, 5), (2, 1, 1, 5), (4, 3, 5), (5,)])
def test_masked_rows_and_nan_come_out_as_before(nodes, shape):
    model = model_of(f"{APART}, float{list(shape)} mask", nodes)
    result = fused(model)
    assert "Attention" in ops(result)
    for number in (LEAST, -np.inf, -1e4):
        assert_same_outputs(model, result, mask=np.full(shape, number, np.float32))
    for name, length in (("q", 3), ("k", 5), ("v", 5)):
        spoilt = random(2, 4, length, 8)
        spoilt[0, 1, 2, 3] = np.nan
        assert_same_outputs(model, result, **{name: spoilt})


@pytest.mark.parametrize(("number", "nodes"), [("least", PLAIN), ("never", PLAIN), ("never", GUARDED)])
def test_mask_of_two_numbers(number, nodes):
    model = model_of(f"{APART}, bool[3, 5] seen", f"mask = Where(seen, zero, {number})  {nodes}")
    result = fused(model)
    assert "Attention" in ops(result)
    assert_same_outputs(model, result, seen=np.tri(3, 5, -1, bool))


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("float[3, 5] mask", PLAIN),
        ("bool[3, 5] seen", f"mask = Where(seen, zero, least)  {PLAIN}"),
        ("float[3, 5] mask", GUARDED.replace("Add(scaled, mask)", "Identity(scaled)")),
    ],
)
def test_gate_declines_an_attention_that_forgets_masked_rows_or_nan(inputs, nodes):
    @rule({"MatMul"})
    def hasty(op, node):
        masks = ["mask"] if "Add" in nodes else []
        return op.Attention("q", "k", "v", *masks, scale=0.5) if node.output.name == "y" else None

    context = context_of(model_of(f"{APART}, {inputs}", nodes))
    manager.run(replace(fuse_standard_ops, rules=[hasty]), context)
    assert [entry.pass_name for entry in context.findings.tally.summary().undone] == ["hasty"]


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (PLAIN.replace("Softmax", "Softmax<axis = 2>"), {}),
        (PLAIN.replace("half", "minus"), {}),
        (PLAIN.replace("half", "by_place"), {}),
        (GUARDED.replace("zero", "half"), {}),
        (PLAIN, {"target": "ncnn"}),
    ],
)
def test_near_miss_of_an_attention_stays(nodes, options):
    assert "Attention" not in ops(fused(model_of(f"{APART}, float[3, 5] mask", nodes), **options))


def test_one_key_is_still_broadcast_by_the_mask():
    model = model_of(APART.replace("5, 8] k", "keys, 8] k") + ", float[3, 5] mask", PLAIN)
    result = rewritten(fuse_standard_ops, model, {"k": random(2, 4, 5, 8)})
    assert "Attention" in ops(result)
    assert_same_outputs(model, result, k=random(2, 4, 1, 8))


def test_three_axes_are_one_head():
    inputs = "float[2, 3, 8] q, float[2, 5, 8] k, float[2, 5, 8] v, float[2, 3, 5] mask"
    assert "Attention" in ops(fused(model_of(inputs, GUARDED.replace("0, 1, 3, 2", "0, 2, 1"), "float[2, 3, 8] y")))


def encoder(nodes=PLAIN, batch="batch", masks="masks", width=8):
    heads = "".join(
        f"{x}1 = MatMul(x, w{x})  {x}2 = Reshape({x}1, split)  {x} = Transpose<perm = [0, 2, 1, 3]>({x}2) "
        for x in "qkv"
    )
    return model_of(
        f"float[{batch}, 5, 8] x, float[{masks}, 1, 1, 5] mask",
        f"{heads} {nodes}  rows = Transpose<perm = [0, 2, 1, 3]>(y)  joined = Reshape(rows, join)  z = Relu(joined)",
        "float[?, ?, ?] z",
        split=[0, 0, 2, 4],
        join=[0, 40 // width, width],
        **{f"w{x}": random(8, 8, seed=ord(x)) for x in "qkv"},
    )


@pytest.mark.parametrize("nodes", [PLAIN, GUARDED])
def test_attention_splits_and_joins_the_heads_itself(nodes):
    assert {"Reshape", "Transpose"}.isdisjoint(ops(fused(encoder(nodes, 2, 2))))
    assert {"Attention", "Transpose"} <= set(ops(fused(encoder(nodes, 2, 2, width=4))))


def test_empty_batch_is_given_up_only_for_a_target_opset_and_with_a_warning():
    model = encoder()
    assert "Attention" not in ops(guard(model).model)

    result = guard(model, target_opset_version=23)
    assert "Attention" in ops(result.model)
    assert [warning.split()[0] for warning in result.report.warnings] == ["batch", "masks"]
    assert saved_dims(result.model, "z")[1:] == [5, 8]
    assert_same_outputs(model, result.model, x=random(1, 5, 8), mask=random(3, 1, 1, 5))


def decoder(nodes, axis=2):
    cached = "".join(
        f"""all_{x} = Concat<axis = 2>(past_{x}, new_{x})  {x}1 = Unsqueeze(all_{x}, axis)
            {x}2 = Expand({x}1, times)  {x} = Reshape({x}2, merge) """
        for x in "kv"
    )
    return model_of(
        """float[2, 4, 3, 8] q, float[2, 2, 3, 8] new_k, float[2, 2, 3, 8] new_v,
            float[2, 2, past, 8] past_k, float[2, 2, past, 8] past_v, float[2, 1, 3, 1] mask""",
        cached + nodes,
        "float[?, ?, ?, ?] y, float[?, ?, ?, ?] all_k, float[?, ?, ?, ?] all_v",
        axis=[axis],
        times=[1, 2, 2, 1, 1],
        merge=[2, 4, -1, 8],
    )


@pytest.mark.parametrize("nodes", [PLAIN, GUARDED, "y = Attention(q, k, v)"])
def test_attention_takes_grouped_heads_and_a_cache_that_may_be_empty(nodes):
    model = decoder(nodes)
    result = guard(model).model
    attention = next(node for node in result.graph.node if node.op_type == "Attention")
    assert (attention.input[4:], attention.output[1:]) == (["past_k", "past_v"], ["all_k", "all_v"])
    assert saved_dims(result, "y") == [2, 4, 3, 8]
    assert_same_outputs(model, result, past_k=random(2, 2, 0, 8), past_v=random(2, 2, 0, 8))


def test_warning_names_the_new_tokens_and_not_the_cache():
    nodes = f"k = Concat<axis = 2>(past, q)  v = Neg(k)  {SCORES}  weights = Softmax(scaled)  y = MatMul(weights, v)"
    result = guard(model_of("float[1, 2, new, 8] q, float[1, 2, kept, 8] past", nodes), target_opset_version=23)
    assert [warning.split()[0] for warning in result.report.warnings] == ["new"]


def test_heads_that_are_repeated_in_another_order_stay_repeated():
    assert ops(fused(decoder("y = Attention(q, k, v)", axis=1))).count("Expand") == 2


def test_cache_stays_outside_a_causal_attention():
    assert ops(fused(decoder("y = Attention<is_causal = 1>(q, k, v)"))) == ["Concat", "Concat", "Attention"]


ANGLES = """both = Concat<axis = -1>(angles, angles)  c = Cos(both)  s = Sin(both)
    cos = Unsqueeze(c, heads)  sin = Unsqueeze(s, heads)"""
TABLES = (
    """c = Gather(table, places)  s = Gather(other, places)  cos = Unsqueeze(c, heads)  sin = Unsqueeze(s, heads)"""
)
SLICES = "low = Slice(x, start, middle, last)  high = Slice(x, middle, end, last)"
TURN = "down = Neg(high)  turned = Concat<axis = -1>(down, low)  a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)"


@pytest.mark.parametrize(
    ("nodes", "is_fused"),
    [
        (f"{ANGLES} {SLICES} {TURN}", True),
        (f"{TABLES} {SLICES} {TURN}", True),
        (f"cos = Identity(table)  sin = Identity(other)  {SLICES} {TURN}", True),
        (f"{ANGLES} low, high = Split<axis = -1, num_outputs = 2>(x) {TURN}", True),
        (f"{ANGLES} high, low = Split<axis = -1, num_outputs = 2>(x) {TURN}", False),
        (f"twice = Add(angles, angles) {ANGLES.replace('angles)', 'twice)')} {SLICES} {TURN}", False),
        (f"{TABLES.replace('other', 'uneven')} {SLICES} {TURN}", False),
        (f"{ANGLES} {SLICES.replace('middle, end', 'start, middle')} {TURN}", False),
    ],
)
def test_rotary_embedding_needs_the_same_angles_for_both_halves(nodes, is_fused):
    model = model_of(
        "float[batch, 2, 5, 8] x, float[1, 5, 4] angles, int64[1, 5] places",
        nodes,
        table=np.tile(random(5, 4), 2),
        other=np.tile(random(5, 4, seed=1), 2),
        uneven=random(5, 8),
        heads=[1],
        start=[0],
        middle=[4],
        end=[2**63 - 1],
        last=[-1],
    )
    assert ("RotaryEmbedding" in ops(fused(model))) == is_fused
