"""A small model in another float type: for want of a kernel, or to see what rounding did to it."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, defs, shape_inference

from onnxsim_guard.gate.samples import is_float
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array, to_array
from onnxsim_guard.ir.builder import NodeWriter, make_node
from onnxsim_guard.ir.extract import extract_node
from onnxsim_guard.ir.schemas import formal_at
from onnxsim_guard.ir.types import Type, to_numpy


def with_kernels(model: ModelProto, loads: Callable[[ModelProto], bool]) -> ModelProto:
    """Each node that onnxruntime has no kernel for runs in float32, between Casts."""
    graph = shape_inference.infer_shapes(model).graph
    dtypes = {
        value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)
    }
    dtypes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        types = {name: Type(dtypes.get(name, 0)) for name in filter(None, node.input)}
        is_fine = scopes.bodies(node) or not defs.has(node.op_type) or loads(extract_node(model, node, types))
        nodes += [node] if is_fine else _in_float32(node, dtypes, scopes.opsets(model)[""])
    scopes.set_list(model.graph, "node", nodes)
    return model


def _in_float32(node: NodeProto, dtypes: dict[str, int], opset: int) -> list[NodeProto]:
    schema, before, after = defs.get_schema(node.op_type, opset), [], []
    takers = {entry.type_param_str for entry in schema.type_constraints if "tensor(float)" in entry.allowed_type_strs}
    for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs)):
        for place, name in enumerate(names[:]):
            if dtypes.get(name) and formal_at(formals, place).type_str in takers:
                names[place] = f"{name} as float32 for {node.name} {place}"
                if names is node.input:
                    before.append(make_node("Cast", [name], [names[place]], to=TensorProto.FLOAT))
                else:
                    after.append(make_node("Cast", [names[place]], [name], to=dtypes[name]))
    return [*before, node, *after]


def in_float64(model: ModelProto) -> ModelProto:
    """Its inputs keep their types, and a Cast still rounds as it did."""
    graph, nodes, widened = model.graph, list[NodeProto](), dict[str, str]()

    def widen(name: str, dtype: int) -> None:
        if dtype and is_float(to_numpy(dtype)):
            widened[name] = f"{name} as float64"
            nodes.append(make_node("Cast", [name], [widened[name]], to=TensorProto.DOUBLE))

    for value in graph.input:
        widen(value.name, value.type.tensor_type.elem_type)
    for tensor in graph.initializer:
        if is_float((array := to_array(tensor)).dtype):
            tensor.CopyFrom(from_array(array.astype("float64"), tensor.name))
    for node in graph.node:
        scopes.rename_in(node.input, widened)
        is_norm = scopes.op_of(node) == "InstanceNormalization"
        nodes += _instance_norm(node, scopes.Names.of(graph), scopes.opsets(model)[""]) if is_norm else [node]
        if node.op_type == "Cast":
            widen(node.output[0], scopes.attribute_value(node, "to", 0))
    scopes.set_list(graph, "node", nodes)
    return model


def _instance_norm(node: NodeProto, names: scopes.Names, opset: int) -> list[NodeProto]:
    """onnxruntime has it only in float32, where a large mean costs it digits that its formula keeps."""
    write, (x, scale, bias) = NodeWriter(names, node.output[0]), node.input

    def reshaped(tensor: str, *sizes: int) -> str:
        return write("Reshape", tensor, write.constant(np.array(sizes, np.int64)))

    def mean(rows: str) -> str:
        last = write.constant(np.array([2], np.int64))
        return write("ReduceMean", rows, last) if opset >= 18 else write("ReduceMean", rows, axes=[2])

    centred = write("Sub", rows := reshaped(x, 0, 0, -1), mean(rows))
    epsilon = write.constant(np.array(scopes.attribute_value(node, "epsilon", 1e-5), np.float64))
    normal = write("Div", centred, write("Sqrt", write("Add", mean(write("Mul", centred, centred)), epsilon)))
    result = write("Add", write("Mul", normal, reshaped(scale, -1, 1)), reshaped(bias, -1, 1))
    shape = write("Shape", x)
    return [*write.nodes, make_node("Reshape", [result, shape], node.output)]
