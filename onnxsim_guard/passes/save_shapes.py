"""Saving what the analysis knows about each value's type and shape in the model."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from onnx import GraphProto, ValueInfoProto

from onnxsim_guard.analysis.saved_shapes import look_current
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Dim, Type
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.repair import first_ir_with
from onnxsim_guard.symbolic.expressions import Expr, is_too_long_to_save, symbol
from onnxsim_guard.symbolic.fresh import Reason


def save_shapes(context: Context, only: Collection[str] | None = None) -> None:
    """Rewrite every graph's value_info and outputs, and each body's inputs. The analysis stays true."""
    analysis = context.analysis
    if analysis.is_saved and only is None:
        return
    analysis.is_saved = only is None
    values, model, premises = analysis.values, context.model, context.premises
    context.premises = replace(premises, trusts_shapes=look_current(model.graph, premises.variables))
    model.ir_version = max(model.ir_version, first_ir_with(value.type.dtype for value in values.values()))
    spell = speller(context)
    annotated: dict[str, ValueInfoProto] = {}
    outputs = set()
    for graph in analysis.graphs:
        is_body = graph is not analysis.graphs[0]
        for declared in (*graph.output, *(graph.input if is_body else ())):
            outputs.add(declared.name)
            _declare(declared, spell(values[declared.name].type), needs_rank=not is_body)
        annotated |= {entry.name: entry for entry in graph.value_info if entry.doc_string or entry.metadata_props}
        graph.ClearField("value_info")
    computed = [value for node in analysis.nodes for value in node.outputs]
    given = [values[name] for name in sorted(annotated) if name in values and not values[name].producer]
    for value in computed + given:
        name, type_ = value.name, spell(value.type)
        is_wanted = (type_.dtype or type_.other) and (only is None or name in only)
        if name not in outputs and (is_wanted or name in annotated):
            entry = value.graph.value_info.add(name=name)
            if name in annotated:
                entry.CopyFrom(annotated[name])
            entry.type.CopyFrom(type_.to_proto())


def speller(context: Context) -> Callable[[Type], Type]:
    """Writes sizes out as text. An input may be named like an expression, such as `past + 1`, and need not equal it."""
    symbols = context.symbols
    taken = symbols.declared

    def spelt(dim: Dim) -> Dim:
        if not isinstance(dim, Expr):
            return dim
        if is_too_long_to_save(dim):
            return str(symbols.facts.fresh(dim, Reason.TOO_LARGE))
        text = str(dim)
        return f"({text})" if text in taken and dim != symbol(text) else text

    return cache(lambda type_: type_._replace(shape=type_.shape and tuple(map(spelt, type_.shape))))


def forget_shapes(main: GraphProto, needed: Collection[str]) -> None:
    for graph in scopes.graphs(main):
        scopes.keep_only(graph.value_info, lambda entry: entry.name in needed)


def _declare(declared: ValueInfoProto, type_: Type, needs_rank: bool) -> None:
    old = Type.from_proto(declared.type)
    if not type_.dtype or old == type_:
        return
    if type_.shape is None and needs_rank:
        type_ = Type(type_.dtype, old.keeping_dims(lambda dim: False).shape)
    declared.type.tensor_type.CopyFrom(type_.to_proto().tensor_type)
