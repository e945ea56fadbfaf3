"""Nodes that go into a scratch copy of a model, to measure it or to make it round otherwise."""

from collections.abc import Callable, Collection, Mapping
from zlib import crc32

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxsim_guard import ops
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import NodeWriter, make_node
from onnxsim_guard.ir.signatures import Retyper

FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16
# What these do depends on the type that they are given, or they only pass it on.
_KEEP_THEIR_TYPES = ops.MEASURING | {"BitCast", "Cast", "Identity"}
_FIRST_OPSET_WITH_SCAN_AXES = 9
# The peak of a value in a body that did not run.
NOT_RUN = -1


# Adds the nodes that a value goes through, and returns their result.
_Detour = Callable[[NodeWriter, str], str]


def _with_detours(
    model: ModelProto,
    results: Collection[str],
    after: _Detour,
    operands: Mapping[str, Collection[int]],
    before: _Detour,
) -> ModelProto:
    """`operands` has the places of inputs, by the name of their node's first result."""
    model = scopes.copy_of(model)
    names = scopes.Names.of(model.graph)
    for graph in reversed(scopes.graphs(model.graph)):
        write = NodeWriter(names, "probe")
        for node in graph.node:
            for place in operands.get(next(filter(None, node.output), ""), ()):
                node.input[place] = before(write, node.input[place])
            write.nodes.append(node)
            for place, name in enumerate(node.output[:]):
                if name in results:
                    node.output[place] = names.fresh("probe")
                    after(write, node.output[place])
                    write.nodes[-1].output[0] = name
        scopes.set_list(graph, "node", write.nodes)
    return model


def _halved(write: NodeWriter, name: str) -> str:
    return write("Cast", name, to=FLOAT16)


def _widened(write: NodeWriter, name: str) -> str:
    return write("Cast", name, to=FLOAT)


def rounded_to_float16(
    model: ModelProto, results: Collection[str], operands: Mapping[str, Collection[int]]
) -> ModelProto:
    """A float32 model that computes what it would with these values in float16."""

    def there_and_back(write: NodeWriter, name: str) -> str:
        return _widened(write, _halved(write, name))

    return _with_detours(model, results, there_and_back, operands, there_and_back)


def as_on_a_device(analysis: Analysis) -> ModelProto:
    """Each float16 result is rounded as it is made. On a CPU, onnxruntime would hand it on in float32."""
    results, operands = set[str](), dict[str, list[int]]()
    for node in analysis.nodes:
        is_typed = all(value.type.dtype for value in (*node.reads, *node.outputs)) and node.outputs
        is_known = not node.foreign and not node.has_bodies and node.op not in _KEEP_THEIR_TYPES
        places = [place for place, value in enumerate(node.inputs) if value and value.type.dtype == FLOAT16]
        if places and is_typed and is_known:
            operands[node.output.name] = places
            results.update(value.name for value in node.outputs if value.type.dtype == FLOAT16)
    return _with_detours(analysis.model, results, _halved, operands, _widened)


def with_fewer_bits(model: ModelProto, results: Collection[str], lost: int) -> ModelProto:
    """These float32 results lose their last bits, by Veltkamp's splitting."""

    def split(write: NodeWriter, name: str) -> str:
        spread = write("Mul", name, write.constant(np.array(2**lost + 1, np.float32)))
        return write("Sub", spread, write("Sub", spread, name))

    return _with_detours(model, results, split, {}, split)


def in_types(model: ModelProto, dtypes: Mapping[str, int]) -> ModelProto:
    """It takes and gives these element types, through Casts."""
    model = scopes.copy_of(model)
    graph, names = model.graph, scopes.Names.of(model.graph)
    inputs, declared = {value.name for value in graph.input}, [*graph.input, *graph.output]
    others = {v.name: v for v in declared if dtypes.get(v.name, 0) not in (0, v.type.tensor_type.elem_type)}
    scopes.rename_values(graph, {name: names.fresh(name) for name in others})
    for name, value in others.items():
        if name in inputs:
            graph.node.append(make_node("Cast", [name], [value.name], to=value.type.tensor_type.elem_type))
        else:
            graph.node.append(make_node("Cast", [value.name], [name], to=dtypes[name]))
        value.name, value.type.tensor_type.elem_type = name, dtypes[name]
    scopes.sort_nodes(graph)
    return model


def seed_random_ops(model: ModelProto) -> None:
    """A fresh session of any model then draws the same numbers for a value of the same name."""
    for node in scopes.nodes(model.graph):
        may_drop = scopes.op_of(node) == "Dropout" and len(node.input) > 2
        if (may_drop or scopes.op_of(node) in ops.RANDOM) and scopes.attribute(node, "seed") is None:
            seed = crc32(node.output[0].encode()) % 2**23
            node.attribute.append(helper.make_attribute("seed", seed if may_drop else float(seed)))


