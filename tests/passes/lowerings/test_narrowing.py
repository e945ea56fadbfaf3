"""--without int64 and --without float64: the narrower type stands in, wherever the standard lets it."""

import os
import random as chance

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from models.cases import parse, random
from onnxsim_guard import GuardError, plan, simplify_safe
from onnxsim_guard.cli.summary import summary
from tests.helpers import all_ops, assert_close, feeds_at, graphs, ops, run, stored, type_of

END = 2**63 - 1
STAND_INS = {"int64": "int32", "float64": "float32", "bool": "float32"}
# The results and the operands that the standard gives no other type than int64.
GIVE_INT64 = {"ArgMax", "NonZero", "Shape", "Size", "TopK"}
TAKE_INT64 = {"ConstantOfShape", "Expand", "GatherND", "Loop", "Pad", "ReduceSum", "Reshape", "Unsqueeze", "TopK"}


def ints(*numbers):
    return np.array(numbers, np.int64)


def assert_only_forced_int64(model):
    scopes = list(graphs(model.graph))
    nodes = [node for scope in scopes for node in scope.node]
    typed = (value for scope in scopes for value in (*scope.value_info, *scope.input, *scope.output))
    wide = {value.name for value in typed if value.type.tensor_type.elem_type == TensorProto.INT64}
    wide |= {name for name, array in stored(model).items() if array.dtype == np.int64}
    assert wide.isdisjoint(value.name for value in (*model.graph.input, *model.graph.output))
    for name in wide:
        makers = {node.op_type for node in nodes if name in node.output}
        readers = {node.op_type for node in nodes if name in node.input}
        assert makers <= GIVE_INT64 | {"Cast"}, name
        assert readers <= TAKE_INT64 | {"Cast"}, name
        assert not makers == readers == {"Cast"}, name


def narrowed(model, *types, sizes=(1, 4), feeds=None, **options):
    """The result, which gives in the stand-ins what the model gives."""

    def converted(array):
        return array.astype(STAND_INS[array.dtype.name]) if array.dtype.name in types else array

    result = simplify_safe(model, 1, without=types, input_data=feeds, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.report.check.verdict, result.report.skipped_steps) == ("same", ())
    for size in sizes:
        given = feeds_at(model, {"N": size}) | (feeds or {})
        found = run(result.model, {name: converted(array) for name, array in given.items()})
        assert_close(map(converted, run(model, given)), found)
    if "int64" in types:
        assert_only_forced_int64(result.model)
    return result


def labeller():
    return parse(
        """labeller (int64[N, S] ids) => (int64[N, S] labels) {
            rows = Gather(table, ids)
            scores = MatMul(rows, w)
            labels = ArgMax <axis = -1, keepdims = 0> (scores)
        }""",
        table=random(20, 8),
        w=random(8, 5),
    )


def test_tokens_go_in_and_labels_come_out_as_int32():
    result = narrowed(labeller(), "int64")

    assert ops(result.model) == ["Gather", "MatMul", "ArgMax", "Cast"]
    assert type_of(result.model, result.model.graph.node[2].output[0]) == TensorProto.INT64
    assert result.report.to_dict()["retyped"] == [
        {"name": "ids", "role": "input", "before": "int64", "after": "int32"},
        {"name": "labels", "role": "output", "before": "int64", "after": "int32"},
    ]
    lines = [text for text, _ in summary(result.report)]
    assert {"Input ids is now int32, not int64.", "Output labels is now int32, not int64."} <= set(lines)


def test_a_dry_run_says_what_would_be_retyped():
    report = plan(labeller(), without=["int64"])
    assert ([value.name for value in report.retyped], report.illegal) == (["ids", "labels"], ())


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_test_data_of_either_type_serves_the_check_and_float16(dtype):
    ids = np.arange(14, dtype=dtype).reshape(2, 7)
    report = simplify_safe(labeller(), 1, without=["int64"], input_data={"ids": ids}, fp16_quantize=True).report
    assert report.check.verdict == "same"
    assert report.float16.errors


def test_the_check_sees_an_overflow():
    model = parse("g (int64[2] x) => (int64[2] y) { y = Mul(x, x) }")
    result = simplify_safe(model, 1, without=["int64"], input_data={"x": ints(3, 100_000)})
    assert result.report.check.verdict == "different"


