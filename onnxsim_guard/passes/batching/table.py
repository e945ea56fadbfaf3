"""The table of rules, the ops that have none, and taking one node across."""

from collections.abc import Callable, Collection, Sequence

from onnxsim_guard import ops
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.placement import Placed, UnbatchableError
from onnxsim_guard.passes.engine import Node

# Drafts a node for the whole batch, and returns each of the results that the node names.
BatchRule = Callable[[BatchBuilder, Node], Sequence[Placed]]

RULES: dict[str, BatchRule] = {}
WITHOUT_RULE = {
    **dict.fromkeys(
        ops.named("NonMaxSuppression NonZero StringNormalizer StringSplit Unique"),
        "each sample would have its own number of results",
    ),
    **dict.fromkeys(ops.GENERATING | {"ImageDecoder"}, "the size of its result would differ from sample to sample"),
    **dict.fromkeys(("Constant", "SequenceEmpty"), "it reads no sample"),
    "DequantizePacked": "it holds one tensor of a fixed shape",
    "SequenceMap": "the shapes in its body are not known",
}


def batches(*families: str | Collection[str], ml: str = "") -> Callable[[BatchRule], BatchRule]:
    """Make a function the rule of these ops."""

    def register(rule: BatchRule) -> BatchRule:
        names = [name for family in families for name in (ops.named(family) if isinstance(family, str) else family)]
        for name in (*names, *(f"ai.onnx.ml.{name}" for name in ml.split())):
            assert name not in RULES, name
            RULES[name] = rule
        return rule

    return register


def follow(op: BatchBuilder, node: Node) -> None:
    """A node that reads no sample stays as it is, unless it is random: each sample draws its own numbers."""
    op.facts = node.facts
    if op.batch == 1 or not (node.random or any(map(op.has_batch, node.reads))):
        op.keep(node.proto)
        results: Sequence[Placed] = list(map(op.of, node.outputs))
    elif node.op in RULES:
        results = RULES[node.op](op, node)
    else:
        raise UnbatchableError(WITHOUT_RULE.get(node.op, "there is no rule for this op"))
    for value, result in zip(node.outputs, results, strict=True):
        op.define(value, result.name, result.axis)
