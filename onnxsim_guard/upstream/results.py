"""Taking onnxsim's result into the context."""

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.naming import make_names_unique
from onnxsim_guard.passes import annotations, constants
from onnxsim_guard.passes.context import Context
from onnxsim_guard.upstream.set_aside import Aside
from onnxsim_guard.verify import contract


def signature_change(sent: GraphProto, graph: GraphProto) -> str | None:
    change = contract.renamed_or_retyped("input", sent.input, graph.input)
    change = change or contract.renamed_or_retyped("output", sent.output, graph.output)
    return change or contract.pinned_input(sent.input, graph.input)


def take_back(context: Context, result: ModelProto, aside: Aside, *, redeclared: bool) -> None:
    graph = result.graph
    # Hidden weights return to the main graph, from where every body can read them.
    present = {name for scope in scopes.graphs(graph) for name in scopes.defined_names(scope)}
    graph.initializer.extend(value.tensor for value in aside.as_inputs if value.tensor)
    hidden = {value.name for value in aside.as_inputs}
    declared = {value.name for value in context.model.graph.input}
    scopes.keep_only(graph.input, lambda value: value.name in declared or value.name not in hidden)
    withheld = (context.premises.protected - present) | (declared - hidden)
    graph.initializer.extend(tensor for tensor in context.model.graph.initializer if tensor.name in withheld)
    adopt(context, result, redeclared=redeclared)
    constants.lift(context)
    _separate_body_outputs(context)


def _separate_body_outputs(context: Context) -> None:
    """onnxruntime fills a loop's output only if a node of the body writes it, and no other output."""
    builder = context.builder()
    for node in scopes.nodes(context.model.graph):
        for body in scopes.bodies(node) if node.op_type in ("Loop", "Scan") else ():
            unclaimed = {name for inner in body.node for name in inner.output} | {t.name for t in body.initializer}
            carried = [value.name for value in body.input[1:2]] if node.op_type == "Loop" else []
            for position, value in enumerate(body.output):
                if value.name not in unclaimed and [value.name] != carried[position:]:
                    value.name = builder.node(body, "Identity", [value.name], builder.fresh(value.name))
                unclaimed.discard(value.name)
    builder.splice()


def adopt(context: Context, result: ModelProto, *, redeclared: bool) -> None:
    """Take the result's nodes and tensors. All that onnxsim drops or adds around them stays ours."""
    model, main = context.model, context.model.graph
    for tensor in scopes.tensors(result):
        context.weights.adopt(tensor)
    annotations.carry_over(main, result.graph)
    for name in ("node", "initializer", "value_info", *(("input", "output") if redeclared else ())):
        main.ClearField(name)
        getattr(main, name).extend(getattr(result.graph, name))
    context.findings.redeclared |= redeclared
    if redeclared:
        context.symbols = Symbols(main)
    old, new = scopes.opsets(model), scopes.opsets(result)
    for entry in model.opset_import:
        if new.get(domain := scopes.domain_of(entry), old[domain]) != old[domain]:
            entry.version = new[domain]
    model.opset_import.extend(entry for entry in result.opset_import if scopes.domain_of(entry) not in old)
    if context.options.custom_rewriter:
        model.ClearField("functions")
        model.functions.extend(result.functions)
    make_names_unique(main)
    context.symbols.names_have_moved = True
