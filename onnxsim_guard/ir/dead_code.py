"""Dead-code elimination: removing what no output depends on."""

from onnx import GraphProto, NodeProto

from onnxsim_guard.ir import scopes


def prune(graph: GraphProto, needed: set[str], keep_nodes: bool) -> None:
    """Unused initializers go even where dead nodes must stay."""
    needed.update(value.name for value in (*graph.output, *graph.input))
    dead: dict[int, NodeProto] = {}
    for node in reversed(graph.node[:]):
        if keep_nodes or not needed.isdisjoint(filter(None, node.output[:])):
            needed.update(node.input[:])
            for body in scopes.bodies(node) if node.attribute else ():
                prune(body, needed, keep_nodes)
        else:
            dead[id(node)] = node
    if dead:
        scopes.keep_only(graph.node, lambda node: id(node) not in dead)
    scopes.keep_only(graph.initializer, lambda tensor: tensor.name in needed)
    scopes.keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
