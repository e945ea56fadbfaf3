"""The second judge of a conversion: onnx.reference, for a side that onnxruntime cannot run."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, shape_inference

from onnxsim_guard.analysis.runtime import Kernels, RunError, Runnable, newest_opset
from onnxsim_guard.errors import first_line
from onnxsim_guard.gate.verdicts import Ruling
from onnxsim_guard.gate.verifier import Verifier
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Context, Graph, Replacement
from onnxsim_guard.passes.opsets.changes import changes_between

# Some of its ops loop over the elements in Python.
_MOST_ELEMENTS = 1 << 20
# It has a class for each version of these, and one function behind them all. Their schemas' bodies do differ.
_RUN_BY_BODY = ("Attention",)


class _NoJudgeError(Exception):
    """onnx.reference is not fit for a side. Unlike a run that fails, that says nothing against the side."""


class ConversionVerifier(Verifier):
    """onnxruntime's verdict stands wherever it can give one."""

    def __init__(self, context: Context, target: int) -> None:
        model, weights = context.model, context.weights
        super().__init__(model, weights, context.symbols)
        self._mixed = Verifier(model, weights, context.symbols, _KernelsOrReference(model, weights))
        self._reference = Verifier(model, weights, context.symbols, _ReferenceKernels(model, weights))
        self._mixed.steps = self._reference.steps = self.steps
        self._highest = max(target, context.graph.inference.opset)

    def verdict(self, graph: Graph, replacement: Replacement) -> Ruling:
        first = super().verdict(graph, replacement)
        # At an opset that onnxruntime lacks, a result that does not load is not the rewrite's fault.
        if first.evidence or (first.is_wrong and not (first.is_final and self._highest > newest_opset())):
            return first
        try:
            second = self._mixed.verdict(graph, replacement)
            # The two judges part ways on one and the same Attention, where a row is wholly masked. That is no step.
            is_by_body = replacement.opsets and all(node.op in _RUN_BY_BODY for node in replacement.producers)
            if second.is_wrong and is_by_body and (third := self._reference.verdict(graph, replacement)).evidence:
                return third
        except _NoJudgeError:
            return first
        return second if second.evidence or second.is_wrong or first.is_wrong else first


class _ReferenceKernels(Kernels):
    def _open(self, model: ModelProto) -> Runnable:
        self._weights.load_into(model)
        return _FallbackSession(model, None)


class _KernelsOrReference(Kernels):
    def _open(self, model: ModelProto) -> Runnable:
        self._weights.load_into(model)
        with suppress(RunError):
            return _FallbackSession(model, super()._open(scopes.copy_of(model)))
        return _FallbackSession(model, None)


class _FallbackSession:
    def __init__(self, model: ModelProto, native: Runnable | None) -> None:
        self._model, self._native = model, native

    def run(self, feeds: Mapping[str, Any], seconds: float | None = None) -> list[Any]:
        with suppress(RunError):
            if self._native:
                return self._native.run(feeds, seconds)
        if sum(map(np.size, feeds.values())) > _MOST_ELEMENTS:
            raise RunError("it is too large for onnx.reference")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                results = self._evaluator.run(None, dict(feeds))
        except _NoJudgeError:
            raise
        except Exception as error:  # It raises whatever numpy does.
            raise RunError(f"onnx.reference: {first_line(error)}") from error
        return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]

    @cached_property
    def _evaluator(self) -> Any:
        from onnx.reference import ReferenceEvaluator, op_run  # Here, since it is slow to import.

        versions = scopes.opsets(self._model)
        for node in scopes.nodes(self._model.graph):
            # On made-up inputs a Loop may never end, and nothing could stop it.
            if node.op_type == "Loop" or not _has_own_version(node, versions.get(node.domain, 0)):
                raise _NoJudgeError
        by_body = [type(name, (op_run.OpRunExpand,), {"op_domain": ""}) for name in _RUN_BY_BODY]
        return ReferenceEvaluator(shape_inference.infer_shapes(self._model), new_ops=by_body)


def _has_own_version(node: NodeProto, version: int) -> bool:
    """One implementation for several versions computes what the newest of them does."""
    from onnx.reference.ops import load_op

    newest = defs.onnx_ml_opset_version() if node.domain else defs.onnx_opset_version()
    changes = changes_between(node.op_type, version, newest, node.domain)
    later = [step for step, change in changes.items() if change.may_alter_results]
    if not later or node.op_type in _RUN_BY_BODY:
        return True
    return not node.domain and load_op("", node.op_type, version) is not load_op("", node.op_type, later[0])
