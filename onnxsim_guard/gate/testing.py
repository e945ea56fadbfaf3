"""The test of one region: its runs in each case, and how a large one is made small."""

import itertools
import math
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.runtime import Kernels, RunError
from onnxsim_guard.gate.cases import Case, Cases, held_sizes
from onnxsim_guard.gate.probes import Probes, tame
from onnxsim_guard.gate.regions import Region, is_at_hand
from onnxsim_guard.gate.runs import Runs
from onnxsim_guard.gate.samples import Fill, draw, is_float
from onnxsim_guard.gate.shortening import Layout, Shape, Shortening
from onnxsim_guard.gate.sizes import SizePicker
from onnxsim_guard.gate.steps import Strictness, is_trained_layer
from onnxsim_guard.gate.subgraphs import Constants, Subgraph, knowledge_of, with_opsets
from onnxsim_guard.gate.verdicts import TESTED, Ruling, untested, wrong
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import FLOATS, Type, dtype_bits, to_numpy
from onnxsim_guard.sizes import KIB, MIB

# The bytes of a region's weights and values. Past the first, its long axes are shortened. Nothing past the second runs.
RUN_AS_IT_IS = 256 * KIB
LARGEST_RUN = 128 * MIB
# Each kind of input is drawn again and again, until about so many elements have gone in and come out.
_ELEMENTS_WANTED, _MOST_SEEDS = 64, 16
_TOO_LARGE = untested("it is too large to run, even when shortened")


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
        choice = Cases(self._region, self._inputs, self._probes, self._facts, picker)
        cases = choice.all()
        others = (case for case in cases[:1] if TESTED not in verdicts for case in choice.last_resorts(case))
        old, new = ({node.op_type for node in side.nodes} for side in (self._region.old, self._region.new))
        drops_a_cut = "Slice" in old and new.isdisjoint(("Slice", "Split"))
        for case in itertools.chain(cases, others):
            with suppress(ArithmeticError):  # No tensor has the shape that these sizes give.
                verdict = self._at(case, is_thorough=TESTED not in verdicts or bool(case.guesses or case.dtype))
                if verdict.is_wrong:
                    return verdict._replace(why=f"{verdict.why}{case}")
                if verdict is _TOO_LARGE and drops_a_cut:  # These may be the sizes past its bound.
                    return verdict
                if choice.can_tell(case):
                    verdicts.append(verdict)
        return _best(verdicts) if verdicts else untested("no sizes were found at which it runs")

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
        known = {
            value.name: array for value in self._inputs if (array := held_sizes(value, case, Shortening())) is not None
        }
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
        fixed |= {v.name: array for v in self._inputs if (array := held_sizes(v, case, shortening)) is not None}
        drawn = {value: shortening.shape(case.shape_of(value)) for value in self._inputs if value.name not in fixed}
        draws = self._draws_wanted(case, shortening, drawn) if is_thorough else 1
        verdicts: list[Ruling] = []
        for probes in self._probes.kinds(self._strictness, is_trained=self._is_trained):
            for fill, demand in probes:
                for seeds in _seeds(drawn, 1 if fill.offset and not fill.scale else draws):
                    feeds = {v.name: self._draw(v, case, shape, fill, seeds[v]) for v, shape in drawn.items()}
                    verdicts.append(self._runs.compare(fixed | feeds, shortening, demand))
                    if verdicts[-1].is_wrong:
                        return verdicts[-1]
                if self._runs.has_run:
                    break
            if not drawn or not is_thorough:
                break
        return _best(verdicts)

    def _draws_wanted(self, case: Case, shortening: Shortening, drawn: Mapping[Value, Shape]) -> int:
        results = [shortening.shape(case.shape_of(value)) for value in self._region.replacement.values]
        elements = min(max(map(math.prod, shapes), default=1) for shapes in (drawn.values(), results))
        return _ELEMENTS_WANTED // max(elements, 1) if drawn else 1

    def _draw(self, value: Value, case: Case, shape: Shape, fill: Fill, seed: int) -> np.ndarray:
        dtype = to_numpy(value.type.dtype or case.dtype)
        if value.constant and (fill.offset or fill.is_whole):  # A weight that is drawn stays of an ordinary size.
            fill = fill._replace(scale=2, offset=0, is_signed=True, is_whole=True)
        if fill.masks and value.name in self._probes.masks:
            fill = Fill(0, integers=range(1), values=fill.masks)
        if value.name in self._probes.counts and (not is_float(dtype) or math.prod(shape) <= 8):
            fill = Fill(2, is_signed=False, integers=range(1, 4)) if fill.integers.start else tame(Fill())
        return draw(dtype, shape, fill, seed)


def _seeds(drawn: Mapping[Value, Shape], count: int) -> Iterator[dict[Value, int]]:
    """For each input, in each of at least `count` draws. Lone flags count in binary, and so meet in each mix."""
    flags = [value for value, shape in drawn.items() if value.type.dtype == TensorProto.BOOL and math.prod(shape) == 1]
    for seed in range(min(max(count, 2 ** len(flags)), _MOST_SEEDS)):
        seeds = {value: seed + 17 * place for place, value in enumerate(drawn)}
        yield seeds | {flag: seed >> place % 4 for place, flag in enumerate(flags)}


def _best(verdicts: list[Ruling]) -> Ruling:
    """A run that did not happen takes nothing from one that did."""
    return next((verdict for verdict in verdicts if verdict.evidence), verdicts[0])
