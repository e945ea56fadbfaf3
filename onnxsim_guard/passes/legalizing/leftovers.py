"""What is still illegal at the end, and what the user is told of it."""

from collections import Counter
from collections.abc import Sequence

from onnxsim_guard.errors import GuardError
from onnxsim_guard.legality.limits import Objection
from onnxsim_guard.passes.engine import UNCHANGED, Context, PassResult, bookkeeping
from onnxsim_guard.report import IllegalNode


@bookkeeping
def note_illegal(context: Context) -> PassResult:
    context.findings.illegal = illegal_nodes(context)
    return UNCHANGED


def illegal_nodes(context: Context) -> list[IllegalNode]:
    limits = context.limits
    nodes = context.graph.nodes if limits else ()
    return [IllegalNode(node.name, node.op, each.by, each.form) for node in nodes for each in limits.objections(context.graph, node)]


def require_legal(context: Context) -> None:
    if left := [each for each in context.findings.illegal if Objection(each.refused_by, each.form).is_binding]:
        raise GuardError(f"{left[0].refused_by} cannot be met, so nothing was written. Left: {_counted(left)}")


def _counted(nodes: Sequence[IllegalNode]) -> str:
    return ", ".join(f"{count} {form}" for form, count in Counter(each.form for each in nodes).items())
