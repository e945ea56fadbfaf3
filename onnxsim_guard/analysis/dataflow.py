"""A model as values and nodes that point at each other, across all its scopes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, cast

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.tensors import Tensor

T = TypeVar("T")
# A node's place in the running order. A new node's extends that of the node which it replaces.
Order = tuple[int, ...]


@dataclass(slots=True, eq=False)
class Value:
    name: str
    type: Type
    scope: GraphProto
    producer: Node | None = None
    # The initializer, if the value is stored.
    tensor: TensorProto | None = None
    constant: bool = False
    # The elements, if there are few and they have been worked out.
    content: np.ndarray | None = None
    # The largest tensor on the way to this one. None if there is no known way to compute it.
    peak: int | None = None
    # Needed even if no node reads it.
    exported: bool = False
    # The nodes that read it, as an ordered set. A node whose body reads it is among them too.
    consumers: dict[Node, None] = field(default_factory=dict)
    # For constant strings, whose type does not tell their size: the longest one, and all of them.
    longest_string: int = 0
    string_bytes: int = 0
    # What the symbolic rules know of it, such as the sizes that it holds. None until they are asked.
    symbolic: Tensor | None = None
    # All that the type of a consumer's result can depend on. None until it is needed.
    key: object = None

    @property
    def nbytes(self) -> int:
        return self.string_bytes or self.type.nbytes or 0

    @property
    def sizes(self) -> tuple[Size, ...] | None:
        """The shape, which after the sweep holds only numbers and expressions."""
        return cast("tuple[Size, ...] | None", self.type.shape)

    @property
    def rank(self) -> int | None:
        return None if self.type.shape is None else len(self.type.shape)

    @property
    def held_sizes(self) -> tuple[object, ...] | None:
        """Its elements, if each is computed from sizes in a known way."""
        held = self.symbolic and (self.symbolic.elements or self.symbolic.ratios)
        return held if held and not self.constant and None not in held else None

    @property
    def known_sizes(self) -> np.ndarray | None:
        """Its elements, if they are computed from shapes and each is a number."""
        elements = self.symbolic.elements if self.symbolic else None
        if elements is None or self.type.nbytes is None or not all(isinstance(size, int) for size in elements):
            return None
        return np.array(elements, to_numpy(self.type.dtype)).reshape(self.type.static or ())

    @property
    def only_reader(self) -> Node | None:
        return next(iter(self.consumers)) if len(self.consumers) == 1 and not self.exported else None

    def made_by(self, *op_types: str) -> Node | None:
        """The node of one of these ops whose first result it is."""
        node = self.producer
        return node if node and node.op in op_types and self is node.output else None

    @property
    def sole_producer(self) -> Node | None:
        """The node that makes it, if that node goes when its one reader does."""
        return self.producer if self.producer and self.only_reader and len(self.producer.outputs) == 1 else None

    @property
    def is_stored_constant(self) -> bool:
        return self.constant and self.tensor is not None


@dataclass(slots=True, eq=False)
class Node:
    proto: NodeProto
    op: str
    scope: GraphProto
    depth: int
    # What holds wherever this node runs.
    facts: Facts
    # By position, with None for an omitted input.
    inputs: list[Value | None]
    # Each value once, those that the node's bodies read included.
    reads: list[Value]
    outputs: list[Value] = field(default_factory=list)
    has_bodies: bool = False
    # Equal for nodes that compute the same from the same inputs.
    signature: object = None
    random: bool = False
    constant: bool = False
    # The result follows from an input's shape, whatever that input holds.
    from_shape: bool = False
    # ONNX's inference may give a size that onnxruntime does not.
    disputed: bool = False
    # ONNX's inference may say more about the result than is proved.
    unproved: bool = False
    # Neither our rules nor onnxruntime know the op, or one in the function that it calls.
    foreign: bool = False
    # What its bodies declare decides how it runs, so no shape may be saved in them.
    sealed: bool = False
    order: Order = ()
    is_removed: bool = False

    @property
    def name(self) -> str:
        return self.proto.name or (self.outputs[0].name if self.outputs else self.op)

    @property
    def is_new(self) -> bool:
        """Whether the pass under way has made it."""
        return len(self.order) != 1

    @property
    def sources(self) -> list[Value]:
        """The values whose elements the result depends on."""
        return [] if self.from_shape else self.reads

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def output_bytes(self) -> int:
        return sum(value.nbytes for value in self.outputs)

    @property
    def is_sized(self) -> bool:
        return all(value.type.nbytes is not None for value in self.outputs)

    @property
    def keeps_shape(self) -> bool:
        """Whether its result has the shape of its first input."""
        before, after = self.input(0).sizes, self.output.sizes
        if before is None or after is None or len(before) != len(after) or self.disputed:
            return False
        return before == after or all(map(self.facts.are_equal, before, after))

    def input(self, position: int) -> Value:
        value = self.inputs[position]
        if value is None:
            raise IndexError(position)
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def has_input(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def inputs_in(self, role: Mapping[str, slice]) -> list[Value]:
        """`role` is one of the tables in `ops`."""
        return list(filter(None, self.inputs[role.get(self.op, slice(0))]))

    @property
    def data_inputs(self) -> list[Value]:
        return list(filter(None, self.inputs[ops.DATA_INPUTS.get(self.op, slice(1))]))


def reach(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """The starts and all that they lead to, nearest first."""
    waiting = list(found := dict.fromkeys(starts))
    for each in waiting:
        for other in neighbours(each):
            if other not in found:
                found[other] = None
                waiting.append(other)
    return found
