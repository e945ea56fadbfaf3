"""--max-rank: axes are merged until no value has more, and the model computes the same at every size."""

import itertools
import math
import os
import random as chance

import numpy as np
import onnx
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.passes.lowerings.ranks.axes import reordered, transposes
from tests.helpers import all_ops, assert_right_at_every_size, dims, graphs, guard, ops, saved_dims
from tests.versions import skip_without


def ints(*numbers):
    return np.array(numbers, np.int64)


def highest_rank(model):
    scopes = list(graphs(model.graph))
    shapes = {value.name: dims(value) for scope in scopes for value in (*scope.input, *scope.value_info, *scope.output)}
    made = [
        shapes[name] for scope in scopes for node in scope.node if node.op_type != "Constant" for name in node.output
    ]
    return max(map(len, [*made, *(tensor.dims for scope in scopes for tensor in scope.initializer)]))


def lowered(model, most, sizes=(0, 1, 3), **options):
    result = guard(model, max_rank=most, **options)
    assert highest_rank(result.model) <= most
    assert assert_right_at_every_size(model, result.model, sizes)
    return result.model


def windows():
    return parse(
        """windows (float[1, 8, 8, 6] x) => (float[4, 16, 6] y) {
            image = Relu(x)
            cut = Reshape(image, grid)
            turned = Transpose <perm = [0, 1, 3, 2, 4, 5]> (cut)
            tokens = Reshape(turned, rows)
            y = MatMul(tokens, w)
        }""",
        grid=ints(1, 2, 4, 2, 4, 6),
        rows=ints(4, 16, 6),
        w=random(6, 6),
    )


def test_window_partition_takes_one_transpose():
    assert ops(lowered(windows(), 4)) == ["Relu", "Reshape", "Transpose", "Reshape", "MatMul"]


@pytest.mark.parametrize("options", [{"max_rank": 5}, {"max_rank": 4, "target": "ncnn"}])
def test_a_batch_of_one_stays_in_front_where_there_is_room_or_a_tool_is_named(options):
    result = guard(windows(), **options).model
    turns = [node for node in result.graph.node if node.op_type == "Transpose"]
    assert turns
    assert all(saved_dims(result, node.input[0])[0] == 1 and node.attribute[0].ints[0] == 0 for node in turns)


def test_the_old_reshapes_go_though_dead_code_is_kept():
    lowered(windows(), 4, perform_optimization=False)


@pytest.mark.parametrize("most", [3, 4])
def test_every_permutation_of_five_axes_is_reached(most):
    for perm in itertools.permutations(range(5)):
        axes = list(range(5))
        for groups, order in transposes(perm, most):
            assert len(groups) <= most
            axes = reordered(axes, groups, order)
        assert axes == list(perm)


