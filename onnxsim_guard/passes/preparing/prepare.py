"""From the user's model to a context: overrides applied, functions inlined, names unique."""

from contextlib import suppress

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis import saved_shapes
from onnxsim_guard.analysis.result import Premises
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import debug_info, naming, scopes
from onnxsim_guard.ir.scopes import copy_of
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import Switches
from onnxsim_guard.passes.engine import Context
from onnxsim_guard.passes.engine.context import Declared, Findings
from onnxsim_guard.passes.preparing import constants, signature
from onnxsim_guard.passes.preparing.functions import inline_functions
from onnxsim_guard.passes.preparing.repair import repair
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.policy.overrides import Overrides
from onnxsim_guard.storage.weights import Weights


def prepare(original: ModelProto, weights: Weights, options: Options, budget: Budget) -> Context:
    model = copy_of(original)
    repairs = repair(model)
    if options.inline_functions and model.functions:
        model = inline_functions(model)
    elif (options.without or options.max_rank) and model.functions:
        model = inline_functions(model, "--without and --max-rank need them inlined")
    elif options.has_limits and model.functions:
        with suppress(GuardError):  # The calls stay, and are reported as ops that the tool lacks.
            model = inline_functions(copy_of(model))
    graph = model.graph
    signature.apply(model, options, weights)

    former_names = naming.name_nodes(graph)
    origins = debug_info.origins(graph)
    if not options.keep_debug_info:
        debug_info.drop(model)
    declared = GraphProto(input=graph.input, output=graph.output)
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
    was_static = saved_shapes.look_current(original.graph, variables)
    context = Context(
        model,
        weights,
        Switches(options),
        Premises(variables, protected, was_static, saved_shapes.hints_in(graph)),
        Overrides(options, former_names),
        budget,
        Declared(model, list(declared.input), list(declared.output), body_names),
        Findings(warnings=repairs),
        origins,
    )
    constants.lift(graph, weights)
    return context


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
