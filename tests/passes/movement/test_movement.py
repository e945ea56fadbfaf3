"""The rules for nodes that only move data."""

import math
from random import Random

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard.passes.movement import simplify_movement
from tests.helpers import assert_right_at_every_size, guard, ops, saved_dims, stored
from tests.passes.rule_cases import rewritten

LISTS = {"zero": [0], "one": [1], "two": [2], "three": [3], "four": [4], "six": [6], "last": [-1], "plane": [1, 2]}
FIRST, LAST = "Transpose <perm = [0, 3, 1, 2]>", "Transpose <perm = [0, 2, 3, 1]>"
IMAGE = "float[n, 4, 5, 6] x"


def model_of(inputs, nodes, opset=18, **constants):
    """`y` is the output, and so is `z` if there is one."""
    outputs = "float[] y" + ", float[] z" * (" z = " in nodes)
    arrays = {name: np.array(c, np.int64) if isinstance(c, list) else c for name, c in (LISTS | constants).items()}
    return parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset, **arrays)


def case(inputs, nodes, expected=None, **more):
    """With no expected ops, it is a near miss."""
    return model_of(inputs, nodes, **more), expected


CASES = {
    "a transpose between a merge and a split": case(
        "float[n, 4, 5, 6] x",
        "a = Reshape(x, s)  b = Transpose <perm = [0, 2, 1]> (a)  y = Reshape(b, t)",
        "Transpose",
        s=[-1, 5, 6],
        t=[-1, 4, 6, 5],
    ),
    "a merge between transposes": case(
        IMAGE, f"a = {LAST} (x)  b = Reshape(a, s)  y = Transpose <perm = [0, 2, 1]> (b)", "Reshape", s=[0, 30, 4]
    ),
    "a split between transposes": case(
        "float[n, t, 6] x",
        "a = Transpose <perm = [1, 0, 2]> (x)  b = Reshape(a, s)  y = Transpose <perm = [1, 2, 0, 3]> (b)",
        "Reshape Transpose",
        s=[0, 0, 2, 3],
    ),
    "unit axes around free ones": case(
        "float[n, 1, t] x", "a = Squeeze(x, one)  b = Unsqueeze(a, plane)  y = Squeeze(b, two)", "Identity"
    ),
    "two free axes that shift": case(
        "float[n, t] x", "a = Unsqueeze(x, one)  y = Transpose <perm = [1, 0, 2]> (a)", "Unsqueeze", opset=13
    ),
    "axes as attributes": case(
        "float[n, t] x",
        "a = Unsqueeze <axes = [1]> (x)  y = Transpose <perm = [1, 0, 2]> (a)",
        "Unsqueeze",
        opset=11,
    ),
    "a channel shuffle": case(
        "float[n, 6, 5] x",
        "a = Reshape(x, s)  b = Transpose <perm = [0, 2, 1, 3]> (a)  y = Reshape(b, t)",
        s=[0, 2, 3, 5],
        t=[0, 6, 5],
    ),
    "a reshape across transposed axes": case(
        "float[2, 3] x", "a = Transpose(x)  b = Reshape(a, s)  y = Transpose(b)", s=[2, 3]
    ),
    "a chain whose middle is needed": case(IMAGE, f"z = Reshape(x, s)  y = {LAST} (z)", s=[0, 20, 2, 3]),
    "a transpose of unit axes": case("float[n, 1, 6] x", "y = Transpose <perm = [0, 2, 1]> (x)", "Reshape"),
    "a transpose of a free axis, which may be 1": case("float[n, t, 6] x", "y = Transpose <perm = [0, 2, 1]> (x)"),
    "a transpose of unit axes that a product takes": case(
        "float[n, 1, 6] x", "a = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(a, x)"
    ),
    "arithmetic between transposes": case(
        IMAGE,
        f"a = {LAST} (x)  b = Mul(a, c)  d = PRelu(b, c)  e = Sigmoid(d)  f = Mul(d, e)  y = {FIRST} (f)",
        "Mul PRelu Sigmoid Mul",
        c=random(4),
    ),
    "padding, slicing and joining between transposes": case(
        IMAGE,
        f"""a = {LAST} (x)  b = Pad(a, pads)  c = Slice(b, one, four, two)  d, e = Split <axis = 3> (c, parts)
            f = Concat <axis = -1> (e, d)  y = {FIRST} (f)""",
        "Pad Slice Split Concat",
        pads=[0, 1, 2, 0, 0, 3, 4, 0],
        parts=[1, 3],
    ),
    "the same with attributes": case(
        IMAGE,
        f"""a = {LAST} (x)  b = Pad <pads = [0, 1, 2, 0, 0, 3, 4, 0]> (a)
            c = Slice <starts = [0, 1], ends = [9, 4]> (b)  d = ReduceMax <axes = [2]> (c)  y = {FIRST} (d)""",
        "Pad Slice ReduceMax",
        opset=9,
    ),
    "a mean over the plane": case(IMAGE, f"a = {LAST} (x)  y = ReduceMean <keepdims = 0> (a, plane)", "ReduceMean"),
    "a mean that leaves axes swapped": case(IMAGE, f"a = {LAST} (x)  y = ReduceMean <keepdims = 0> (a, one)"),
    "two transposed operands": case(
        f"{IMAGE}, float[n, 4, 5, 6] u",
        f"a = {LAST} (x)  b = {LAST} (u)  c = Relu(a)  d = Tanh(b)  y = Add(c, d)",
        "Relu Tanh Add Transpose",
    ),
    "a transpose with nothing to cancel": case(IMAGE, f"a = {LAST} (x)  y = Relu(a)"),
    "a transpose that would move more": case(
        "float[4, 2] x, float[4, 2] u",
        "a = Transpose(x)  b = Transpose(u)  c = Add(a, b)  y = Pad(c, pads)  z = Neg(a)",
        pads=[9, 9, 9, 9],
    ),
    "an operand of lower rank": case(f"{IMAGE}, float[4] u", f"a = {LAST} (x)  b = Add(a, u)  y = {FIRST} (b)"),
    "a softmax between transposes": case(IMAGE, f"a = {LAST} (x)  b = Softmax(a)  y = {FIRST} (b)"),
    "a layer norm between transposes": case(
        IMAGE, f"a = {LAST} (x)  m = ReduceMean(a, last)  b = Sub(a, m)  y = {FIRST} (b)"
    ),
    "quantized arithmetic between transposes": case(
        IMAGE,
        f"""q = QuantizeLinear(x, step)  d = DequantizeLinear(q, step)  a = {LAST} (d)  b = Relu(a)  c = {FIRST} (b)
            r = QuantizeLinear(c, step)  y = DequantizeLinear(r, step)""",
        step=np.float32(0.1),
    ),
    "an expand that broadcasting does": case(
        "float[n, 6] x, float[1, 6] u", "s = Shape(x)  a = Expand(u, s)  y = Sub(a, x)", "Sub"
    ),
    "an expand that gives the result its size": case(
        "float[6] x, float[6] u", "a = Expand(u, s)  y = Sub(a, x)", s=[3, 6]
    ),
    "a cast of a fill": case(
        "float[n] x",
        "s = Shape(x)  a = ConstantOfShape <value = int64[1] {3}> (s)  y = Cast <to = 1> (a)",
        "Shape ConstantOfShape",
    ),
    "a cast that rounds a fill": case(
        "float[n] x", "s = Shape(x)  a = ConstantOfShape <value = int64[1] {16777217}> (s)  y = Cast <to = 1> (a)"
    ),
    "a product of flattened rows": case(
        IMAGE,
        "a = Reshape(x, s)  b = MatMul(a, w)  y = Reshape(b, t)",
        "MatMul",
        s=[-1, 6],
        t=[-1, 4, 5, 2],
        w=random(6, 2),
    ),
    "a product whose rows are regrouped": case(
        IMAGE, "a = Reshape(x, s)  b = MatMul(a, w)  y = Reshape(b, t)", s=[-1, 6], t=[-1, 5, 4, 2], w=random(6, 2)
    ),
    "a resize to the same size": case(IMAGE, 'y = Resize <mode = "linear"> (x, "", s)', "Identity", s=np.ones(4, "f")),
    "a resize that only keeps the size": case(
        IMAGE, 'y = Resize <mode = "linear"> (x, "", s)', s=np.float32([1, 1, 1.1, 1.1])
    ),
    "slices that cover an axis": case(IMAGE, "y = Slice(x, two, six, last)  z = Slice(x, zero, two, three)", "Split"),
    "slices with a gap": case(IMAGE, "y = Slice(x, three, six, last)  z = Slice(x, zero, two, last)"),
    "slices of a rotary embedding": case(
        IMAGE,
        "a = Slice(x, zero, three, last)  b = Slice(x, three, six, last)  c = Neg(b)  y = Concat <axis = -1> (c, a)",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    model, expected = CASES[name]

    result = rewritten(simplify_movement, model)

    assert ops(result) == (expected.split() if expected else ops(model))
    assert assert_right_at_every_size(model, result, choices=(0, 1, 2))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a merge between transposes", {"never_fold": ["Transpose"]}),
        ("a merge between transposes", {"skipped_optimizers": ["fuse_consecutive_transposes"]}),
        ("arithmetic between transposes", {"never_fold": ["Sigmoid"]}),
        ("arithmetic between transposes", {"perform_optimization": False}),
        ("an expand that broadcasting does", {"target": "onnx2tf"}),
    ],
)
def test_options_that_keep_the_nodes(name, options):
    model, _ = CASES[name]

    assert ops(rewritten(simplify_movement, model, **options)) == ops(model)


