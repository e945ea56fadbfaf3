"""The types that flow into the bodies of If, Loop and Scan, and out of them."""

from collections.abc import Callable, Sequence
from functools import reduce

from onnx import GraphProto, TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import UNKNOWN, Dim, Type
from onnxsim_guard.symbolic import expressions
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.tensors import common

# Analyses a body, given its inputs' types and the facts that hold there, and returns its outputs. A later call for
# the same body replaces the earlier one.
Enter = Callable[[GraphProto, Sequence[Type], Facts], list[Value]]

# Each guess at a loop's shapes analyses the loops inside it again.
_DEEPEST_GUESS = 3
# Before it, ONNX's inference takes the shapes of an If's branches to be equal.
_FIRST_OPSET_WITH_TWO_SHAPES = 11
_BRANCHES = ("then_branch", "else_branch")


def assign_types(node: Node, analysis: Analysis, enter: Enter) -> bool:
    """Returns False if the node's outputs are left to ONNX's inference."""
    bodies = scopes.bodies(node.proto)
    given = [value.type if value else UNKNOWN for value in node.inputs]
    if node.op == "If" and {entry.name for entry in node.proto.attribute if entry.HasField("g")} == {*_BRANCHES}:
        return _branch(node, analysis, enter)
    if node.op == "Loop" and len(bodies) == 1:
        return _assign(node, _loop(node, bodies[0], given[2:], analysis, enter))
    # Opset 8's Scan takes lengths first, and has a batch axis.
    if node.op == "Scan" and len(bodies) == 1 and analysis.inference.opset > 8:
        return _assign(node, _scan(node, bodies[0], given, enter))
    node.sealed = node.op != "SequenceMap"
    for place, body in enumerate(bodies):
        enter(body, _mapped(node, analysis) if node.op == "SequenceMap" else (), _facts_in(node, place, analysis))
    return False


def _facts_in(node: Node, place: object, analysis: Analysis) -> Facts:
    return analysis.symbols.facts_in((node.name, *node.proto.output[:1], place), node.facts)


def _assign(node: Node, types: list[Type]) -> bool:
    if len(types) != len(node.proto.output):
        return False
    named = [type_ for name, type_ in zip(node.proto.output, types, strict=True) if name]
    for value, type_ in zip(node.outputs, named, strict=True):
        value.type = type_
    return True


def _branch(node: Node, analysis: Analysis, enter: Enter) -> bool:
    condition, symbolic = analysis.condition(node), analysis.evaluator.symbolic
    facts, results = {}, {}
    for entry in node.proto.attribute:
        if entry.name in _BRANCHES:
            is_then = entry.name == _BRANCHES[0]
            facts[is_then] = node.facts if condition is is_then else _facts_in(node, entry.name, analysis)
            results[is_then] = enter(entry.g, (), facts[is_then])
    if analysis.inference.opset < _FIRST_OPSET_WITH_TWO_SHAPES:
        node.disputed = [value.type for value in results[True]] != [value.type for value in results[False]]
    if condition is not None:
        return _assign(node, [value.type for value in results[condition]])
    for inner in facts.values():
        node.facts.prefer_to_run(inner)
    types = []
    for name, first, second in zip(node.proto.output, results[True], results[False], strict=False):
        either = common(symbolic(first), symbolic(second), node.facts, name, (facts[True], facts[False]))
        types.append(_shared(first.type, second.type) if first.type.other else Type(either.dtype, either.shape))
        if name and either.is_container:
            next(value for value in node.outputs if value.name == name).symbolic = either
    return _assign(node, types)


def _loop(node: Node, body: GraphProto, carried: list[Type], analysis: Analysis, enter: Enter) -> list[Type]:
    # onnxruntime passes these two as scalars or as vectors of one, whichever the body declares.
    counters = [
        Type(dtype, (shape := Type.from_proto(value.type).shape) and (1,) * len(shape))
        for dtype, value in zip((TensorProto.INT64, TensorProto.BOOL), body.input, strict=False)
    ]
    carried, results = _steady(node, carried, 1, lambda types, facts: enter(body, counters + types, facts))
    turns = _turns(node, body, results[0], analysis) if results else None
    rows = [value.type for value in results[1 + len(carried) :]]
    if not rows or _surely_runs(node, analysis):
        return carried + [_stacked(row, 0, turns, node.facts) for row in rows]
    empty = _rows_of_no_turn(node, body, analysis)[len(carried) :]
    numbers = [row.keeping_dims(lambda dim: isinstance(dim, int)) for row in rows]
    if [row.shape for row in numbers] != [row.shape for row in empty]:
        node.disputed = node.sealed = True
    return carried + [_stacked(_shared(*pair), 0, turns, node.facts) for pair in zip(numbers, empty, strict=False)]


