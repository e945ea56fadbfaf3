"""Rules working together."""

import itertools
import random

import numpy as np
import pytest
from onnx import AttributeProto, helper

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.dispatch import OPS, infer
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.tensors import Tensor
from tests.symbolic.helpers import EFFORT, false_facts, falsehoods, parse, sweep

LAST = 2**63 - 1


def shape_of(text, opset=17):
    tensors, _ = sweep(parse(text, opset))
    return str(list(tensors["y"].shape))


class RandomGraph:
    """Tensors of rank 2, cut, joined and reshaped by arithmetic on their own sizes."""

    def __init__(self, rng):
        self.rng, self.lines, self.tensors, self.sizes = rng, [], ["x", "z", "w"], []
        for _ in range(rng.randint(3, 7)):
            self.tensors.append(self.step())

    def node(self, op, *inputs):
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def number(self, *options):
        return self.node(f"Constant<value = int64[1] {{{self.rng.choice(options)}}}>")

    def size(self, depth=2):
        kind = self.rng.randrange(9) if depth else 0
        if kind < 4:
            return self.node("Gather", self.node("Shape", self.rng.choice(self.tensors)), self.number(0, 1))
        if kind == 4:
            return self.number(-1, 0, 1, 2, 3)
        if kind == 5:
            scale = self.node(f"Constant<value = float {{{self.rng.choice([0.5, 2, 3, 0.7])}}}>")
            scaled = self.node(self.rng.choice(["Mul", "Div"]), self.node("Cast<to = 1>", self.size(depth - 1)), scale)
            return self.node("Cast<to = 7>", self.node(self.rng.choice(["Floor", "Ceil", "Identity"]), scaled))
        if kind == 6:
            return self.node(self.rng.choice(["Div", "Mod"]), self.size(depth - 1), self.number(2, 3, -2))
        return self.node(self.rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), self.size(depth - 1), self.size(0))

    def pair(self, *others):
        return self.node(
            "Concat<axis = 0>", *self.rng.sample([self.size(), self.rng.choice([self.size(), *others])], 2)
        )

    def step(self):
        pick = self.rng.choice
        first, second = pick(self.tensors[-2:]), pick(self.tensors)
        steps = [
            lambda: self.node(f"Reshape<allowzero = {pick([0, 0, 1])}>", first, self.pair(*[self.number(-1)] * 3)),
            lambda: self.node("Slice", first, self.size(), pick([self.size(), self.number(LAST)]), self.number(0, 1)),
            lambda: self.node("Slice", first, self.size(), self.size(), self.number(0, 1), self.number(2, -1)),
            lambda: self.node(f"Concat<axis = {pick([0, 1])}>", first, second),
            lambda: self.node(pick(["Add", "Add", "MatMul"]), first, second),
            lambda: self.node("Expand", first, self.pair(self.number(1))),
            lambda: self.node("ConstantOfShape", self.pair()),
            lambda: self.node("Transpose", first),
        ]
        return pick(steps)()

    def model(self):
        model = parse(f"g (float[a, b] x, float[b, c] z, float[c, 2] w) => () {{ {'  '.join(self.lines)} }}")
        model.graph.output.extend(helper.make_empty_tensor_value_info(node.output[0]) for node in model.graph.node)
        return model


@pytest.mark.parametrize("seed", range(10))
def test_all_that_is_inferred_holds_at_every_size_that_runs(runtime, seed):
    rng, runs = random.Random(seed), 0
    points = [dict(zip("abc", point, strict=True)) for point in itertools.product((0, 1, 2, 6), repeat=3)]
    shapes = [{"x": (p["a"], p["b"]), "z": (p["b"], p["c"]), "w": (p["c"], 2)} for p in points]
    feeds = [{name: np.ones(shape, np.float32) for name, shape in each.items()} for each in shapes]
    for _ in range(8 * EFFORT):
        graph = RandomGraph(rng)
        model = graph.model()
        tensors, facts = sweep(model)
        for value in model.graph.input:  # Or onnxruntime would reuse buffers on the strength of its own inference.
            value.type.tensor_type.ClearField("shape")

        for point, outputs in zip(points, runtime.run(model, feeds), strict=True):
            sizes, runs = dict(point), runs + bool(outputs)
            for value, array in zip(model.graph.output, outputs or (), strict=False):
                assert not list(falsehoods(tensors[value.name], array, sizes, facts)), (value.name, point, graph.lines)
            assert not outputs or not false_facts(facts, sizes), (point, graph.lines)
    assert runs


