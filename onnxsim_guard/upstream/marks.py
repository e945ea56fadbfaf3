"""Marking nodes so that onnxsim can neither fold, merge nor damage them, and releasing them after.

A marked node is swapped for a stand-in from a private domain. Its outputs keep their saved
shapes, so that everything after it is still inferred and folded. A random op only needs to look
unlike its twins, so it gets a seed of its own instead, and onnxsim still infers through it.
"""

from collections.abc import Iterable

from onnx import ModelProto, NodeProto, helper

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node

DOMAIN = "onnxsim_guard.held"
# From here to twice this, float32 holds every integer.
_FIRST_SEED = 1 << 23


class Marks:
    def __init__(self, outputs: Iterable[str]) -> None:
        """Each node goes by the name of one of its `outputs`."""
        self._outputs = set(outputs)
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
        return int(scopes.attribute_value(proto, "number"))
    seed = scopes.attribute(proto, "seed") if _takes_seed(proto) else None
    return int(seed.i or seed.f) - _FIRST_SEED if seed else -1