def _steady(
    node: Node, carried: list[Type], first: int, run: Callable[[list[Type], Facts], list[Value]]
) -> tuple[list[Type], list[Value]]:
    """The carried types that hold on every turn, and the body's results, in which they start at `first`."""
    for guesses_left in range(2 if node.depth < _DEEPEST_GUESS else 0, -1, -1):
        if not guesses_left:
            carried = [type_.without_shape() for type_ in carried]
        # What a guess teaches holds only for the first turn, so each one starts from the outer facts.
        facts = node.facts.child(scope=(node.name, guesses_left))
        results = run(carried, facts)
        if facts.namesakes:  # The first turn may be all that ties a state to the inputs of the same name.
            node.facts.prefer_to_run(facts)
        widened = [_shared(before, after.type) for before, after in zip(carried, results[first:], strict=False)]
        if widened == carried or not guesses_left:
            break
        carried = widened
    return carried, results


def _surely_runs(loop: Node, analysis: Analysis) -> bool:
    count = analysis.evaluator.symbolic(loop.input(0)).elements if loop.has_input(0) else (1,)
    starts = not loop.has_input(1) or analysis.evaluator.symbolic(loop.input(1)).elements == (1,)
    return bool(starts and count and count[0] is not None and loop.facts.is_positive(count[0]))


def _rows_of_no_turn(loop: Node, body: GraphProto, analysis: Analysis) -> list[Type]:
    """After no turn, onnxruntime goes by what the body declares or inference finds there, with 0 for a free size."""
    reads = {name: analysis.values[name].type for name in scopes.reads(loop.proto) if name}
    inferred = analysis.inference.outputs(loop.proto, loop.op, reads, {}) or ()
    found = dict(zip(filter(None, loop.proto.output), inferred, strict=False))
    rows = [
        Type(stack.dtype, stack.shape[1:])
        if (stack := found.get(name)) and stack.shape
        else Type.from_proto(value.type)
        for name, value in zip(loop.proto.output, body.output[1:], strict=False)
    ]
    return [row.keeping_dims(lambda dim: isinstance(dim, int)) for row in rows]


def _scan(node: Node, body: GraphProto, given: list[Type], enter: Enter) -> list[Type]:
    count = scopes.attribute_value(node.proto, "num_scan_inputs", 0)
    states, scanned = given[: len(given) - count], given[len(given) - count :]
    axes = scopes.attribute_value(node.proto, "scan_input_axes") or [0] * count
    slices = list(map(_without_axis, scanned, axes))
    lengths = (type_.shape[axis % len(type_.shape)] for type_, axis in zip(scanned, axes, strict=False) if type_.shape)
    turns = next(lengths, None)
    states, results = _steady(node, states, 0, lambda types, facts: enter(body, types + slices, facts))
    # onnxruntime needs the ranks that the body declares.
    node.sealed = node.unproved = any(value.type.shape is None for value in results)
    rows = [value.type for value in results[len(states) :]]
    places = scopes.attribute_value(node.proto, "scan_output_axes") or [0] * len(rows)
    return states + [_stacked(row, place, turns, node.facts) for row, place in zip(rows, places, strict=False)]


def _mapped(node: Node, analysis: Analysis) -> list[Type]:
    """What SequenceMap's body is given: each tensor as it is, and any one member of each sequence."""
    types = []
    for value in node.inputs:
        items = value and value.type.other and analysis.evaluator.symbolic(value).items
        members = [Type(item.dtype, item.shape) for item in items or ()]
        types.append(reduce(_shared, members) if members else value.type if value and value.type.dtype else UNKNOWN)
    return types


def _shared(first: Type, second: Type) -> Type:
    """What holds for a value that has one type or the other."""
    if first == second:
        return first
    if first.other:
        return first.without_shape()
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Type(first.dtype or second.dtype)
    return Type(first.dtype, tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)))


def _turns(loop: Node, body: GraphProto, going_on: Value, analysis: Analysis) -> expressions.Size | None:
    """The trip count, if it is known and nothing can stop the loop sooner."""
    if len(body.input) < 2 or not loop.has_input(0):
        return None
    while going_on.producer and going_on.producer.op == "Identity":
        going_on = going_on.producer.input(0)
    conditions = [*filter(None, loop.inputs[1:2]), *([] if going_on.name == body.input[1].name else [going_on])]
    count = analysis.evaluator.symbolic(loop.input(0)).elements
    if not count or count[0] is None or not all(map(analysis.evaluator.scalar, conditions)):
        return None
    return loop.facts.simplify(expressions.maximum(count[0], 0))


def _stacked(row: Type, axis: int, turns: Dim, facts: Facts) -> Type:
    """A size that was named in the body is that of one turn, and gets a new name outside."""
    shape = row.keeping_dims(lambda dim: not isinstance(dim, expressions.Expr) or not facts.has_fresh(dim)).shape
    if shape is None:
        return Type(row.dtype)
    axis %= len(shape) + 1
    return Type(row.dtype, (*shape[:axis], turns, *shape[axis:]))


def _without_axis(type_: Type, axis: int) -> Type:
    if not type_.shape:
        return Type(type_.dtype)
    axis %= len(type_.shape)
    return Type(type_.dtype, type_.shape[:axis] + type_.shape[axis + 1 :])
