"""Replacing an If whose condition is constant with the branch that it takes."""

from onnx import GraphProto, helper

from onnxsim_guard.model import scopes
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.projection import Projection


def inline_constant_ifs(projection: Projection, orders: Orders) -> bool:
    """Returns whether the model changed."""
    options = projection.draft.options
    if not options.runs("eliminate_if_with_const_cond"):
        return False
    edited: dict[int, tuple[GraphProto, scopes.Names]] = {}
    for step in projection.steps:  # Inner Ifs come first, so each branch is final when it is copied.
        condition = projection.condition(step)
        if condition is None or orders.forbids(step) or (options.skip_constant_folding and step.input(0).producer):
            continue
        branch = scopes.attribute(step.node, "then_branch" if condition else "else_branch")
        if branch is not None and len(branch.g.output) == len(step.node.output):
            if id(step.graph) not in edited:
                edited[id(step.graph)] = step.graph, scopes.Names(node.name for node in step.graph.node)
            _inline(step, branch.g, edited[id(step.graph)][1])
    if edited:
        for graph in scopes.graphs(projection.draft.model.graph):
            scopes.keep_only(graph.node, lambda node: node.output)
            scopes.sort_nodes(graph)
    return bool(edited)


def _inline(step: Step, branch: GraphProto, names: scopes.Names) -> None:
    for node in branch.node:
        node.name = names.fresh(node.name)
    step.graph.node.extend(branch.node)
    step.graph.initializer.extend(branch.initializer)
    step.graph.value_info.extend(branch.value_info)
    for result, output in zip(branch.output, step.node.output, strict=True):
        if output:
            step.graph.node.append(helper.make_node("Identity", [result.name], [output], names.fresh(step.name)))
    step.node.Clear()
