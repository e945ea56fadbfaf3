"""The changes to a model's inputs and outputs that the user asked for."""

from collections.abc import Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxsim_guard.errors import GuardError, among, choices
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options, Shapes
from onnxsim_guard.passes.preparing import pinning
from onnxsim_guard.storage.validation import check_shape
from onnxsim_guard.storage.weights import Weights

# Below this opset, onnxsim leaves the initializers of an IR 3 model as inputs.
_FIRST_FREEZABLE_OPSET = 6


def apply(model: ModelProto, options: Options, weights: Weights) -> None:
    graph = model.graph
    if options.dims:
        pinning.set_dims(graph, options.dims)
    inputs = {value.name: value for value in graph.input}
    shapes = named_shapes(graph, options.overwrite_input_shapes, "--overwrite-input-shape")
    if any([_overwrite(inputs[name], shape) for name, shape in shapes.items()]):  # noqa: C419 (each must run)
        forget_sizes(graph)
    if options.constant_inputs:
        pinning.set_inputs(graph, options.constant_inputs, weights)

    can_freeze = model.ir_version >= 4 or scopes.opsets(model).get("", 0) >= _FIRST_FREEZABLE_OPSET
    stored = {tensor.name for tensor in graph.initializer}
    if can_freeze and not options.mutable_initializer and scopes.keep_only(graph.input, lambda v: v.name not in stored):
        model.ir_version = max(model.ir_version, 4)

    outputs = [value.name for value in graph.output]
    for name in sorted(options.unused_output.difference(outputs)):
        raise GuardError(f"--unused-output: the model has no output {name!r}{choices(name, outputs)}")
    scopes.keep_only(graph.output, lambda value: value.name not in options.unused_output)
    if outputs and not graph.output:
        raise GuardError("--unused-output names every output; keep at least one")


def named_shapes(graph: GraphProto, shapes: Shapes, flag: str) -> dict[str, Sequence[int]]:
    """Check the user's shapes against the inputs. A shape with no name is for the only input."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in stored}
    named = {}
    for name, shape in shapes.items():
        if name is None and len(inputs) != 1:
            raise GuardError(
                f"{flag}: the model has {len(inputs)} inputs, so name the one that it is for{among(list(inputs))}"
            )
        chosen = next(iter(inputs)) if name is None else name
        if chosen not in inputs:
            raise GuardError(f"{flag}: the model has no input {chosen!r}{choices(chosen, list(inputs))}")
        if not inputs[chosen].type.HasField("tensor_type"):
            raise GuardError(f"{flag}: input {chosen!r} is not a tensor; leave it out")
        declared = inputs[chosen].type.tensor_type
        if declared.HasField("shape") and len(shape) != len(declared.shape.dim):
            raise GuardError(
                f"{flag}: input {chosen!r} has {len(declared.shape.dim)} dimensions; give one size for each"
            )
        check_shape(chosen, shape)
        named[chosen] = shape
    return named


def _overwrite(value: ValueInfoProto, shape: Sequence[int]) -> bool:
    """A size of 0 or less leaves its dimension alone. Returns whether a fixed dimension changed."""
    dims = value.type.tensor_type.shape.dim
    changed = False
    for position, size in enumerate(shape):
        dim = dims[position] if position < len(dims) else dims.add()
        if size > 0:
            changed |= dim.dim_value > 0 and dim.dim_value != size
            dim.dim_value = size
    return changed


def forget_sizes(main: GraphProto) -> None:
    """Every saved size was worked out for the old inputs."""
    for graph in scopes.graphs(main):
        for value in (*graph.value_info, *graph.output, *(() if graph is main else graph.input)):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_value")
