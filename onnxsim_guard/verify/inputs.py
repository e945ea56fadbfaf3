"""Making inputs for a model, when the user gives none."""

import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.runtime import RunError, Session
from onnxsim_guard.gate.samples import Fill, draw
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.options import Options
from onnxsim_guard.passes.preparing.pinning import check_dim_names
from onnxsim_guard.passes.preparing.signature import named_shapes
from onnxsim_guard.sizes import GIB, format_size
from onnxsim_guard.verify.deviation import numbers_in
from onnxsim_guard.verify.dimensions import SCALES, Axis, Scale, choose_sizes

_LARGEST_INPUT = 4 * GIB
# Even, since a lone boolean follows its seed.
_SEEDS_APART = 100
_MOST_SETTINGS = 8
_MOST_FLAGS_MIXED = 3
_MOST_STEPS_TO_AN_INPUT = 6


class Ids(Enum):
    """Which rows of a table an input asks for. Special tokens lie at the ends, and carry the largest values."""

    ANY = auto()
    LOWEST = auto()
    ENDS = auto()


class Signs(Enum):
    """Which floats may be negative. A short list is often a setting, such as a scale."""

    NONE = auto()
    DATA = auto()
    ALL = auto()


class Style(NamedTuple):
    """A guess at what a model accepts."""

    scale: Scale
    integers: range
    signs: Signs = Signs.NONE
    # With these, ids, masks and bytes get values of their own kind, and not the `integers`.
    ids: Ids | None = None


def styles(trial: int, ids: Ids | None = None) -> Iterator[Style]:
    """Telling inputs first, safe ones last: an integer may be a token, a flag, a divisor or an index."""
    signs = list(Signs)[trial % len(Signs)]
    for scale in SCALES:
        plain = [Style(scale, integers) for integers in (range(1, 16), range(2), range(1, 2), range(1))]
        yield from (style._replace(signs=signs, ids=ids) for style in plain)
        yield from plain


def makers_for(analysis: Analysis, options: Options, count: int, graph: GraphProto | None = None) -> list["InputMaker"]:
    """One for each run, and each of the user's samples has a run. `graph` declares the inputs, if not the analysis."""
    graph = analysis.model.graph if graph is None else graph
    makers = [InputMaker(graph, options, analysis, given, count) for given in options.input_data or [{}]]
    return [makers[run % len(makers)] for run in range(max(maker.runs for maker in makers))]


