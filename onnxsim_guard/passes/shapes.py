"""Saving what a projection knows about each value's type and shape in the model."""

from collections.abc import Collection

from onnx import GraphProto, ValueInfoProto

from onnxsim_guard.model import scopes
from onnxsim_guard.model.types import Type
from onnxsim_guard.passes.repair import first_ir_with
from onnxsim_guard.planning.projection import Projection


def save_shapes(projection: Projection, only: Collection[str] | None = None) -> None:
    """Rewrite every graph's value_info and outputs, and each body's inputs."""
    if projection.is_saved and only is None:
        return
    projection.is_saved, projection.draft.trusts_shapes = only is None, True
    values, model = projection.values, projection.draft.model
    model.ir_version = max(model.ir_version, first_ir_with(value.type.element for value in values.values()))
    annotated: dict[str, ValueInfoProto] = {}
    outputs = set()
    for graph in projection.graphs:
        is_body = graph is not projection.graphs[0]
        for declared in (*graph.output, *(graph.input if is_body else ())):
            outputs.add(declared.name)
            _declare(declared, values[declared.name].type, needs_rank=not is_body)
        annotated |= {entry.name: entry for entry in graph.value_info if entry.doc_string or entry.metadata_props}
        graph.ClearField("value_info")
    computed = [value for step in projection.steps for value in step.outputs]
    for value in computed + [
        values[name] for name in sorted(annotated) if name in values and not values[name].producer
    ]:
        name, type_ = value.name, value.type
        is_wanted = (type_.element or type_.other) and (only is None or name in only)
        if name not in outputs and (is_wanted or name in annotated):
            entry = value.graph.value_info.add(name=name)
            if name in annotated:
                entry.CopyFrom(annotated[name])
            entry.type.CopyFrom(type_.to_proto())


def forget_shapes(main: GraphProto, projection: Projection) -> None:
    """Keep only the shapes that inference cannot find again: those of custom ops."""
    inference = projection.inference
    custom = (step for step in projection.steps if not inference.is_standard(step.node, step.op))
    needed = {value.name for step in custom for value in step.outputs}
    for graph in scopes.graphs(main):
        scopes.keep_only(graph.value_info, lambda entry: entry.name in needed)


def _declare(declared: ValueInfoProto, type_: Type, needs_rank: bool) -> None:
    old = Type.from_proto(declared.type)
    if not type_.element or old == type_:
        return
    if type_.shape is None and needs_rank:
        type_ = Type(type_.element, old.keeping_dims(lambda dim: False).shape)
    declared.type.tensor_type.CopyFrom(type_.to_proto().tensor_type)
