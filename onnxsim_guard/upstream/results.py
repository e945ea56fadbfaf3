"""Making onnxsim's result a whole model again."""

from onnx import GraphProto, ModelProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.naming import make_names_unique
from onnxsim_guard.passes.engine import Context
from onnxsim_guard.passes.preparing import constants
from onnxsim_guard.upstream.set_aside import Aside


def complete(context: Context, result: ModelProto, aside: Aside) -> None:
    graph = result.graph
    # Hidden weights return to the main graph, from where every body can read them.
    present = {name for scope in scopes.graphs(graph) for name in scopes.defined_names(scope)}
    graph.initializer.extend(value.tensor for value in aside.as_inputs if value.tensor)
    hidden = {value.name for value in aside.as_inputs}
    declared = {value.name for value in context.model.graph.input}
    scopes.keep_only(graph.input, lambda value: value.name in declared or value.name not in hidden)
    withheld = (context.premises.protected - present) | (declared - hidden)
    graph.initializer.extend(tensor for tensor in context.model.graph.initializer if tensor.name in withheld)
    constants.lift(graph, context.weights)
    make_names_unique(graph)
    _separate_body_outputs(graph)


def _separate_body_outputs(main: GraphProto) -> None:
    """onnxruntime fills a loop's output only if a node of the body writes it, and no other output."""
    loops = [node for node in scopes.nodes(main) if node.op_type in ("Loop", "Scan")]
    names = scopes.Names.of(main) if loops else scopes.Names(())
    for node, body in ((loop, body) for loop in loops for body in scopes.bodies(loop)):
        unclaimed = {name for inner in body.node for name in inner.output} | {t.name for t in body.initializer}
        carried = [value.name for value in body.input[1:2]] if node.op_type == "Loop" else []
        for position, value in enumerate(body.output):
            if value.name not in unclaimed and [value.name] != carried[position:]:
                source, value.name = value.name, names.fresh(value.name)
                body.node.append(make_node("Identity", [source], [value.name], names.fresh(f"{value.name}/Identity")))
            unclaimed.discard(value.name)
