"""Making inputs for a model, when the user gives none."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto

from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.options import Options
from onnxsim_guard.passes.signature import named_shapes
from onnxsim_guard.sizes import GIB, format_size

_LARGEST_INPUT = 4 * GIB


class Style(NamedTuple):
    """A guess at what a model accepts."""

    free_size: int
    integers: range


def styles() -> Iterator[Style]:
    """Telling inputs first, safe ones last: an integer may be a token, a flag, a divisor or an index."""
    for free_size in (8, 64, 1):
        for integers in (range(1, 16), range(2), range(1, 2), range(1)):
            yield Style(free_size, integers)


class InputMaker:
    def __init__(self, graph: GraphProto, options: Options) -> None:
        stored = {tensor.name for tensor in graph.initializer}
        self._given = options.input_data or {}
        self._inputs = [value for value in graph.input if value.name not in stored or value.name in self._given]
        self._shapes = named_shapes(graph, options.test_input_shapes, "--test-input-shape")
        self._fill = options.input_fill
        # A size given for one input also fixes that named dimension in the others.
        self._sizes: dict[object, int] = {}
        for value in self._inputs:
            shape = np.shape(data) if isinstance(data := self._given.get(value.name), np.ndarray) else None
            dims = zip(Type.from_proto(value.type).shape or (), shape or self._shapes.get(value.name, ()), strict=False)
            self._sizes |= {dim: size for dim, size in dims if isinstance(dim, str) and size > 0}

    def make(self, style: Style, trial: int) -> dict[str, Any]:
        generator = np.random.default_rng(trial)
        sizes = dict(self._sizes)
        feeds = {}
        for value in self._inputs:
            if value.name in self._given:
                feeds[value.name] = self._given[value.name]
                continue
            type_, is_sequence = _tensor_type(value.name, value.type)
            shape = _shape(type_, self._shapes.get(value.name, ()), sizes, style)
            if (size := Type(type_.dtype, shape).nbytes or 0) > _LARGEST_INPUT:
                raise RunError(f"input {value.name!r} would take {format_size(size)}")
            arrays = [self._array(type_.dtype, shape, style, generator, trial) for _ in range(1 + is_sequence)]
            feeds[value.name] = arrays if is_sequence else arrays[0]
        return feeds

    def _array(
        self, dtype: int, shape: tuple[int, ...], style: Style, generator: np.random.Generator, trial: int
    ) -> np.ndarray:
        stored_as, count = to_numpy(dtype), int(np.prod(shape))
        values: np.ndarray
        if self._fill != "random":
            values = np.arange(count) if self._fill == "arange" else np.full(count, self._fill == "ones", np.uint8)
        elif dtype == TensorProto.BOOL and count == 1:
            values = np.array([trial % 2 == 0])  # So that two trials take both branches of an If.
        elif dtype == TensorProto.BOOL:
            values = generator.random(count) < 0.5
        elif "int" in stored_as.name or dtype == TensorProto.STRING:
            values = generator.integers(style.integers.start, style.integers.stop, count)
        else:
            values = generator.random(count, np.float32)
        return (
            (values.astype(str) if dtype == TensorProto.STRING else values).astype(stored_as, copy=False).reshape(shape)
        )


def _tensor_type(name: str, proto: TypeProto) -> tuple[Type, bool]:
    """The tensor inside any optional or sequence, and whether there is a sequence."""
    if proto.HasField("optional_type"):
        return _tensor_type(name, proto.optional_type.elem_type)
    is_sequence = proto.HasField("sequence_type")
    type_ = Type.from_proto(proto.sequence_type.elem_type if is_sequence else proto)
    if not type_.dtype:
        raise RunError(f"no test data can be made for input {name!r}")
    return type_, is_sequence


def _shape(type_: Type, given: Sequence[int], sizes: dict[object, int], style: Style) -> tuple[int, ...]:
    declared = type_.shape if type_.shape is not None else (None,) * (len(given) or 1)
    shape = []
    for axis, dim in enumerate(declared):
        guess = style.free_size if axis else 1  # The first axis is usually the batch.
        if axis < len(given) and given[axis] > 0:
            shape.append(given[axis])
        else:
            shape.append(dim if isinstance(dim, int) else sizes.setdefault(dim, guess) if dim else guess)
    return tuple(shape)
