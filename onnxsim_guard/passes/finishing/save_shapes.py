"""Saving what the analysis knows about each value's type and shape in the model."""

from collections.abc import Collection, Mapping

from onnx import GraphProto, ValueInfoProto

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.spelling import speller
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.engine import Context
from onnxsim_guard.passes.preparing.repair import first_ir_with


def save_shapes(context: Context) -> None:
    """Only what is proved, so that whoever reads the model next cannot act on a hint."""
    analysis = context.graph
    if not analysis.is_saved:
        spell = speller(analysis.symbols)
        save_types(context, {name: spell(value.type) for name, value in analysis.values.items()})
        analysis.is_saved = True


def save_types(context: Context, types: Mapping[str, Type], only: Collection[str] | None = None) -> None:
    """Rewrite every graph's value_info and outputs, and each body's inputs. The analysis stays true."""
    analysis, model = context.graph, context.model
    analysis.is_saved = False
    values, sealed = analysis.values, _sealed_graphs(analysis)
    model.ir_version = max(model.ir_version, first_ir_with(value.type.dtype for value in values.values()))
    annotated: dict[str, ValueInfoProto] = {}
    outputs = set()
    for graph in (graph for graph in analysis.graphs if id(graph) not in sealed):
        is_body = graph is not analysis.graphs[0]
        for declared in (*graph.output, *(graph.input if is_body else ())):
            outputs.add(declared.name)
            _declare(declared, types[declared.name], needs_rank=not is_body)
        annotated |= {entry.name: entry for entry in graph.value_info if entry.doc_string or entry.metadata_props}
        graph.ClearField("value_info")
    computed = [value for node in analysis.nodes for value in node.outputs]
    given = [values[name] for name in sorted(annotated) if name in values and not values[name].producer]
    for value in computed + given:
        name, type_ = value.name, types[value.name]
        is_wanted = (type_.dtype or type_.other) and (only is None or name in only)
        if name not in outputs and id(value.scope) not in sealed and (is_wanted or name in annotated):
            entry = value.scope.value_info.add(name=name)
            if name in annotated:
                entry.CopyFrom(annotated[name])
            entry.type.CopyFrom(type_.to_proto())


def _sealed_graphs(analysis: Analysis) -> set[int]:
    bodies = (body for node in analysis.nodes if node.sealed for body in scopes.bodies(node.proto))
    return {id(graph) for body in bodies for graph in scopes.graphs(body)}


def forget_shapes(main: GraphProto, needed: Collection[str]) -> None:
    for graph in scopes.graphs(main):
        scopes.keep_only(graph.value_info, lambda entry: entry.name in needed)


def _declare(declared: ValueInfoProto, type_: Type, needs_rank: bool) -> None:
    old = Type.from_proto(declared.type)
    if type_.other:
        declared.type.CopyFrom(type_.to_proto())
    if not type_.dtype or old == type_:
        return
    if type_.shape is None and needs_rank:
        type_ = Type(type_.dtype, old.keeping_dims(lambda dim: False).shape)
    declared.type.tensor_type.CopyFrom(type_.to_proto().tensor_type)
