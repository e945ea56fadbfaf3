"""Rules that give Reshape and Expand a constant target, where one is right at every size."""

import numpy as np

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, folds, rule
from onnxsim_guard.passes.movement.reshaping import constant_target


def _reshaped(op: Builder, node: Node, source: Value) -> Rewritten:
    wanted = node.output.sizes
    target = None if wanted is None or node.disputed else constant_target(node.facts, source.sizes or (), wanted)
    return None if target is None else op.Reshape(source, np.array(target, np.int64))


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
