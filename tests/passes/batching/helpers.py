"""Holding a batched model to the input model, run on one sample at a time."""

import numpy as np
import onnx
from onnx import helper

from onnxsim_guard.passes.batching.conversion import with_a_batch
from onnxsim_guard.passes.batching.ends import choose_axes
from tests.helpers import assert_close, context_of, dims, run


def by_rules(model, size, **options):
    """With neither the product's check, which would refuse a wrong rule, nor the other passes."""
    single = context_of(model, batch=size, **options)
    known = {name for node in model.graph.node for name in node.output}
    result = with_a_batch(single, choose_axes(single), size, known)
    result.weights.load_into(result.model)
    return result.model


def samples_for(model, count, shared=(), sizes=None):
    """Integers are -1, 0 or 1, or 0 or 1 in an input whose name starts with u."""
    generator, samples = np.random.default_rng(count), []
    for _ in range(count):
        samples.append({})
        for value in model.graph.input:
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            shape = [(sizes or {}).get(dim, 1) if isinstance(dim, str) else dim for dim in dims(value)]
            whole = generator.integers(0 if value.name[0] == "u" else -1, 2, shape)
            data = np.asarray(generator.standard_normal(shape) if dtype.kind == "f" else whole)
            data = data.astype(str).astype(object) if dtype.kind == "O" else data.astype(dtype)
            samples[-1][value.name] = samples[0].get(value.name, data) if value.name in shared else data
    return samples


def assert_right(model, result, count, inputs=None, outputs=None, sizes=None, runner=run):
    """`inputs` and `outputs` have axes by name. By default the batch is on each first axis of size 1."""
    if inputs is None:
        inputs = {value.name: 0 for value in model.graph.input if dims(value)[:1] in ([1], ["n"], ["batch"])}
    samples = samples_for(model, count, [v.name for v in model.graph.input if v.name not in inputs], sizes)
    feeds = samples[0] | {name: np.concatenate([each[name] for each in samples], axis) for name, axis in inputs.items()}
    parts = zip(model.graph.output, zip(*(runner(model, each) for each in samples), strict=True), strict=True)
    expected = [np.concatenate(list(map(np.atleast_1d, part)), (outputs or {}).get(v.name, 0)) for v, part in parts]
    assert_close(expected, runner(result, feeds))


def untyped_outputs(model, *names):
    """Declared as ONNX's inference finds them."""
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return onnx.shape_inference.infer_shapes(model)