def test_a_tool_changes_no_input_or_output():
    result = simplify_safe(labeller(), target="ncnn")
    assert (result.report.retyped, result.model.graph.input) == ((), labeller().graph.input)


def test_a_tool_never_narrows_an_integer():
    model = parse("g (int64[4] n) => (int64[4] y) <int64 two = {2}> { y = Div(n, two) }")

    result = simplify_safe(model, target="opencv")

    assert (ops(result.model), result.report.narrowed_types) == (["Div"], ())
    assert result.report.illegal


# Each reads the floats `x` of shape [N, 6], or the integers `i` of that shape.
INTEGER_GRAPHS = {
    "open_slice": "y = Slice(i, one, end, one)",
    "reversal": "y = Slice(i, minus, start, one, minus)",
    "joined_bounds": "n = Shape <end = 1> (x)  h = Div(n, two)  e = Concat <axis = 0> (h, end)  y = Slice(i, pair, e)",
    "open_clip": "s = Squeeze(end)  y = Clip(i, unit, s)",
    "sizes": "n = Shape <end = 1> (x)  m = Mul(n, two)  t = Concat <axis = 0> (m, n, one)  y = Expand(two, t)",
    "positions": "n = Size(x)  y = Range(unit, n, unit)",
    "filled": "s = Shape(x)  f = ConstantOfShape <value = int64[1] {7}> (s)  y = Sub(f, i)",
    "best": "v, k = TopK(x, two)  y = GatherElements <axis = 1> (i, k)",
    "found": "p = NonZero(i)  t = Transpose(p)  y = GatherND(i, t)",
    "truncated": "k = Cast <to = 7> (x)  f = Cast <to = 1> (k)  g = Add(f, x)  y = Cast <to = 7> (g)",
    "one_hot": "y = OneHot(i, seven, pair)",
    "passed_on": "y = Identity(i)",
    "branches": """n = Size(x)  c = Greater(n, seven)
        y = If(c) <then_branch = t () => (int64[N, 6] p) { p = Add(i, n) },
                   else_branch = e () => (int64[N, 6] q) { q = Neg(i) }>""",
    "loop": """n = Size(x)  last, y = Loop(n, "", i) <body = b (int64 k, bool c, int64[N, 6] s)
        => (bool d, int64[N, 6] t, int64 u) { d = Identity(c)  t = Add(s, k)  u = ReduceMax <keepdims = 0> (t) }>""",
    "scan": """last, y = Scan(pair, i) <num_scan_inputs = 1, body = b (int64[2] s, int64[6] r)
        => (int64[2] t, int64[2] u) { m = ReduceSum(r)  t = Add(s, m)  u = Neg(t) }>""",
}
INTEGERS = {
    "one": ints(1),
    "two": ints(2),
    "minus": ints(-1),
    "pair": ints(0, 1),
    "end": ints(END),
    "start": ints(-END),
    "unit": np.int64(1),
    "seven": np.int64(7),
    "prime": ints(1_000_003),
    "large": ints(2**31 - 1),
    "huge": ints(2**40),
}


def integer_graph(nodes):
    model = parse(f"g (float[N, 6] x, int64[N, 6] i) => (y) {{ {nodes} }}", **INTEGERS)
    model.graph.output[0].CopyFrom(onnx.shape_inference.infer_shapes(model).graph.output[0])
    return model


@pytest.mark.parametrize("name", INTEGER_GRAPHS)
def test_only_forced_values_stay_int64(name):
    narrowed(integer_graph(INTEGER_GRAPHS[name]), "int64")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(i, huge)",
        "y = Min(i, start)",
        "h = Mul(i, prime)  y = Mod(h, seven)",
        "m = Mod(i, large)  y = ReduceSum(m)",
        "y = Identity(huge)",
        "n = Shape(x)  y = Concat <axis = 0> (n, end)",
        "s = Shape(x)  y = ConstantOfShape <value = int64[1] {1099511627776}> (s)",
        """n = Size(x)  y = Loop(n, "", huge) <body = b (int64 k, bool c, int64[1] s) => (bool d, int64[1] t)
            { d = Identity(c)  t = Div(s, two) }>""",
    ],
)
def test_a_number_past_int32_is_never_wrapped(nodes):
    with pytest.raises(GuardError, match="int64"):
        simplify_safe(integer_graph(nodes), without=["int64"])


