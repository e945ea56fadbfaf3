"""The test of one region: at which shapes it is run, and how a large one is made small."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.runtime import Kernels, RunError
from onnxsim_guard.gate.probes import Probes, tame
from onnxsim_guard.gate.regions import Region, is_at_hand
from onnxsim_guard.gate.runs import Runs
from onnxsim_guard.gate.samples import Fill, draw, is_float
from onnxsim_guard.gate.shortening import Layout, Shape, Shortening
from onnxsim_guard.gate.sizes import SizePicker, Sizes
from onnxsim_guard.gate.steps import Strictness, is_trained_layer
from onnxsim_guard.gate.subgraphs import Constants, Subgraph, knowledge_of, with_opsets
from onnxsim_guard.gate.verdicts import TESTED, Ruling, untested, wrong
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import FLOATS, Type, dtype_bits, to_numpy
from onnxsim_guard.sizes import KIB, MIB
from onnxsim_guard.symbolic.expressions import Expr, Size, evaluate, symbol, symbols

# The bytes of a region's weights and values. Past the first, its long axes are shortened. Nothing past the second runs.
RUN_AS_IT_IS = 256 * KIB
LARGEST_RUN = 128 * MIB
# Each kind of input is drawn again and again, until about so many elements have gone in and come out.
_ELEMENTS_WANTED, _MOST_SEEDS = 64, 16
_HIGHEST_GUESSED_RANK, _MOST_UNRANKED = 6, 2
_GUESSED_DTYPES = (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)
_TOO_LARGE = untested("it is too large to run, even when shortened")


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


class RegionTest:
    def __init__(
        self, graph: Graph, region: Region, kernels: Kernels, strictness: Strictness, drawn: Set[Value]
    ) -> None:
        """The `drawn` constants are treated as inputs."""
        self._graph, self._region, self._kernels, self._strictness = graph, region, kernels, strictness
        self._inputs = [value for value in region.inputs if value in drawn or not is_at_hand(value)]
        self._drawn = drawn
        is_seen = Strictness.EXACTNESS in strictness
        self._is_trained = is_seen and any(is_trained_layer(graph, node) for node in region.inside)
        self._facts = next((node.facts for node in region.replacement.producers), graph.symbols.facts)

    def verdict(self, picker: SizePicker, known: dict[object, Ruling]) -> Ruling:
        """`known` has the verdict on each structure so far."""
        region, model = self._region, self._graph.model
        try:
            self._constants = constants = Constants(region, self._graph.evaluator, self._drawn)
        except RunError as error:
            return untested(str(error))
        self._old = Subgraph(region.old, region, constants, model)
        self._new = Subgraph(region.new, region, constants, with_opsets(model, region.replacement.opsets))
        # The constants that the rewrite made or used up. Such a weight makes the region one of a kind.
        own = set(self._old.side.inputs).symmetric_difference(self._new.side.inputs)
        # The first places of a mask or a table say nothing of the rest.
        shapes = [type_.static or () for type_ in constants.weights.values()]
        shapes += [
            array.shape for name, array in constants.settings.items() if name in own or not is_float(array.dtype)
        ]
        self._stored_lengths = [length for shape in shapes for length in shape]
        if not own.isdisjoint(constants.weights):
            return self._in_every_case(picker)
        inputs = (value.name if value.name in constants.weights else knowledge_of(value) for value in region.inputs)
        fed = [each for each, value in zip(inputs, region.inputs, strict=True) if value.name not in constants.settings]
        key = (
            self._old.structure,
            self._new.structure,
            self._strictness,
            self._is_trained,
            region.replacement.nonzero,
            self._facts,
            *fed,
        )
        if key not in known:
            known[key] = self._in_every_case(picker)
        return known[key]

    def _in_every_case(self, picker: SizePicker) -> Ruling:
        nodes = [*self._region.old.nodes, *self._region.new.nodes]
        has_floats = any(value.type.dtype in (0, *FLOATS) for node in self._region.inside for value in node.reads)
        self._probes = Probes(nodes, self._constants.settings, self._constants.weight, has_floats)
        self._runs = Runs(self._old, self._new, self._kernels, self._strictness)
        verdicts: list[Ruling] = []
        cases = list(self._cases(picker))
        if not all(value.type.dtype for value in self._inputs):
            cases = [case._replace(dtype=dtype) for dtype in _GUESSED_DTYPES for case in cases]
        others = (case for case in cases[:1] if TESTED not in verdicts for case in self._resized(case, picker))
        old, new = ({node.op_type for node in side.nodes} for side in (self._region.old, self._region.new))
        drops_a_cut = "Slice" in old and new.isdisjoint(("Slice", "Split"))
        for case in itertools.chain(cases, others):
            with suppress(ArithmeticError):  # No tensor has the shape that these sizes give.
                verdict = self._at(case, is_thorough=TESTED not in verdicts or bool(case.guesses or case.dtype))
                if verdict.is_wrong:
                    return verdict._replace(why=f"{verdict.why}{case}")
                if verdict is _TOO_LARGE and drops_a_cut:  # These may be the sizes past its bound.
                    return verdict
                if self._can_tell(case):
                    verdicts.append(verdict)
        return _best(verdicts) if verdicts else untested("no sizes were found at which it runs")

    def _resized(self, case: Case, picker: SizePicker) -> list[Case]:
        return [case._replace(sizes=sizes) for sizes in picker.last_resorts(list(case.sizes), self._facts)]

    def _can_tell(self, case: Case) -> bool:
        """On axes of 0 or 1 most ops do nothing. Such a run can show a fault, but vouches only for such axes."""
        free = [symbol(name) for name in case.sizes]
        if any(1 in shape for shape in case.guesses.values()):
            return False
        if any(size == 0 and not self._facts.at_most(symbol(name), 0) for name, size in case.sizes.items()):
            return False
        return any(size > 1 for size in case.sizes.values()) or all(self._facts.at_most(size, 1) for size in free)

    def _cases(self, picker: SizePicker) -> Iterator[Case]:
        axes = list(
            dict.fromkeys(size for value in self._inputs for size in _sizes_in(value) if isinstance(size, Expr))
        )
        lengths = sorted({*self._probes.lengths(), *filter(None, map(_factor, self._region.inside))}, reverse=True)
        chosen = picker.for_region(axes, lengths, self._facts)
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

    def _at(self, case: Case, *, is_thorough: bool) -> Ruling:
        """A shortened run stands in for the real one. If it does not pass, the real one decides where that fits."""
        real, types = Shortening(), {value.name: case.type_of(value) for value in self._inputs}
        if any(size < 0 for type_ in types.values() for size in type_.static or ()):
            raise ArithmeticError
        size = self._bytes(case, real)
        if size <= RUN_AS_IT_IS and not case.guesses:
            return self._run(case, real, is_thorough)
        layout, verdict = self._layout(case, types | self._constants.weights)
        if verdict.is_wrong:
            return verdict
        # Whether two ways of summing round alike depends on the length of the sum.
        may_shorten = (
            Strictness.BITS not in self._strictness or not is_thorough or not self._probes.op_types & ops.BLENDING
        )
        for kept in ((self._stored_lengths, ()) if is_thorough else ((),)) if may_shorten else ():
            shortening = Shortening(layout, kept)
            if self._bytes(case, shortening) <= LARGEST_RUN:
                verdict = self._run(case, shortening, is_thorough)
                if verdict.evidence or verdict.is_final or not shortening.lengths:
                    return verdict
                break
        return (
            self._run(case, real, is_thorough) if size <= LARGEST_RUN and (is_thorough or verdict.is_wrong) else verdict
        )

    def _layout(self, case: Case, types: dict[str, Type]) -> tuple[Layout, Ruling]:
        """The real shapes can show that a rewrite is wrong, and never that it is right."""
        known = {value.name: array for value in self._inputs if (array := _held(value, case, Shortening())) is not None}
        layout, results = Layout(), []
        for subgraph in (self._old, self._new):
            found = subgraph.inferred(types, known)
            shapes = {name: type_.static for name, type_ in found.items() if type_.static is not None}
            layout.add(subgraph.side.nodes, shapes, self._constants.settings | known)
            results.append([found.get(name, Type()) for name in subgraph.side.outputs])
        for was, now in zip(*results, strict=True):
            if was.nbytes is not None and now.nbytes is not None and was != now:
                return layout, wrong(f"the result is {now} instead of {was}", is_final=True)
        return layout, _TOO_LARGE

    def _bytes(self, case: Case, shortening: Shortening) -> int:
        values = [*self._inputs, *(value for node in self._region.inside for value in node.outputs)]
        for body in (body for node in self._region.inside if node.has_bodies for body in scopes.bodies(node.proto)):
            names = (name for scope in scopes.graphs(body) for name in scopes.defined_names(scope))
            values += filter(None, map(self._graph.values.get, names))
        types = [type_ for type_ in map(case.type_of, values) if type_.dtype]
        types += self._constants.weights.values()
        return sum(math.prod(shortening.shape(t.static or ())) * dtype_bits(t.dtype) // 8 for t in types)

    def _run(self, case: Case, shortening: Shortening, is_thorough: bool) -> Ruling:
        """With each kind of input if `is_thorough`, and otherwise with the first kind on which it runs."""
        try:
            fixed = {name: shortening.sample(self._constants.array(name)) for name in self._constants.weights}
        except RunError as error:
            return untested(str(error))
        fixed |= {v.name: array for v in self._inputs if (array := _held(v, case, shortening)) is not None}
        drawn = {value: shortening.shape(case.shape_of(value)) for value in self._inputs if value.name not in fixed}
        results = [shortening.shape(case.shape_of(value)) for value in self._region.replacement.values]
        elements = min(max(map(math.prod, shapes), default=1) for shapes in (drawn.values(), results))
        flags = [
            value for value, shape in drawn.items() if value.type.dtype == TensorProto.BOOL and math.prod(shape) == 1
        ]
        seeds = min(_ELEMENTS_WANTED // max(elements, 1), _MOST_SEEDS) if is_thorough and drawn else 1
        verdicts: list[Ruling] = []
        for probes in self._probes.kinds(self._strictness, is_trained=self._is_trained):
            for fill, demand in probes:
                for seed in range(
                    max(1 if fill.offset and not fill.scale else seeds, min(2 ** len(flags), _MOST_SEEDS))
                ):
                    # Lone flags count in binary, and so meet in each combination.
                    starts = {value: seed + 17 * place for place, value in enumerate(drawn)}
                    starts |= {flag: seed >> place % 4 for place, flag in enumerate(flags)}
                    feeds = {v.name: self._draw(v, case, shape, fill, starts[v]) for v, shape in drawn.items()}
                    verdicts.append(self._runs.compare(fixed | feeds, shortening, demand))
                    if verdicts[-1].is_wrong:
                        return verdicts[-1]
                if self._runs.has_run:
                    break
            if not drawn or not is_thorough:
                break
        return _best(verdicts)

    def _draw(self, value: Value, case: Case, shape: Shape, fill: Fill, seed: int) -> np.ndarray:
        dtype = to_numpy(value.type.dtype or case.dtype)
        if value.constant and (fill.offset or fill.is_whole):  # A weight that is drawn stays of an ordinary size.
            fill = fill._replace(scale=2, offset=0, is_signed=True, is_whole=True)
        if fill.masks and value.name in self._probes.masks:
            fill = Fill(0, integers=range(1), values=fill.masks)
        if value.name in self._probes.counts and (not is_float(dtype) or math.prod(shape) <= 8):
            fill = Fill(2, is_signed=False, integers=range(1, 4)) if fill.integers.start else tame(Fill())
        return draw(dtype, shape, fill, seed)


def _has_zero(wanted: Iterable[Size], sizes: Sizes) -> bool:
    with suppress(ArithmeticError):
        return any(evaluate(size, dict.fromkeys(symbols(size), 1) | sizes) == 0 for size in wanted)
    return True


def _best(verdicts: list[Ruling]) -> Ruling:
    """A run that did not happen takes nothing from one that did."""
    return next((verdict for verdict in verdicts if verdict.evidence), verdicts[0])


def _held(value: Value, case: Case, shortening: Shortening) -> np.ndarray | None:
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
