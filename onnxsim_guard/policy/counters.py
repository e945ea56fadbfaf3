"""The number of turns of a Loop whose condition only counts. It is found by running the counters alone."""

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value, reach
from onnxsim_guard.analysis.evaluation import is_small
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.builder import NodeWriter, make_node

MOST_COUNTED_TURNS = 20_000
# An integer division by 0 ends the process.
_COUNTING = (ops.ELEMENTWISE | ops.RESHAPING) - {"Div", "Mod"}


def counted_turns(analysis: Analysis, loop: Node, body: GraphProto, trip_count: int | None) -> int | None:
    """For a Loop that starts. None if its condition depends on data, or holds for more turns than are tried."""
    limit = min(MOST_COUNTED_TURNS + 1 if trip_count is None else trip_count, MOST_COUNTED_TURNS + 1)
    if (counters := _counters_alone(analysis, loop, body, limit)) is None:
        return None
    proto, feeds = counters
    key = ("turns", proto.SerializeToString(), *(array.tobytes() for array in feeds.values()))
    memo = analysis.evaluator.memo
    if key not in memo:
        try:
            memo[key] = len(analysis.evaluator.kernels.run_together([proto], feeds)[-1])
        except RunError:
            memo[key] = None
    turns: int | None = memo[key]
    return turns if turns and turns <= MOST_COUNTED_TURNS else None


def _counters_alone(
    analysis: Analysis, loop: Node, body: GraphProto, limit: int
) -> tuple[NodeProto, dict[str, np.ndarray]] | None:
    """A Loop with only what the condition needs, and its inputs. Its last result has a row for each turn."""
    number, flag, *states = (analysis.values[value.name] for value in body.input)
    condition, *results = (analysis.values[value.name] for value in body.output)
    successors, starts = dict(zip(states, results, strict=False)), dict(zip(states, loop.inputs[2:], strict=True))

    def sources(value: Value) -> list[Value]:
        if value in successors:
            return [successors[value]]
        return value.producer.reads if value.producer and value.scope is body and not _is_fixed(value) else []

    needed = reach([condition], sources)
    carried = [state for state in states if state in needed]
    computed = [value for value in needed if not _is_fixed(value) and value not in (number, flag, *carried)]
    if not all(value.scope is body and value.made_by(*_COUNTING) and is_small(value) for value in computed):
        return None
    fixed = {value.name: value for value in needed if _is_fixed(value)}
    write = NodeWriter(
        scopes.Names([*(value.name for value in (*needed, number, flag)), *(n.name for n in body.node)]), "counter"
    )
    first = {write.names.fresh("start"): starts[state] for state in carried}
    arrays = {name: _content(analysis, value) for name, value in (fixed | first).items()}
    known = {name: array for name, array in arrays.items() if array is not None}
    if len(known) < len(arrays):
        return None
    returned = {write("Identity", value.name): value for value in (condition, *map(successors.__getitem__, carried))}
    returned[write("Identity", number.name)] = number
    names = {value.name for value in computed}
    counting = GraphProto(
        name="counters",
        node=[*(proto for proto in body.node if not names.isdisjoint(proto.output)), *write.nodes],
        input=[_declared(value.name, value) for value in (number, flag, *carried)],
        output=[_declared(name, value) for name, value in returned.items()],
        initializer=[from_array(known[name], name) for name in fixed],
    )
    feeds = {write.names.fresh("limit"): np.array(limit, np.int64), write.names.fresh("starts"): np.array(True)}
    feeds |= {name: known[name] for name in first}
    proto = make_node("Loop", list(feeds), [write.names.fresh("final") for _ in counting.output[1:]])
    proto.attribute.append(helper.make_attribute("body", counting))
    return proto, feeds


def _is_fixed(value: Value) -> bool:
    return value.constant or value.known_sizes is not None


def _content(analysis: Analysis, value: Value | None) -> np.ndarray | None:
    return analysis.evaluator.probe(value) if value and is_small(value) else None


def _declared(name: str, value: Value) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, value.type.dtype, value.type.static)
