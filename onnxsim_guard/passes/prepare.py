"""From the user's model to a draft: overrides applied, functions inlined, names unique."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft, copy_of
from onnxsim_guard.model.weights import Weights
from onnxsim_guard.options import Options
from onnxsim_guard.passes import constants, naming, overrides
from onnxsim_guard.passes.inline import inline_functions
from onnxsim_guard.passes.repair import repair
from onnxsim_guard.planning import saved_shapes


@dataclass(frozen=True)
class Prepared:
    draft: Draft
    # The inputs and outputs that the result must declare.
    inputs: list[ValueInfoProto]
    outputs: list[ValueInfoProto]
    # For each node that had to be renamed, its name in the input.
    former_names: Mapping[str, str]
    body_names: naming.BodyNames
    repairs: list[str]


def prepare(original: ModelProto, weights: Weights, options: Options) -> Prepared:
    model = copy_of(original)
    repairs = repair(model)
    if options.inline_functions and model.functions:
        model = inline_functions(model)
    graph = model.graph
    overrides.apply(model, options)
    declared = GraphProto(input=graph.input, output=graph.output)

    former_names = naming.name_nodes(graph)
    body_names = naming.body_names(graph)
    naming.separate_scopes(graph)
    graphs = scopes.graphs(graph)
    for body in graphs[1:]:
        graph.sparse_initializer.extend(body.sparse_initializer)
        body.ClearField("sparse_initializer")
    variables = _variables(model, graphs, options)
    parameters = (
        entry
        for scope in graphs
        for note in scope.quantization_annotation
        for entry in note.quant_parameter_tensor_names
    )
    protected = frozenset(entry.value for entry in parameters) | _read_by_training(model)
    draft = Draft(model, weights, options, variables, protected, saved_shapes.look_current(graph, variables))
    constants.lift(draft)
    return Prepared(draft, list(declared.input), list(declared.output), former_names, body_names, repairs)


def _variables(model: ModelProto, graphs: list[GraphProto], options: Options) -> frozenset[str]:
    stored = {tensor.name for graph in graphs for tensor in graph.initializer}
    if not options.initializers_as_constants:
        return frozenset(stored)
    bindings = (entry for info in model.training_info for entry in (*info.initialization_binding, *info.update_binding))
    return frozenset(stored & {*(value.name for graph in graphs for value in graph.input), *(b.key for b in bindings)})


def _read_by_training(model: ModelProto) -> frozenset[str]:
    names: set[str] = set()
    for info in model.training_info:
        names.update(name for node in info.algorithm.node for name in scopes.reads(node))
        names.update(value.name for value in info.algorithm.output)
        names.update(entry.key for entry in (*info.initialization_binding, *info.update_binding))
    return frozenset(names)
