"""A model with fixed numbers in the place of random ones, for two models that cannot draw the same."""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import NodeWriter, make_node

_NOISE = np.array(0.375, np.float32)


def without_noise(model: ModelProto) -> ModelProto:
    """Each result keeps its type and shape."""
    model = scopes.copy_of(model)
    for graph in reversed(scopes.graphs(model.graph)):
        for node in (node for node in graph.node if scopes.op_of(node) == "Dropout"):
            del node.input[2:]
        if any(scopes.op_of(node) in ops.RANDOM for node in graph.node):
            write = NodeWriter(scopes.Names.of(model.graph), "quiet")
            for node in graph.node:
                write.nodes.append(_stand_in(write, node) if scopes.op_of(node) in ops.RANDOM else node)
            scopes.set_list(graph, "node", write.nodes)
    return model


def _stand_in(write: NodeWriter, node: NodeProto) -> NodeProto:
    def listed(numbers: list[int]) -> str:
        return write.constant(np.array(numbers, np.int64))

    dtype = scopes.attribute_value(node, "dtype")
    if node.op_type == "Multinomial":
        draws = listed([1, scopes.attribute_value(node, "sample_size", 1)])
        result, dtype = write("Tile", write("ArgMax", node.input[0], axis=1), draws), dtype or TensorProto.INT32
    elif node.op_type == "Bernoulli":
        result = write("Round", node.input[0])
    elif not node.input:
        result = write("Expand", write.constant(_NOISE), listed(scopes.attribute_value(node, "shape")))
    elif dtype:
        result = write("Expand", write.constant(_NOISE), write("Shape", node.input[0]))
    else:  # It has the type of its input. Noise this narrow rounds to its mean; a scale of 0 crashes onnxruntime.
        return make_node("RandomNormalLike", node.input[:], node.output[:], node.name, mean=float(_NOISE), scale=1e-30)
    op_type, settings = ("Cast", {"to": dtype}) if dtype else ("Identity", {})
    return make_node(op_type, [result], node.output[:], node.name, "", **settings)
