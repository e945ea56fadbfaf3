"""Rules that give Reshape and Expand a constant target, where one is right at every size."""

import numpy as np

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.passes.builder import Builder
from onnxsim_guard.passes.rewriting import Rewritten, rule
from onnxsim_guard.passes.shapes.arithmetic import folds


def _reshaped(op: Builder, node: Node, source: Value) -> Rewritten:
    """A 0 copies the size at its place. One -1 may stand for any size, but not beside one that can be 0."""
    wanted, given, facts = node.output.sizes, source.sizes or (), node.facts
    if wanted is None or node.disputed:
        return None
    target = []
    for axis, size in enumerate(wanted):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if axis < len(given) and facts.are_equal(size, given[axis]) else -1)
    others = [size for size, entry in zip(wanted, target, strict=True) if entry != -1]
    if -1 in target and (target.count(-1) > 1 or not all(map(facts.is_positive, others))):
        return None
    return op.Reshape(source, np.array(target, np.int64))


@rule(
    "Reshape(inner := (Flatten | Identity | Reshape | Squeeze | Unsqueeze)(x, ...), _)",
    wanted=lambda options: folds(options) and options.optimizes("eliminate_consecutive_idempotent_ops"),
    since_opset=5,
    shares=True,
)
def merge_reshapes(op: Builder, node: Node, inner: Value, x: Value) -> Rewritten:
    """A Reshape of a Reshape can read the first one's input, if a constant target can say so."""
    readers = [reader for reader in inner.consumers if reader.op != "Shape"]  # A Shape mostly goes too.
    return (
        _reshaped(op, node, x) if len(readers) == 1 and not inner.exported and node.output.type.static is None else None
    )


@rule("Reshape(x, target)", wanted=folds)
def constant_reshape_target(op: Builder, node: Node, x: Value, target: Value) -> Rewritten:
    return None if target.constant else _reshaped(op, node, x)


@rule("Expand(x, target)", wanted=folds)
def constant_expand_target(op: Builder, node: Node, x: Value, target: Value) -> Rewritten:
    """A 1 keeps the input's size."""
    wanted, given = node.output.sizes, x.sizes
    if wanted is None or given is None or target.constant:
        return None
    pairs = zip(wanted, (1,) * (len(wanted) - len(given)) + given, strict=True)
    if not all(isinstance(size, int) or node.facts.are_equal(size, old) for size, old in pairs):
        return None
    return op.Expand(x, np.array([size if isinstance(size, int) else 1 for size in wanted], np.int64))


RULES = [merge_reshapes, constant_reshape_target, constant_expand_target]
