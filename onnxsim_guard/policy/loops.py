"""What is known of a Loop before it runs: its number of turns, and what unrolling it would add."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.policy.accounts import record_bytes
from onnxsim_guard.policy.counters import counted_turns
from onnxsim_guard.report import NOTICEABLE_BYTES
from onnxsim_guard.sizes import KIB

_MOST_TURNS_IN_ONNXSIM = 1024
_SMALLEST_WEIGHT = KIB
# A node's tag and length, and the turn's number after each of its names.
_TAG_BYTES, _SUFFIX_BYTES = 3, 4
_FIRST_OPSET_WITH_ANY_IDENTITY = 16


@dataclass(frozen=True)
class Unrolling:
    loop: Node
    turns: int
    added_nodes: int
    added_bytes: int
    # A weight that each turn would have for itself.
    weight: Value | None
    # Whether plain onnxsim unrolls a Loop of this form, at some length.
    is_usual: bool

    @property
    def graphs(self) -> list[GraphProto]:
        return scopes.graphs(scopes.bodies(self.loop.proto)[0])

    @property
    def is_made_by_onnxsim(self) -> bool:
        return self.is_usual and self.turns <= _MOST_TURNS_IN_ONNXSIM

    @property
    def unguarded_bytes(self) -> int:
        return max(self.added_bytes, 0) if self.is_made_by_onnxsim else 0


def unrollings(analysis: Analysis) -> Iterator[tuple[Node, Unrolling | str]]:
    """Each Loop, inner ones first, with its unrolling or the reason that it has none."""
    loops = [node for node in analysis.nodes if node.op == "Loop" and node.has_bodies and node.outputs]
    members: defaultdict[int, list[Node]] = defaultdict(list)
    for node in analysis.nodes if loops else ():
        members[id(node.scope)].append(node)
    for loop in loops:
        body = scopes.bodies(loop.proto)[0]
        turns, is_counted = _turns(analysis, loop, body)
        if turns is None:
            yield loop, "its number of turns is not known before it runs"
        elif obstacle := _obstacle(analysis, loop, body, turns):
            yield loop, obstacle
        else:
            nodes = [node for graph in scopes.graphs(body) for node in members[id(graph)]]
            yield loop, _priced(analysis, loop, body, turns, nodes, is_counted)


def _turns(analysis: Analysis, loop: Node, body: GraphProto) -> tuple[int | None, bool]:
    """The number, if it is known, and whether the condition had to be run to find it."""
    evaluator = analysis.evaluator
    if len(body.input) < 2 or len(body.input) != len(loop.inputs) or len(body.output) != len(loop.proto.output) + 1:
        return None, False
    starts = evaluator.scalar(loop.input(1)) if loop.has_input(1) else True
    if not starts:
        return None if starts is None else 0, False
    counts = evaluator.symbolic(loop.input(0)).elements if loop.has_input(0) else None
    count = max(counts[0], 0) if counts and isinstance(counts[0], int) else None
    if count is None and loop.has_input(0):
        return None, False
    # onnxruntime obeys the body's condition even where the Loop itself has none.
    goes_on = analysis.values[body.output[0].name]
    while goes_on.producer and goes_on.producer.op == "Identity":
        goes_on = goes_on.producer.input(0)
    never_breaks = goes_on.name == body.input[1].name or evaluator.scalar(goes_on)
    if never_breaks or count in (0, 1):
        return count, False
    turns = counted_turns(analysis, loop, body, count)
    # The standard does not obey it there, so a Loop that it would stop has no one meaning.
    return turns if loop.has_input(1) or turns == count else None, True


def _obstacle(analysis: Analysis, loop: Node, body: GraphProto, turns: int) -> str | None:
    if not turns and _stacked_count(body):
        return "after no turn at all, runtimes disagree on the shapes of its results"
    if obstacle := copying_obstacle(body):
        return obstacle
    if any(value.type.HasField("optional_type") for value in body.input):
        return "it carries an optional value, which its body may return as a plain one"
    written = {name for proto in body.node for name in proto.output} if turns else set()
    results = [value.name for value in body.output[1:]]
    needs_identity = len(written.intersection(results)) < len(results)
    is_old = analysis.inference.opset < _FIRST_OPSET_WITH_ANY_IDENTITY
    if needs_identity and is_old and any(value.type.other for value in loop.outputs):
        return "it hands on a sequence unchanged, which takes a later opset"
    return None


def copying_obstacle(body: GraphProto) -> str | None:
    if any(scopes.attribute(proto, "seed") for proto in scopes.nodes(body)):
        return "its body draws random numbers from a seed, so every copy would draw the same"
    if any(graph.quantization_annotation for graph in scopes.graphs(body)) or any(map(_names_body, scopes.nodes(body))):
        return "something refers to values of its body by name"
    return None


def _names_body(proto: NodeProto) -> bool:
    return bool(proto.domain and scopes.bodies(proto))


def _stacked_count(body: GraphProto) -> int:
    return len(body.output) - len(body.input) + 1


def _priced(
    analysis: Analysis, loop: Node, body: GraphProto, turns: int, nodes: list[Node], is_counted: bool
) -> Unrolling:
    """The body's weights are stored once, whatever the number of turns."""
    results = {value.name for value in body.output[1:]}
    # The node that only passes the condition on is dead in every copy.
    copied = [
        node for node in nodes if any(v.consumers or v.name in results or v.scope is not body for v in node.outputs)
    ]
    one_turn = sum(map(_copy_bytes, copied))
    stacked = _stacked_count(body)
    stacking_nodes = stacked * (turns + 1)
    stacking_bytes = stacking_nodes * one_turn // max(len(copied), 1)
    stored = (analysis.values[tensor.name] for graph in scopes.graphs(body) for tensor in graph.initializer)
    weight = max((*stored, *_weights_by_turn(analysis, body, turns, nodes)), key=lambda v: v.nbytes, default=None)
    is_heavy = weight and weight.nbytes >= _SMALLEST_WEIGHT and weight.nbytes * (turns - 1) >= NOTICEABLE_BYTES
    return Unrolling(
        loop,
        turns,
        added_nodes=turns * len(copied) + stacking_nodes - len(nodes) - 1,
        added_bytes=turns * one_turn + stacking_bytes - sum(map(_copy_bytes, (*nodes, loop))),
        weight=weight if is_heavy else None,
        is_usual=not stacked and not is_counted and not any(node.has_bodies for node in nodes),
    )


def _copy_bytes(node: Node) -> int:
    """With its saved shapes, and without its bodies."""
    proto = node.proto
    own = proto.ByteSize() - sum(body.ByteSize() for body in scopes.bodies(proto))
    names = 1 + len(node.inputs) + 2 * len(node.outputs)
    return own + _TAG_BYTES + _SUFFIX_BYTES * names + sum(map(record_bytes, node.outputs))


def _weights_by_turn(analysis: Analysis, body: GraphProto, turns: int, nodes: list[Node]) -> Iterator[Value]:
    """Values that follow from constants and the turn's number, and that together outweigh those constants.

    So a weight that is scaled anew on each turn counts, and one row of a table for each turn does not.
    """
    source_bytes = {analysis.values[body.input[0].name]: 0}
    for node in nodes:
        if not node.constant and node.reads and all(value.constant or value in source_bytes for value in node.reads):
            largest = max(source_bytes.get(value, value.nbytes) for value in node.reads)
            source_bytes |= dict.fromkeys(node.outputs, largest)
    return (value for value, largest in source_bytes.items() if value.nbytes * turns > largest)
