"""The verdict on a replacement: exact, tested, wrong, or not to be had."""

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.analysis.runtime import Kernels
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.gate import identities
from onnxsim_guard.gate.regions import Region, can_widen, is_known
from onnxsim_guard.gate.runs import Strictness
from onnxsim_guard.gate.sizes import SizePicker
from onnxsim_guard.gate.subgraphs import shared_weights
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

    def __init__(self, model: ModelProto, weights: Weights, symbols: Symbols, kernels: Kernels | None = None) -> None:
        self._kernels = kernels or Kernels(model, weights, sessions_kept=_SESSIONS_KEPT)
        self._picker = SizePicker(symbols.free)
        self._verdicts: dict[object, Verdict] = {}
        self._strict_names: dict[str, Strictness] | None = None

    def verdict(self, graph: Graph, replacement: Replacement) -> Verdict:
        if self._strict_names is None:
            self._strict_names = _strict_names(graph)
        return self._judge(graph, replacement, self._strictness(replacement))

    def follow(self, replacement: Replacement) -> None:
        """New values are held to what the values that they replace were."""
        made = scopes.with_nested([node for node, _ in replacement.nodes])
        if any(scopes.op_of(node) in _STRICTNESS_BEFORE for node in made):
            self._strict_names = None
        if self._strict_names and (strictness := self._strictness(replacement)):
            defined = [
                name for node, _ in replacement.nodes for body in scopes.bodies(node) for name in _names_in(body)
            ]
            for name in (*replacement.scopes, *replacement.values.values(), *defined):
                self._strict_names[name] = max(strictness, self._strict_names.get(name, strictness))

    def _strictness(self, replacement: Replacement) -> Strictness:
        names = self._strict_names or {}
        return max(names.get(value.name, Strictness.ROUNDING) for value in replacement.values)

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

    def _in_region(self, graph: Graph, region: Region, strictness: Strictness) -> Verdict:
        if "" not in region.replacement.opsets and identities.is_same_expression(region, graph.evaluator.weights):
            return EXACT
        if missing := [name for name in region.new.inputs if name not in graph.values and name not in region.tensors]:
            return wrong(f"it reads {missing[0]}, which nothing defines")
        # What holds for any weights holds at each place with this structure. Real ones can hide a fault.
        shared = shared_weights(region, graph.evaluator)
        verdict = Test(graph, region, self._kernels, strictness, shared).verdict(self._picker, self._verdicts)
        if verdict.evidence or verdict.is_final or not shared:
            return verdict
        return Test(graph, region, self._kernels, strictness, set()).verdict(self._picker, self._verdicts)


def _names_in(body: GraphProto) -> list[str]:
    return [name for scope in scopes.graphs(body) for name in scopes.defined_names(scope)]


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