def test_a_shared_constant_is_not_transposed_past_the_limit():
    table = random(5, 6, 4)
    model = model_of(IMAGE, f"a = {LAST} (x)  b = Add(a, c)  y = {FIRST} (b)  z = Expand(c, one)", c=table)

    assert "Transpose" not in ops(rewritten(simplify_movement, model, tensor_size_threshold=table.nbytes))
    assert "Transpose" in ops(rewritten(simplify_movement, model, tensor_size_threshold=table.nbytes - 1))


def random_moves(generator, name, shape):
    """The text of a chain from `x` to the name, and its constants."""
    nodes, constants, value = [], {}, "x"
    for step in range(generator.randint(2, 6)):
        source, value = value, f"{name}_{step}"
        if generator.random() < 0.5:
            perm = generator.sample(range(len(shape)), len(shape))
            nodes.append(f"{value} = Transpose <perm = {perm}> ({source})")
            shape = [shape[axis] for axis in perm]
            continue
        axis = generator.randrange(len(shape))
        whole = math.prod(shape[axis : (end := axis + generator.randint(1, 2))])
        part = generator.choice([size for size in range(1, whole + 1) if whole % size == 0])
        shape = [*shape[:axis], *generator.choice([[whole], [part, whole // part]]), *shape[end:]]
        nodes.append(f"{value} = Reshape({source}, {value}_shape)")
        constants[f"{value}_shape"] = np.array(shape, np.int64)
    return f"{'  '.join(nodes)}  {name} = Neg({value})", constants


def test_random_chains_stay_right_and_reach_a_fixpoint():
    generator, names = Random(0), [f"y{place}" for place in range(40)]
    chains = [random_moves(generator, name, [2, 1, 6, 4]) for name in names]
    outputs, nodes = ", ".join(f"float[] {name}" for name in names), "\n".join(text for text, _ in chains)
    constants = {name: array for _, some in chains for name, array in some.items()}
    model = parse(f"g (float[2, 1, 6, 4] x) => ({outputs}) {{ {nodes} }}", **constants)

    result = rewritten(simplify_movement, model)

    assert len(ops(result)) < 0.7 * len(ops(model))
    assert ops(rewritten(simplify_movement, result)) == ops(result)


def test_channels_last_between_convolutions():
    model = parse(
        f"""g (float[n, h, w, 4] x) => (float[n, ?, ?, 6] y) {{
            a = {FIRST} (x)  b = Conv(a, first)  c = {LAST} (b)  d = Mul(c, scale)  e = Add(d, shift)
            f = Relu(e)  i = {FIRST} (f)  j = Conv(i, second)  y = {LAST} (j)
        }}""",
        first=random(6, 4, 1, 1),
        second=random(6, 6, 1, 1),
        scale=random(6),
        shift=random(6, seed=1),
    )

    result = guard(model).model

    assert ops(result) == ["Transpose", "Conv", "Relu", "Conv", "Transpose"]
    assert saved_dims(result, result.graph.node[2].output[0]) == ["n", 6, "h", "w"]
    assert len(stored(result)) == 3
