"""What the analysis is given, and what it finds."""

from dataclasses import dataclass, field
from typing import Any

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.analysis.saved_shapes import Hints
from onnxsim_guard.analysis.staleness import Discardable
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.schemas import defaults_of, input_places


@dataclass(frozen=True)
class Premises:
    """What the graph alone does not say about its values."""

    # Initializers that may change at run time, and so are not constants.
    variables: frozenset[str] = frozenset()
    # Values that something outside the graph's nodes refers to by name.
    protected: frozenset[str] = frozenset()
    # Whether the inputs were static before any pinning. Then a foreign op has the shape that was saved for it.
    trusts_shapes: bool = False
    # The shapes that the user's model had saved.
    hints: Hints = field(default_factory=dict)


@dataclass
class Analysis(Discardable):
    model: ModelProto
    evaluator: Evaluator
    symbols: Symbols
    inference: Inference
    # In running order, with the nodes of a body just before the node that owns it.
    nodes: list[Node]
    values: dict[str, Value]
    graphs: list[GraphProto]
    # Whether the model's value_info holds exactly these types.
    is_saved: bool
    premises: Premises = field(default_factory=Premises)
    # Kept by `hints.hinted`. Every type and fact outside it is proved.
    hinted: "Analysis | None" = None

    def discard(self) -> None:
        """Nodes and values point at each other. Apart, they are freed at once, without a costly collection."""
        for node in self.nodes:
            del node.inputs, node.reads, node.outputs
        if self.hinted:
            self.hinted.discard()
        super().discard()

    def input_called(self, node: Node, name: str) -> Value | None:
        schema = self.inference.schema(node.proto, node.op)
        return node.optional(places[name]) if schema and name in (places := input_places(schema)) else None

    def setting(self, node: Node, name: str) -> Any:
        """An attribute, its default, or the constant input of that name, as plain Python. None if there is none."""
        if (entry := scopes.attribute(node.proto, name)) is not None:
            return scopes.plain(entry)
        if value := self.input_called(node, name):
            return self.evaluator.listed(value)
        schema = self.inference.schema(node.proto, node.op)
        return defaults_of(schema).get(name) if schema else None

    def condition(self, node: Node) -> bool | None:
        """Which branch an If takes, where that is known."""
        if node.op != "If" or not node.has_input(0):
            return None
        elements = self.evaluator.symbolic(node.input(0)).elements
        return bool(elements[0]) if elements and len(elements) == 1 and isinstance(elements[0], int) else None
