"""From the model under work to the one that the user gets: declared as the input was, in a canonical order."""

from onnx import ValueInfoProto

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.symbols import is_made_up, is_placeholder
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes import annotations, constants
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import PassResult, bookkeeping
from onnxsim_guard.passes.save_shapes import save_shapes, speller
from onnxsim_guard.symbolic.expressions import Expr, is_too_long_to_save


@bookkeeping
def finish(context: Context) -> PassResult:
    """The last pass: after it, a body's names may shadow outer ones again."""
    analysis, original = context.analysis, context.declared.model
    main = context.model.graph
    given = {value.name for graph in scopes.graphs(original.graph) for value in graph.value_info}
    save_shapes(context, only=given if context.options.skip_shape_inference else None)
    _restore_labels(context)
    contradicted = []
    if not context.findings.redeclared:
        spell = speller(context)
        overridden = context.options.changes_inputs
        for output, declared in zip(main.output, context.declared.outputs, strict=True):
            found = analysis.values[output.name].type
            output.CopyFrom(declared)
            if not _sharpen(output, spell(found), overridden, _in_inputs_terms(context, found)):
                contradicted.append(output.name)
    _order_initializers(analysis)
    # Up to IR 3 every initializer is an input, and with --initializers-as-non-constants every
    # initializer is a variable. There, and as a body's output, a constant needs a node.
    needs_nodes = context.model.ir_version < 4 or not context.options.initializers_as_constants
    for graph in reversed(analysis.graphs):
        needy = graph.initializer if needs_nodes else () if graph is main else graph.output
        constants.lower(context.model, graph, {entry.name for entry in needy} - context.premises.variables)
    annotations.drop_orphans(main)
    annotations.follow_operands(original, context.model)
    naming.restore_body_names(main, context.declared.body_names)
    context.findings.contradicted_outputs = contradicted
    return PassResult(modified=True, summary="shapes saved")


def _in_inputs_terms(context: Context, found: Type) -> list[bool]:
    return [
        isinstance(dim, Expr) and context.symbols.are_named(dim.symbols) and not is_too_long_to_save(dim)
        for dim in found.shape or ()
    ]


def _sharpen(output: ValueInfoProto, found: Type, overridden: bool, is_expressed: list[bool]) -> bool:
    """Give free dimensions their proven sizes. Returns False if a declared size is not the real one."""
    declared = Type.from_proto(output.type)
    if declared.other or not found.dtype:
        return True
    if declared.shape is None or not declared.dtype:
        output.type.tensor_type.CopyFrom(found.to_proto().tensor_type)
        return True
    if found.shape is None:
        return True
    if len(found.shape) != len(declared.shape):
        return False
    agrees = True
    dims = zip(output.type.tensor_type.shape.dim, declared.shape, found.shape, strict=True)
    for axis, (dim, old, new) in enumerate(dims):
        if isinstance(new, int) and (overridden or not isinstance(old, int)):
            dim.dim_value = new
        elif isinstance(new, int):
            agrees &= old == new
        elif is_expressed[axis] and is_made_up(old, output.name, axis):
            dim.dim_param = str(new)
    return agrees


def _restore_labels(context: Context) -> None:
    """A custom op's sizes go by the names that the user saved for them. Nothing was proved from those."""
    facts, graphs = context.symbols.facts, scopes.graphs(context.declared.model.graph)
    custom = context.findings.custom_outputs
    given = {
        v.name: Type.from_proto(v.type).shape or ()
        for g in graphs
        for v in (*g.value_info, *g.output)
        if v.name in custom
    }
    labels = {
        str(size): label
        for name, shape in given.items()
        for size, label in zip(context.analysis.values[name].sizes or (), shape, strict=False)
        if isinstance(label, str) and not is_placeholder(label) and facts.is_fresh(str(size))
    }
    for graph in context.analysis.graphs if labels else ():
        for value in graph.value_info:
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in labels:
                    dim.dim_param = labels[dim.dim_param]


def _order_initializers(analysis: Analysis) -> None:
    """By first use, so that a second run writes the same bytes."""
    reads = dict.fromkeys(value.name for node in analysis.nodes for value in node.reads)
    places = {name: place for place, name in enumerate(reads)}
    for graph in analysis.graphs:
        graph.initializer.sort(key=lambda tensor: (places.get(tensor.name, len(places)), tensor.name))
