"""Replacing an If whose condition is constant with the branch that it takes."""

from onnx import GraphProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Context, Evidence, Node, PassResult, Replacement, as_pass, commit
from onnxsim_guard.storage.validation import MAX_NESTING


@as_pass(lambda options: options.optimizes("eliminate_if_with_const_cond"))
def inline_constant_ifs(context: Context) -> PassResult:
    """The outermost first, since those inside a branch are copied with it."""
    count = 0
    for _ in range(MAX_NESTING + 1):
        found = [node for node in context.graph.nodes if node.op == "If" and _taken_branch(context, node) is not None]
        if not found:
            break
        depth = min(node.depth for node in found)
        for node in (node for node in found if node.depth == depth):
            # An earlier one may have changed what this one reads.
            if (branch := _taken_branch(context, node)) is not None:
                commit(context, _inlined(node, branch), Evidence.EXACT)
                count += 1
        context.settle()
    return PassResult.counting(count, "inlined")


def _taken_branch(context: Context, node: Node) -> GraphProto | None:
    condition = context.graph.condition(node)
    if condition is None or context.overrides.forbids(node) or (not context.switches.folds and node.input(0).producer):
        return None
    branch = scopes.attribute(node.proto, "then_branch" if condition else "else_branch")
    if branch is None or len(branch.g.output) != len(node.proto.output):
        return None
    return branch.g


def _inlined(node: Node, branch: GraphProto) -> Replacement:
    results = (result.name for result, output in zip(branch.output, node.proto.output, strict=True) if output)
    return Replacement.by_graph(dict(zip(node.outputs, results, strict=True)), branch, node.scope)
