"""The rule that turns a SplitToSequence, whose parts are taken out at fixed places, into a Split."""

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule


@rule("SplitToSequence(x, ..., axis=axis)")
def split_without_sequence(op: Builder, node: Node, x: Value, axis: int) -> Rewritten:
    sequence = node.output
    items = sequence.symbolic.items if sequence.symbolic else None
    if not items or not x.rank or sequence.exported:
        return None
    places = {}
    for reader in sequence.consumers:
        place = op.graph.evaluator.scalar(reader.input(1)) if reader.op == "SequenceAt" else None
        if place is None or not -len(items) <= place < len(items) or op.context.overrides.forbids(reader):
            return None
        places[reader.output] = place
    axis %= x.rank
    lengths = [item.shape[axis] if item.shape and len(item.shape) == x.rank else 1 for item in items]
    if not all(isinstance(length, int) for length in lengths):
        return None
    parts = op.node_with(len(lengths), "Split", x, name=node.name, axis=axis, split=lengths)
    return {old: parts[at] if old.rank == x.rank else op.Squeeze(parts[at], axes=[axis]) for old, at in places.items()}