def test_a_position_table_is_as_long_as_the_sequence_once_added_to_it():
    text = """g (float[sequence, 8] x, float[1024, 8] table) => () <int64[1] zero = {0}> {
        length = Shape<end = 1>(x)  y = Slice(table, zero, length)  %s }"""

    assert shape_of(text % "") == "[min(sequence, 1024), 8]"
    assert shape_of(text % "sum = Add(x, y)") == "[sequence, 8]"


def test_a_computed_zero_copies_unless_that_cannot_run():
    text = """g (float[batch, length, 8] x, float[rows, 8] flat) => () <int64[1] rest = {%d}> {
        front = Shape<end = 2>(x)  target = Concat<axis = 0>(front, rest)  y = Reshape(flat, target) }"""
    tensors, _ = sweep(parse(text % 8))

    assert ex.evaluate(tensors["y"].shape[1], {"batch": 0, "length": 0, "rows": 0}) == 8
    assert ex.evaluate(tensors["y"].shape[1], {"batch": 2, "length": 3, "rows": 6}) == 3


def test_a_minus_one_shows_that_the_other_sizes_are_positive():
    tensors, facts = sweep(parse("g (float[batch, n, 8] x) => () <int64[4] t = {0, 0, -1, 4}> { y = Reshape(x, t) }"))

    assert str(tensors["y"].shape) == "(batch, n, 2, 4)"
    assert facts.is_positive(ex.symbol("batch") * ex.symbol("n"))


def test_test_sizes_keep_computed_indices_in_range():
    text = """g (float[total] mask, float[past] cache, float[sequence] x) => () <int64 zero = {0}, int64 one = {1}> {
        all = Concat<axis = 0>(cache, x)  n = Size(all)
        positions = Range(zero, n, one)  y = Gather(mask, positions) }"""
    _, facts = sweep(parse(text))

    assert facts.solve({"past": 3, "sequence": 2, "total": 1}, {})["total"] == 5
    assert not facts.at_most(ex.symbol("past"), ex.symbol("total"))


def test_strided_convolutions_give_one_division():
    text = """g (float[batch, 1, height] x, float[1, 1, 3] w) => () {
        half = Conv<strides = [2], pads = [1, 1]>(x, w)  y = Conv<strides = [2], pads = [1, 1]>(half, w) }"""

    assert shape_of(text) == "[batch, 1, (height + 3)//4]"


def test_sequences_carry_their_members():
    text = """g (float[n, 6, 2] x) => () <int64 one = {1}> {
        parts = SplitToSequence<axis = -1, keepdims = 0>(x)  last = SequenceAt(parts, one)
        more = SequenceInsert(parts, last)  again = SequenceInsert(more, last, one)  fewer = SequenceErase(again)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(fewer) }"""

    assert shape_of(text) == "[3, n, 6]"


@pytest.mark.parametrize("keeps", [0, 1])
@pytest.mark.parametrize("lengths", ["", ", one", ", two", ", both"])
@pytest.mark.parametrize("reader", ["SequenceAt(parts, one)", "ConcatFromSequence<axis = 0>(parts)"])
def test_a_split_into_a_sequence_agrees_with_onnxruntime(runtime, keeps, lengths, reader):
    model = parse(f"""g (float[n, 3] x) => () <int64 one = {{1}}, int64 two = {{2}}, int64[2] both = {{1, 2}}> {{
        parts = SplitToSequence<axis = 1, keepdims = {keeps}>(x{lengths})  y = {reader} }}""")
    model.graph.output.add(name="y")
    tensors, facts = sweep(model)

    (outputs,) = runtime.run(model, [{"x": np.ones((4, 3), np.float32)}])

    if not keeps and lengths in (", one", ", two"):
        assert facts.is_disputed("parts") and tensors["y"].shape is None
    elif "Concat" in reader and lengths in (", two", ", both"):
        assert outputs is None
    else:
        assert tensors["y"].shape is not None
        assert not list(falsehoods(tensors["y"], outputs[0], {"n": 4}, facts))


