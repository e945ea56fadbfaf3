"""Which nodes are marked for onnxsim."""

from onnxsim_guard import ops
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.passes.engine import Context, Node, Value
from onnxsim_guard.report import Action
from onnxsim_guard.upstream.pitfalls import misleads_onnxsim

_MOST_TERMS = 128


def nodes_to_mark(context: Context) -> list[Node]:
    """As few as will do, since a mark also keeps its node out of fusions."""
    analysis, kept, overrides = context.graph, context.kept, context.overrides
    from_shapes: set[Value] = set()
    marked, long_sums = [], _long_sums(analysis)
    for node in analysis.nodes:
        # onnxsim works out symbolic shapes, and may find a constant where the analysis found none.
        may_fold = node.op in ops.MEASURING or all(v.constant or v in from_shapes for v in node.reads)
        if may_fold:
            from_shapes.update(node.outputs)
        # What reads a held node cannot be folded anyway.
        is_first_held = node in kept and kept[node].action is Action.HELD
        is_first_held = is_first_held and all(value.tensor for value in node.sources)
        needs_mark = is_first_held or node.random or node in long_sums or (may_fold and overrides.forbids(node))
        is_frozen = bool(context.frozen) and node.name in context.frozen
        if node.outputs and ((needs_mark and not node.has_bodies) or is_frozen or misleads_onnxsim(analysis, node)):
            marked.append(node)
    return marked


def _long_sums(analysis: Analysis) -> set[Node]:
    """onnxsim spells a joined length as the sum of all its parts, so a running Concat costs it quadratic time."""
    found, terms = set(), dict[Value, int]()
    for node in (node for node in analysis.nodes if node.outputs and node.output.type.static is None):
        counts = [terms.get(value, 1) for value in node.reads]
        count = max(counts, default=1) + (len(counts) - 1 if node.op == "Concat" else 0)
        if count > _MOST_TERMS:
            found.add(node)
        else:
            terms.update(dict.fromkeys(node.outputs, count))
    return found