def with_outputs(model: ModelProto, names: Collection[str], op_type: str = "Identity") -> ModelProto:
    """Its outputs are what this op makes of each of these values."""
    model = scopes.copy_of(model)
    write = NodeWriter(scopes.Names.of(model.graph), "probe")
    outputs: dict[str, str] = {}
    for node in model.graph.node:
        write.nodes.append(node)
        outputs |= {name: write(op_type, name) for name in node.output[:] if name in names}
    scopes.set_list(model.graph, "node", write.nodes)
    scopes.set_list(model.graph, "output", [helper.make_empty_tensor_value_info(outputs[name]) for name in names])
    return model


def with_peaks(model: ModelProto, names: Collection[str]) -> tuple[ModelProto, list[str]]:
    """A last output lists the largest magnitude of each of these float32 values, in the order that is returned.

    Each is reduced as soon as it is made, so that it can be freed as in any run.
    """
    model = scopes.copy_of(model)
    measured = _add_peaks(model.graph, names, scopes.Names.of(model.graph), scopes.opsets(model).get("", 0))
    return model, measured


def _add_peaks(graph: GraphProto, wanted: Collection[str], names: scopes.Names, opset: int) -> list[str]:
    """The list starts with a 0 that has no name, so that it is never empty."""
    write = NodeWriter(names, "probe")
    one = write("Shape", write.constant(np.zeros(1, np.float32)))
    parts, measured = [write.constant(np.zeros(1, np.float32))], [""]
    for node in graph.node:
        write.nodes.append(node)
        for name in (name for name in node.output[:] if name in wanted):
            parts.append(write("Reshape", write("ReduceMax", write("Abs", name), keepdims=0), one))
            measured.append(name)
        if scopes.op_of(node) in ops.CONTROL_FLOW and opset >= _FIRST_OPSET_WITH_SCAN_AXES:
            inner = [_add_peaks(body, wanted, names, opset) for body in scopes.bodies(node)]
            parts.append(_peaks_of_bodies(write, node, list(map(len, inner)), opset))
            measured += [name for each in inner for name in each]
    graph.output.append(helper.make_tensor_value_info(write("Concat", *parts, axis=0), FLOAT, [len(measured)]))
    scopes.set_list(graph, "node", write.nodes)
    return measured


def _peaks_of_bodies(write: NodeWriter, owner: NodeProto, counts: list[int], opset: int) -> str:
    """Each body has just got its list as a last output."""
    bodies, total = scopes.bodies(owner), sum(counts)
    owner.output.extend([""] * (len(bodies[0].output) - 1 - (owner.op_type == "Loop") - len(owner.output)))
    owner.output.append(peaks := write.names.fresh("probe"))
    if owner.op_type == "If":  # Each branch says that the other did not run.
        for place, body in enumerate(bodies):
            inner = NodeWriter(write.names, "probe")
            lists = [body.output[-1].name, inner.constant(np.full(total - counts[place], NOT_RUN, np.float32))]
            body.output[-1].CopyFrom(
                helper.make_tensor_value_info(inner("Concat", *lists[:: 1 - 2 * place], axis=0), FLOAT, [total])
            )
            body.node.extend(inner.nodes)
        return peaks
    for entry in owner.attribute:
        if entry.name in ("scan_output_axes", "scan_output_directions"):
            entry.ints.append(0)
    # A loop gives a row for each turn, and may have no turn. A pool takes the largest of each column in any opset.
    flat = write("Reshape", peaks, write.constant(np.array([-1], np.int64)))
    filled = write("Concat", flat, write.constant(np.full(total, NOT_RUN, np.float32)), axis=0)
    rows = write("Reshape", filled, write.constant(np.array([1, -1, total], np.int64)))
    columns = write("GlobalMaxPool", write("Transpose", rows, perm=[0, 2, 1]))
    return write("Reshape", columns, write.constant(np.array([total], np.int64)))


def with_types_of(model: ModelProto, original: GraphProto) -> ModelProto:
    """With the original's element types at its ends. To cast the original's results would hide an overflow."""
    main, declared = model.graph, (*original.input, *original.output)
    wanted = {value.name: value.type.tensor_type.elem_type for value in declared}
    given = {value.name: value.type.tensor_type.elem_type for value in (*main.input, *main.output)}
    dtypes = {name: (dtype, wanted[name]) for name, dtype in given.items() if wanted.get(name) not in (None, 0, dtype)}
    if not dtypes:
        return model
    model = scopes.copy_of(model)
    defaults = {tensor.name for tensor in main.initializer}.intersection(value.name for value in main.input)
    fed = {name: types for name, types in dtypes.items() if name not in defaults}
    Retyper(scopes.Names.of(model.graph)).signature(model.graph, fed)
    scopes.sort_nodes(model.graph)
    return model
