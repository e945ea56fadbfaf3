"""One sweep that finds each value's type and shape, whether it is constant, and its content if small."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from onnxsim_guard.analysis import control_flow, shape_reads
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.disputes import without_disputes
from onnxsim_guard.analysis.evaluation import (
    PROBE_BYTES,
    Evaluator,
    Run,
    fingerprint,
    is_small,
    run_for,
)
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.analysis.saved_shapes import SavedShapes, StaleShapeError
from onnxsim_guard.analysis.staleness import Discardable
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.ir.types import UNKNOWN, Type
from onnxsim_guard.storage.validation import check_rank, check_shape

_STRING_HEADER_BYTES = 4
_LONGEST_FLOAT_SETTING = 16  # Resize's scales and roi.


@dataclass(frozen=True)
class Premises:
    """What the graph alone does not say about its values."""

    # Initializers that may change at run time, and so are not constants.
    variables: frozenset[str] = frozenset()
    # Values that something outside the graph's nodes refers to by name.
    protected: frozenset[str] = frozenset()
    # Whether the saved shapes of standard ops may fill what inference leaves blank.
    trusts_shapes: bool = True


@dataclass
class Analysis(Discardable):
    model: ModelProto
    evaluator: Evaluator
    # In running order, with the nodes of a body just before the node that owns it.
    nodes: list[Node]
    values: dict[str, Value]
    graphs: list[GraphProto]
    inference: Inference
    # Whether the model's value_info holds exactly these types.
    is_saved: bool

    def condition(self, node: Node) -> bool | None:
        """Which branch an If takes, where that is known."""
        flag = self.evaluator.scalar(node.input(0)) if node.op == "If" and node.has_input(0) else None
        return None if flag is None else bool(flag)


def analyse(model: ModelProto, evaluator: Evaluator, premises: Premises) -> Analysis:
    """Shapes saved in the model fill what inference leaves blank, unless one of them proves stale."""
    try:
        return _Sweep(model, evaluator, premises).run()
    except StaleShapeError:
        return _Sweep(model, evaluator, replace(premises, trusts_shapes=False)).run()


class _Sweep:
    def __init__(self, model: ModelProto, evaluator: Evaluator, premises: Premises) -> None:
        self.model, self.evaluator, self.premises = model, evaluator, premises
        self.nodes: list[Node] = []
        self.values: dict[str, Value] = {}
        self.inference = Inference(model)
        self.analysis = Analysis(model, evaluator, self.nodes, self.values, [], self.inference, is_saved=False)
        self.saved_shapes = SavedShapes(model.graph, self.inference)
        self.functions_are_random = any(
            proto.op_type in ops.RANDOM or (proto.op_type == "Dropout" and len(proto.input) > 2)
            for proto in scopes.function_nodes(model)
        )

    def run(self) -> Analysis:
        self.graph(self.model.graph, (), depth=0, trusted=self.premises.trusts_shapes)
        for node in self.nodes:
            for value in node.reads:
                value.consumers.append(node)
        for name in self.premises.protected & self.values.keys():
            self.values[name].exported = True
        return self.analysis

    def graph(self, graph: GraphProto, given: Sequence[Type], depth: int, trusted: bool) -> list[Type]:
        self.analysis.graphs.append(graph)
        self.define_given(graph, given)
        saved = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for proto in graph.node:
            node = self.node(proto, graph, depth, trusted)
            for value in node.outputs:
                if value.name in saved:
                    self.saved_shapes.complete(node, value, Type.from_proto(saved[value.name]), trusted)
                self.values[value.name] = value
            self.settle_constant(node)
            self.nodes.append(node)
        outputs = [self.values[value.name] for value in graph.output]
        for value in outputs:
            value.exported = True
        return [value.type for value in outputs]

    def define_given(self, graph: GraphProto, given: Sequence[Type]) -> None:
        inputs = set()
        for position, declared in enumerate(graph.input):
            known = given[position] if position < len(given) else UNKNOWN
            type_ = known if known.dtype else Type.from_proto(declared.type)
            self.values[declared.name] = Value(declared.name, type_, graph)
            inputs.add(declared.name)
        for tensor in graph.initializer:
            name = tensor.name
            if name not in inputs:
                value = self.values[name] = Value(name, Type.of_tensor(tensor), graph, tensor=tensor)
                if value.type.dtype == TensorProto.STRING:
                    value.longest_string = max(map(len, tensor.string_data), default=0) + _STRING_HEADER_BYTES
                    value.string_bytes = tensor.ByteSize()
                value.constant, value.peak = name not in self.premises.variables, value.nbytes
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            self.values[name] = Value(name, Type(sparse.values.data_type, tuple(sparse.dims)), graph)

    def node(self, proto: NodeProto, graph: GraphProto, depth: int, trusted: bool) -> Node:
        inputs = list(map(self.values.get, proto.input[:]))
        node = Node(proto, scopes.op_of(proto), graph, depth, inputs, list(filter(None, dict.fromkeys(inputs))))
        names = proto.output[:]
        if proto.attribute and scopes.bodies(proto):
            types = self.enter_bodies(node, trusted)
        else:
            node.random = self.is_random(node)
            types = self.infer(node)
            if node.op == "Dropout" and types and len(types) == 2 and types[1].shape is None:
                types = types[0], Type(types[1].dtype or types[0].dtype, types[0].shape)  # Old opsets.
            if types and (node.op in ops.POOLING or node.op in ops.SCALING):
                types = without_disputes(node, types)
        for position, name in enumerate(filter(None, names)):
            node.outputs.append(Value(name, types[position] if types else UNKNOWN, graph, node))
        return node

    def enter_bodies(self, node: Node, trusted: bool) -> tuple[Type, ...] | None:
        first = len(self.nodes)
        marks: dict[int, tuple[int, int]] = {}
        graphs = self.analysis.graphs

        def enter(body: GraphProto, given: Sequence[Type]) -> list[Type]:
            nodes_before, graphs_before = marks.setdefault(id(body), (len(self.nodes), len(graphs)))
            del self.nodes[nodes_before:], graphs[graphs_before:]
            # Exporters save a loop's shapes as they were on the first turn.
            return self.graph(body, given, node.depth + 1, trusted and node.op != "Loop")

        types = control_flow.output_types(node, enter, self.analysis.condition(node), self.inference.opset)
        if types and node.op == "Loop":
            types = control_flow.with_known_turns(self.evaluator, node, self.values, types)
        node.has_bodies = True
        node.random = any(inner.random for inner in self.nodes[first:])
        node.reads = [self.values[name] for name in dict.fromkeys(scopes.reads(node.proto)) if name]
        if types is None or len(types) != len(node.proto.output):
            return self.inference.outputs(node.proto, node.op, {value.name: value.type for value in node.reads}, {})
        return tuple(type_ for name, type_ in zip(node.proto.output, types, strict=True) if name)

    def is_random(self, node: Node) -> bool:
        if node.op == "Dropout" and node.has_input(2):
            training = self.evaluator.content(node.input(2))
            return training is None or bool(training.any())
        return node.op in ops.RANDOM or (self.functions_are_random and node.op in self.inference.functions)

    def infer(self, node: Node) -> tuple[Type, ...] | None:
        if node.op in ops.SHAPE_INPUT and node.has_input(ops.SHAPE_INPUT[node.op]):
            check_rank(node.name, node.input(ops.SHAPE_INPUT[node.op]).type.elements or 0)
        settings = {} if node.op in ops.ELEMENTWISE else self.settings(node)
        key = (scopes.signature(node.proto), *[value and (value.type, settings.get(value)) for value in node.inputs])
        types: tuple[Type, ...] | None = self.evaluator.memo.get(key, ())
        if types == ():
            contents = {value.name: value.content for value in settings if value.content is not None}
            types = self.inference.outputs(node.proto, node.op, {v.name: v.type for v in node.reads}, contents)
            for type_ in types or ():
                check_shape(node.name, type_.shape)
            self.evaluator.memo[key] = types
        return types

    def settings(self, node: Node) -> dict[Value, bytes]:
        """The known inputs that may steer the result's shape, such as axes, pads and scales."""
        found = {}
        for value in node.reads:
            if value.content is None and value.tensor is None:
                continue
            is_index = value.type.dtype in (TensorProto.INT64, TensorProto.INT32) and len(value.type.shape or ()) < 2
            if is_index or (value.type.elements or 0) <= _LONGEST_FLOAT_SETTING:
                content = self.evaluator.content(value)
                if content is not None:
                    found[value] = fingerprint(content)
        return found

    def settle_constant(self, node: Node) -> None:
        rule = shape_reads.RULES.get(node.op)
        content = rule(self.evaluator, node) if rule and node.has_input(0) and len(node.outputs) == 1 else None
        if content is not None:
            node.constant = node.from_shape = True
            _learn(node.output, content)
            return
        # A Constant node that is still here is sparse, and would grow if it were stored densely.
        if node.random or node.op == "Constant" or not node.outputs or not all(v.constant for v in node.reads):
            return
        node.constant = True
        for value in node.outputs:
            value.constant = True
            if value.type.dtype == TensorProto.STRING:
                value.longest_string = _longest_string(node)
                value.string_bytes = value.longest_string * (value.type.elements or 0)
        if node.output.name not in self.evaluator.unrunnable and self.inference.is_plain(node.proto, node.op):
            self.compute(node)
        peaks = [value.peak for value in node.reads if value.peak is not None]
        is_known_op = self.inference.is_standard(node.proto, node.op) or node.op in self.inference.functions
        if len(peaks) == len(node.reads) and node.is_sized and is_known_op:
            for value in node.outputs:
                value.peak = max([value.nbytes, *peaks]) if value.content is None else value.nbytes

    def compute(self, node: Node) -> None:
        """Run the node if its result is small, or if only running it tells its size."""
        fetch = self.evaluator.content
        if node.is_sized:
            if not all(map(is_small, node.outputs)):
                return
        elif node.op in ops.SELECTING and sum(value.nbytes for value in node.reads) <= PROBE_BYTES // 16:
            fetch = self.evaluator.probe
        elif node.op in ops.SIZED_BY_VALUES or any(value.type.other for value in node.outputs):
            return
        run = run_for(node)
        feeds = {value.name: array for value in run.feeds if (array := fetch(value)) is not None}
        if len(feeds) == len(run.feeds):
            for value, result in zip(node.outputs, self.results(run, feeds), strict=False):
                _learn(value, result)

    def results(self, run: Run, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        node, key = run.nodes[-1], None
        if len(run.nodes) == 1 and all(map(is_small, node.reads)):
            operands = (value and (value.type, fingerprint(feeds[value.name])) for value in node.inputs)
            key = ("results", scopes.signature(node.proto), *operands)
        try:
            nodes = [member.proto for member in run.nodes]
            results: list[np.ndarray] = self.evaluator.memo.get(key) or self.evaluator.kernels.run_together(
                nodes, feeds
            )
        except RunError as error:
            self.evaluator.unrunnable[node.output.name] = str(error)
            return []
        if key and node.is_sized:
            self.evaluator.memo[key] = results
        return results


def _longest_string(node: Node) -> int:
    """Zero where the strings are made from numbers, and their type's guess stands."""
    lengths = [value.longest_string for value in node.inputs if value]
    return sum(lengths) if node.op == "StringConcat" else max(lengths, default=0)


def _learn(value: Value, content: np.ndarray) -> None:
    value.type, value.constant = Type.of_array(content), True
    if is_small(value):
        value.content, value.peak = content, value.nbytes
