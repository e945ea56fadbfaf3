"""Writing a Loop or a Scan out as one copy of its body for each turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.builder import NodeWriter, make_node
from onnxsim_guard.ir.types import Type

_FIRST_OPSET_WITH_AXES_INPUT = 13


@dataclass
class Unrolled:
    """What takes the Loop's place, and writes its outputs. No name is defined twice."""

    graph: GraphProto = field(default_factory=GraphProto)
    # The body's node that each new node is a copy of, by the new node's name.
    originals: dict[str, NodeProto] = field(default_factory=dict)


def unroll(loop: NodeProto, turns: int, names: scopes.Names, opset: int) -> Unrolled:
    """The Loop must run exactly `turns` times. All turns share the tensors that its body stores, at any depth."""
    body, result = GraphProto(), Unrolled()
    body.CopyFrom(scopes.bodies(loop)[0])
    graph = result.graph
    _hoist_tensors(body, graph)
    states = loop.input[2:]
    stacks: list[list[str]] = [[] for _ in loop.output[len(states) :]]
    for turn in range(turns):
        counters = _counters(body, turn, graph, names)
        results = _add_turn(result, body, turn, [*counters, *states], names)[1:]
        states = results[: len(states)]
        for stack, name in zip(stacks, results[len(states) :], strict=True):
            stack.append(name)
    finals = [*states, *(_stack(graph, stack, names, opset) for stack in stacks)]
    _name_results(graph, finals, loop.output[:], names)
    return result


def unroll_scan(
    original: GraphProto, states: Sequence[str], rows: Sequence[Sequence[str]], names: scopes.Names
) -> tuple[GraphProto, list[str], list[list[str]]]:
    """`rows` has each turn's further inputs. Returns the copies, the last states, and the rows of each other result."""
    body, result, made = GraphProto(), Unrolled(), []
    body.CopyFrom(original)
    stored = (tensor.name for scope in scopes.graphs(body) for tensor in scope.initializer)
    scopes.rename_values(body, {name: names.fresh(f"{name}_shared") for name in stored})
    _hoist_tensors(body, result.graph)
    for turn, row in enumerate(rows):
        results = _add_turn(result, body, turn, [*states, *row], names)
        states = results[: len(states)]
        made.append(results[len(states) :])
    return result.graph, list(states), list(map(list, zip(*made, strict=True)))


def _hoist_tensors(body: GraphProto, graph: GraphProto) -> None:
    for scope in scopes.graphs(body):
        returned = set() if scope is body else {value.name for value in scope.output}
        graph.initializer.extend(tensor for tensor in scope.initializer if tensor.name not in returned)
        scopes.keep_only(scope.initializer, lambda tensor, returned=returned: tensor.name in returned)  # type: ignore[misc]


def _counters(body: GraphProto, turn: int, graph: GraphProto, names: scopes.Names) -> list[str]:
    """The turn's number and the condition. onnxruntime gives each an axis if the body declares one."""
    stored = []
    for declared, content in zip(body.input, (np.int64(turn), np.True_), strict=False):
        stored.append(names.fresh(f"{declared.name}_{turn}"))
        shape = (1,) if Type.from_proto(declared.type).shape else ()
        graph.initializer.append(from_array(np.full(shape, content), stored[-1]))
    return stored


def _add_turn(result: Unrolled, body: GraphProto, turn: int, inputs: list[str], names: scopes.Names) -> list[str]:
    """Returns the names of the turn's results."""
    renames = dict(zip((value.name for value in body.input), inputs, strict=True))
    for scope in scopes.graphs(body):
        renames |= {name: names.fresh(f"{name}_{turn}") for name in scopes.defined_names(scope) if name not in renames}
    # Inference finds the other shapes again. A named size may differ from turn to turn.
    custom = {name for node in body.node if node.domain for name in node.output}
    hints = [value for value in body.value_info if value.name in custom]
    copy = GraphProto(node=body.node, value_info=[v for v in hints if Type.from_proto(v.type).static is not None])
    scopes.rename_values(copy, renames)
    for node, original in zip(scopes.nodes(copy), scopes.nodes(body), strict=True):
        node.name = names.fresh(f"{node.name}_{turn}")
        result.originals[node.name] = original
    result.graph.MergeFrom(copy)
    return [renames.get(value.name, value.name) for value in body.output]


def _stack(graph: GraphProto, rows: list[str], names: scopes.Names, opset: int) -> str:
    write = NodeWriter(names, rows[0])
    if opset < _FIRST_OPSET_WITH_AXES_INPUT:
        parts = [write("Unsqueeze", row, axes=[0]) for row in rows]
    else:
        graph.initializer.append(from_array(np.zeros(1, np.int64), axes := names.fresh(f"{rows[0]}_axes")))
        parts = [write("Unsqueeze", row, axes) for row in rows]
    stacked = write("Concat", *parts, axis=0)
    graph.node.extend(write.nodes)
    return stacked


def _name_results(graph: GraphProto, finals: list[str], wanted: list[str], names: scopes.Names) -> None:
    written = {name for node in graph.node for name in node.output[:]}
    renames: dict[str, str] = {}
    for final, name in zip(finals, wanted, strict=True):
        if name and final in written and final not in renames:
            renames[final] = name
        elif name:
            graph.node.append(make_node("Identity", [final], [name], names.fresh(f"{name}/Identity")))
    scopes.rename_values(graph, renames)
