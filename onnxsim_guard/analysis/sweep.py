"""One sweep that finds each value's type and shape, whether it is constant, and its content if small."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from onnxsim_guard.analysis import calls, constness, control_flow, saved_shapes
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.analysis.node_types import NodeTypes
from onnxsim_guard.analysis.result import Analysis, Premises
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.ir import naming, ops, scopes
from onnxsim_guard.ir.outlines import outline_of
from onnxsim_guard.ir.types import UNKNOWN, Type
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.expressions import Expr
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Reason

_STRING_HEADER_BYTES = 4
# What a late node requires can simplify an early value's shape, which takes another sweep.
_MOST_SWEEPS = 3


def analyse(model: ModelProto, evaluator: Evaluator, symbols: Symbols, premises: Premises) -> Analysis:
    """Sizes saved in the model fill what the rules leave open, unless one of them proves stale."""
    if symbols.names_have_moved:
        symbols.forget_values()
    try:
        return _until_nothing_is_learnt(model, evaluator, symbols, premises)
    except saved_shapes.StaleShapeError:
        symbols.forget_values()
        return _until_nothing_is_learnt(model, evaluator, symbols, replace(premises, trusts_shapes=False))


def _until_nothing_is_learnt(model: ModelProto, evaluator: Evaluator, symbols: Symbols, premises: Premises) -> Analysis:
    inference = Inference(model)
    for sweeps_left in reversed(range(_MOST_SWEEPS)):
        learnt = symbols.facts.learnt
        analysis = Analysis(model, evaluator, symbols, inference, [], {}, [], is_saved=False)
        sweep = _Sweep(analysis, premises)
        given = [symbols.inputs.get(value.name, UNKNOWN) for value in model.graph.input]
        sweep.graph(model.graph, given, symbols.facts, depth=0, trusted=premises.trusts_shapes)
        if not sweeps_left or (symbols.facts.learnt == learnt and not sweep.branch_learnt):
            break
        analysis.discard()
    for node in analysis.nodes:
        for value in node.reads:
            value.consumers.append(node)
    for name in premises.protected & analysis.values.keys():
        analysis.values[name].exported = True
    return analysis


class _Sweep:
    def __init__(self, analysis: Analysis, premises: Premises) -> None:
        self.analysis, self.premises = analysis, premises
        self.nodes, self.values, self.inference = analysis.nodes, analysis.values, analysis.inference
        self.types = NodeTypes(self.inference, analysis.evaluator)
        self.functions = self.inference.functions
        self.branch_learnt = False

    def graph(self, graph: GraphProto, given: Sequence[Type], facts: Facts, depth: int, trusted: bool) -> list[Value]:
        self.analysis.graphs.append(graph)
        self.define_given(graph, given, facts)
        saved = {value.name: value for value in graph.value_info}
        declared = {value.name: value for value in graph.output}
        for proto in graph.node:
            node = self.node(proto, graph, facts, depth, trusted)
            is_understood = self.is_understood(node)
            for value in node.outputs:
                # An output's declared sizes are often those of the one run that the exporter traced.
                is_open = value.type.shape is None or not value.type.dtype
                if trusted or is_open or not is_understood:
                    entry = saved.get(value.name) or (declared.get(value.name) if is_open else None)
                    if entry is not None:
                        self.complete(node, value, Type.from_proto(entry.type), is_understood, trusted)
                self.define(value, facts, node)
            constness.propagate(node, self.inference, self.analysis.evaluator)
            self.nodes.append(node)
        outputs = [self.values[value.name] for value in graph.output]
        for value in outputs:
            value.exported = True
        return outputs

    def define_given(self, graph: GraphProto, given: Sequence[Type], facts: Facts) -> None:
        inputs = set()
        for position, declared in enumerate(graph.input):
            type_ = given[position] if position < len(given) else UNKNOWN
            if not type_.dtype:
                type_ = Type.from_proto(declared.type).keeping_dims(lambda dim: isinstance(dim, int))
            self.define(Value(declared.name, type_, graph), facts, None)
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

    def define(self, value: Value, facts: Facts, producer: Node | None) -> None:
        """Each dimension that is still open gets a name of its own."""
        self.values[value.name] = value
        shape = value.type.shape
        if shape and (None in shape or producer is None):
            reason = Reason.DISPUTED if producer and producer.disputed else Reason.NO_RULE
            stem = producer.proto.op_type.lower() if producer else "body"
            sizes = (
                facts.simplify(dim) if isinstance(dim, int | Expr) else facts.fresh((value.name, axis), reason, stem)
                for axis, dim in enumerate(shape)
            )
            value.type, value.symbolic = value.type._replace(shape=tuple(sizes)), None

    def complete(self, node: Node, value: Value, saved: Type, is_understood: bool, trusted: bool) -> None:
        type_ = saved_shapes.completed(node, value.type, saved, is_understood=is_understood, is_trusted=trusted)
        if type_ != value.type:
            value.type, value.symbolic = type_, None

    def is_understood(self, node: Node) -> bool:
        if self.inference.is_standard(node.proto, node.op):
            return True
        is_known = node.op in dispatch.OPS or node.op in self.functions
        return is_known and all(value.type.dtype and value.type.shape is not None for value in node.outputs)

    def node(self, proto: NodeProto, graph: GraphProto, facts: Facts, depth: int, trusted: bool) -> Node:
        op, input_names, output_names, has_bodies, signature = outline_of(proto)
        inputs = list(map(self.values.get, input_names))
        reads = list(filter(None, dict.fromkeys(inputs)))
        node = Node(proto, op, graph, depth, facts, inputs, reads, signature=signature)
        node.outputs = [Value(name, UNKNOWN, graph, node) for name in output_names]
        if has_bodies:
            self.enter_bodies(node, trusted)
        elif op in self.functions and proto.overload in self.functions[op] and not self.inference.schema(proto, op):
            self.enter_function(node)
        else:
            node.random = node.op in ops.RANDOM or (node.op == "Dropout" and self.may_be_training(node))
            self.types.assign(node)
        return node

    def enter_bodies(self, node: Node, trusted: bool) -> None:
        first = len(self.nodes)
        marks: dict[int, tuple[int, int]] = {}
        graphs = self.analysis.graphs

        def enter(body: GraphProto, given: Sequence[Type], facts: Facts) -> list[Value]:
            nodes_before, graphs_before = marks.setdefault(id(body), (len(self.nodes), len(graphs)))
            del self.nodes[nodes_before:], graphs[graphs_before:]
            learnt = facts.learnt
            # Exporters save a loop's shapes as they were on the first turn.
            results = self.graph(body, given, facts, node.depth + 1, trusted and node.op != "Loop")
            self.branch_learnt |= node.op == "If" and facts.learnt != learnt
            return results

        is_assigned = control_flow.assign_types(node, self.analysis, enter)
        node.has_bodies = True
        node.random = any(inner.random for inner in self.nodes[first:])
        node.reads = [self.values[name] for name in dict.fromkeys(scopes.reads(node.proto)) if name]
        if not is_assigned:
            types = self.inference.outputs(node.proto, node.op, {value.name: value.type for value in node.reads}, {})
            is_disputed = any(inner.disputed for inner in self.nodes[first:])
            for value, type_ in zip(node.outputs, types or (), strict=False):
                value.type = type_.keeping_dims(lambda dim: not is_disputed)

    def enter_function(self, node: Node) -> None:
        """The body is swept apart, with the call's arguments for its inputs."""
        function = self.functions[node.op][node.proto.overload]
        graph = calls.instantiated(function, node.proto)
        arguments = {name: value for name, value in zip(function.input, node.inputs, strict=False) if value}
        graph.input.extend(ValueInfoProto(name=name) for name in arguments)
        naming.separate_scopes(graph)
        graph.ClearField("input")
        evaluator = replace(self.analysis.evaluator, unrunnable={})
        values = {name: replace(value, name=name, producer=None, consumers=[]) for name, value in arguments.items()}
        inner = _Sweep(replace(self.analysis, evaluator=evaluator, nodes=[], values=values, graphs=[]), Premises())
        try:
            results = inner.graph(graph, (), node.facts.child(scope=node.name), node.depth + 1, trusted=False)
        except KeyError:  # It returns or reads a value that it never defines.
            return
        node.random = any(member.random for member in inner.nodes)
        node.disputed = any(member.disputed for member in inner.nodes)
        returned = [result for name, result in zip(node.proto.output, results, strict=False) if name]
        for value, result in zip(node.outputs, returned, strict=False):
            value.type, value.symbolic = result.type, result.symbolic

    def may_be_training(self, dropout: Node) -> bool:
        if not dropout.has_input(2):
            return False
        training = self.analysis.evaluator.content(dropout.input(2))
        return training is None or bool(training.any())
