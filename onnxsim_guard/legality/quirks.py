"""Bugs in the tools' own pattern matchers. Each has a model that shows it, under its name in models/quirks.py."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes


class Quirk(NamedTuple):
    name: str
    tool: str
    op: str
    # For messages.
    form: str
    is_in: Callable[[Graph, Node], object]
    # Leaving out the node's defaults, or writing them out, may cure it.
    is_of_spelling: bool = False


def _makers(nodes: Iterable[Node], op: str) -> list[Node]:
    """Of any operand."""
    return [maker for node in nodes for value in node.reads if (maker := value.made_by(op))]


def _erfs_in_a_step(node: Node) -> list[Node]:
    return _makers(_makers([node], "Add"), "Erf")


def _halves_the_step(graph: Graph, node: Node) -> bool:
    return bool(_makers(_erfs_in_a_step(node), "Div")) and any(value.constant for value in node.reads)


def _multiplies_by_the_step(graph: Graph, node: Node) -> bool:
    return bool(_erfs_in_a_step(node)) and not any(value.constant for value in node.reads)


def _gates_another_value(graph: Graph, node: Node) -> bool:
    products = (reader for reader in node.output.consumers if reader.op == "Mul")
    return scopes.attribute(node.proto, "beta") is not None and any(
        node.input(0) not in each.reads for each in products
    )


QUIRKS = (
    Quirk("halved_erf_step", "opencv", "Mul", "Gelu spelt x * (0.5 * (1 + erf))", _halves_the_step),
    Quirk(
        "hard_sigmoid_gate",
        "opencv",
        "HardSigmoid",
        "HardSigmoid as the gate of another value",
        _gates_another_value,
        True,
    ),
    Quirk("unsaved_gelu", "tract", "Mul", "Gelu spelt with x * (1 + erf)", _multiplies_by_the_step),
)
