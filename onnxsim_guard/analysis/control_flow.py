"""The types that flow into the bodies of If, Loop and Scan, and out of them."""

from collections.abc import Callable, Mapping, Sequence

from onnx import GraphProto, TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import UNKNOWN, Type

# Projects a body, given its inputs' types, and returns its outputs' types. A later call for the
# same body replaces the earlier one.
Enter = Callable[[GraphProto, Sequence[Type]], list[Type]]

# Each guess at a loop's shapes projects the loops inside it again.
_DEEPEST_GUESS = 3


def output_types(node: Node, enter: Enter, condition: bool | None, opset: int) -> list[Type] | None:
    """By position. None leaves the outputs to ONNX's inference."""
    bodies = scopes.bodies(node.proto)
    given = [value.type if value else UNKNOWN for value in node.inputs]
    if node.op == "If" and len(bodies) == 2:
        by_name = {entry.name: enter(entry.g, ()) for entry in node.proto.attribute if entry.HasField("g")}
        then, otherwise = by_name.get("then_branch", []), by_name.get("else_branch", [])
        if condition is not None:
            return then if condition else otherwise
        return [a.shared_with(b) for a, b in zip(then, otherwise, strict=False)]
    if node.op == "Loop" and len(bodies) == 1:
        return _loop(node, bodies[0], given[2:], enter)
    for body in bodies:
        # Opset 8's Scan takes lengths first, and has a batch axis. There the body's declarations stand.
        enter(body, _scan_inputs(node, given) if node.op == "Scan" and opset > 8 else ())
    return None


def with_known_turns(evaluator: Evaluator, loop: Node, values: Mapping[str, Value], types: list[Type]) -> list[Type]:
    """Give the stacked outputs their length, if the trip count is constant and nothing can stop the loop sooner."""
    body = scopes.bodies(loop.proto)[0]
    if len(body.input) < 2 or not loop.has_input(0):
        return types
    going_on = values[body.output[0].name]
    while going_on.producer and going_on.producer.op == "Identity":
        going_on = going_on.producer.input(0)
    conditions = [*filter(None, loop.inputs[1:2]), *[going_on] * (going_on.name != body.input[1].name)]
    turns, *flags = (int(evaluator.scalar(value) or 0) for value in (loop.input(0), *conditions))
    if turns <= 0 or not all(flags):
        return types
    carried = len(body.input) - 2
    return types[:carried] + [t._replace(shape=t.shape and (turns, *t.shape[1:])) for t in types[carried:]]


def _loop(node: Node, body: GraphProto, carried: list[Type], enter: Enter) -> list[Type]:
    """A carried value may change shape on each turn, so a dimension counts only if it is proven not to."""
    counters = [
        Type(dtype, Type.from_proto(value.type).shape)
        for dtype, value in zip((TensorProto.INT64, TensorProto.BOOL), body.input, strict=False)
    ]
    guesses = 2 if node.depth < _DEEPEST_GUESS else 0
    while True:
        if not guesses:
            carried = [Type(type_.dtype) for type_ in carried]
        results = enter(body, counters + carried)[1:]
        widened = [before.shared_with(after) for before, after in zip(carried, results, strict=False)]
        if widened == carried or not guesses:
            break
        carried, guesses = widened, guesses - 1
    stacked = [Type(t.dtype, None if t.shape is None else (None, *t.shape)) for t in results[len(carried) :]]
    return carried + stacked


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