class InputMaker:
    def __init__(
        self, graph: GraphProto, options: Options, analysis: Analysis, given: Mapping[str, Any], count: int
    ) -> None:
        """What is not `given` is made. Free dimensions get sizes that the model's shapes allow."""
        stored = {tensor.name for tensor in graph.initializer}
        self._given, self._table_rows = given, _table_rows(analysis)
        self._inputs = [value for value in graph.input if value.name not in stored or value.name in self._given]
        self._shapes = named_shapes(graph, options.test_input_shapes, "--test-input-shape")
        self._fill = options.input_fill
        # A size given for one input also fixes that named dimension in the others.
        self._sizes: dict[object, int] = {}
        for value in self._inputs:
            shape = np.shape(data) if isinstance(data := self._given.get(value.name), np.ndarray) else None
            dims = zip(Type.from_proto(value.type).shape or (), shape or self._shapes.get(value.name, ()), strict=False)
            self._sizes |= {dim: size for dim, size in dims if isinstance(dim, str) and size > 0}
        check_dim_names(self._inputs, options.check_dims, "--check-dim")
        self._sizes.update(options.check_dims.items())
        made = {v.name: Type.from_proto(v.type) for v in self._inputs if v.name not in self._given}
        self._has_integers = any(type_.other or _is_drawn_from_integers(type_.dtype) for type_ in made.values())
        self.makes_ids = self._fill == "random" and not self._table_rows.keys().isdisjoint(made)
        self._flags = [name for name, type_ in made.items() if _may_be_flag(type_)]
        # One run cannot take both branches of an If.
        mixes = 2 ** min(len(self._flags), _MOST_FLAGS_MIXED) if self._fill == "random" else 1
        self.runs = max(count if made or not given else 1, mixes, len(options.input_data))
        self._chosen = choose_sizes(graph, analysis.symbols, dict(self._given_sizes()), self.runs) if made else {}

    def first_run(self, session: Session, trial: int, guesses: Iterable[Style]) -> tuple[dict[str, Any], list[Any]]:
        """The first inputs on which the model runs, and its outputs. Raises the first RunError if there are none."""
        failures = []
        for style in self._distinct(guesses, trial):
            try:
                outputs = session.run(feeds := self.make(style, trial))
                # A model that gives NaN for negative numbers was not made for them.
                if style.signs is Signs.NONE or not any(np.isnan(array).any() for array in numbers_in(outputs)):
                    return feeds, outputs
            except RunError as error:
                failures.append(error)
        raise failures[0]

    def _given_sizes(self) -> Iterator[tuple[Axis, int]]:
        for value in self._inputs:
            data, shape = self._given.get(value.name), self._shapes.get(value.name, ())
            for axis, dim in enumerate(Type.from_proto(value.type).shape or ()):
                if isinstance(data, np.ndarray) and axis < data.ndim:
                    yield (value.name, axis), data.shape[axis]
                elif axis < len(shape) and shape[axis] > 0:
                    yield (value.name, axis), shape[axis]
                elif dim in self._sizes:
                    yield (value.name, axis), self._sizes[dim]

    def _distinct(self, guesses: Iterable[Style], trial: int) -> Iterable[Style]:
        """Those that give this model different inputs."""
        firsts: dict[object, Style] = {}
        for style in guesses:
            sizes = dict(self._sizes)
            shapes = tuple(self._shape_of(value, style, trial, sizes) for value in self._inputs)
            firsts.setdefault((shapes, self._has_integers and (style.integers, style.ids), style.signs), style)
        return firsts.values()

    def _shape_of(self, value: ValueInfoProto, style: Style, trial: int, sizes: dict[object, int]) -> tuple[int, ...]:
        """`sizes` has the named dimensions so far, and gains this input's."""
        given, turns = self._shapes.get(value.name, ()), self._chosen.get(style.scale, [{}])
        declared, chosen = _tensor_type(value.type)[0].shape, turns[trial % len(turns)]
        shape = []
        for axis, dim in enumerate((None,) * (len(given) or 1) if declared is None else declared):
            guess = style.scale.size if axis else 1  # The first axis is usually the batch.
            if axis < len(given) and given[axis] > 0:
                shape.append(given[axis])
            elif isinstance(dim, int):
                shape.append(dim)
            elif (value.name, axis) in chosen:
                shape.append(chosen[value.name, axis])
                sizes.setdefault(dim, shape[-1])
            else:
                shape.append(sizes.setdefault(dim, guess) if dim else guess)
        return tuple(shape)

    def make(self, style: Style, trial: int) -> dict[str, Any]:
        sizes = dict(self._sizes)
        feeds = {}
        for place, value in enumerate(self._inputs):
            if value.name in self._given:
                feeds[value.name] = self._given[value.name]
                continue
            type_, is_sequence = _tensor_type(value.type)
            if not type_.dtype:
                raise RunError(f"no test data can be made for input {value.name!r}")
            shape = self._shape_of(value, style, trial, sizes)
            if (size := Type(type_.dtype, shape).nbytes or 0) > _LARGEST_INPUT:
                raise RunError(f"input {value.name!r} would take {format_size(size)}")
            fill = self._fill_of(value.name, Type(type_.dtype, shape), style)
            seeds = [trial + _SEEDS_APART * (2 * place + k) for k in range(1 + is_sequence)]
            if value.name in self._flags and (bit := self._flags.index(value.name) % _MOST_FLAGS_MIXED):
                seeds = [trial + (trial >> bit)]  # Two trials turn every flag, and later ones mix them.
            arrays = [self._array(type_.dtype, shape, fill, seed) for seed in seeds]
            feeds[value.name] = arrays if is_sequence else arrays[0]
        return feeds

    def _fill_of(self, name: str, type_: Type, style: Style) -> Fill:
        if style.ids and (rows := self._table_rows.get(name)):
            ends = tuple(row % rows for row in (-1, 0, 1, -2, 2, -3, 3) if style.ids is Ids.ENDS)
            return Fill(integers=range(min(rows, 2) if style.ids is Ids.LOWEST else rows), values=ends)
        if style.ids and "mask" in name.lower() and to_numpy(type_.dtype).kind in "iu":
            return Fill(integers=range(1, 2))
        is_large = (type_.elements or 0) > _MOST_SETTINGS
        is_image = style.ids and is_large and type_.dtype in (TensorProto.UINT8, TensorProto.INT8)
        is_data = is_large or len(type_.shape or ()) > 1
        is_signed = style.signs is Signs.ALL or (style.signs is Signs.DATA and is_data)
        return Fill(is_signed=is_signed, integers=range(-128, 256) if is_image else style.integers)

    def _array(self, dtype: int, shape: tuple[int, ...], fill: Fill, seed: int) -> np.ndarray:
        stored_as, count = to_numpy(dtype), math.prod(shape)
        if self._fill != "random":
            values = np.arange(count) if self._fill == "arange" else np.full(count, self._fill == "ones", np.uint8)
            return (values.astype(str) if dtype == TensorProto.STRING else values).astype(stored_as).reshape(shape)
        if fill.values:  # In turn, so that a short input has the first of them.
            return np.resize(fill.values, shape).astype(stored_as)
        return draw(stored_as, shape, fill, seed)


def _table_rows(analysis: Analysis) -> dict[str, int]:
    """For each integer value that looks up constant tables, the rows of the shortest."""
    found: dict[str, int] = {}
    for node in analysis.nodes:
        if node.op == "Gather" and node.input(0).constant and (shape := node.input(0).type.static):
            ids, rows = node.input(1), shape[analysis.setting(node, "axis") % len(shape)]
            for _ in range(_MOST_STEPS_TO_AN_INPUT):
                if ids.producer and (ids.producer.op in ops.COPYING or ids.producer.op == "Cast"):
                    ids = ids.producer.input(0)
            if _is_drawn_from_integers(ids.type.dtype):
                found[ids.name] = min(rows, found.get(ids.name, rows))
    return found


def _tensor_type(proto: TypeProto) -> tuple[Type, bool]:
    """The tensor inside any optional or sequence, and whether there is a sequence."""
    if proto.HasField("optional_type"):
        return _tensor_type(proto.optional_type.elem_type)
    is_sequence = proto.HasField("sequence_type")
    return Type.from_proto(proto.sequence_type.elem_type if is_sequence else proto), is_sequence


def _is_drawn_from_integers(dtype: int) -> bool:
    return dtype == TensorProto.STRING or (dtype != TensorProto.UNDEFINED and "int" in to_numpy(dtype).name)


def _may_be_flag(type_: Type) -> bool:
    return type_.dtype == TensorProto.BOOL and (type_.shape is None or type_.elements == 1)
