"""The verdict on a replacement: exact, tested, wrong, or not to be had."""

from onnx import ModelProto

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.analysis.runtime import Kernels
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.gate import identities
from onnxsim_guard.gate.regions import Region, can_widen, is_known
from onnxsim_guard.gate.runs import Strictness
from onnxsim_guard.gate.sizes import SizePicker
from onnxsim_guard.gate.testing import Test
from onnxsim_guard.gate.verdicts import EXACT, Verdict, untested, wrong
from onnxsim_guard.ir import scopes
from onnxsim_guard.storage.weights import Weights

# Verdicts are remembered, so a session serves only the sizes and seeds of one region, and its near twins.
_SESSIONS_KEPT = 32
_MOST_STEPS_BACK = 2
# What these read must not change by so much as rounding: a step turns the last bit into a whole level.
_STRICTNESS_BEFORE = {
    "DynamicQuantizeLinear": Strictness.BITS,
    "com.microsoft.DynamicQuantizeLSTM": Strictness.BITS,
    "com.microsoft.DynamicQuantizeMatMul": Strictness.BITS,
    "IsInf": Strictness.OVERFLOW,
    "IsNaN": Strictness.OVERFLOW,
}


class Verifier:
    """What the tests of one attempt share: sessions, sizes, and the verdict on each structure."""

    def __init__(self, model: ModelProto, weights: Weights, symbols: Symbols) -> None:
        self._kernels = Kernels(model, weights, sessions_kept=_SESSIONS_KEPT)
        self._picker = SizePicker(symbols.free)
        self._verdicts: dict[object, Verdict] = {}
        self._strict_names: dict[str, Strictness] | None = None

    def verdict(self, graph: Graph, replacement: Replacement) -> Verdict:
        if self._strict_names is None:
            self._strict_names = _strict_names(graph)
        strictness = max(self._strict_names.get(value.name, Strictness.ROUNDING) for value in replacement.values)
        verdict = self._judge(graph, replacement, strictness)
        if verdict.evidence and strictness:
            for name in (*replacement.scopes, *replacement.values.values()):
                self._strict_names[name] = max(strictness, self._strict_names.get(name, strictness))
        return verdict

    def _judge(self, graph: Graph, replacement: Replacement, strictness: Strictness) -> Verdict:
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
        if "" not in replacement.opsets and identities.is_same_expression(region, graph.evaluator.weights):
            return EXACT
        first = self._tested(graph, region, strictness)
        # A rewrite may rely on where its inputs come from.
        for _ in range(0 if first.evidence else _MOST_STEPS_BACK):
            doubtful = region.one_sided if first.is_wrong else region.inputs
            if not (behind := [value for value in doubtful if can_widen(value) and not is_known(value)]):
                break
            region = region.through(behind)
            if (verdict := self._tested(graph, region, strictness)).evidence:
                return verdict
        return first

    def _tested(self, graph: Graph, region: Region, strictness: Strictness) -> Verdict:
        if missing := [name for name in region.new.inputs if name not in graph.values and name not in region.tensors]:
            return wrong(f"it reads {missing[0]}, which nothing defines")
        return Test(graph, region, self._kernels, strictness).verdict(self._picker, self._verdicts)


def _strict_names(graph: Graph) -> dict[str, Strictness]:
    """For the values from which such a node is reached. Names outlive the analyses."""
    found: dict[str, Strictness] = {}
    for strictness in (Strictness.BITS, Strictness.OVERFLOW):
        steps = [node for node in graph.nodes if _STRICTNESS_BEFORE.get(node.op) is strictness]
        waiting = [value for node in steps for value in node.reads]
        if any(node.depth for node in steps):  # A loop hands any of its results to its next turn.
            waiting += [graph.values[v.name] for body in graph.graphs[1:] for v in body.output]
            waiting += [value for node in graph.nodes if node.has_bodies for value in node.reads]
        for value in waiting:
            if value.name not in found:
                found[value.name] = strictness
                waiting += _sources(graph, value)
    return found


def _sources(graph: Graph, value: Value) -> list[Value]:
    node = value.producer
    if node is None or node.op in ("Shape", "Size"):
        return []
    bodies = scopes.bodies(node.proto) if node.has_bodies else ()
    return node.reads + [graph.values[output.name] for body in bodies for output in body.output]


def _would_read_itself(graph: Graph, replacement: Replacement) -> bool:
    """Only a value that comes later than an old one can depend on it."""
    first = min((node.order for node in replacement.producers), default=())
    names = [*replacement.values.values(), *(name for node, _ in replacement.nodes for name in scopes.reads(node))]
    waiting = list(dict.fromkeys(graph.values[name] for name in names if name in graph.values))
    seen = set(waiting)
    for value in waiting:
        if value in replacement.values:
            return True
        if value.producer and value.producer.order > first:
            waiting += [read for read in value.producer.reads if read not in seen]
            seen.update(value.producer.reads)
    return False