@pytest.mark.parametrize(
    "text",
    [
        "g () => () <float a = {-1}, float b = {1.919}, float d = {0.001}> { y = Range(a, b, d) }",
        'g (float[1, 2, 3] x, float[3, 3, 2] w) => () { y = Einsum<equation = "bij,bjk->bik">(x, w) }',
        'g (float[2, 10] x) => () <float[2] s = {1, 0.7}> { y = Resize(x, "", s) }',
        "g (float[1, 1, 4] x) => () { y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) }",
        'g (float[1, 1, 8] x) => () { y = MaxPool<kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER">(x) }',
        """g (float[1, 1, 4] x, float[1, 1, 3] w) => () {
            y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]>(x, w) }""",
    ],
)
def test_a_disputed_size_is_fresh(text):
    tensors, facts = sweep(parse(text))

    assert facts.is_disputed("y")
    assert [facts.origin(name).reason for size in tensors["y"].shape for name in ex.symbols(size)] == [
        Unknowable.DISPUTED
    ]


def test_a_slice_of_opset_10_is_disputed_and_still_sized():
    text = f"""g (float[n] x) => () <int64[1] m = {{-1}}, int64[1] e = {{{-LAST}}}, int64[1] z = {{0}},
        int64[1] t = {{-2}}> {{ y = Slice(x, m, e, z, t) }}"""
    tensors, facts = sweep(parse(text, 10))

    assert facts.is_disputed("y")
    assert str(tensors["y"].shape) == "((n + 1)//2,)"


def test_expressions_stay_within_the_limit():
    steps = " ".join(f"p{i} = Pad(x{i}, pads)  s{i} = Shape(p{i})  x{i + 1} = Tile(p{i}, s{i})" for i in range(40))
    tensors, facts = sweep(parse(f"g (float[n] x0) => () <int64[2] pads = {{0, 1}}> {{ {steps} }}"))

    assert max(ex.weight(size) for tensor in tensors.values() for size in tensor.shape) <= ex.WEIGHT_LIMIT
    assert {facts.origin(name).reason for name in ex.symbols(tensors["x40"].shape[0])} == {Unknowable.TOO_LARGE}


def test_a_product_past_the_limit_keeps_the_rank():
    wide = [sum(ex.symbol(f"{letter}{index}") for index in range(40)) for letter in "ab"]
    node, facts = helper.make_node("Reshape", ["x", "target"], ["y"]), Facts()

    (flat,) = infer(node, "Reshape", 17, [Tensor(1, tuple(wide)), Tensor.of_array(np.array([-1]))], facts)

    assert [facts.origin(str(size)).reason for size in flat.shape] == [Unknowable.TOO_LARGE]


def test_a_malformed_node_gives_no_exception():
    rng, n = random.Random(0), ex.symbol("n")
    arrays = [np.array(content) for content in (0, -1, [0, 9], [-7], [[1]], [LAST], 0.5, [np.inf, np.nan], [], "text")]
    inputs = [None, Tensor(), *(Tensor(1, (n, 0, 3, n)[:rank]) for rank in range(5)), *map(Tensor.of_array, arrays)]
    names = "axis axes perm to strides kernel_shape pads equation blocksize num_heads value shape split group".split()
    for op in sorted(OPS) * 20 * EFFORT:
        attributes = {name: rng.choice([0, -9, 2, 1.5, "x", [0], [1, 1], [0.5]]) for name in rng.sample(names, 3)}
        node = helper.make_node(op.rpartition(".")[2], [], rng.choice([["y"], ["", "y"], [""], []]), **attributes)
        if rng.random() < 0.1:
            node.attribute.add(name="keepdims", ref_attr_name="outer", type=AttributeProto.INT)

        results = infer(node, op, rng.choice([7, 11, 21]), rng.choices(inputs, k=rng.randrange(5)), Facts())

        assert results is None or len(results) == len(node.output)
        assert all(isinstance(size, ex.Size) for tensor in results or () for size in tensor.shape or ())
