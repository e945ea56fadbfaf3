"""The nodes on both sides of a replacement, cut back to values that the two sides share."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from onnx import NodeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.ir import scopes
from onnxsim_guard.sizes import MIB

_MOST_WIDENINGS = 256
# A computed constant is fed as it is if it can be had with no larger tensor. Otherwise its nodes are taken in.
_LARGEST_COMPUTED = 16 * MIB


@dataclass(frozen=True)
class Side:
    nodes: list[NodeProto]
    outputs: list[str]
    # What it reads and does not compute, constants included.
    inputs: list[str]

    @cached_property
    def data_inputs(self) -> list[str]:
        """Without those of which it reads only the shape."""
        read = {name for node in self.nodes if node.op_type not in ops.MEASURING for name in scopes.reads(node)}
        return [name for name in self.inputs if name in read or name in self.outputs]


@dataclass(frozen=True)
class Region:
    replacement: Replacement
    values: Mapping[str, Value]
    # The graph's nodes that belong to it. Either side has those that it needs.
    inside: Set[Node]

    @classmethod
    def around(cls, replacement: Replacement, values: Mapping[str, Value]) -> "Region":
        region = cls(replacement, values, {*replacement.producers, *replacement.matched})
        for _ in range(_MOST_WIDENINGS):
            if not (wanting := region._wanting()):
                break
            region = region.through(wanting)
        return region

    @cached_property
    def old(self) -> Side:
        return self._side([value.name for value in self.replacement.values])

    @cached_property
    def new(self) -> Side:
        return self._side(list(self.replacement.values.values()))

    @cached_property
    def tensors(self) -> dict[str, TensorProto]:
        """The new constants."""
        return {tensor.name: tensor for tensor, _ in self.replacement.tensors}

    @cached_property
    def inputs(self) -> list[Value]:
        """The graph's values that either side reads."""
        names = dict.fromkeys([*self.old.inputs, *self.new.inputs])
        return [self.values[name] for name in names if name not in self.tensors]

    @cached_property
    def one_sided(self) -> list[Value]:
        both = set(self.old.inputs).intersection(self.new.inputs)
        return [value for value in self.inputs if value.name not in both]

    def through(self, values: Iterable[Value]) -> "Region":
        """With the nodes that make these values."""
        return Region(
            self.replacement, self.values, self.inside | {value.producer for value in values if value.producer}
        )

    def _wanting(self) -> list[Value]:
        """The inputs whose nodes must be seen, for the two sides to be comparable."""
        old, new = set(self.old.inputs), set(self.new.inputs)
        lonely = list(filter(can_widen, self.one_sided))
        unfed = [value for value in self.inputs if can_widen(value) and _may_be_no_tensor(value)]
        unfed += [value for value in lonely if value.constant and _is_better_computed(value, old | new)]
        foreign = (self.values.get(name) for name in self.new.data_inputs if name not in old)
        if unfed or all(value is None or is_known(value) for value in foreign):
            return unfed
        # Data that only the new side reads cannot give the same result, unless we see where it comes from.
        varying = [value for value in lonely if not is_at_hand(value)]
        return sorted(varying, key=lambda value: value.producer.order if value.producer else ())[-1:]

    def _side(self, outputs: list[str]) -> Side:
        drafts = {name: node for node, _ in self.replacement.nodes for name in node.output[:]}
        waiting, inputs = list(dict.fromkeys(outputs)), []
        seen, taken, used = {"", *waiting}, set[Node](), set[int]()
        for name in waiting:
            producer = self.values[name].producer if name in self.values else None
            if name in drafts:
                used.add(id(drafts[name]))
                reads = scopes.reads(drafts[name])
            elif producer is not None and producer in self.inside:
                taken.add(producer)
                reads = [value.name for value in producer.reads]
            else:
                inputs.append(name)
                continue
            waiting += [read for read in dict.fromkeys(reads) if read not in seen]
            seen.update(reads)
        nodes = [node.proto for node in sorted(taken, key=lambda node: node.order)]
        return Side(nodes + [node for node, _ in self.replacement.nodes if id(node) in used], outputs, inputs)


def can_widen(value: Value) -> bool:
    return value.producer is not None and not value.producer.random and not value.producer.has_bodies


def is_at_hand(value: Value) -> bool:
    """Whether it is a constant whose real elements a test run can have."""
    is_cheap = value.peak is not None and value.peak <= _LARGEST_COMPUTED
    return value.tensor is not None or (value.constant and is_cheap)


def is_known(value: Value) -> bool:
    """Whether its elements are at hand, or follow from the sizes."""
    return is_at_hand(value) or value.held_sizes is not None


def _may_be_no_tensor(value: Value) -> bool:
    op = value.producer.op if value.producer and not value.type.dtype else ""
    return op == "Identity" or "Sequence" in op or "Optional" in op


def _is_better_computed(constant: Value, inputs: Set[str]) -> bool:
    """Computed from a smaller one, or from a weight that the region has anyway, it can be shortened with that."""
    node = constant.producer
    is_spread = node is not None and node.op in ops.ELEMENTWISE | ops.COPYING and constant.content is None
    return is_spread or not is_at_hand(constant) or any(read.name in inputs for read in (node.reads if node else ()))
