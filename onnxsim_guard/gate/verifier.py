"""The verdict on a replacement: exact, tested, wrong, or not to be had."""

from onnx import ModelProto

from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.analysis.runtime import Kernels
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.gate import identities
from onnxsim_guard.gate.regions import Region, can_widen, is_known
from onnxsim_guard.gate.sizes import SizePicker
from onnxsim_guard.gate.steps import Steps, Strictness
from onnxsim_guard.gate.subgraphs import shared_weights
from onnxsim_guard.gate.testing import RegionTest
from onnxsim_guard.gate.verdicts import EXACT, Ruling, untested, wrong
from onnxsim_guard.ir import scopes
from onnxsim_guard.storage.weights import Weights

# Verdicts are remembered, so a session serves only the sizes and seeds of one region, and its near twins.
_SESSIONS_KEPT = 32
_MOST_STEPS_BACK = 2


class Verifier:
    """What the tests of one attempt share: sessions, sizes, and the verdict on each structure."""

    def __init__(self, model: ModelProto, weights: Weights, symbols: Symbols, kernels: Kernels | None = None) -> None:
        self._kernels = kernels or Kernels(model, weights, sessions_kept=_SESSIONS_KEPT)
        self._picker = SizePicker(symbols.free)
        self._verdicts: dict[object, Ruling] = {}
        self.steps = Steps()

    def verdict(self, graph: Graph, replacement: Replacement) -> Ruling:
        if _would_read_itself(graph, replacement):
            return untested("it would read its own result")
        is_passed_on = all(
            identities.is_passed_on(old, graph.values.get(new)) for old, new in replacement.values.items()
        )
        if is_passed_on or identities.are_proved_sizes(replacement, graph):
            return EXACT
        region = Region.around(replacement, graph.values)
        if any(node.random for node in region.inside):
            return untested("its result is random")
        strictness = self.steps.strictness(graph, replacement)
        first = self._in_region(graph, region, strictness)
        # A rewrite may rely on where its inputs come from.
        for _ in range(0 if first.evidence else _MOST_STEPS_BACK):
            doubtful = region.one_sided if first.is_wrong else region.inputs
            if not (behind := [value for value in doubtful if can_widen(value) and not is_known(value)]):
                break
            region = region.through(behind)
            if (verdict := self._in_region(graph, region, strictness)).evidence:
                return verdict
        return first

    def _in_region(self, graph: Graph, region: Region, strictness: Strictness) -> Ruling:
        if "" not in region.replacement.opsets and identities.is_same_expression(region, graph.evaluator.weights):
            return EXACT
        if missing := [name for name in region.new.inputs if name not in graph.values and name not in region.tensors]:
            return wrong(f"it reads {missing[0]}, which nothing defines")
        # What holds for any weights holds at each place with this structure. Real ones can hide a fault.
        shared = shared_weights(region, graph.evaluator)
        verdict = RegionTest(graph, region, self._kernels, strictness, shared).verdict(self._picker, self._verdicts)
        if verdict.evidence or verdict.is_final or not shared:
            return verdict
        return RegionTest(graph, region, self._kernels, strictness, set()).verdict(self._picker, self._verdicts)


def _would_read_itself(graph: Graph, replacement: Replacement) -> bool:
    """Only a value that comes later than an old one can depend on it."""
    first = min((node.order for node in replacement.producers), default=())
    names = [*replacement.values.values(), *(name for node, _ in replacement.nodes for name in scopes.reads(node))]
    starts = (graph.values[name] for name in names if name in graph.values)
    later = reach(starts, lambda value: value.producer.reads if value.producer and value.producer.order > first else ())
    return not later.keys().isdisjoint(replacement.values)
