"""Simplifying a model without some of its ops."""

import numpy as np
import onnx

from onnxsim_guard import simplify_safe
from tests.helpers import assert_same_outputs, graphs


def without(model, *names, feeds=None, **options):
    """The result, which must be valid, free of those ops or domains, and compute the same."""
    result = simplify_safe(model, without=list(names), **options)
    onnx.checker.check_model(result.model, full_check=True)
    nodes = [node for graph in graphs(result.model.graph) for node in graph.node]
    assert not {name for node in nodes for name in (node.op_type, node.domain)}.intersection(names)
    assert not result.report.skipped_steps
    assert_same_outputs(model, result.model, **feeds or {})
    return result.model


def signed(*shape):
    return np.random.default_rng(shape).uniform(-0.5, 0.5, shape).astype(np.float32)
