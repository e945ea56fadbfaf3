"""One run of both sides of a region in onnxruntime, and the comparison of their results."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, checker, defs, shape_inference

from onnxsim_guard.analysis.runtime import Kernels, RunError, Runnable
from onnxsim_guard.gate import precision
from onnxsim_guard.gate.difference import (
    LEAST_TYPICAL,
    NO_TOLERANCE,
    beyond_rounding,
    difference,
    has_short_numbers,
    is_as_accurate,
)
from onnxsim_guard.gate.layouts import put_time_first
from onnxsim_guard.gate.probes import Demand
from onnxsim_guard.gate.samples import is_float
from onnxsim_guard.gate.shortening import Shortening
from onnxsim_guard.gate.steps import Strictness
from onnxsim_guard.gate.subgraphs import Subgraph
from onnxsim_guard.gate.verdicts import TESTED, Ruling, untested, wrong
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type, from_numpy

_Retype = Callable[[ModelProto], ModelProto]

_SECONDS_FOR_A_LOOP = 2
_RETYPING_ERRORS = (shape_inference.InferenceError, checker.ValidationError, defs.SchemaError)


class Runs:
    def __init__(self, old: Subgraph, new: Subgraph, kernels: Kernels, strictness: Strictness) -> None:
        self._old, self._new, self._kernels, self._strictness = old, new, kernels, strictness
        self._has_bodies = any(map(scopes.bodies, [*old.side.nodes, *new.side.nodes]))
        # Whether the old side ran the last time.
        self.has_run = False

    def compare(self, feeds: Mapping[str, np.ndarray], shortening: Shortening, demand: Demand) -> Ruling:
        self.has_run, retype = False, None
        try:
            try:
                self._session(self._old, feeds, shortening, None)
            except RunError:
                retype = self._with_kernels
            expected = self._outputs(self._old, feeds, shortening, retype)
        except RunError as error:
            return untested(f"onnxruntime cannot run it ({error})")
        self.has_run = True
        try:
            actual = self._outputs(self._new, feeds, shortening, retype)
        except RunError as error:
            return wrong(f"the result does not run ({error})", is_final=not self._loads_at_full_size(feeds, retype))
        for place, (was, now) in enumerate(zip(expected, actual, strict=True)):
            if fault := self._fault(was, now, demand, partial(self._precise, place, feeds, shortening)):
                return wrong(fault)
        is_empty = not any(array.size for array in feeds.values())
        is_empty |= not shortening.lengths and not any(np.size(was) for was in expected if isinstance(was, np.ndarray))
        return TESTED if is_empty or any(map(_is_telling, expected)) else untested("its test runs gave no values")

    def _loads_at_full_size(self, feeds: Mapping[str, np.ndarray], retype: _Retype | None) -> bool:
        with suppress(RunError):
            return bool(self._session(self._new, feeds, Shortening(), retype))
        return False

    def _fault(self, was: Any, now: Any, demand: Demand, precise: Callable[[], np.ndarray]) -> str | None:
        if Strictness.BITS in self._strictness:
            why = "the model goes on to quantize the result"
        elif demand is Demand.EQUALITY or (demand is Demand.EQUALITY_IF_SHORT and has_short_numbers(was)):
            why = "a step or a singularity further on can see that"
        else:
            why = ""
        least = LEAST_TYPICAL if demand is Demand.DIGITS else 0
        if not (found := beyond_rounding(was, now, least)):
            if why and difference(was, now, NO_TOLERANCE):
                return f"it rounds differently, and {why}"
            is_watched = demand is Demand.EQUALITY and Strictness.SIGNED_ZEROS in self._strictness
            return "a zero changes its sign, and the model divides by it" if is_watched and _flips(was, now) else None
        if not why and isinstance(was, np.ndarray) and is_float(was.dtype) and Type.of_array(was) == _type_of(now):
            was_finite, is_finite = np.isfinite(was), np.isfinite(now)
            if demand is Demand.A_NUMBER and (is_finite >= was_finite).all():
                return None
            if Strictness.OVERFLOW not in self._strictness or (was_finite == is_finite).all():
                # On harsh inputs the old side may itself be far off. Its result in float64 tells.
                with suppress(RunError):
                    if is_as_accurate(was, now, precise(), least):
                        return None
        return f"the result {found.description}"

    def _precise(self, place: int, feeds: Mapping[str, np.ndarray], shortening: Shortening) -> Any:
        return self._outputs(self._old, feeds, shortening, self._in_float64)[place]

    def _with_kernels(self, model: ModelProto) -> ModelProto:
        put_time_first(model.graph)
        return precision.with_kernels(model, self._kernels.loads)

    def _in_float64(self, model: ModelProto) -> ModelProto:
        return self._with_kernels(precision.in_float64(model))

    def _session(
        self,
        subgraph: Subgraph,
        feeds: Mapping[str, np.ndarray],
        shortening: Shortening,
        retype: _Retype | None,
    ) -> Runnable:
        def types() -> dict[str, Type]:
            # With their ranks, since onnxruntime builds some ops from others by those.
            found = {name: Type(from_numpy(feeds[name].dtype), (None,) * feeds[name].ndim) for name in subgraph.fed}
            return found | {name: Type.of_array(feeds[name]) for name in subgraph.resize_lists}

        def model() -> ModelProto:
            try:
                return (retype or _as_it_is)(subgraph.model(types(), shortening))
            except _RETYPING_ERRORS as error:
                raise RunError(str(error)) from error

        key = (
            subgraph.structure,
            *[(feeds[name].dtype, feeds[name].ndim) for name in subgraph.fed],
            *[feeds[name].shape for name in subgraph.resize_lists],
            *[pair for pair in shortening.lengths.items() if pair[0] in subgraph.stated_lengths],
            retype and retype.__name__,
        )
        return self._kernels.session(key, model)

    def _outputs(
        self,
        subgraph: Subgraph,
        feeds: Mapping[str, np.ndarray],
        shortening: Shortening,
        retype: _Retype | None,
    ) -> list[Any]:
        values: dict[str, Any] = dict(feeds)
        if not subgraph.settings.keys().isdisjoint(subgraph.side.outputs):
            values |= subgraph.shortened_settings(shortening)
        if any(node.op_type == "Einsum" for node in subgraph.side.nodes) and not all(map(np.size, feeds.values())):
            raise RunError("its Einsum divides by the size of an empty tensor, which ends the process")
        if subgraph.computed_outputs:
            given = {subgraph.names[name]: feeds[name] for name in subgraph.fed}
            session = self._session(subgraph, feeds, shortening, retype)
            results = session.run(given, _SECONDS_FOR_A_LOOP if self._has_bodies else None)
            values.update(zip(subgraph.computed_outputs, results, strict=True))
        return [values[name] for name in subgraph.side.outputs]


def _as_it_is(model: ModelProto) -> ModelProto:
    return model


def _type_of(result: Any) -> Type | None:
    return Type.of_array(result) if isinstance(result, np.ndarray) else None


def _flips(was: Any, now: Any) -> bool:
    is_floats = isinstance(was, np.ndarray) and was.dtype.kind == "f"
    return is_floats and bool(((was == 0) & (np.signbit(was) != np.signbit(now))).any())


def _is_telling(result: Any) -> bool:
    return not isinstance(result, np.ndarray) or bool((result == result).any())
