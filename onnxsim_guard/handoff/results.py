"""Taking onnxsim's result into the draft."""

from onnx import GraphProto, ModelProto

from onnxsim_guard.errors import WorkError
from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft
from onnxsim_guard.passes import annotations, constants
from onnxsim_guard.passes.naming import make_names_unique
from onnxsim_guard.passes.prune import prune
from onnxsim_guard.passes.set_aside import Aside
from onnxsim_guard.verify import contract


def take_back(draft: Draft, result: ModelProto, sent: GraphProto, aside: Aside) -> None:
    graph = result.graph
    change = contract.renamed_or_retyped("input", sent.input, graph.input)
    change = change or contract.renamed_or_retyped("output", sent.output, graph.output)
    change = change or contract.pinned_input(sent.input, graph.input)
    if change and not draft.options.has_foreign_rewrites:
        raise WorkError(change)
    # Hidden weights return to the main graph, from where every body can read them.
    present = {name for scope in scopes.graphs(graph) for name in scopes.defined_names(scope)}
    graph.initializer.extend(value.tensor for value in aside.hidden if value.tensor)
    hidden = {value.name for value in aside.hidden}
    declared = {value.name for value in draft.model.graph.input}
    scopes.keep_only(graph.input, lambda value: value.name in declared or value.name not in hidden)
    withheld = (draft.protected - present) | (declared - hidden)
    graph.initializer.extend(tensor for tensor in draft.model.graph.initializer if tensor.name in withheld)
    adopt(draft, result, redeclared=bool(change))
    constants.lift(draft)
    prune(draft)


def adopt(draft: Draft, result: ModelProto, *, redeclared: bool) -> None:
    """Take the result's nodes and tensors. All that onnxsim drops or adds around them stays ours."""
    model, main = draft.model, draft.model.graph
    for tensor in scopes.tensors(result):
        draft.weights.adopt(tensor)
    annotations.carry_over(main, result.graph)
    for name in ("node", "initializer", "value_info", *(("input", "output") if redeclared else ())):
        main.ClearField(name)
        getattr(main, name).extend(getattr(result.graph, name))
    draft.redeclared |= redeclared
    old, new = scopes.opsets(model), scopes.opsets(result)
    for entry in model.opset_import:
        if new.get(domain := scopes.domain_of(entry), old[domain]) != old[domain]:
            entry.version = new[domain]
    model.opset_import.extend(entry for entry in result.opset_import if scopes.domain_of(entry) not in old)
    if draft.options.custom_rewriter:
        model.ClearField("functions")
        model.functions.extend(result.functions)
    make_names_unique(main)
