"""Dead-code elimination: removing what no output depends on."""

from functools import partial

from onnx import GraphProto, NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import FunctionPass, PassResult


def _remove(context: Context, *, keep_nodes: bool) -> PassResult:
    return PassResult.counting(_prune(context.model.graph, {"", *context.premises.protected}, keep_nodes), "removed")


# Unused initializers go even where dead nodes must stay, or each fold would leave its sources behind.
remove_dead_code = FunctionPass(
    "remove_dead_code",
    partial(_remove, keep_nodes=False),
    wanted=lambda options: options.optimizes("eliminate_deadend"),
    otherwise=partial(_remove, keep_nodes=True),
)


def _prune(graph: GraphProto, needed: set[str], keep_nodes: bool) -> int:
    count = 0
    needed.update(value.name for value in (*graph.output, *graph.input))
    dead: dict[int, NodeProto] = {}
    for node in reversed(graph.node[:]):
        if keep_nodes or not needed.isdisjoint(filter(None, node.output[:])):
            needed.update(node.input[:])
            for body in scopes.bodies(node) if node.attribute else ():
                count += _prune(body, needed, keep_nodes)
        else:
            dead[id(node)] = node
    if dead:
        scopes.keep_only(graph.node, lambda node: id(node) not in dead)
    count += scopes.keep_only(graph.initializer, lambda tensor: tensor.name in needed)
    return count + len(dead) + scopes.keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
