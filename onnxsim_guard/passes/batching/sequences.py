"""Sequences. Each member has the batch on an axis of its own, so that it fits whatever is done with it later."""

from collections.abc import Sequence

from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.placement import OWN, Placed, UnbatchableError
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node, Value


def stacked_members(op: BatchBuilder, sequence: Value) -> str:
    if op.of(sequence).axis == OWN or sequence.made_by("SequenceEmpty"):
        return op.of(sequence).name
    if made := sequence.made_by("SequenceConstruct"):
        return op.SequenceConstruct(*(op.at(op.of(value), OWN).name for value in made.inputs if value))
    raise UnbatchableError(f"the members of the sequence {sequence.name!r} cannot be given a batch")


def _past_the_batch(axis: int) -> int:
    return axis + (axis >= 0)


@batches("SequenceConstruct")
def _construct(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(node, OWN, {place: op.at(op.of(v), OWN).name for place, v in enumerate(node.inputs) if v})


@batches("SplitToSequence")
def _split(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(
        node, OWN, {0: op.at(op.of(node.input(0)), OWN).name}, axis=_past_the_batch(op.setting(node, "axis"))
    )


@batches("ConcatFromSequence")
def _concat(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(node, OWN, {0: stacked_members(op, node.input(0))}, axis=_past_the_batch(op.setting(node, "axis")))


@batches("SequenceAt SequenceErase SequenceLength")
def _read(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(node, None if node.op == "SequenceLength" else OWN, {0: stacked_members(op, node.input(0))})


@batches("SequenceInsert")
def _insert(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(node, OWN, {0: stacked_members(op, node.input(0)), 1: op.at(op.of(node.input(1)), OWN).name})
