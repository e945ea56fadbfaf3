"""A recurrent node with its batch first, which onnxruntime lacks, as the standard defines it by the usual one."""

from onnx import GraphProto, NodeProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node

_SWAP = [1, 0, 2]
# By their places: the sequence, and the states.
_INPUT_ORDERS = {0: _SWAP, 5: _SWAP, 6: _SWAP}
_OUTPUT_ORDERS = {0: [2, 0, 1, 3], 1: _SWAP, 2: _SWAP}


def put_time_first(graph: GraphProto) -> None:
    scopes.set_list(graph, "node", [each for node in graph.node for each in _time_first(node)])


def _time_first(node: NodeProto) -> list[NodeProto]:
    if scopes.op_of(node) not in ops.RECURRENT or not scopes.attribute_value(node, "layout"):
        return [node]
    scopes.keep_only(node.attribute, lambda entry: entry.name != "layout")
    before, after, stem = [], [], f"time first for {next(filter(None, node.output))}"
    for place, name in enumerate(node.input[:]):
        if name and place in _INPUT_ORDERS:
            node.input[place] = f"input {place} {stem}"
            before.append(make_node("Transpose", [name], [node.input[place]], perm=_INPUT_ORDERS[place]))
    for place, name in enumerate(node.output[:]):
        if name:
            node.output[place] = f"output {place} {stem}"
            after.append(make_node("Transpose", [node.output[place]], [name], perm=_OUTPUT_ORDERS[place]))
    return [*before, node, *after]
