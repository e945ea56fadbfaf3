"""Casting the input of a large Tile or Expand to a type half as wide.

It pays whether the node is then folded (half the file) or held (half the memory at run time). The readers move to
the narrow value one by one, since it is at a reader that the two sides give the same result.
"""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.consumers import fits_int32, retyped_with, runs_with
from onnxsim_guard.passes.engine import Builder, Context, Node, Rewritten, RuleSet, Value, folds, rule
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.sizes import KIB

LARGE = 64 * KIB
_DOWNCAST = "float64 became float32, which is lossy"


@dataclass
class _Narrowing:
    # The values that can be narrow, each with the Tile or Expand that it is a copy of.
    origins: dict[Value, Node] = field(default_factory=dict)
    # The float64 ones that some reader needs as they are.
    cast_back: list[Node] = field(default_factory=list)
    # The name of each value's narrow twin.
    twins: dict[Value, str] = field(default_factory=dict)


def _choose(context: Context) -> _Narrowing:
    choice, options = _Narrowing(), context.options
    for node in context.graph.nodes:
        is_candidate = node.op in ops.SPREADING and node.constant and node.output not in choice.origins
        if not is_candidate or node.output_bytes < LARGE or node.output_bytes <= node.input(0).nbytes:
            continue
        if node.output.type.dtype == TensorProto.INT64 and options.narrow and options.next_tool.narrows:
            choice.origins |= dict.fromkeys(_copies_as_int32(context, node), node)
        elif node.output.type.dtype == TensorProto.DOUBLE and options.downcast_float64 and _fits_float32(context, node):
            copies = retyped_with(context.graph, node.output, TensorProto.FLOAT)
            choice.origins |= dict.fromkeys(copies or (), node)
            choice.cast_back += [] if copies else [node]
    return choice


def _copies_as_int32(context: Context, node: Node) -> list[Value]:
    copies = retyped_with(context.graph, node.output, TensorProto.INT32) if context.switches.folds else None
    if copies is None or not runs_with(context.graph, node, node.input(0), TensorProto.INT32):
        return []
    values = context.evaluator.probe(node.input(0))
    return copies if values is not None and fits_int32(values) else []


def _fits_float32(context: Context, node: Node) -> bool:
    values = context.evaluator.probe(node.input(0))
    return values is not None and not (np.abs(values[np.isfinite(values)]) > np.finfo(np.float32).max).any()


def _starts(context: Context) -> list[Node]:
    choice = context.cached(_choose)
    return list(dict.fromkeys([*choice.cast_back, *(node for value in choice.origins for node in value.consumers)]))


def _reading_narrow(op: Builder, node: Node, wide: int, narrow: int, reason: Reason, detail: str) -> Rewritten:
    choice = op.context.cached(_choose)
    chosen = [value for value in node.reads if value in choice.origins and value.type.dtype == wide]
    if not chosen or node.output in choice.origins:
        return None
    op.decisions += [_decision(choice.origins[value], reason, detail) for value in chosen]
    twins: dict[Value | None, str] = {value: _twin(op, choice, value, narrow) for value in chosen}
    return op.copy(node, *(twins.get(value, value) for value in node.inputs))


def _twin(op: Builder, choice: _Narrowing, value: Value, dtype: int) -> str:
    """The nodes from the origin to the value are copied, unless an earlier reader has had that done."""
    path: list[tuple[Node, Value]] = []
    while value in choice.origins and choice.twins.get(value) not in op.graph.values and value.producer:
        path.append((value.producer, value))
        value = value.producer.input(0)
    current = choice.twins[value] if value in choice.origins else op.Cast(value, to=dtype)
    for node, result in reversed(path):
        choice.twins.update(zip(node.outputs, op.copy(node, current, *node.inputs[1:]), strict=True))
        current = choice.twins[result]
    return current


def _decision(node: Node, reason: Reason, detail: str) -> Decision:
    return Decision(node.name, node.op, Action.NARROWED, reason, -node.output_bytes // 2, detail)


@rule(None, wanted=lambda options: options.narrow)
def narrow_to_int32(op: Builder, node: Node) -> Rewritten:
    detail = "int64 became int32: the values fit, and every reader takes either"
    return _reading_narrow(op, node, TensorProto.INT64, TensorProto.INT32, Reason.FITS_INT32, detail)


@rule(None, wanted=lambda options: options.downcast_float64, lossy=True)
def downcast_float64(op: Builder, node: Node) -> Rewritten:
    if node not in op.context.cached(_choose).cast_back:
        return _reading_narrow(op, node, TensorProto.DOUBLE, TensorProto.FLOAT, Reason.DOWNCAST, _DOWNCAST)
    op.decisions.append(_decision(node, Reason.DOWNCAST, f"{_DOWNCAST}; a Cast restores the type for its readers"))
    op.context.overrides.cast_backs.add(node.output.name)
    return op.Cast(*op.copy(node, op.Cast(node.input(0), to=TensorProto.FLOAT), node.input(1)), to=TensorProto.DOUBLE)


insert_narrowing_casts = RuleSet(
    "insert_narrowing_casts",
    [narrow_to_int32, downcast_float64],
    wanted=folds,
    admits=lambda context, node: True,
    starts=_starts,
)