# Each reads `a`, of shape [N, 2, 3, 4, 5], and makes `b`.
BETWEEN_RESHAPES = {
    "reversed": "b = Transpose(a)",
    "mask": "m = Add(a, mask)  b = Softmax <axis = -1> (m)",
    "alternating": "b = Mul(a, comb)",
    "select": "c = Greater(a, mask)  b = Where(c, a, comb)",
    "clip": "b = Clip(a, half)",
    "packed": "q = Gather <axis = 1> (a, first)  k = Gather <axis = 1> (a, second)  b = Mul(q, k)",
    "table": "b = Gather <axis = 2> (a, table)",
    "split": "p, q = Split <axis = 3, num_outputs = 2> (a)  b = Concat <axis = 1> (q, p)",
    "slices": "b = Slice(a, starts, ends, three_axes, steps)",
    "slice_of_the_batch": "b = Slice(a, one, far)",
    "pad": "b = Pad(a, pads, half)",
    "pad_on_axes": 'b = Pad <mode = "edge"> (a, two_pads, "", two)',
    "tile": "b = Tile(a, repeats)",
    "heads": "u = Unsqueeze(a, odd)  b = Expand(u, spread)",
    "sum": "b = ReduceSum <keepdims = 0> (a, odd)",
    "squares": "b = ReduceSumSquare(a, odd)",
    "logarithm": "e = Exp(a)  b = ReduceLogSum(e, odd)",
    "centred": "m = ReduceMean <keepdims = 0> (a, two)  u = Unsqueeze(m, two)  b = Sub(a, u)",
    "labels": "i = ArgMax <axis = 2> (a)  b = GatherElements <axis = 2> (a, i)",
    "best": "b, i = TopK <axis = 3> (a, two)",
    "running": "b = CumSum(a, second)",
    "scores": "k = Transpose <perm = [0, 1, 2, 4, 3]> (a)  b = MatMul(a, k)",
    "shared_heads": "b = MatMul(a, heads)",
    "vector": "b = MatMul(a, row)",
    "norm": "b = LayerNormalization(a, row)",
    "instances": "b = InstanceNormalization(a, pair, pair)",
    "triangle": "b = Trilu(a)",
    "quantized": "q = QuantizeLinear <axis = 1> (a, scales)  b = DequantizeLinear <axis = 1> (q, scales)",
    "measured": "s = Shape(a)  z = ConstantOfShape(s)  b = Concat <axis = 2> (a, z)",
    "tuples": "t = Transpose <perm = [1, 2, 3, 4, 0]> (a)  b = GatherND(t, tuples)",
    "assigned": "t = Transpose <perm = [1, 2, 3, 4, 0]> (a)  g = GatherND(t, tuples)  n = Neg(g)"
    "  b = ScatterND(t, tuples, n)",
}
CONSTANTS = {
    "mask": random(1, 2, 1, 4, 5),
    "comb": random(1, 2, 1, 4, 1),
    "heads": random(2, 1, 5, 3),
    "row": random(5),
    "pair": random(2),
    "scales": np.array([0.1, 0.03], np.float32),
    "half": np.float32(0.5),
    "first": np.int64(0),
    "second": np.int64(1),
    "table": ints(2, 0, -1, 1).reshape(2, 2),
    "tuples": ints(1, 2, -1, 0, 0, -3, 2, 4).reshape(1, 2, 1, 1, 4),
    "one": ints(1),
    "two": ints(2),
    "far": ints(2**63 - 1),
    "odd": ints(1, 3),
    "starts": ints(1, -1, 0),
    "ends": ints(3, -9, 2),
    "three_axes": ints(2, -1, 3),
    "steps": ints(1, -2, 1),
    "pads": ints(0, 1, 0, 2, 1, 0, 0, 1, 0, 1),
    "two_pads": ints(1, 2),
    "repeats": ints(1, 2, 1, 3, 2),
    "spread": ints(1, 2, 1, 3, 1, 1, 1),
    "five": ints(-1, 2, 3, 4, 5),
    "flat": ints(-1),
}


def between_reshapes(nodes, batch, opset=18):
    text = f"g (float[{batch}, 120] x) => (float[?] y) {{ a = Reshape(x, five)  {nodes}  y = Reshape(b, flat) }}"
    return parse(text, opset, **{name: array for name, array in CONSTANTS.items() if name in text})


@pytest.mark.parametrize("name", BETWEEN_RESHAPES)
def test_each_kind_of_node_is_lowered_to_three_axes(name):
    if name == "best":
        skip_without(onnxruntime="1.32", to="survive a TopK of nothing")
    lowered(between_reshapes(BETWEEN_RESHAPES[name], "N"), 3)


@pytest.mark.parametrize("name", ["mask", "packed", "heads", "shared_heads"])
def test_the_forms_of_attention_are_lowered_at_fixed_sizes(name):
    lowered(between_reshapes(BETWEEN_RESHAPES[name], 1), 4)


def test_a_rank_and_a_type_are_met_together():
    model = between_reshapes(BETWEEN_RESHAPES["labels"], "N")
    assert all_ops(lowered(model, 4, without=["int64"]))["Cast"] == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "b = Softmax <axis = 2> (a)",
        "b = Slice <starts = [1, 1], ends = [3, 3], axes = [2, 4]> (a)",
        "b = Pad <pads = [0, 1, 0, 2, 1, 0, 0, 1, 0, 1]> (a)",
        "b = ReduceSum <axes = [1, 3]> (a)",
    ],
)
def test_settings_of_an_old_opset(nodes):
    lowered(between_reshapes(nodes, "N", opset=9), 3)


