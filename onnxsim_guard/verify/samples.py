"""The test inputs that the user gave: checked against the model's inputs, and brought to their types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto

from onnxsim_guard.analysis.symbols import is_placeholder
from onnxsim_guard.errors import GuardError, choices
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.options import Options
from onnxsim_guard.passes.preparing.pinning import converted

_FLAG = "--input-data-path"


def fitted_samples(
    options: Options, inputs: Iterable[ValueInfoProto], gone: set[str]
) -> tuple[tuple[dict[str, Any], ...], list[str]]:
    """With warnings about what nothing will use. `gone` names the inputs that the model had before a cut or a pin."""
    types = {value.name: Type.from_proto(value.type) for value in inputs}
    samples = tuple(_fitted(sample, types, gone) for sample in options.input_data)
    idle = sorted({name for sample in options.input_data for name in sample}.difference(types))
    warnings = [f"{_FLAG}: {name!r} is no longer an input, so its data is not used" for name in idle]
    if samples and not options.is_compared and not options.measures_float16:
        warnings = [f"the data of {_FLAG} is not used; give a CHECK_N, such as 1, to compare the models on it"]
    return samples, warnings


def _fitted(sample: Mapping[str, Any], types: Mapping[str, Type], gone: set[str]) -> dict[str, Any]:
    for name in (name for name in sample if name not in types and name not in gone):
        raise GuardError(f"{_FLAG}: the model has no input {name!r}{choices(name, list(types))}")
    return {name: _array(name, data, types[name]) for name, data in sample.items() if name in types}


def _array(name: str, data: Any, type_: Type) -> Any:
    if not type_.dtype:  # A sequence, a map or an optional.
        return data
    if (array := converted(data, type_.dtype)) is None:
        way_out = (
            "give UTF-8 text"
            if type_.dtype == TensorProto.STRING
            else f"give {to_numpy(type_.dtype)}, or values that fit it"
        )
        raise GuardError(f"{_FLAG}: input {name!r} is {type_}, which cannot hold the values given; {way_out}")
    if not type_.admits(array.shape):
        way_out = "give an array of that shape"
        raise GuardError(f"{_FLAG}: input {name!r} is {type_}, and the data has shape {list(array.shape)}; {way_out}")
    return array


def refuse_uneven_sizes(samples: Iterable[Mapping[str, Any]], inputs: Sequence[ValueInfoProto]) -> None:
    """For samples on which the model failed. Many a model runs though axes of one name differ."""
    for sample in samples:
        firsts: dict[str, tuple[str, int]] = {}
        for value in (value for value in inputs if isinstance(sample.get(value.name), np.ndarray)):
            for dim, size in zip(Type.from_proto(value.type).shape or (), sample[value.name].shape, strict=False):
                if isinstance(dim, str) and not is_placeholder(dim):
                    other, first = firsts.setdefault(dim, (value.name, size))
                    if first != size:
                        cause = f"{dim!r} is {first} in {other!r} and {size} in {value.name!r}"
                        raise GuardError(f"{_FLAG}: {cause}, and the model fails on that; give arrays that agree")
