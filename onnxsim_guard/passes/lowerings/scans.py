"""A Scan of a fixed length, written out as one copy of its body for each row."""

from onnx import GraphProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.unrolling import unroll_scan
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, rule
from onnxsim_guard.passes.engine.drafting import index
from onnxsim_guard.policy.loops import copying_obstacle
from onnxsim_guard.policy.unrolling import MOST_NODES


@rule({"Scan"}, since_opset=9)
def unroll_fixed_scan(op: Builder, node: Node) -> Rewritten:
    def per_value(name: str, count: int) -> list[int]:
        return op.graph.setting(node, name) or [0] * count

    body: GraphProto = scopes.bodies(node.proto)[0]
    count = op.graph.setting(node, "num_scan_inputs")
    states, scanned = node.proto.input[:-count], list(filter(None, node.inputs[-count:]))
    axes = per_value("scan_input_axes", count)
    lengths = {value.sizes[axis] if value.sizes else None for value, axis in zip(scanned, axes, strict=True)}
    turns = next((length for length in lengths if isinstance(length, int)), 0)
    one_turn = len([*scopes.nodes(body), *body.input, *body.output])
    if not turns or len(op.graph.nodes) + turns * one_turn > MOST_NODES or copying_obstacle(body):
        return None
    columns = [
        [op.Gather(value, index(turn), axis=axis) for turn in range(turns)][:: -1 if is_reversed else 1]
        for value, axis, is_reversed in zip(scanned, axes, per_value("scan_input_directions", count), strict=True)
    ]
    unrolled, finals, stacks = unroll_scan(body, states, list(zip(*columns, strict=True)), op.graph.names)
    op.add_graph(unrolled)
    results: list[Operand] = [*finals]
    places, directions = (per_value(f"scan_output_{name}", len(stacks)) for name in ("axes", "directions"))
    for rows, axis, is_reversed in zip(stacks, places, directions, strict=True):
        ordered = rows[:: -1 if is_reversed else 1]
        results.append(op.Concat(*(op.Unsqueeze(row, axes=[axis]) for row in ordered), axis=axis))
    by_name = dict(zip(node.proto.output, results, strict=True))
    return {value: by_name[value.name] for value in node.outputs}