def doubles(bias):
    return parse(
        """g (double[N, 4] x) => (double[N, 3] y) {
            product = MatMul(x, w)
            shifted = Add(product, bias)
            y = Softmax(shifted)
        }""",
        w=random(4, 3, dtype=np.float64),
        bias=np.array(bias, np.float64),
    )


def test_float64_becomes_float32_and_the_loss_is_told():
    result = narrowed(doubles([0.1, 1e-300, np.finfo(np.float64).min]), "float64")

    assert "Cast" not in ops(result.model)
    assert all(array.dtype == np.float32 and np.isfinite(array).all() for array in stored(result.model).values())
    assert result.report.narrowed_types == ("float64",)
    assert any("loses precision" in text for text, _ in summary(result.report))


def test_a_loss_inside_the_model_is_told_too():
    model = parse("g (float[N] x) => (float[N] y) { d = Cast <to = 11> (x)  r = Sin(d)  y = Cast <to = 1> (r) }")
    result = narrowed(model, "float64")
    assert (ops(result.model), result.report.retyped, result.report.narrowed_types) == (["Sin"], (), ("float64",))


def test_a_number_past_float32_is_refused():
    with pytest.raises(GuardError, match="float64"):
        simplify_safe(doubles([0, 1e300, 0]), without=["float64"])


def test_a_flag_that_an_if_needs_comes_in_as_float32():
    model = parse("""g (float[N] x, bool flag) => (float[N] y) {
        y = If(flag) <then_branch = t () => (float[N] p) { p = Relu(x) },
                      else_branch = e () => (float[N] q) { q = Neg(x) }> }""")
    result = narrowed(model, "bool", feeds={"flag": np.array(False)})
    assert all_ops(result.model) == {"Cast": 1, "If": 1, "Relu": 1, "Neg": 1}


def test_a_default_is_retyped_with_its_input():
    model = parse("g (int64[N] x, int64[1] step) => (int64[N] y) { y = Add(x, step) }", step=ints(5))
    result = simplify_safe(model, 1, without=["int64"], mutable_initializer=True)
    assert result.report.check.verdict == "same"
    assert run(result.model, {"x": np.array([1, 2], np.int32)})[0].tolist() == [6, 7]


def random_integer_graph(seed):
    """With whether it has a large constant, or enough products, to be refused."""
    dice, lines, constants, values = chance.Random(seed), [], {"axis": np.int64(1), "last": ints(1)}, ["x"]
    for step in range(dice.randint(3, 8)):
        a, b, y, c = values[-1], dice.choice(values), f"v{step}", f"c{step}"
        constants[c] = np.int64(dice.choice((-3, 2, 5, 7, 11, 100, 2**31 - 1, 2**33) if seed % 3 == 0 else (-3, 2, 7)))
        spellings = [
            f"{y} = {dice.choice(('Add', 'Sub', 'Mul', 'Min', 'Max'))}({a}, {dice.choice((b, c))})",
            f"{y} = {dice.choice(('Add', 'Mul', 'Div', 'Mod'))}({a}, {c})",
            f"{y}m = Less({a}, {c})  {y} = Where({y}m, {a}, {b})",
            f"{y}i = ArgMax <axis = 1> ({a})  {y} = Add({y}i, {b})",
            f"{y}s = Shape({a})  {y}r = ReduceSum({a}, last)  {y} = Expand({y}r, {y}s)",
            f"{y} = CumSum({a}, axis)",
        ]
        lines.append(dice.choice(spellings))
        values.append(y)
    model = parse(f"g (int64[N, 5] x) => (int64[N, 5] {y}) {{ {'  '.join(lines)} }}", **constants)
    return model, seed % 3 == 0 or ops(model).count("Mul") > 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "120")) // 10))
def test_random_integer_graphs_are_right_and_legal_or_refused(seed):
    model, may_be_refused = random_integer_graph(seed)
    feeds = {"x": np.random.default_rng(seed).integers(-20, 20, (3, 5))}
    try:
        narrowed(model, "int64", sizes=[3], feeds=feeds)
    except GuardError:
        if not may_be_refused:
            raise
