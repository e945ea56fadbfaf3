"""Bugs in the tools' own pattern matchers. Each has a model that shows it, under its name in models/quirks.py."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes


class Quirk(NamedTuple):
    name: str
    tool: str
    ops: Collection[str]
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


def _has_five_axes_and_no_batch(graph: Graph, node: Node) -> bool:
    """ncnn has four axes besides the batch, and loses that where the first axis is not 1."""

    def before(value: Value) -> list[Value]:
        maker = value.producer
        return maker.data_inputs if maker and maker.op not in ops.CONVOLUTIONS | ops.NORMS | ops.POOLING else []

    behind = reach((value for value in (*node.reads, *node.outputs) if value.rank == 5), before)
    return any(
        not value.constant and value.sizes and isinstance(value.sizes[0], int) and value.sizes[0] > 1
        for value in behind
    )


def _reads_steps_unexpectedly(graph: Graph, node: Node) -> bool:
    """pnnx knows a recurrent op only with the node that PyTorch puts after it."""
    is_expected = node.op == "Squeeze" or (node.op == "Transpose" and graph.setting(node, "perm") == [0, 2, 1, 3])
    return not is_expected and any(value.made_by(*ops.RECURRENT) and value.rank == 4 for value in node.reads)


def _splits_a_projection(graph: Graph, node: Node) -> bool:
    product = node.input(0).made_by("MatMul")
    return product is not None and product.input(1).constant and len(node.outputs) == 3


QUIRKS = (
    Quirk("joined_projections", "rknn", {"Split"}, "Split of one MatMul into three", _splits_a_projection),
    Quirk(
        "unsqueezed_steps",
        "ncnn",
        ops.STANDARD,
        "reader of a recurrent op other than Squeeze",
        _reads_steps_unexpectedly,
    ),
    Quirk("lost_batch", "ncnn", ops.STANDARD, "node of rank 5 with no batch of 1", _has_five_axes_and_no_batch),
    Quirk("halved_erf_step", "opencv", {"Mul"}, "Gelu spelt x * (0.5 * (1 + erf))", _halves_the_step),
    Quirk(
        "hard_sigmoid_gate",
        "opencv",
        {"HardSigmoid"},
        "HardSigmoid as the gate of another value",
        _gates_another_value,
        True,
    ),
    Quirk("unsaved_gelu", "tract", {"Mul"}, "Gelu spelt with x * (1 + erf)", _multiplies_by_the_step),
)
