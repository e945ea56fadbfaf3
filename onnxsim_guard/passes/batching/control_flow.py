"""If, Loop and Scan. The batch goes into their bodies, as long as all samples take the same way."""

from collections.abc import Sequence

from onnx import GraphProto, ValueInfoProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.placement import OWN, Placed, UnbatchableError
from onnxsim_guard.passes.batching.sequences import stacked_members
from onnxsim_guard.passes.batching.table import batches, follow
from onnxsim_guard.passes.engine import Node, Value

Axes = Sequence[int | None]
_FIRST_OPSET_WITH_PLAIN_SCAN = 9


class _BatchedBody:
    """A body that is drafted for inputs with the batch on these axes."""

    def __init__(self, outer: BatchBuilder, body: GraphProto, axes: Axes) -> None:
        self.op, self._axes, values = outer.inside(body), axes, outer.graph.values
        self._inputs = [values[value.name] for value in body.input]
        self.outputs = [values[value.name] for value in body.output]
        for value, axis in zip(self._inputs, axes, strict=True):
            self.op.define(value, value.name, axis)
        for node in (node for node in outer.graph.nodes if node.scope is body):
            try:
                follow(self.op, node)
            except UnbatchableError as error:
                raise UnbatchableError(f"at {node.name!r} [{node.op}] in its body, {error}") from error
        self.result_axes = [self.op.of(value).axis for value in self.outputs]

    def written(self, axes: Axes) -> GraphProto:
        """With the batch on these axes of its results."""
        results = [_arranged(self.op, value, axis) for value, axis in zip(self.outputs, axes, strict=True)]
        names = [self.op.graph.names.fresh(f"{value.name}_out") for value in self.outputs]
        graph = self.op.written(dict(zip(names, results, strict=True)))
        for declared, name in zip(graph.output, names, strict=True):
            declared.name = name
        ends = zip((*graph.input, *graph.output), (*self._inputs, *self.outputs), (*self._axes, *axes), strict=True)
        for declared, value, axis in ends:
            if axis is not None:
                _declare(declared, value.type, axis)
        return graph


def _declare(declared: ValueInfoProto, type_: Type, axis: int) -> None:
    if type_.other or type_.shape is None:
        declared.type.CopyFrom(type_.without_shape().to_proto())
    else:
        sizes = [size if isinstance(size, int) and place != axis else None for place, size in enumerate(type_.shape)]
        declared.type.CopyFrom(type_._replace(shape=(*[None] * (axis == OWN), *sizes)).to_proto())


def _arranged(op: BatchBuilder, value: Value, axis: int | None) -> str:
    if axis is None or op.of(value).axis == axis:
        return op.of(value).name
    return stacked_members(op, value) if value.type.other else op.at(op.of(value), axis).name


def _redone(
    op: BatchBuilder, node: Node, operands: dict[int, str], bodies: Sequence[GraphProto], **settings: object
) -> list[str]:
    """The results by their places, with an empty name for one that is omitted."""
    op.redo(node, None, operands, **settings)
    for old, new in zip(scopes.bodies(op.last_node), bodies, strict=True):
        old.CopyFrom(new)
    return op.last_node.output[:]


@batches("If")
def _if(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    if op.has_batch(node.input(0)):
        raise UnbatchableError("its condition depends on a sample's data")
    first, second = (_BatchedBody(op, body, []) for body in scopes.bodies(node.proto))
    axes = [
        a if a == b else OWN if None not in (a, b) or one.rank != other.rank else b if a is None else a
        for a, b, one, other in zip(first.result_axes, second.result_axes, first.outputs, second.outputs, strict=True)
    ]
    names = _redone(op, node, {}, [first.written(axes), second.written(axes)])
    return [Placed(name, axis) for name, axis in zip(names, axes, strict=True) if name]


def _settled(op: BatchBuilder, node: Node, before: Axes, states: Axes, after: Axes) -> tuple[_BatchedBody, Axes]:
    """A state has the batch from the start if any turn gives it one. Each round adds one such state at least."""
    first, (graph,) = int(node.op == "Loop"), scopes.bodies(node.proto)  # A Loop's first result is its condition.
    for _ in range(len(states) + 1):
        body = _BatchedBody(op, graph, [*before, *states, *after])
        found = [new if old is None else old for old, new in zip(states, body.result_axes[first:], strict=False)]
        if found == states:
            break
        states = found
    return body, states


def _row_axes(body: _BatchedBody, first: int) -> list[int | None]:
    """Only a scalar keeps the batch on an axis of its own."""
    rows = zip(body.outputs[first:], body.result_axes[first:], strict=True)
    return [0 if axis == OWN and body.op.of(row).rank else axis for row, axis in rows]


def _piled(op: BatchBuilder, name: str, axis: int | None, place: int) -> Placed:
    """Rows with the batch on `axis`, one for each turn along `place`."""
    if axis == OWN:
        return Placed(name and op.Transpose(name, perm=[1, 0]), OWN)
    return Placed(name, axis if axis is None else axis + (place <= axis))


@batches("Loop")
def _loop(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    starts = [value for value in node.inputs[2:] if value]
    body, states = _settled(op, node, [None, None], [op.of(value).axis for value in starts], [])
    if any(map(op.has_batch, node.inputs[:2])) or body.result_axes[0] is not None:
        raise UnbatchableError("the number of its turns depends on a sample's data")
    rows = _row_axes(body, 1 + len(states))
    operands = {2 + place: _arranged(op, *pair) for place, pair in enumerate(zip(starts, states, strict=True))}
    names = _redone(op, node, operands, [body.written([None, *states, *rows])])
    piles = (_piled(op, name, axis, 0) for name, axis in zip(names[len(states) :], rows, strict=False))
    return [result for result in (*map(Placed, names, states), *piles) if result.name]


@batches("Scan")
def _scan(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    op.require_opset(_FIRST_OPSET_WITH_PLAIN_SCAN)
    count, values = op.setting(node, "num_scan_inputs"), [value for value in node.inputs if value]
    starts, scanned = values[:-count], list(map(op.of, values[-count:]))
    steps = [a % x.rank for a, x in zip(op.setting(node, "scan_input_axes") or [0] * count, scanned, strict=True)]
    scanned = [x if x.is_shared else op.clear_of(x, [step]) for x, step in zip(scanned, steps, strict=True)]
    slices = [x.axis if x.is_shared else x.along - (x.along > step) for x, step in zip(scanned, steps, strict=True)]
    body, states = _settled(op, node, [], [op.of(value).axis for value in starts], slices)
    rows = _row_axes(body, len(states))
    given = zip(op.setting(node, "scan_output_axes") or [0] * len(rows), body.outputs[len(states) :], strict=True)
    places = [place % (body.op.of(row).rank + 1) for place, row in given]
    operands = [*(_arranged(op, *pair) for pair in zip(starts, states, strict=True)), *(x.name for x in scanned)]
    settings = {"scan_input_axes": list(map(Placed.real_axis, scanned, steps)), "scan_output_axes": places or None}
    names = _redone(op, node, dict(enumerate(operands)), [body.written([*states, *rows])], **settings)
    piles = (_piled(op, *pile) for pile in zip(names[len(states) :], rows, places, strict=False))
    return [result for result in (*map(Placed, names, states), *piles) if result.name]
