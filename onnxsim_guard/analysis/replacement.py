"""A change to a graph that has not been made yet."""

from collections.abc import Collection
from dataclasses import dataclass, field

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.symbolic.expressions import Size


@dataclass
class Replacement:
    """New nodes and constants, and the values whose place they take. New values have names that the graph lacks."""

    # Each old value, and the name of the one that equals it: a new value, or one that the graph has.
    values: dict[Value, str] = field(default_factory=dict)
    # In running order, each with the scope that it goes into.
    nodes: list[tuple[NodeProto, GraphProto]] = field(default_factory=list)
    tensors: list[tuple[TensorProto, GraphProto]] = field(default_factory=list)
    # For new nodes whose ops have no rule.
    saved_shapes: list[tuple[ValueInfoProto, GraphProto]] = field(default_factory=list)
    # The old nodes that the change is about, besides those that make the old values.
    matched: set[Node] = field(default_factory=set)
    # Names that new values take if the old values of those names go, though their dtypes may differ.
    namesakes: dict[str, str] = field(default_factory=dict)
    # Only these nodes get the new values. None for all.
    readers: Collection[Node] | None = None
    # The versions of domains that the new nodes need, where those are not the model's.
    opsets: dict[str, int] = field(default_factory=dict)
    # It need not hold where one of these sizes is 0. The user is told so.
    nonzero: tuple[Size, ...] = ()
    # A target needs it. Its nodes may be illegal in their turn, and are then rewritten again.
    is_lowering: bool = False
    # It need not hold where the old nodes are fed NaN or infinity.
    assumes_finite: bool = False
    # For the user, once the change is made.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def by_graph(cls, values: dict[Value, str], graph: GraphProto, scope: GraphProto) -> "Replacement":
        """All of the graph's nodes and constants go into the scope."""
        nodes, tensors = [(node, scope) for node in graph.node], [(tensor, scope) for tensor in graph.initializer]
        return cls(values, nodes, tensors, saved_shapes=[(entry, scope) for entry in graph.value_info])

    @classmethod
    def by_copy(cls, constant: Value, scope: GraphProto, name: str) -> "Replacement":
        """A stored constant goes into another scope."""
        assert constant.tensor is not None
        tensor = TensorProto.FromString(constant.tensor.SerializeToString())
        tensor.name = name
        return cls({constant: name}, tensors=[(tensor, scope)], namesakes={name: constant.name})

    @property
    def producers(self) -> list[Node]:
        return list(dict.fromkeys(value.producer for value in self.values if value.producer))

    @property
    def scopes(self) -> dict[str, GraphProto]:
        """That of each new value."""
        computed = {name: scope for node, scope in self.nodes for name in node.output[:] if name}
        return computed | {tensor.name: scope for tensor, scope in self.tensors}
