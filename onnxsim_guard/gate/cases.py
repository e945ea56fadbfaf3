"""The shapes at which a region is run: sizes for its free dimensions, and guesses for what is unknown."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.gate.probes import Probes
from onnxsim_guard.gate.regions import Region
from onnxsim_guard.gate.shortening import Shape, Shortening
from onnxsim_guard.gate.sizes import SizePicker, Sizes
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.symbolic.expressions import Expr, Size, evaluate, symbol, symbols
from onnxsim_guard.symbolic.facts import Facts

_HIGHEST_GUESSED_RANK, _MOST_UNRANKED = 6, 2
_GUESSED_DTYPES = (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)


class Case(NamedTuple):
    """The sizes of the free dimensions, and a guess at the shape of each input whose rank is unknown."""

    sizes: Sizes
    guesses: Mapping[Value, Shape]
    # A guess for the inputs that have no dtype, as after a custom op.
    dtype: int = 0

    def type_of(self, value: Value) -> Type:
        return Type(value.type.dtype or self.dtype, self.shape_of(value))

    def shape_of(self, value: Value) -> Shape:
        """A size that depends on the data counts as 1."""
        if value in self.guesses:
            return self.guesses[value]
        return tuple(evaluate(size, dict.fromkeys(symbols(size), 1) | self.sizes) for size in value.sizes or ())

    def __str__(self) -> str:
        parts = [f"{name}={size}" for name, size in self.sizes.items()]
        parts += [f"a shape of {list(shape)}" for shape in self.guesses.values()]
        return f", at {', '.join(parts)}" if parts else ""


@dataclass(frozen=True)
class Cases:
    _region: Region
    _inputs: list[Value]
    _probes: Probes
    _facts: Facts
    _picker: SizePicker

    def last_resorts(self, case: Case) -> list[Case]:
        return [case._replace(sizes=sizes) for sizes in self._picker.last_resorts(list(case.sizes), self._facts)]

    def can_tell(self, case: Case) -> bool:
        """On axes of 0 or 1 most ops do nothing. Such a run can show a fault, but vouches only for such axes."""
        free = [symbol(name) for name in case.sizes]
        if any(1 in shape for shape in case.guesses.values()):
            return False
        if any(size == 0 and not self._facts.at_most(symbol(name), 0) for name, size in case.sizes.items()):
            return False
        return any(size > 1 for size in case.sizes.values()) or all(self._facts.at_most(size, 1) for size in free)

    def all(self) -> list[Case]:
        cases = list(self._shaped())
        is_typed = all(value.type.dtype for value in self._inputs)
        return cases if is_typed else [case._replace(dtype=dtype) for dtype in _GUESSED_DTYPES for case in cases]

    def _shaped(self) -> Iterator[Case]:
        axes = list(
            dict.fromkeys(size for value in self._inputs for size in _sizes_in(value) if isinstance(size, Expr))
        )
        lengths = sorted({*self._probes.lengths(), *filter(None, map(_factor, self._region.inside))}, reverse=True)
        chosen = self._picker.for_region(axes, lengths, self._facts)
        if self._probes.op_types & ops.RECURRENT:  # On an empty input, onnxruntime ends the process.
            chosen = [sizes for sizes in chosen if 0 not in sizes.values()]
        chosen = [sizes for sizes in chosen if not _has_zero(self._region.replacement.nonzero, sizes)]
        unranked = [value for value in self._inputs if value.sizes is None]
        if not unranked:
            yield from (Case(sizes, {}) for sizes in chosen)
        elif len(unranked) <= _MOST_UNRANKED:
            ranks = itertools.product(*map(self._possible_ranks, unranked))
            static = [size for value in self._region.inputs for size in value.sizes or () if isinstance(size, int)]
            alike = list(dict.fromkeys(size for size in (2 * max(lengths, default=0), *static, 3) if size > 1))[:3]
            rows = [(2, 3, 4) * 2, (1, 2) * 3, *((size,) * _HIGHEST_GUESSED_RANK for size in alike)]
            for each, sizes, row in itertools.product(ranks, chosen[:1], rows):
                yield Case(sizes, {value: row[:rank] for value, rank in zip(unranked, each, strict=True)})

    def _possible_ranks(self, value: Value) -> Sequence[int]:
        """onnxruntime runs a Transpose on more axes than it names."""
        turns = (node for node in self._region.old.nodes if node.op_type == "Transpose" and node.input[0] == value.name)
        named = [len(entry.ints) for node in turns for entry in node.attribute]
        return named[:1] or range(_HIGHEST_GUESSED_RANK + 1)


def held_sizes(value: Value, case: Case, shortening: Shortening) -> np.ndarray | None:
    """The elements of a value that is computed from sizes. One that is not known counts as 1."""
    known, dtype = value.symbolic, to_numpy(value.type.dtype or case.dtype)
    if known is None or not any(part is not None for part in known.elements or known.ratios or ()):
        return None
    if known.ratios and not known.elements:
        numbers = [
            evaluate(r.numerator, case.sizes) / evaluate(r.denominator, case.sizes) if r else 1 for r in known.ratios
        ]
        return np.array(numbers).astype(dtype).reshape(case.shape_of(value))
    sizes = shortening.shape(1 if size is None else evaluate(size, case.sizes) for size in known.elements or ())
    return np.array(sizes, np.int64).astype(dtype).reshape(case.shape_of(value))


def _has_zero(wanted: Iterable[Size], sizes: Sizes) -> bool:
    with suppress(ArithmeticError):
        return any(evaluate(size, dict.fromkeys(symbols(size), 1) | sizes) == 0 for size in wanted)
    return True


def _factor(node: Node) -> int | None:
    """What a Reshape needs its input's free axes to be a multiple of."""
    if node.op != "Reshape" or not node.has_input(0):
        return None
    given, made = (math.prod(s for s in v.sizes or () if isinstance(s, int)) for v in (node.input(0), node.output))
    return made // math.gcd(made, given) if made and given % made else None


def _sizes_in(value: Value) -> list[Size]:
    sizes = [*(value.sizes or ())]
    if value.symbolic:
        sizes += [size for size in value.symbolic.elements or () if size is not None]
        sizes += [size for ratio in value.symbolic.ratios or () if ratio for size in ratio]
    return sizes
