"""From the model under work to the one that the user gets: declared as the input was, in a canonical order."""

from collections.abc import Mapping

from onnx import ValueInfoProto

from onnxsim_guard.analysis.hints import hinted
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.spelling import types_to_save
from onnxsim_guard.analysis.symbols import is_made_up, is_placeholder
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.engine import Context, PassResult, annotations, bookkeeping
from onnxsim_guard.passes.finishing.old_ifs import hide_branch_shapes
from onnxsim_guard.passes.finishing.save_shapes import save_types
from onnxsim_guard.passes.preparing import constants
from onnxsim_guard.symbolic.expressions import Expr, is_too_long_to_save


@bookkeeping
def finish(context: Context) -> PassResult:
    """The last pass: after it, a body's names may shadow outer ones again."""
    analysis, original = context.graph, context.declared.model
    main = context.model.graph
    given = {value.name for graph in scopes.graphs(original.graph) for value in graph.value_info}
    types = types_to_save(analysis)
    save_types(context, types, only=given if context.options.skip_shape_inference else None)
    _restore_labels(context, types)
    contradicted = []
    if not context.findings.redeclared:
        overridden = context.options.changes_inputs
        for output, declared in zip(main.output, context.declared.outputs, strict=True):
            output.CopyFrom(declared)
            if not _sharpen(output, analysis, types[output.name], overridden):
                contradicted.append(output.name)
    hide_branch_shapes(context)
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
    context.start_over()
    return PassResult(modified=True, summary="shapes saved")


def reopen(context: Context) -> None:
    """Undo as much of `finish` as further passes need."""
    naming.make_names_unique(context.model.graph)
    constants.lift(context.model.graph, context.weights)
    context.start_over()
    context.symbols.names_have_moved = True


def _sharpen(output: ValueInfoProto, analysis: Analysis, spelt: Type, overridden: bool) -> bool:
    """Give free dimensions their sizes. A hint fills only blanks. Returns False if a declared size is false."""
    declared, found = Type.from_proto(output.type), analysis.values[output.name].type
    if declared.other or not found.dtype:
        return True
    if declared.shape is None or not declared.dtype:
        output.type.tensor_type.CopyFrom(spelt.to_proto().tensor_type)
        return True
    if found.shape is None:
        return True
    if len(found.shape) != len(declared.shape):
        return False
    agrees = True
    dims = zip(output.type.tensor_type.shape.dim, declared.shape, found.shape, spelt.shape or (), strict=True)
    for axis, (dim, old, new, text) in enumerate(dims):
        if isinstance(new, int) and (overridden or not isinstance(old, int)):
            dim.dim_value = new
        elif isinstance(new, int):
            agrees &= old == new
        elif isinstance(text, int) and is_made_up(old, output.name, axis):
            dim.dim_value = text
        elif (
            isinstance(text, str) and is_made_up(old, output.name, axis) and _is_expressed(analysis, output, axis)
        ) or (isinstance(text, str) and old is None):
            dim.dim_param = text
    return agrees


def _is_expressed(proved: Analysis, output: ValueInfoProto, axis: int) -> bool:
    """Whether the size is saved in terms of the inputs' names."""
    analysis = hinted(proved)
    sizes = (analysis.values[output.name].sizes or ())[axis : axis + 1]
    return any(
        isinstance(size, Expr) and analysis.symbols.are_named(size.symbols) and not is_too_long_to_save(size)
        for size in sizes
    )


def _restore_labels(context: Context, types: Mapping[str, Type]) -> None:
    """A custom op's sizes go by the names that the user saved for them. Nothing was proved from those."""
    facts, hints = hinted(context.graph).symbols.facts, context.premises.hints
    labels = {
        size: label
        for name in sorted(context.findings.custom_outputs & types.keys())
        if name in hints
        for size, label in zip(types[name].shape or (), hints[name].shape or (), strict=False)
        if isinstance(label, str) and not is_placeholder(label) and facts.is_fresh(str(size))
    }
    for graph in context.graph.graphs if labels else ():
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
