"""Where --outputs could end a model so that some of its nodes are left out."""

from collections.abc import Collection

from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes


def values_before(graph: Graph, nodes: Collection[Node], nameable: Collection[str]) -> list[Value]:
    """The last computed values that none of the nodes bears on. `nameable` are those that the input model has."""
    owners = {id(body): node for node in graph.nodes if node.has_bodies for body in scopes.bodies(node.proto)}

    def after(node: Node) -> list[Node]:
        readers = [reader for value in node.outputs for reader in value.consumers]
        return [*readers, owners[id(node.scope)]] if node.depth else readers

    def is_an_end(value: Value) -> bool:
        return value.name in nameable and not value.type.other

    def before(value: Value) -> list[Value]:
        return value.producer.reads if value.producer and not is_an_end(value) else []

    lost = reach(nodes, after)
    wanted = [value for node in lost if not node.depth for value in node.reads]
    wanted += [graph.values[output.name] for output in graph.model.graph.output]
    edge = reach((value for value in wanted if value.producer not in lost), before) if lost else ()
    computed = (value for value in edge if value.producer and not value.constant and value.held_sizes is None)
    return sorted(filter(is_an_end, computed), key=lambda value: value.producer.order if value.producer else ())
