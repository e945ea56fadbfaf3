"""Marking nodes so that onnxsim can neither fold, merge nor damage them, and releasing them after.

A marked node is swapped for a stand-in from a private domain. Its outputs keep their saved
shapes, so that everything after it is still inferred and folded. A random op only needs to look
unlike its twins, so it gets a seed of its own instead, and onnxsim still infers through it.
"""

from collections.abc import Iterable

from onnx import ModelProto, NodeProto, helper

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.passes.context import Context
from onnxsim_guard.report import Action
from onnxsim_guard.upstream.pitfalls import misleads_onnxsim

DOMAIN = "onnxsim_guard.held"
# From here to twice this, float32 holds every integer.
_FIRST_SEED = 1 << 23
_MOST_TERMS = 128


def nodes_to_mark(context: Context) -> list[Node]:
    """As few as will do, since a mark also keeps its node out of fusions."""
    analysis, kept, overrides = context.graph, context.kept, context.overrides
    from_shapes: set[Value] = set()
    marked, long_sums = [], _long_sums(analysis)
    for node in analysis.nodes:
        # onnxsim works out symbolic shapes, and may find a constant where the analysis found none.
        may_fold = node.op in ("Shape", "Size") or all(v.constant or v in from_shapes for v in node.reads)
        if may_fold:
            from_shapes.update(node.outputs)
        # What reads a held node cannot be folded anyway.
        is_first_held = node in kept and kept[node].action is Action.HELD
        is_first_held = is_first_held and all(value.tensor for value in node.sources)
        needs_mark = is_first_held or node.random or node in long_sums or (may_fold and overrides.forbids(node))
        is_frozen = bool(context.frozen) and node.name in context.frozen
        if node.outputs and ((needs_mark and not node.has_bodies) or is_frozen or misleads_onnxsim(analysis, node)):
            marked.append(node)
    return marked


def _long_sums(analysis: Analysis) -> set[Node]:
    """onnxsim spells a joined length as the sum of all its parts, so a running Concat costs it quadratic time."""
    found, terms = set(), dict[Value, int]()
    for node in (node for node in analysis.nodes if node.outputs and node.output.type.static is None):
        counts = [terms.get(value, 1) for value in node.reads]
        count = max(counts, default=1) + (len(counts) - 1 if node.op == "Concat" else 0)
        if count > _MOST_TERMS:
            found.add(node)
        else:
            terms.update(dict.fromkeys(node.outputs, count))
    return found


class Marks:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._outputs = {node.output.name for node in nodes}
        self._originals: list[bytes] = []

    def apply(self, model: ModelProto) -> None:
        if not self._outputs:
            return
        graphs = [model.graph]
        for graph in graphs:
            for proto in graph.node:
                if not self._outputs.isdisjoint(proto.output[:]):
                    self._originals.append(proto.SerializeToString())
                    _mark(proto, len(self._originals) - 1)
                elif proto.attribute:
                    graphs += scopes.bodies(proto)
        model.opset_import.append(helper.make_opsetid(DOMAIN, 1))

    def release(self, model: ModelProto) -> None:
        if not scopes.keep_only(model.opset_import, lambda entry: entry.domain != DOMAIN):
            return
        for proto in scopes.nodes(model.graph):
            number = _number_of(proto)
            if 0 <= number < len(self._originals):
                reads, outputs = proto.input[:], proto.output[:]
                proto.ParseFromString(self._originals[number])
                renames = {old: new for old, new in zip(_reads(proto), reads, strict=True) if old != new}
                for body in scopes.bodies(proto):
                    scopes.rename_values(body, renames)
                proto.input[:], proto.output[:] = reads[: len(proto.input)], outputs
                self._outputs.update(filter(None, outputs))  # onnxsim may have renamed them.


def _reads(proto: NodeProto) -> list[str]:
    """The stand-in for a node with bodies reads what they read, once each."""
    return [*proto.input, *dict.fromkeys(scopes.reads(proto)[len(proto.input) :])]


def _takes_seed(proto: NodeProto) -> bool:
    op = scopes.op_of(proto)
    return op in ops.RANDOM or (op == "Dropout" and len(proto.input) > 2)


def _mark(proto: NodeProto, number: int) -> None:
    if _takes_seed(proto):
        seed = _FIRST_SEED + number
        scopes.keep_only(proto.attribute, lambda entry: entry.name != "seed")
        proto.attribute.append(helper.make_attribute("seed", seed if proto.op_type == "Dropout" else float(seed)))
    else:
        proto.CopyFrom(make_node("Held", _reads(proto), proto.output, proto.name, domain=DOMAIN, number=number))


def _number_of(proto: NodeProto) -> int:
    """Negative for a node with no mark."""
    if proto.domain == DOMAIN:
        return scopes.int_attribute(proto, "number")
    seed = scopes.attribute(proto, "seed") if _takes_seed(proto) else None
    return int(seed.i or seed.f) - _FIRST_SEED if seed else -1
