"""Taking onnxsim's result into the context."""

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.errors import WorkError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.naming import make_names_unique
from onnxsim_guard.passes import annotations, constants
from onnxsim_guard.passes.context import Context
from onnxsim_guard.upstream.set_aside import Aside
from onnxsim_guard.verify import contract


def take_back(context: Context, result: ModelProto, sent: GraphProto, aside: Aside) -> None:
    graph = result.graph
    change = contract.renamed_or_retyped("input", sent.input, graph.input)
    change = change or contract.renamed_or_retyped("output", sent.output, graph.output)
    change = change or contract.pinned_input(sent.input, graph.input)
    if change and not context.switches.has_foreign_rewrites:
        raise WorkError(change)
    # Hidden weights return to the main graph, from where every body can read them.
    present = {name for scope in scopes.graphs(graph) for name in scopes.defined_names(scope)}
    graph.initializer.extend(value.tensor for value in aside.as_inputs if value.tensor)
    hidden = {value.name for value in aside.as_inputs}
    declared = {value.name for value in context.model.graph.input}
    scopes.keep_only(graph.input, lambda value: value.name in declared or value.name not in hidden)
    withheld = (context.premises.protected - present) | (declared - hidden)
    graph.initializer.extend(tensor for tensor in context.model.graph.initializer if tensor.name in withheld)
    adopt(context, result, redeclared=bool(change))
    constants.lift(context)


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
    context.symbols.forget_values()
