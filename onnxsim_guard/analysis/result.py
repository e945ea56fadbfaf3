"""What the analysis is given, and what it finds."""

from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.analysis.saved_shapes import Hints
from onnxsim_guard.analysis.staleness import Discardable
from onnxsim_guard.analysis.symbols import Symbols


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

    def condition(self, node: Node) -> bool | None:
        """Which branch an If takes, where that is known."""
        if node.op != "If" or not node.has_input(0):
            return None
        elements = self.evaluator.symbolic(node.input(0)).elements
        return bool(elements[0]) if elements and len(elements) == 1 and isinstance(elements[0], int) else None
