"""What the tests share: running models, running the command, and reading results."""

import itertools
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from models.cases import broadcast
from onnxsim_guard import simplify_safe
from onnxsim_guard.ir.arrays import to_array
from onnxsim_guard.options.keywords import make_options
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.storage.reading import read
from onnxsim_guard.storage.weights import Weights

KIB, MIB = 1 << 10, 1 << 20
COMMAND = [sys.executable, "-m", "onnxsim_guard"]
HOSTILE = "<script>[bold]\x1b[31m</script><img src=x>"


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def ops(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def all_ops(model):
    return Counter(node.op_type for graph in graphs(model.graph) for node in graph.node if node.op_type != "Constant")


def stored(model):
    """Every initializer, in any scope, by name."""
    return {t.name: to_array(t) for graph in graphs(model.graph) for t in graph.initializer}


def largest(model):
    return max(stored(model).values(), key=lambda array: array.nbytes)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def type_of(model, name):
    return next(value.type.tensor_type.elem_type for value in model.graph.value_info if value.name == name)


def blank_shapes(model):
    """The values that have no saved shape with a number for every dimension."""
    values = (value for graph in graphs(model.graph) for value in (*graph.value_info, *graph.output))
    static = {
        value.name
        for value in values
        if value.type.tensor_type.HasField("shape")
        and all(dim.HasField("dim_value") for dim in value.type.tensor_type.shape.dim)
    }
    return [name for g in graphs(model.graph) for node in g.node for name in node.output if name and name not in static]


def feeds_for(model, free=3):
    generator, feeds = np.random.default_rng(0), {}
    given = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [dim if isinstance(dim, int) and dim else free for dim in dims(value)]
        if value.name not in given:
            data = generator.random(shape, np.float32) if dtype.kind == "f" else generator.integers(1, 3, shape)
            feeds[value.name] = np.asarray(data, dtype)
    return feeds


def run(model, feeds, optimized=False):
    """`model` is a ModelProto or a path."""
    options = ort.SessionOptions()
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options).run(None, feeds)


def assert_same_outputs(before, after, *, exact=False, **given):
    """With onnxruntime's optimizer off, and with it on wherever `before` agrees with itself that way."""
    feeds = feeds_for(before) | given
    expected = run(before, feeds)
    assert_close(expected, run(after, feeds), exact)
    try:
        assert_close(expected, run(before, feeds, optimized=True))
    except Exception:
        return
    assert_close(expected, run(after, feeds, optimized=True))


def assert_close(wanted, found, exact=False):
    for expected, actual in zip(wanted, found, strict=True):
        expected, actual = np.asarray(expected), np.asarray(actual)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind != "f":
            assert np.array_equal(actual, expected)
        elif exact:
            assert actual.tobytes() == expected.tobytes()
        else:
            assert np.allclose(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)


def guard(model, **options):
    """Simplify, and assert what every run owes: a valid model, the same outputs, and no step given up."""
    result = simplify_safe(model, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert_same_outputs(model, result.model)
    assert not result.report.skipped_steps
    return result


def reasons(result, action="held"):
    return {decision.node: decision.reason for decision in result.report.decisions if decision.action == action}


def saved(model, path, **options):
    """Save a copy, since onnx.save empties a model that it stores externally."""
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), path, **options)
    return path


def saved_with_side_file(model, path, location=None):
    return saved(model, path, save_as_external_data=True, location=location or f"{path.name}.data")


def spawn(*arguments, **options):
    """Run the command as a process of its own."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def hostile():
    """A model whose held node has a name that a terminal or a browser might act on."""
    model = broadcast(512)
    model.graph.node[0].name = HOSTILE
    return model


def context_of(model, **options):
    options = make_options(**options)
    source = read(model, Weights())
    return prepare(source.model, source.weights, options, Budget.of(options, source.size, 0))


def apply(pass_, model, **options):
    """The model after this one pass and dead-code elimination. It must compute the same."""
    context = context_of(model, **options)
    manager.run(pass_, context)
    context.prune()
    context.weights.load_into(context.model)
    assert_same_outputs(model, context.model)
    return context.model


def feeds_at(model, sizes):
    generator, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [sizes.get(dim, 3) if isinstance(dim, str) or not dim else dim for dim in dims(value)]
        data = generator.standard_normal(shape) if dtype.kind == "f" else generator.integers(0, 3, shape)
        feeds[value.name] = np.asarray(data, dtype)
    return feeds


def assert_true_shapes(model, feeds, sizes):
    """Each saved size is the real one. A name that is not an expression in `sizes` has one size throughout."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    claims = [value for value in model.graph.value_info if value.type.tensor_type.HasField("shape")]
    del probe.graph.value_info[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in claims)
    known = dict(sizes)
    for value, array in zip(claims, run(probe, feeds)[len(model.graph.output) :], strict=True):
        for dim, size in zip(dims(value), array.shape, strict=True):
            if isinstance(dim, str) and dim.isidentifier():
                known.setdefault(dim, size)
            with suppress(NameError):
                assert eval(str(dim), {}, known) == size, (value.name, dim, array.shape, sizes)


def assert_right_at_every_size(model, result, choices=(0, 1, 2, 5)):
    """Returns the number of sizes at which `model` runs."""
    names = sorted({dim for value in model.graph.input for dim in dims(value) if isinstance(dim, str)})
    count = 0
    for chosen in itertools.product(choices, repeat=len(names)):
        sizes = dict(zip(names, chosen, strict=True))
        feeds = feeds_at(model, sizes)
        try:
            run(model, feeds)
        except Exception:
            continue
        assert_same_outputs(model, result, **feeds)
        assert_true_shapes(result, feeds, sizes)
        count += 1
    return count


def saved_dims(model, name):
    return next(dims(v) for graph in graphs(model.graph) for v in (*graph.value_info, *graph.output) if v.name == name)
