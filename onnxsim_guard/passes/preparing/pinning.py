"""--set-dim and --set-input: fixing dimensions by name, and turning inputs into constants."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto, helper

from onnxsim_guard.analysis.symbols import is_made_up
from onnxsim_guard.errors import GuardError, choices
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.options import Options
from onnxsim_guard.sizes import GIB, format_size
from onnxsim_guard.storage.validation import check_shape
from onnxsim_guard.storage.weights import Weights

_LARGEST_FILLED = GIB


def check_dim_names(values: Sequence[ValueInfoProto], names: Iterable[str], flag: str) -> None:
    dims = [(dim.dim_param, value.name, axis) for value in values for axis, dim in enumerate(_dims(value.type))]
    for name in sorted(set(names).difference(label for label, _, _ in dims if label)):
        chosen = list(dict.fromkeys(dim[0] for dim in dims if dim[0] and not is_made_up(*dim)))
        way_out = choices(name, chosen) or "; it names none, so give whole shapes with --overwrite-input-shape"
        if all(Type.from_proto(value.type).static is not None for value in values):
            way_out = "; all its dimensions are fixed already, so drop the flag"
        elif "=" in name:
            way_out = "; put a space between the dimensions, as in batch=1 height=192"
        raise GuardError(f"{flag}: the model has no free dimension {name!r}{way_out}")


def dim_names(graph: GraphProto) -> set[str]:
    return {dim.dim_param for value in (*graph.input, *graph.output) for dim in _dims(value.type) if dim.dim_param}


def set_dims(graph: GraphProto, sizes: Mapping[str, int]) -> None:
    declared = [*graph.input, *graph.output]
    check_dim_names(declared, sizes, "--set-dim")
    for value in declared:
        for dim in _dims(value.type):
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
        check_shape(value.name, Type.from_proto(value.type).shape)


def overruled_dims(graph: GraphProto, options: Options) -> Iterator[str]:
    """A warning for each dimension that --overwrite-input-shape sets otherwise than --set-dim. `graph` is unpinned."""
    for value in graph.input:
        shape = options.overwrite_input_shapes.get(value.name) or options.overwrite_input_shapes.get(None, ())
        for dim, size in zip(_dims(value.type), shape, strict=False):
            if size > 0 and options.dims.get(dim.dim_param, size) != size:
                change = f"makes {dim.dim_param!r} {size} in {value.name!r}"
                yield f"--overwrite-input-shape {change}, which overrules --set-dim"


def set_inputs(graph: GraphProto, given: Mapping[str, Any], weights: Weights) -> None:
    """A Constant node, unlike an initializer, is a constant under every IR version and flag."""
    inputs = {value.name: value for value in graph.input}
    for name, data in given.items():
        if name not in inputs:
            raise GuardError(f"--set-input: the model has no input {name!r}{choices(name, list(inputs))}")
        type_ = Type.from_proto(inputs[name].type)
        if not type_.dtype:
            raise GuardError(f"--set-input: input {name!r} is not a tensor; leave it out")
        node = make_node("Constant", [], [name])
        array = _shaped(name, _typed(name, _loaded(data), type_), type_)
        node.attribute.append(helper.make_attribute("value", weights.tensor(array, name)))
        graph.node.insert(0, node)
    for entries in (graph.input, graph.initializer, graph.value_info):
        scopes.keep_only(entries, lambda entry: entry.name not in given)


def _dims(proto: TypeProto) -> Iterator[TensorShapeProto.Dimension]:
    kind = proto.WhichOneof("value")
    if kind in ("optional_type", "sequence_type"):
        yield from _dims(getattr(proto, kind).elem_type)
    elif kind in ("tensor_type", "sparse_tensor_type"):
        yield from getattr(proto, kind).shape.dim


def _loaded(data: Any) -> Any:
    if not isinstance(data, os.PathLike) and not (isinstance(data, str) and data.endswith(".npy")):
        return data
    try:
        with open(data, "rb") as file:
            return np.lib.format.read_array(file)
    except Exception as error:  # numpy passes on the errors of its own header parser.
        cause = error.strerror if isinstance(error, OSError) else "it is not an array saved by numpy.save"
        raise GuardError(f"--set-input: cannot read {data} ({cause}); give a number, a list or a .npy file") from error


def converted(data: Any, element_type: int) -> np.ndarray | None:
    """Floats may be rounded. None if anything else would change its value."""
    dtype = to_numpy(element_type)
    with suppress(TypeError, ValueError):
        given = np.asarray(data)
        if element_type == TensorProto.STRING:
            return (np.char.decode(given, "utf-8") if given.dtype.kind == "S" else given).astype(str).astype(object)
        if given.dtype.kind not in "OSU" and (given.dtype.kind != "c" or dtype.kind == "c"):
            with np.errstate(all="ignore"):
                array = given.astype(dtype, copy=False)
                is_exact = dtype.kind == "b" or "int" in dtype.name
                if (array == given if is_exact else np.isfinite(array) == np.isfinite(given)).all():
                    return array
    return None


def _typed(name: str, data: Any, type_: Type) -> np.ndarray:
    if (array := converted(data, type_.dtype)) is not None:
        return array
    dtype = to_numpy(type_.dtype)
    example = (
        "a boolean, true or false" if dtype.kind == "b" else "numbers of that type, like 1 or [1,2,3], or a .npy file"
    )
    what = f"the text {data!r:.40}" if isinstance(data, str) else "the value given"
    raise GuardError(f"--set-input: input {name!r} is {type_}, which cannot hold {what}; give {example}")


def _shaped(name: str, array: np.ndarray, type_: Type) -> np.ndarray:
    """A scalar fills a fixed shape, and a flat list is laid out in it."""
    static = type_.static
    if static is not None and array.ndim == 0:
        if (size := type_.nbytes or 0) > _LARGEST_FILLED:
            raise GuardError(f"--set-input: as a constant, input {name!r} would take {format_size(size)}; leave it out")
        return np.full(static, array, array.dtype)
    if static is not None and array.ndim == 1 and array.size == type_.elements:
        return array.reshape(static)
    if type_.admits(array.shape):
        return array
    way_out = "give one of that shape" + (", or fix its dimensions with --set-dim" if static is None else "")
    raise GuardError(f"--set-input: input {name!r} is {type_}, and the value has shape {list(array.shape)}; {way_out}")
