"""The rules that do without a sequence whose members are known: it becomes a Split, a Concat or one of them."""

from typing import NamedTuple

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, folds, rule
from onnxsim_guard.passes.engine.drafting import index
from onnxsim_guard.policy.unrolling import MOST_ADDED_NODES

_EDITING = ("SequenceInsert", "SequenceErase", "Identity")
_STARTING = ("SequenceEmpty", "SequenceConstruct", "SplitToSequence")


class _Members(NamedTuple):
    """A number stands for that part of what the first node splits."""

    members: list[Value | int]
    # The nodes that built the sequence, in order.
    history: list[Node]


@rule("SplitToSequence(x, ...)")
def split_without_sequence(op: Builder, node: Node) -> Rewritten:
    sequence, lengths = node.output, _lengths(op, node)
    if not lengths or sequence.exported:
        return None
    places = {}
    for reader in sequence.consumers:
        place = _place(op, reader, 1) if reader.op == "SequenceAt" else None
        if place is None or not -len(lengths) <= place < len(lengths) or op.context.overrides.forbids(reader):
            return None
        places[reader.output] = place
    return dict(zip(places, _parts(op, node, list(places.values()), node.name), strict=True))


@rule("SequenceAt(sequence, _)")
def take_known_member(op: Builder, node: Node, sequence: Value) -> Rewritten:
    place, known = _place(op, node, 1), _members_of(op, sequence)
    if place is None or known is None or not -len(known.members) <= place < len(known.members):
        return None
    tensors = _tensors(op, known._replace(members=[known.members[place]]))
    return tensors[0] if tensors else None


@rule("SequenceLength(sequence)", wanted=folds)
def count_known_members(op: Builder, sequence: Value) -> Rewritten:
    if (known := _members_of(op, sequence)) is None:
        return None
    op.rely_on(*known.history)
    return index(len(known.members))


@rule("ConcatFromSequence(sequence, axis=axis, new_axis=stacks)")
def concat_without_sequence(op: Builder, sequence: Value, axis: int, stacks: int) -> Rewritten:
    known = _members_of(op, sequence)
    if known is None or not _can_go(known.history[0]):
        return None
    if stacks and len(known.members) - len(known.history) > MOST_ADDED_NODES:
        return None
    if not (tensors := _tensors(op, known)):
        return None
    ranks = (member.rank for member in known.members if isinstance(member, Value))
    if axis < 0 and (rank := next((rank for rank in ranks if rank is not None), None)) is not None:
        axis += rank + stacks  # Not every converter takes a negative one.
    if stacks:
        rows = {tensor: op.Unsqueeze(tensor, axes=[axis]) for tensor in dict.fromkeys(tensors)}
        tensors = [rows[tensor] for tensor in tensors]
    return op.Concat(*tensors, axis=axis) if len(tensors) > 1 else tensors[0]


def _place(op: Builder, node: Node, position: int) -> int | None:
    place = op.graph.evaluator.listed(node.input(position))
    place = place[0] if isinstance(place, list) and len(place) == 1 else place
    return place if isinstance(place, int) else None


def _members_of(op: Builder, sequence: Value) -> _Members | None:
    stages = reach([sequence], lambda value: [node.input(0)] if (node := value.made_by(*_EDITING)) else [])
    history = [value.producer for value in reversed(stages) if value.producer]
    if not history or history[0].op not in _STARTING:
        return None
    if any(node.scope is not history[-1].scope or op.context.overrides.forbids(node) for node in history):
        return None
    members: list[Value | int] = list(filter(None, history[0].inputs))
    if history[0].op == "SplitToSequence" and not (members := list(range(len(_lengths(op, history[0]))))):
        return None
    for node in (node for node in history[1:] if node.op != "Identity"):
        inserts = node.op == "SequenceInsert"
        place = _place(op, node, 1 + inserts) if node.has_input(1 + inserts) else len(members) if inserts else -1
        if place is None or not -len(members) <= place < len(members) + inserts:
            return None
        if inserts:
            members.insert(place, node.input(1))
        else:
            del members[place]
    return _Members(members, history)


def _can_go(start: Node) -> bool:
    """Whether nothing needs the sequence itself. Otherwise new nodes would only add to those that build it."""
    stages = reach([start.output], lambda value: (node.output for node in value.consumers if node.op in _EDITING))
    followed = (ops.SEQUENCES - {"SequenceMap"}) | {"Identity"}
    return not any(value.exported or any(node.op not in followed for node in value.consumers) for value in stages)


def _tensors(op: Builder, known: _Members) -> list[Operand]:
    start, places = known.history[0], [member for member in known.members if isinstance(member, int)]
    if places and not _can_go(start):
        return []
    op.rely_on(*known.history)
    parts = iter(_parts(op, start, places) if places else ())
    return [next(parts) if isinstance(member, int) else member for member in known.members]


def _lengths(op: Builder, split: Node) -> list[int]:
    """Those of a SplitToSequence's parts. Empty unless each is a number."""
    rank, items = split.input(0).rank, split.output.symbolic.items if split.output.symbolic else None
    if not items or not rank:
        return []
    axis = op.graph.setting(split, "axis")
    lengths = [item.shape[axis] if item.shape and len(item.shape) == rank else 1 for item in items]
    numbers = [length for length in lengths if isinstance(length, int)]
    return numbers if len(numbers) == len(lengths) else []


def _parts(op: Builder, split: Node, places: list[int], name: str = "") -> list[str]:
    x, lengths = split.input(0), _lengths(op, split)
    axis = op.graph.setting(split, "axis") % (x.rank or 1)
    parts = op.node_with(len(lengths), "Split", x, name=name, axis=axis, split=lengths)
    keeps_axis = split.has_input(1) or op.graph.setting(split, "keepdims")
    return [parts[place] if keeps_axis else op.Squeeze(parts[place], axes=[axis]) for place in places]


RULES = [split_without_sequence, take_known_member, count_known_members, concat_without_sequence]
