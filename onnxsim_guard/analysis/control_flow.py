"""The types that flow into the bodies of If, Loop and Scan, and out of them."""

from collections.abc import Callable, Sequence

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
_BRANCHES = ("then_branch", "else_branch")


def assign_types(node: Node, analysis: Analysis, enter: Enter) -> bool:
    """Returns False if the node's outputs are left to ONNX's inference."""
    bodies = scopes.bodies(node.proto)
    given = [value.type if value else UNKNOWN for value in node.inputs]
    if node.op == "If" and {entry.name for entry in node.proto.attribute if entry.HasField("g")} == {*_BRANCHES}:
        return _branch(node, analysis, enter)
    if node.op == "Loop" and len(bodies) == 1:
        return _assign(node, _loop(node, bodies[0], given[2:], analysis, enter))
    for place, body in enumerate(bodies):
        # Opset 8's Scan takes lengths first, and has a batch axis. There the body's declarations stand.
        types = _scan_inputs(node, given) if node.op == "Scan" and analysis.inference.opset > 8 else ()
        enter(body, types, _facts_in(node, place, analysis))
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
    if condition is not None:
        return _assign(node, [value.type for value in results[condition]])
    for inner in facts.values():
        node.facts.prefer_to_run(inner)
    types = []
    for name, first, second in zip(node.proto.output, results[True], results[False], strict=False):
        either = common(symbolic(first), symbolic(second), node.facts, name, (facts[True], facts[False]))
        types.append(first.type if first.type.other and first.type == second.type else Type(either.dtype, either.shape))
    return _assign(node, types)


def _loop(node: Node, body: GraphProto, carried: list[Type], analysis: Analysis, enter: Enter) -> list[Type]:
    """A carried value may change shape on each turn, so a dimension counts only if it is proven not to."""
    counters = [
        Type(dtype, Type.from_proto(value.type).shape)
        for dtype, value in zip((TensorProto.INT64, TensorProto.BOOL), body.input, strict=False)
    ]
    for guesses_left in range(2 if node.depth < _DEEPEST_GUESS else 0, -1, -1):
        if not guesses_left:
            carried = [Type(type_.dtype) for type_ in carried]
        # What a guess teaches holds only for the first turn, so each one starts from the outer facts.
        results = enter(body, counters + carried, node.facts.child())
        widened = [_shared(before, after.type) for before, after in zip(carried, results[1:], strict=False)]
        if widened == carried or not guesses_left:
            break
        carried = widened
    turns = _turns(node, body, results[0], analysis) if results else None
    return carried + [_stacked(value.type, turns, node.facts) for value in results[1 + len(carried) :]]


def _shared(first: Type, second: Type) -> Type:
    """What holds for a value that has one type or the other."""
    if first == second:
        return first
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


def _stacked(type_: Type, turns: expressions.Size | None, facts: Facts) -> Type:
    """After no turn at all, onnxruntime makes each free dimension 0."""
    surely_runs = turns is not None and facts.is_positive(turns)

    def is_kept(dim: Dim) -> bool:
        return isinstance(dim, int) or (surely_runs and isinstance(dim, expressions.Expr) and not facts.has_fresh(dim))

    shape = type_.keeping_dims(is_kept).shape
    return Type(type_.dtype, None if shape is None else (turns, *shape))


def _scan_inputs(node: Node, given: list[Type]) -> list[Type]:
    count = scopes.int_attribute(node.proto, "num_scan_inputs")
    states, scanned = given[: len(given) - count], given[len(given) - count :]
    axes = scopes.ints_attribute(node.proto, "scan_input_axes") or [0] * count
    return states + list(map(_without_axis, scanned, axes))


def _without_axis(type_: Type, axis: int) -> Type:
    if not type_.shape:
        return Type(type_.dtype)
    axis %= len(type_.shape)
    return Type(type_.dtype, type_.shape[:axis] + type_.shape[axis + 1 :])
