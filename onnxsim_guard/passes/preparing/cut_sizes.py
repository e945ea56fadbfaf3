"""Under --inputs: sizes that were read from the part that is cut off, taken from the new inputs instead."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import GraphProto, NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import NodeWriter, make_node
from onnxsim_guard.symbolic.expressions import Size


def shapes_from_outside(graph: GraphProto, inputs: Sequence[str]) -> list[NodeProto]:
    """The Shape nodes whose operand is made from an input that is not listed."""
    outside = {value.name for value in graph.input}.difference(inputs, (tensor.name for tensor in graph.initializer))
    found = []
    for node in graph.node if inputs else ():
        if not outside.isdisjoint(scopes.reads(node)):
            if scopes.op_of(node) == "Shape":
                found.append(node)
            else:
                outside.update(name for name in node.output if name and name not in inputs)
    return found


def measure_new_inputs(graph: GraphProto, inputs: Sequence[str], proved: Mapping[str, Sequence[Size] | None]) -> None:
    """A Shape stays as it is, unless each of its sizes is proved to be a number, or an axis of a listed input."""
    write = NodeWriter(scopes.Names.of(graph), "cut_size")
    axes = {size: (name, axis) for name in inputs for axis, size in enumerate(proved.get(name) or ())}

    def listing(size: Size) -> str:
        if isinstance(size, int):
            return write.constant(np.array([size], np.int64))
        return write("Gather", write("Shape", axes[size][0]), listing(axes[size][1]))

    for node in shapes_from_outside(graph, inputs):
        if (sizes := proved.get(node.input[0])) is None:
            continue
        wanted = sizes[scopes.attribute_value(node, "start", 0) : scopes.attribute_value(node, "end", len(sizes))]
        if wanted and all(isinstance(size, int) or size in axes for size in wanted):
            node.CopyFrom(make_node("Concat", list(map(listing, wanted)), node.output[:], node.name, axis=0))
    graph.node.extend(write.nodes)
    scopes.sort_nodes(graph)