def pixel_shuffle(opset):
    return parse(
        """shuffle (float[N, 8, H, W] x) => (float[N, 2, ?, ?] y) {
            sizes = Shape(x)
            n = Gather(sizes, first)
            area = Gather(sizes, last)
            six = Concat <axis = 0> (n, factors, area)
            cut = Reshape(x, six)
            turned = Transpose <perm = [0, 1, 4, 2, 5, 3]> (cut)
            larger = Mul(area, two)
            four = Concat <axis = 0> (n, two, larger)
            y = Reshape(turned, four)
        }""",
        opset,
        first=ints(0),
        last=ints(2, 3),
        factors=ints(2, 2, 2),
        two=ints(2),
    )


@pytest.mark.parametrize("opset", [13, 17])
def test_several_free_sizes_are_computed_at_run_time(opset):
    lowered(pixel_shuffle(opset), 4, sizes=(1, 2, 3))


def test_an_image_too_large_to_run_is_tested_on_a_small_one():
    model = parse(
        """g (float[1, 1024, 1024, 180] x) => (float[16384, 64, 180] y) {
            cut = Reshape(x, grid)
            turned = Transpose <perm = [0, 1, 3, 2, 4, 5]> (cut)
            y = Reshape(turned, rows)
        }""",
        grid=ints(1, 128, 8, 128, 8, 180),
        rows=ints(16384, 64, 180),
    )
    assert highest_rank(simplify_safe(model, max_rank=4).model) == 4


def test_a_body_is_lowered():
    model = parse(
        """g (float[N, 120] x, bool c) => (float[?] y) {
            y = If(c) <
                then_branch = t () => (float[?] p) { a = Reshape(x, five)  b = Transpose(a)  p = Reshape(b, flat) },
                else_branch = e () => (float[?] q) { q = Reshape(x, flat) }>
        }""",
        five=CONSTANTS["five"],
        flat=CONSTANTS["flat"],
    )
    assert all_ops(lowered(model, 4))["If"]


@pytest.mark.parametrize(
    "model",
    [
        parse("g (float[1, 2, 3, 4, 5] x) => (float[1, 2, 3, 4, 5] y) { y = Relu(x) }"),
        between_reshapes("r = Relu(a)  b = MaxPool <kernel_shape = [2, 2, 2]> (r)", 1),
    ],
)
def test_an_input_or_a_volume_of_a_high_rank_is_refused(model):
    with pytest.raises(GuardError, match="Relu of rank 5"):
        simplify_safe(model, max_rank=4)


def random_graph(seed):
    """Reshapes, Transposes and broadcasts on a tensor whose first factor may be free."""
    dice, constants, lines = chance.Random(seed), {"flat": ints(-1)}, []
    factors = [dice.choice((1, 2, 2, 3)) for _ in range(6)]
    batch, sizes = dice.choice((1, 2, "N")), [-1, math.prod(factors)]
    for step in range(dice.randint(3, 7)):
        x, y, c = f"v{step}", f"v{step + 1}", f"c{step}"
        kind = dice.choice(("Reshape", "Transpose", "Transpose", "Add", "Mul", "Tanh")) if step else "Reshape"
        if kind == "Reshape":
            sizes = dice.sample([-1, *factors], 7)
            for _ in range(dice.randint(0, 3)):
                at = dice.randrange(len(sizes) - 1)
                sizes[at : at + 2] = [max(sizes[at] * sizes[at + 1], -1)]
            constants[c] = ints(*sizes)
            lines.append(f"{y} = Reshape({x}, {c})")
        elif kind == "Transpose":
            perm = dice.sample(range(len(sizes)), len(sizes))
            sizes = [sizes[axis] for axis in perm]
            lines.append(f"{y} = Transpose <perm = {perm}> ({x})")
        elif kind == "Tanh":
            lines.append(f"{y} = Tanh({x})")
        else:
            constants[c] = random(*[dice.choice((1, abs(size))) for size in sizes[dice.randint(0, 2) :]], seed=seed)
            lines.append(f"{y} = {kind}({x}, {c})")
    head = f"g (float[{batch}, {math.prod(factors)}] v0) => (float[?] y)"
    model = parse(f"{head} {{ {'  '.join(lines)}  y = Reshape({y}, flat) }}", **constants)
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "120")) // 10))
def test_random_graphs_come_out_right_and_low(seed):
    lowered(random_graph(seed), 3 + seed % 3)
