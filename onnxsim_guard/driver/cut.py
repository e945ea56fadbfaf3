"""The part of the user's model that --inputs and --outputs select. The rest of a run takes it for the input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis.spelling import types_to_save
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.options import Options
from onnxsim_guard.passes.preparing import cut_sizes, cutting, signature
from onnxsim_guard.passes.preparing.pinning import dim_names
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.storage.encoding import encode
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.symbolic.expressions import Size

# The options that are given for inputs, by name.
_BY_INPUT = ("overwrite_input_shapes", "constant_inputs", "test_input_shapes")


class Selection(NamedTuple):
    source: Source
    # Without the pins of what was cut off.
    options: Options
    warnings: list[str]


def select(whole: Source, options: Options) -> Selection:
    if not options.cuts:
        return Selection(whole, options, [])
    model = scopes.copy_of(whole.model)
    graph, before = model.graph, whole.model.graph
    scopes.sort_nodes(graph)
    naming.name_nodes(graph)  # While each is still in its place, so that it gets the name that an uncut run shows.
    inputs = cutting.values_named(graph, options.inputs, "--inputs")
    outputs = cutting.values_named(graph, options.outputs, "--outputs") or [value.name for value in graph.output]
    if not inputs and None in options.overwrite_input_shapes:
        shapes = signature.named_shapes(graph, options.overwrite_input_shapes, "--overwrite-input-shape")
        options = replace(options, overwrite_input_shapes=dict(shapes.items()))
    measured = [node.input[0] for node in cut_sizes.shapes_from_outside(graph, inputs)]
    types, proved = _types(model, [*inputs, *outputs, *measured], whole, options)
    cutting.end_at(model, outputs, types)
    if inputs:
        cutting.start_at(graph, inputs, types, keeps_defaults=options.mutable_initializer)
        cut_sizes.measure_new_inputs(graph, inputs, proved)
    idle = cutting.drop_unneeded(graph, dict.fromkeys(inputs), options.constant_inputs)
    gone = _input_names(before) - _input_names(graph)
    if inputs and (options.dims or not gone.isdisjoint(options.overwrite_input_shapes)):
        signature.forget_sizes(graph)  # They date from before the pins, and the new inputs no longer show that.
    left: dict[str, Any] = {name: _without(getattr(options, name), gone) for name in _BY_INPUT}
    left["dims"] = _without(options.dims, dim_names(before) - dim_names(graph))
    size = encode(model, whole.weights).size
    part = replace(whole, model=model, size=size, external_bytes=min(whole.external_bytes, size), path=None)
    warnings = [f"--inputs: no output needs {name!r}; it stays an input" for name in idle]
    return Selection(part, replace(options, **left), warnings)


def _types(
    model: ModelProto, names: list[str], whole: Source, options: Options
) -> tuple[dict[str, Type], dict[str, Sequence[Size] | None]]:
    """The types to declare and the proved sizes, under those of the user's pins that are about the whole model."""
    upstream = scopes.copy_of(model)
    cutting.end_at(upstream, list(dict.fromkeys(names)), {})
    inputs, dims = _input_names(upstream.graph), dim_names(upstream.graph)
    pins = Options(
        dims={name: size for name, size in options.dims.items() if name in dims},
        overwrite_input_shapes={name: s for name, s in options.overwrite_input_shapes.items() if name in inputs},
        constant_inputs={name: value for name, value in options.constant_inputs.items() if name in inputs},
        mutable_initializer=options.mutable_initializer,
    )
    context = prepare(upstream, whole.weights, pins, Budget.of(pins, whole.size, whole.external_bytes))
    types = types_to_save(context.graph)
    proved: dict[str, Sequence[Size] | None] = {name: context.graph.values[name].sizes for name in names}
    context.start_over()
    return types, proved


def _input_names(graph: GraphProto) -> set[str]:
    return {value.name for value in graph.input}


def _without(given: Mapping[Any, Any] | None, names: set[str]) -> Mapping[Any, Any] | None:
    return given and {name: value for name, value in given.items() if name not in names}
