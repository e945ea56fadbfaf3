"""Which inputs and outputs carry the batch, on which axes, and how they are declared."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from onnx import GraphProto, ModelProto, TensorShapeProto, ValueInfoProto

from onnxsim_guard.analysis.symbols import is_placeholder
from onnxsim_guard.errors import GuardError, choices
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Dim, Shape, Type
from onnxsim_guard.passes.engine import Context
from onnxsim_guard.passes.preparing.pinning import dim_names
from onnxsim_guard.symbolic.expressions import symbols


class BatchAxes(NamedTuple):
    """The axis of each input that has the batch, and of each output."""

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    # The inputs among them whose axis is free already, and the names that those axes have.
    free: frozenset[str]
    labels: frozenset[str]


def is_named_like_a_batch(dim: Dim) -> bool:
    return isinstance(dim, str) and dim.isidentifier() and "batch" in dim.lower()


def choose_axes(context: Context) -> BatchAxes:
    options, graph = context.options, context.model.graph
    stored = {tensor.name for tensor in graph.initializer}
    shapes = {value.name: Type.from_proto(value.type).shape for value in graph.input if value.name not in stored}
    inputs = _listed_inputs(shapes, options.batch_inputs) if options.batch_inputs else _usual_inputs(context, shapes)
    dims = {name: (shapes[name] or ())[axis] for name, axis in inputs.items()}
    labels = frozenset(dim for dim in dims.values() if isinstance(dim, str) and not is_placeholder(dim))
    if options.batch in dim_names(GraphProto(input=graph.input)) - labels or is_placeholder(options.batch):
        raise GuardError(f"--batch: {options.batch!r} already stands for another size; choose a new name")
    free = frozenset(name for name, dim in dims.items() if dim != 1)
    return BatchAxes(inputs, _output_axes(context, labels), free, labels)


def _listed_inputs(shapes: Mapping[str, Shape | None], listed: Mapping[str, int]) -> dict[str, int]:
    axes = {}
    for name, axis in listed.items():
        if name not in shapes:
            hint = "; put INPUT, OUTPUT and CHECK_N before this flag" * (name.isdecimal() or name.endswith(".onnx"))
            raise GuardError(f"--batch-inputs: the model has no input {name!r}{choices(name, list(shapes))}{hint}")
        if not (shape := shapes[name]):
            way_out = "leave it out" if shape == () else "give it a shape with --overwrite-input-shape, or leave it out"
            raise GuardError(f"--batch-inputs: input {name!r} declares no axis that could have the batch; {way_out}")
        axes[name] = _checked_axis("--batch-inputs", name, axis, len(shape))
        if isinstance(size := shape[axis], int) and size != 1:
            raise _fixed_batch(name, axes[name], size, "name an axis of size 1, as in NAME=AXIS")
    return axes


def _usual_inputs(context: Context, declared: Mapping[str, Shape | None]) -> dict[str, int]:
    """Those whose first size is 1, and those with a free dimension that stands for the batch."""
    shapes = {name: shape for name, shape in declared.items() if shape}
    if not shapes:
        way_out = "; if one lacks its shape, give that with --overwrite-input-shape" * (None in declared.values())
        raise GuardError(f"--batch: no input has an axis that could have the batch{way_out or '; drop the flag'}")
    free = _free_batch_axes(context, shapes)
    axes = {name: free.get(name, 0) for name, shape in shapes.items() if name in free or shape[0] == 1}
    if not axes:
        name, shape = next(iter(shapes.items()))
        way_out = "if it lies on another axis, name that with --batch-inputs NAME=AXIS"
        if isinstance(shape[0], int):
            raise _fixed_batch(name, 0, shape[0], way_out)
        raise GuardError(f"--batch: no input's first axis looks like a batch; {way_out}")
    return axes


def _free_batch_axes(context: Context, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """The axes that are called batch, or else the first input's first. Other first axes join if they go with those."""
    wanted = context.options.batch
    found = {
        name: axis
        for name, shape in shapes.items()
        for axis, dim in reversed(list(enumerate(shape)))
        if is_named_like_a_batch(dim) or (not axis and isinstance(dim, str) and dim == wanted)
    }
    lengths = {dim for shape in shapes.values() for dim in shape[1:] if not is_placeholder(dim)}
    firsts = {name: shape[0] for name, shape in shapes.items() if shape[0] == 1 or not isinstance(shape[0], int)}
    firsts = {name: dim for name, dim in firsts.items() if dim == 1 or dim not in lengths}
    if not found and (leader := next(iter(firsts), None)) and firsts[leader] != 1:
        found[leader] = 0
    labels, known = {shapes[name][axis] for name, axis in found.items()}, context.graph.symbols

    def symbol_at(name: str, axis: int) -> frozenset[str]:
        return symbols((known.inputs[name].shape or ())[axis])  # type: ignore[arg-type]

    ties = {each.symbols for each in known.facts.requirements}
    for name, dim in firsts.items() if found else ():
        is_tied = dim != 1 and any(symbol_at(name, 0) | symbol_at(*other) in ties for other in found.items())
        if dim in labels or is_placeholder(dim) or is_tied:
            found.setdefault(name, 0)
    return found


