"""Running a set of rules on a small model."""

import numpy as np
import onnx

from onnxsim_guard.passes.engine import manager
from tests.helpers import assert_same_outputs, context_of
from tests.versions import needs

OPSET_23 = needs(onnx="1.19", onnxruntime="1.24", to="run the ops of opset 23")


def rewritten(rules, model, feeds=None, **options):
    """The model after these rules. It must compute the same, and the gate must have had nothing to decline."""
    context = context_of(model, **options)
    manager.run(rules, context)
    context.prune()
    context.weights.load_into(context.model)
    tally = context.findings.tally.summary()
    assert (*tally.undone, *tally.declined) == ()
    onnx.shape_inference.infer_shapes(context.model, check_type=True, strict_mode=True)
    assert_same_outputs(model, context.model, **feeds or {})
    return context.model


def floats(dtype=np.float32, **numbers):
    return {name: np.array(number, dtype) for name, number in numbers.items()}
