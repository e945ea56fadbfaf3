"""From a draft to the model that the user gets: declared as the input was, in a canonical order."""

from onnx import ValueInfoProto

from onnxsim_guard.model import scopes
from onnxsim_guard.model.types import Type
from onnxsim_guard.passes import annotations, constants, naming
from onnxsim_guard.passes.prepare import Prepared
from onnxsim_guard.passes.shapes import save_shapes
from onnxsim_guard.planning.projection import Projection


def finish(projection: Projection, prepared: Prepared) -> list[str]:
    """Returns the outputs whose declared shape the graph contradicts."""
    draft, original = projection.draft, prepared.draft.model
    main = draft.model.graph
    given = {value.name for graph in scopes.graphs(original.graph) for value in graph.value_info}
    save_shapes(projection, only=given if draft.options.skip_shape_inference else None)
    contradicted = []
    if not draft.redeclared:
        overridden = bool(draft.options.overwrite_input_shapes)
        for output, declared in zip(main.output, prepared.outputs, strict=True):
            found = projection.values[output.name].type
            output.CopyFrom(declared)
            if not _sharpen(output, found, overridden):
                contradicted.append(output.name)
    _order_initializers(projection)
    # Up to IR 3 every initializer is an input, and with --initializers-as-non-constants every
    # initializer is a variable. There, and as a body's output, a constant needs a node.
    needs_nodes = draft.model.ir_version < 4 or not draft.options.initializers_as_constants
    for graph in reversed(projection.graphs):
        needy = graph.initializer if needs_nodes else () if graph is main else graph.output
        constants.lower(draft.model, graph, {entry.name for entry in needy} - draft.variables)
    annotations.drop_orphans(main)
    annotations.follow_operands(original, draft.model)
    naming.restore_body_names(main, prepared.body_names)
    return contradicted


def _sharpen(output: ValueInfoProto, found: Type, overridden: bool) -> bool:
    """Give free dimensions their proven sizes. Returns False if a declared size is not the real one."""
    declared = Type.from_proto(output.type)
    if declared.other or not found.element:
        return True
    if declared.shape is None or not declared.element:
        output.type.tensor_type.CopyFrom(found.to_proto().tensor_type)
        return True
    if found.shape is None:
        return True
    if len(found.shape) != len(declared.shape):
        return False
    agrees = True
    for dim, old, new in zip(output.type.tensor_type.shape.dim, declared.shape, found.shape, strict=True):
        if isinstance(new, int) and (overridden or not isinstance(old, int)):
            dim.dim_value = new
        elif isinstance(new, int):
            agrees &= old == new
    return agrees


def _order_initializers(projection: Projection) -> None:
    """By first use, so that a second run writes the same bytes."""
    reads = dict.fromkeys(value.name for step in projection.steps for value in step.reads)
    places = {name: place for place, name in enumerate(reads)}
    for graph in projection.graphs:
        graph.initializer.sort(key=lambda tensor: (places.get(tensor.name, len(places)), tensor.name))
