"""Replacing an If whose condition is constant with the branch that it takes."""

from onnx import GraphProto

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import PassResult, as_pass


@as_pass(lambda options: options.optimizes("eliminate_if_with_const_cond"))
def inline_constant_ifs(context: Context) -> PassResult:
    analysis, overrides, count = context.analysis, context.overrides, 0
    edited: dict[int, tuple[GraphProto, scopes.Names]] = {}
    for node in analysis.nodes:  # Inner Ifs come first, so each branch is final when it is copied.
        condition = analysis.condition(node)
        if (
            condition is None
            or overrides.forbids(node)
            or node.name in context.frozen
            or (not context.switches.folds and node.input(0).producer)
        ):
            continue
        branch = scopes.attribute(node.proto, "then_branch" if condition else "else_branch")
        if branch is not None and len(branch.g.output) == len(node.proto.output):
            if id(node.graph) not in edited:
                edited[id(node.graph)] = node.graph, scopes.Names(proto.name for proto in node.graph.node)
            _inline(node, branch.g, edited[id(node.graph)][1])
            count += 1
    if edited:
        for graph in scopes.graphs(context.model.graph):
            scopes.keep_only(graph.node, lambda proto: proto.output)
            scopes.sort_nodes(graph)
    return PassResult.counting(count, "inlined")


def _inline(node: Node, branch: GraphProto, names: scopes.Names) -> None:
    for proto in branch.node:
        proto.name = names.fresh(proto.name)
    node.graph.node.extend(branch.node)
    node.graph.initializer.extend(branch.initializer)
    node.graph.value_info.extend(branch.value_info)
    for result, output in zip(branch.output, node.proto.output, strict=True):
        if output:
            node.graph.node.append(make_node("Identity", [result.name], [output], names.fresh(node.name)))
    node.proto.Clear()