def _output_axes(context: Context, labels: Collection[str]) -> dict[str, int]:
    """The first, unless an output names the batch on another."""
    declared = {value.name: Type.from_proto(value.type).shape or () for value in context.model.graph.output}
    axes = {name: next((a for a, dim in enumerate(shape) if dim in labels), 0) for name, shape in declared.items()}
    for name, axis in context.options.batch_outputs.items():
        if name not in axes:
            raise GuardError(f"--batch-outputs: the model has no output {name!r}{choices(name, list(axes))}")
        rank = context.graph.values[name].rank
        axes[name] = _checked_axis("--batch-outputs", name, axis, max(rank or len(declared[name]), 1))
    return axes


def _checked_axis(flag: str, name: str, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GuardError(f"{flag}: {name!r} has no axis {axis}; give {f'one from 0 to {rank - 1}' if rank > 1 else 0}")
    return axis % rank


def _fixed_batch(name: str, axis: int, size: int, way_out: str) -> GuardError:
    return GuardError(
        f"--batch needs a model with a batch of 1, and input {name!r} has a fixed batch of {size} on axis {axis}; "
        f"export it for one sample, or {way_out}"
    )


def set_dim(dim: TensorShapeProto.Dimension, size: int | str | None) -> None:
    dim.ClearField("dim_value")
    dim.ClearField("dim_param")
    if isinstance(size, int):
        dim.dim_value = size
    elif size:
        dim.dim_param = size


def declare_inputs(graph: GraphProto, axes: Mapping[str, int], size: int | str | None) -> None:
    for value in (value for value in graph.input if value.name in axes):
        set_dim(value.type.tensor_type.shape.dim[axes[value.name]], size)


def relabel(values: Iterable[ValueInfoProto], labels: Collection[str], size: int | str) -> None:
    """A size that is only spelt with one of the labels, such as `4*batch`, is left for the analysis to find again."""
    for dim in (dim for value in values for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param in labels:
            set_dim(dim, size)
        elif any(word in labels for word in re.findall(r"\w+", dim.dim_param)):
            set_dim(dim, None)


def renamed_batch(model: ModelProto, axes: BatchAxes, size: int | str) -> ModelProto:
    """For a model whose batch is free: the same nodes, declared with this size."""
    model = scopes.copy_of(model)
    for value in (value for value in model.graph.output if value.name in axes.outputs):
        for dim in value.type.tensor_type.shape.dim[axes.outputs[value.name] :][:1]:
            set_dim(dim, dim.dim_param if dim.dim_param in axes.labels else None)
    for graph in scopes.graphs(model.graph):
        relabel((*graph.input, *graph.output, *graph.value_info), axes.labels, size)
    declare_inputs(model.graph, axes.inputs, size)
    return model
