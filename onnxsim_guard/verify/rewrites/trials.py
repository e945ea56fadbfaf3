"""Running both sides of a region in onnxruntime, and comparing them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from onnx import shape_inference

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.runtime import Kernels, RunError, Runnable
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.types import Type, dtype_bits, from_numpy
from onnxsim_guard.sizes import KIB, MIB
from onnxsim_guard.storage.weights import Weights, stored_bytes
from onnxsim_guard.symbolic.expressions import symbols
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.verify.rewrites import stand_ins
from onnxsim_guard.verify.rewrites.cut_outs import LONGEST_SETTING, CutOut
from onnxsim_guard.verify.rewrites.matching import Match
from onnxsim_guard.verify.rewrites.regions import Region
from onnxsim_guard.verify.rewrites.rounding import beyond_rounding, has_nan
from onnxsim_guard.verify.rewrites.sizes import SizePicker, Sizes
from onnxsim_guard.verify.rewrites.stand_ins import Shortening

# The bytes of a region's weights and values. Past the first, its long axes are shortened. Past the second, if
# shortening does not work, only shapes are compared.
RUN_AS_IT_IS = 256 * KIB
LARGEST_RUN = 8 * MIB
_SEEDS = 3
_SECONDS_FOR_A_LOOP = 2
_PRODUCTS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}
_USING_SIZES = ops.SIZED_BY_VALUES | {"Gather", "GatherElements", "GatherND", "ScatterND", "Shape", "Size", "Slice"}


class Outcome(Enum):
    SAME = auto()
    SAME_SHAPE = auto()
    NOT_RUN = auto()
    OTHER_VALUES = auto()
    OTHER_TYPE = auto()
    FAILS = auto()


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    description: str = ""

    @property
    def is_wrong(self) -> bool:
        return self.outcome in (Outcome.OTHER_VALUES, Outcome.OTHER_TYPE, Outcome.FAILS)


SAME, SAME_SHAPE, NOT_RUN = map(Verdict, (Outcome.SAME, Outcome.SAME_SHAPE, Outcome.NOT_RUN))


class Laboratory:
    """What the checks of one run share: sessions, sizes, and the verdict on each structure."""

    def __init__(self, kernels: Kernels, weights: Weights, picker: SizePicker) -> None:
        self.kernels, self.weights, self.picker = kernels, weights, picker
        self._verdicts: dict[object, Verdict] = {}

    def compare(self, region: Region, match: Match, values: Mapping[str, Value], facts: Facts) -> Verdict:
        if any(name not in values for name in region.leaves):
            return Verdict(Outcome.FAILS, "it reads a value that nothing defines")
        trial = _Trial(self, region, match, values)
        if trial.key not in self._verdicts:
            self._verdicts[trial.key] = trial.verdict(facts)
        return self._verdicts[trial.key]


class _Trial:
    def __init__(self, laboratory: Laboratory, region: Region, match: Match, values: Mapping[str, Value]) -> None:
        self.laboratory, self.like = laboratory, match.after.model
        self.old = CutOut(region.before, match.before, region.leaves, laboratory.weights)
        self.new = CutOut(region.after, match.after, region.leaves, laboratory.weights)
        self.leaves = [values[name] for name in region.leaves]
        self.computed = [values[name] for name in region.before.computed]
        self.nested = [
            site.node for side in (self.old, self.new) for site in side.cone.sites if site.outline.has_bodies
        ]
        # A weight that both sides read is just one more input. Any other makes the region one of a kind.
        common = {
            name for name in self.new.weights if name in self.old.tensors and match.are_equal_constants(name, name)
        }
        weights = [
            (side.names[name], Type.of_tensor(side.tensors[name]), self.old.names[name] if name in common else object())
            for side in (self.old, self.new)
            for name in side.weights
        ]
        self.is_identical = self.old.structure == self.new.structure and all(
            name in common and self.old.names[name] == self.new.names[name]
            for name in (*self.old.weights, *self.new.weights)
        )
        self.key = self.old.structure, self.new.structure, *weights, *map(_knowledge, self.leaves)

    def verdict(self, facts: Facts) -> Verdict:
        if self.is_identical:
            return SAME
        if any(not value.type.dtype or value.sizes is None for value in self.leaves):
            return NOT_RUN
        names = {name for value in self.leaves for name in _symbols_of(value)}
        verdicts = []
        for sizes in self.laboratory.picker.trials(names, facts):
            with suppress(ArithmeticError, ValueError):  # No tensor has the shape that these sizes give.
                verdict = self.at(sizes, has_run=SAME in verdicts)
                if verdict.is_wrong:
                    where = ", ".join(f"{name}={size}" for name, size in sizes.items())
                    return Verdict(verdict.outcome, verdict.description + (f", at {where}" if where else ""))
                verdicts.append(verdict)
        return next((verdict for verdict in (SAME, SAME_SHAPE) if verdict in verdicts), NOT_RUN)

    def at(self, sizes: Sizes, *, has_run: bool) -> Verdict:
        """A large region's values are compared at one size, and its shapes at all."""
        real = Shortening()
        is_random = any(value.producer and value.producer.random for value in self.computed)
        size = self.bytes_at(sizes, real)
        if size <= RUN_AS_IT_IS and not is_random:
            return self.run(sizes, real)
        by_shape = self.by_shape(sizes)
        if is_random or (size > LARGEST_RUN if by_shape.is_wrong else has_run):
            return by_shape
        shortening, shortened = self.shortening(sizes), NOT_RUN
        if not by_shape.is_wrong and not self.nested and self.bytes_at(sizes, shortening) <= LARGEST_RUN:
            shortened = self.run(sizes, shortening)
        if shortened is SAME:
            return shortened
        if size <= LARGEST_RUN:
            return self.run(sizes, real)
        # Shortening can break a region that computes with its sizes, or one side alone.
        is_telling = all(node.op_type not in _USING_SIZES for side in (self.old, self.new) for node in side.cone.nodes)
        return shortened if is_telling and shortened.outcome is Outcome.OTHER_VALUES else by_shape

    def shortening(self, sizes: Sizes) -> Shortening:
        weight_axes = [
            size for side in (self.old, self.new) for name in side.weights for size in side.tensors[name].dims
        ]
        leaf_axes = [size for value in self.leaves for size in stand_ins.shape_at(value, sizes)]
        has_products = any(node.op_type in _PRODUCTS for node in self.old.cone.nodes)
        return Shortening.of(weight_axes, leaf_axes, has_products=has_products)

    def bytes_at(self, sizes: Sizes, shortening: Shortening) -> int:
        """A size that depends on the data counts as 1."""
        tensors = (side.tensors[name] for side in (self.old, self.new) for name in side.weights)
        typed = [(tensor.data_type, tuple(tensor.dims)) for tensor in tensors]
        for value in (*self.leaves, *self.computed):
            if value.type.dtype:
                typed.append(
                    (value.type.dtype, stand_ins.shape_at(value, dict.fromkeys(_symbols_of(value), 1) | sizes))
                )
        inner = [graph for node in self.nested for body in scopes.bodies(node) for graph in scopes.graphs(body)]
        in_bodies = sum(stored_bytes(tensor) for graph in inner for tensor in graph.initializer)
        in_bodies += sum(Type.from_proto(value.type).nbytes or 0 for graph in inner for value in graph.value_info)
        return in_bodies + sum(math.prod(shortening.shape(shape)) * dtype_bits(dtype) // 8 for dtype, shape in typed)

    def by_shape(self, sizes: Sizes) -> Verdict:
        was, now = (self.inferred(side, sizes) for side in (self.old, self.new))
        if was.nbytes is None or now.nbytes is None:
            return NOT_RUN
        return SAME_SHAPE if was == now else Verdict(Outcome.OTHER_TYPE, f"the result is {now} instead of {was}")

    def inferred(self, side: CutOut, sizes: Sizes) -> Type:
        inputs = {f"#leaf{k}": Type(v.type.dtype, stand_ins.shape_at(v, sizes)) for k, v in enumerate(self.leaves)}
        inputs |= {side.names[name]: Type.of_tensor(side.tensors[name]) for name in side.weights}
        if not side.cone.sites:
            root = side.cone.root
            return Type.of_tensor(side.tensors[root]) if root in side.tensors else inputs[side.names[root]]
        model = side.model(self.like, inputs, Shortening())
        for place, value in enumerate(self.leaves):
            if _is_setting(value):
                content = stand_ins.leaf(value, sizes, Shortening(), 0, is_positive=True)
                model.graph.initializer.append(from_array(content, f"#leaf{place}"))
        try:
            return Type.from_proto(shape_inference.infer_shapes(model).graph.output[0].type)
        except (shape_inference.InferenceError, RuntimeError, ValueError):
            return Type()

    def run(self, sizes: Sizes, shortening: Shortening) -> Verdict:
        """With signed inputs, and with positive ones if the earlier side fails on those or makes a NaN of them."""
        weights = [
            {
                side.names[name]: stand_ins.constant(side.tensors[name], self.laboratory.weights, shortening)
                for name in side.weights
            }
            for side in (self.old, self.new)
        ]
        for is_positive in (False, True):
            verdicts = []
            for seed in range(_SEEDS):
                arrays = [
                    stand_ins.leaf(value, sizes, shortening, seed + _SEEDS * place, is_positive=is_positive)
                    for place, value in enumerate(self.leaves)
                ]
                flags = [array for array in arrays if array.size == 1 and array.dtype == bool]
                feeds = {f"#leaf{place}": array for place, array in enumerate(arrays)}
                verdicts.append(self.once(feeds | weights[0], feeds | weights[1], shortening, allows_nan=is_positive))
                # Rounding can tip a tie once, and a fault shows again.
                differing = [verdict for verdict in verdicts if verdict.outcome is Outcome.OTHER_VALUES]
                if len(differing) == 2 or verdicts[-1].outcome in (Outcome.OTHER_TYPE, Outcome.FAILS):
                    return verdicts[-1]
                if not differing and not flags:
                    break
            if SAME in verdicts:
                return SAME
        return NOT_RUN

    def once(
        self, old_feeds: dict[str, Any], new_feeds: dict[str, Any], shortening: Shortening, *, allows_nan: bool
    ) -> Verdict:
        try:
            expected = self.outputs(self.old, old_feeds, shortening)[0]
        except RunError:
            return NOT_RUN
        if has_nan(expected) and not allows_nan:
            return NOT_RUN
        try:
            actual = self.outputs(self.new, new_feeds, shortening)[0]
        except RunError as error:
            return Verdict(Outcome.FAILS, f"the result does not run ({error})")
        if (found := beyond_rounding(expected, actual)) is None:
            return SAME
        if isinstance(expected, np.ndarray) and not _is_alike(expected, actual):
            return Verdict(Outcome.OTHER_TYPE, f"the result {found.description}")
        with suppress(RunError):
            inner = self.outputs(self.old, old_feeds, shortening, shows_all=True)
            if (not has_nan(expected) and any(map(has_nan, inner))) or self.old.joins_misfits(old_feeds, inner):
                return NOT_RUN
        return Verdict(Outcome.OTHER_VALUES, f"the result {found.description}")

    def outputs(
        self, side: CutOut, feeds: dict[str, Any], shortening: Shortening, *, shows_all: bool = False
    ) -> list[Any]:
        if not side.cone.sites:
            return [(feeds | side.shortened_settings(shortening))[side.names[side.cone.root]]]
        # With their ranks, since onnxruntime builds some ops from others by those.
        inputs = {name: Type(from_numpy(array.dtype), (None,) * array.ndim) for name, array in feeds.items()}
        key = side.structure, *inputs.items(), *shortening.lengths.items(), shows_all
        session: Runnable = self.laboratory.kernels.session(
            key, lambda: side.model(self.like, inputs, shortening, shows_all=shows_all)
        )
        return session.run(feeds, _SECONDS_FOR_A_LOOP if self.nested else None)


def _is_alike(expected: np.ndarray, actual: Any) -> bool:
    return isinstance(actual, np.ndarray) and (expected.dtype, expected.shape) == (actual.dtype, actual.shape)


def _is_setting(value: Value) -> bool:
    """Whether it is a few known numbers, which inference may need."""
    if value.content is not None:
        return value.content.size <= LONGEST_SETTING
    return bool(value.symbolic and value.symbolic.elements and None not in value.symbolic.elements)


def _knowledge(value: Value) -> object:
    if value.content is not None:
        return value.type, value.content.tobytes()
    return value.type, value.symbolic and (value.symbolic.elements, value.symbolic.ratios)


def _symbols_of(value: Value) -> set[str]:
    sizes = [*(value.sizes or ())]
    if value.symbolic:
        sizes += [size for size in value.symbolic.elements or () if size is not None]
        sizes += [size for ratio in value.symbolic.ratios or () if ratio for size in ratio]
    return {name for size in sizes for name in symbols(size)}
