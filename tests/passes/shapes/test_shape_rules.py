"""The rewrites that rest on symbolic shapes."""

import os

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.passes.shapes import simplify_shapes
from tests.helpers import all_ops, apply, assert_right_at_every_size, guard, ops, saved_dims, stored

CONSTANTS = {
    "zero": 0,
    "one": 1,
    "front": [0],
    "second": [1],
    "free": [-1],
    "end": [2**63 - 1],
    "two": [2],
    "heads": [2, 4],
}


def free(nodes, opset=17, inputs="", **more):
    return parse(f"g (float[b, t, 8] x {inputs}) => (float[] y) {{ {nodes} }}", opset, **CONSTANTS, **more)


def simplified(model, **options):
    result = simplify_safe(model, **options)
    assert not result.report.skipped_steps
    assert assert_right_at_every_size(model, result.model)
    return result.model


HEADS = """shape = Shape(x)  batch = Gather(shape, zero)  time = Gather(shape, one)
    batches = Unsqueeze(batch, front)  times = Unsqueeze(time, front)
        target = Concat <axis = 0> (batches, times, heads)
    split = Reshape(x, target)  y = Transpose <perm = [0, 2, 1, 3]> (split)"""
# For each rule, a graph, and its ops after that rule alone.
RULES = {
    "constant_reshape_target": (HEADS, "Reshape Transpose"),
    "constant_expand_target": (
        """n = Shape <end = 1> (x)  s = Concat <axis = 0> (n, two, second, second)  u = Unsqueeze(x, second)
            y = Expand(u, s)""",
        "Unsqueeze Expand",
    ),
    "merge_reshapes": (
        "u = Unsqueeze(x, two)  s = Shape <end = 2> (x)  c = Concat <axis = 0> (s, heads)  y = Reshape(u, c)",
        "Reshape",
    ),
    "fold_known_sizes": (
        "s = Shape(x)  d = Add(s, s)  w = Gather(d, two)  f = Cast <to = 1> (w)  y = Mul(x, f)",
        "Cast Mul",
    ),
    "reuse_sizes": (
        "a = Shape(x)  n = Neg(x)  b = Shape(n)  p = ConstantOfShape(a)  q = ConstantOfShape(b)  y = Add(p, q)",
        "Shape ConstantOfShape ConstantOfShape Add",
    ),
    "gather_sizes": (
        "s = Shape(x)  n = Gather(s, one)  v = Unsqueeze(n, front)  y = ConstantOfShape(v)",
        "Shape Gather ConstantOfShape",
    ),
    "concat_sizes": (
        """n = Shape <end = 1> (x)  c = Concat <axis = 0> (n, free)  e = Equal(c, free)  w = Where(e, second, c)
        y = ConstantOfShape(w)""",
        "Shape Concat ConstantOfShape",
    ),
    "drop_idle_reshape": ("s = Shape(x)  r = Reshape(x, s)  y = Neg(r)", "Neg"),
    "drop_idle_expand": ("s = Shape(x)  r = Expand(x, s)  y = Neg(r)", "Neg"),
    "drop_idle_tile": ("s = Concat <axis = 0> (second, second, second)  r = Tile(x, ones)  y = Neg(r)", "Neg"),
    "drop_idle_slice": ("n = Shape <end = 1> (x)  r = Slice(x, front, n)  y = Neg(r)", "Neg"),
    "drop_idle_cast": ("r = Cast <to = 1> (x)  y = Neg(r)", "Neg"),
    "drop_idle_concat": ("r = Concat <axis = 0> (x)  y = Neg(r)", "Neg"),
    "drop_idle_flatten": ("f = Flatten(x)  r = Flatten(f)  y = Neg(r)", "Flatten Neg"),
    "drop_idle_dropout": ("r = Dropout(x, ratio)  y = Neg(r)", "Neg"),
    "drop_empty_operands": (
        "none = Slice(x, front, front, second)  r = Concat <axis = 1> (x, none)  y = Neg(r)",
        "Neg",
    ),
    "split_without_sequence": (
        """q = SplitToSequence <axis = -1, keepdims = 0> (x)  a = SequenceAt(q, zero)  c = SequenceAt(q, one)
            y = Sub(a, c)""",
        "Split Squeeze Squeeze Sub",
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_rule_alone_and_skipped(name):
    nodes, expected = RULES[name]
    model = free(nodes, ones=[1, 1, 1], ratio=np.float32(0.5))
    others = [rule.name for rule in simplify_shapes.rules if rule.name != name]

    result = apply(simplify_shapes, model, skipped_optimizers=others)

    assert ops(result) == expected.split()
    assert assert_right_at_every_size(model, result)
    assert ops(apply(simplify_shapes, model, skipped_optimizers=[*others, name])) != expected.split()
    assert ops(apply(simplify_shapes, model, perform_optimization=False)) == ops(model)


def test_heads_are_split_with_no_shape_code():
    result = simplified(free(HEADS))

    assert (ops(result), saved_dims(result, "split")) == (["Reshape", "Transpose"], ["b", "t", 2, 4])
    assert [array.tolist() for array in stored(result).values()] == [[0, 0, 2, 4]]


def test_minus_one_is_not_put_beside_an_axis_that_may_be_empty():
    nodes = """n = Shape <end = 1> (x)  m = Shape <start = 1, end = 2> (x)  k = Mul(m, eight)
        s = Concat <axis = 0> (n, k)  y = Reshape(x, s)"""

    assert "Shape" in ops(simplified(free(nodes, eight=[8])))


def test_slice_that_reverses_stays():
    assert ops(simplified(free("y = Slice(x, free, start, second, free)", start=[-(2**63)]))) == ["Slice"]


def test_roll_by_zero_goes():
    nodes = """whole = Slice(x, front, end, second)  none = Slice(x, front, front, second)
        rolled = Concat <axis = 1> (whole, none)  y = Relu(rolled)"""

    assert ops(simplified(free(nodes))) == ["Relu"]


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_sequence_becomes_a_split_at_each_opset(opset):
    assert not [op for op in ops(simplified(free(RULES["split_without_sequence"][0], opset))) if "Sequence" in op]


def test_if_on_a_rank_is_inlined():
    nodes = """s = Shape(x)  rank = Size(s)  is_flat = Equal(rank, one)  last = Gather(s, two)
        odd = Equal(last, second)
        either = Or(is_flat, odd)
        y = If(either) <then_branch = a () => (float[] p) { p = Sin(x) }, else_branch = c () => (float[] q) {
            q = Cos(x) }>"""

    assert ops(simplified(free(nodes))) == ["Cos"]


@pytest.mark.parametrize(("include_subgraph", "shapes"), [(False, 1), (True, 0)])
def test_bodies_are_rewritten_on_request(include_subgraph, shapes):
    nodes = f"""y = If(flag) <then_branch = a () => (float[] p) {{ {HEADS.replace("y =", "p =")} }},
        else_branch = c () => (float[] q) {{ q = Unsqueeze(x, front) }}>"""

    result = simplified(free(nodes, inputs=", bool flag"), include_subgraph=include_subgraph)

    assert all_ops(result)["Shape"] == shapes


def test_node_that_the_user_keeps_is_not_rewritten():
    assert "Cast" in ops(
        simplified(free(RULES["drop_idle_cast"][0]), never_fold="Cast", skipped_optimizers="eliminate_nop_cast")
    )


def test_linear_layers_on_a_sequence_gain_no_node():
    model = free(
        "a = MatMul(x, w)  c = Add(a, bias)  s = Softmax(c)  d = MatMul(s, v)  e = Add(d, bias)  y = Add(e, x)",
        w=random(8, 8),
        v=random(8, 8, seed=1),
        bias=random(8),
    )

    assert ops(simplified(model)) == ops(model)


@pytest.mark.parametrize("operands", ["product, bias", "bias, product"])
@pytest.mark.parametrize("rows", [2, "n"])
def test_gemm_whichever_side_the_bias_is_on(operands, rows):
    text = f"g (float[{rows}, 8] x) => (float[{rows}, 4] y) {{ product = MatMul(x, w)  y = Add({operands}) }}"

    assert ops(guard(parse(text, w=random(8, 4), bias=random(4))).model) == ["Gemm"]


# Each makes the one-element size `{v}` from the sizes `{a}` and `{b}` and the tensor `{x}`.
SIZES = [
    "{v}s = Shape({x})  {v} = Gather({v}s, front)",
    "{v}s = Shape({x})  {v}g = Gather({v}s, one)  {v} = Unsqueeze({v}g, front)",
    "{v}s = Shape({x})  {v} = Slice({v}s, free, end)",
    "{v}s = Size({x})  {v} = Unsqueeze({v}s, front)",
    *(f"{{v}} = {op}({{a}}, {{b}})" for op in ("Add", "Sub", "Mul", "Min", "Max")),
    "{v}d = Sub({a}, {b})  {v} = Div({v}d, two)",
    "{v} = Mod({a}, two)",
    "{v}e = Equal({a}, {b})  {v} = Where({v}e, second, {a})",
    "{v}f = Cast <to = 1> ({a})  {v}h = Mul({v}f, half)  {v}c = Ceil({v}h)  {v} = Cast <to = 7> ({v}c)",
]
# Each makes the tensor `{v}`, of rank 3, from the tensors `{x}` and `{z}`.
TENSORS = [
    "{v}t = Concat <axis = 0> ({a}, {b}, free)  {v} = Reshape({x}, {v}t)",
    "{v}t = Concat <axis = 0> (front, {a}, free)  {v} = Reshape({x}, {v}t)",
    """{v}p = Shape <start = 1> ({x})  {v}q = Shape <end = 1> ({x})  {v}t = Concat <axis = 0> ({v}p, {v}q)
        {v} = Reshape({x}, {v}t)""",
    "{v}t = Shape({x})  {v}f = Flatten <axis = 2> ({x})  {v} = Reshape({v}f, {v}t)",
    "{v}t = Shape({x})  {v}f = Flatten({x})  {v} = Reshape <allowzero = 1> ({v}f, {v}t)",
    "{v}t = Concat <axis = 0> ({a}, second, second)  {v}m = ReduceSum({x}, front)  {v} = Expand({v}m, {v}t)",
    "{v}t = Shape({z})  {v} = Expand({x}, {v}t)",
    "{v} = Slice({x}, front, {a}, second)",
    "{v} = Slice({x}, {a}, end, front)",
    # Its operands fit each other: beside an empty one that does not, onnxruntime returns memory that it never wrote.
    "{v}c = Slice({x}, front, {a}, second)  {v} = Concat <axis = 1> ({v}c, {x})",
    "{v} = Add({x}, {z})",
    "{v} = Transpose <perm = [1, 0, 2]> ({x})",
    "{v}t = Concat <axis = 0> (second, {a}, second)  {v} = Tile({x}, {v}t)",
    "{v}f = Cast <to = 1> ({a})  {v} = Add({x}, {v}f)",
]


@st.composite
def shape_arithmetic(draw):
    sizes, tensors = ["second", "two", "rows", "columns"], ["x"]
    lines = ["rows = Shape <end = 1> (x)  columns = Shape <start = 1, end = 2> (x)"]
    for k in range(draw(st.integers(2, 9))):
        templates, made = (TENSORS, tensors) if draw(st.booleans()) else (SIZES, sizes)
        a, b, x, z = (draw(st.sampled_from(pool[::-1])) for pool in (sizes, sizes, tensors, tensors))
        lines.append(draw(st.sampled_from(templates)).format(v=f"v{k}", a=a, b=b, x=x, z=z))
        made.append(f"v{k}")
    lines.append(f"f = Cast <to = 1> ({sizes[-1]})  y = Add({tensors[-1]}, f)")
    return parse(
        f"g (float[b, t, 2] x) => (float[?, ?, ?] y) {{ {' '.join(lines)} }}", half=np.float32(0.5), **CONSTANTS
    )


def test_shape_arithmetic_is_right_at_every_size():
    runs, examples = [], int(os.environ.get("EXAMPLES", "60"))

    @settings(max_examples=examples)
    @given(shape_arithmetic())
    def check(model):
        if assert_right_at_every_size(model, model, choices=(0, 1, 3)):
            result = simplify_safe(model)
            onnx.checker.check_model(result.model, full_check=True)
            assert not result.report.skipped_steps
            runs.append(assert_right_at_every_size(model, result.model, choices=(0, 1, 2, 3)))

    check()

    assert len(runs) > examples // 3
