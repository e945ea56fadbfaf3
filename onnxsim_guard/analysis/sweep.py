"""One sweep that finds each value's type and shape, whether it is constant, and its content if small."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from onnxsim_guard import ops
from onnxsim_guard.analysis import calls, constness, control_flow, saved_shapes
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.analysis.node_types import NodeTypes
from onnxsim_guard.analysis.result import Analysis, Premises
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.outlines import outline_of
from onnxsim_guard.ir.types import UNKNOWN, Type
from onnxsim_guard.symbolic.expressions import Expr
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.tensors import Shape, Tensor

_STRING_HEADER_BYTES = 4
# What a late node requires can simplify an early value's shape, which takes another sweep.
_MOST_SWEEPS = 3


def analyse(model: ModelProto, evaluator: Evaluator, symbols: Symbols, premises: Premises) -> Analysis:
    """What it finds is proved, unless the symbols take hints."""
    if symbols.names_have_moved:
        symbols.forget_values()
    inference = Inference(model)
    for sweeps_left in reversed(range(_MOST_SWEEPS)):
        learnt = symbols.facts.learnt
        analysis = Analysis(model, evaluator, symbols, inference, [], {}, [], is_saved=False, premises=premises)
        sweep = Sweep(analysis, premises)
        given = [symbols.inputs.get(value.name, UNKNOWN) for value in model.graph.input]
        sweep.graph(model.graph, given, symbols.facts, depth=0, trusted=premises.trusts_shapes)
        if not sweeps_left or (symbols.facts.learnt == learnt and not sweep.branch_learnt):
            break
        analysis.discard()
    for place, node in enumerate(analysis.nodes):
        node.order = (place,)
        for value in node.reads:
            value.consumers[node] = None
    for name in premises.protected & analysis.values.keys():
        analysis.values[name].exported = True
    return analysis


class Sweep:
    def __init__(self, analysis: Analysis, premises: Premises) -> None:
        self.analysis, self.premises = analysis, premises
        self.nodes, self.values, self.inference = analysis.nodes, analysis.values, analysis.inference
        self.types = NodeTypes(self.inference, analysis.evaluator)
        self.functions = self.inference.functions
        self.branch_learnt = False
        # For each scope, by its id: its saved shapes, and whether those of foreign ops are believed.
        self._saved: dict[int, tuple[dict[str, ValueInfoProto], bool]] = {}
        # The values that lack a rank only because a custom op does.
        self.behind_custom_ops: set[Value] = set()

    def graph(self, graph: GraphProto, given: Sequence[Type], facts: Facts, depth: int, trusted: bool) -> list[Value]:
        self.analysis.graphs.append(graph)
        self.define_given(graph, given, facts)
        self._saved[id(graph)] = _saved_in(graph), trusted
        for proto in graph.node:
            self.add(proto, graph, facts, depth)
        outputs = [self.values[value.name] for value in graph.output]
        for value in outputs:
            value.exported = True
        return outputs

    def define_given(self, graph: GraphProto, given: Sequence[Type], facts: Facts) -> None:
        inputs = set()
        for position, declared in enumerate(graph.input):
            type_ = given[position] if position < len(given) else UNKNOWN
            value = Value(declared.name, saved_shapes.with_kind(type_, Type.from_proto(declared.type)), graph)
            if type_.other and graph is self.analysis.model.graph:
                held = self.analysis.symbols.if_present[declared.name]
                value.symbolic = Tensor(if_present=Tensor(held.dtype, cast("Shape | None", held.shape)))
            self.define(value, facts, None)
            inputs.add(declared.name)
        for tensor in graph.initializer:
            if tensor.name not in inputs:
                self.define_stored(tensor, graph)
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            self.values[name] = Value(name, Type(sparse.values.data_type, tuple(sparse.dims)), graph)

    def define_stored(self, tensor: TensorProto, graph: GraphProto) -> Value:
        name = tensor.name
        value = self.values[name] = Value(name, Type.of_tensor(tensor), graph, tensor=tensor)
        if value.type.dtype == TensorProto.STRING:
            value.longest_string = max(map(len, tensor.string_data), default=0) + _STRING_HEADER_BYTES
            value.string_bytes = tensor.ByteSize()
        value.constant, value.peak = name not in self.premises.variables, value.nbytes
        return value

    def define(self, value: Value, facts: Facts, producer: Node | None) -> None:
        """Each dimension that is still open gets a name of its own."""
        self.values[value.name] = value
        shape = value.type.shape
        if shape and (None in shape or producer is None):
            reason = Unknowable.DISPUTED if producer and producer.disputed else Unknowable.NO_RULE
            stem = producer.proto.op_type.lower() if producer else "body"
            sizes = (
                facts.simplify(dim) if isinstance(dim, int | Expr) else facts.fresh((value.name, axis), reason, stem)
                for axis, dim in enumerate(shape)
            )
            value.type, value.symbolic = value.type._replace(shape=tuple(sizes)), None
        if shape:
            facts.floats.note_tensor(value.type.shape or ())

    def complete(self, node: Node, value: Value, entry: ValueInfoProto | None, trusted: bool) -> None:
        """What the rules leave open is filled from the saved shapes, as far as those can be believed."""
        saved = Type.from_proto(entry.type) if entry else UNKNOWN
        type_ = saved_shapes.with_kind(value.type, saved)
        if node.foreign and trusted and not saved_shapes.depend_on_data(node.reads, node.facts):
            type_ = type_ if type_.other else saved_shapes.with_sizes(type_, saved)
        if node.facts.takes_hints and (hint := self.hint(node, value, trusted)):
            type_ = saved_shapes.with_sizes(type_, hint)
        if type_ != value.type:
            value.type, value.symbolic = type_, None

    def hint(self, node: Node, value: Value, trusted: bool) -> Type | None:
        hint = saved_shapes.hint_for(value, node, self.premises.hints)
        # Where our rules give up on a standard op, its size varies, and a saved one is that of a single run.
        is_blinded = trusted and not node.has_bodies and not self.behind_custom_ops.isdisjoint(node.reads)
        if self.inference.is_standard(node.proto, node.op) and not is_blinded:
            return None
        if hint is None or hint.shape is None:
            self.behind_custom_ops.add(value)
        if hint is None or node.disputed:
            return None
        # In a model with free inputs, a shape with no free size was saved before they were freed.
        is_stale = not self.premises.trusts_shapes and not node.foreign and hint.static is not None
        return hint.keeping_dims(lambda dim: False) if is_stale else hint

    def add(self, proto: NodeProto, graph: GraphProto, facts: Facts, depth: int) -> None:
        op, input_names, output_names, has_bodies, signature = outline_of(proto)
        inputs = list(map(self.values.get, input_names))
        reads = list(filter(None, dict.fromkeys(inputs)))
        node = Node(proto, op, graph, depth, facts, inputs, reads, has_bodies=has_bodies, signature=signature)
        node.outputs = [Value(name, UNKNOWN, graph, node) for name in output_names]
        self.infer(node)
        self.nodes.append(node)

    def infer_again(self, node: Node) -> None:
        node.constant = node.from_shape = node.disputed = node.unproved = False
        for value in node.outputs:
            value.type, value.constant = UNKNOWN, False
            value.content = value.peak = value.symbolic = value.key = None
        self.infer(node)

    def infer(self, node: Node) -> None:
        proto, op = node.proto, node.op
        if id(node.scope) not in self._saved:
            self._saved[id(node.scope)] = _saved_in(node.scope), self.premises.trusts_shapes and not node.depth
        saved, trusted = self._saved[id(node.scope)]
        if node.has_bodies:
            self.enter_bodies(node, trusted)
        elif op in self.functions and proto.overload in self.functions[op] and not self.inference.schema(proto, op):
            self.enter_function(node)
        else:
            node.random = op in ops.RANDOM or (op == "Dropout" and self.may_be_training(node))
            node.foreign = saved_shapes.is_foreign(op)
            self.types.assign(node)
        for value in node.outputs:
            if value.type.shape is None or node.unproved:
                self.complete(node, value, saved.get(value.name), trusted)
            self.define(value, node.facts, node)
        constness.propagate(node, self.inference, self.analysis.evaluator)

    def enter_bodies(self, node: Node, trusted: bool) -> None:
        first = len(self.nodes)
        marks: dict[int, tuple[int, int]] = {}
        graphs = self.analysis.graphs

        def enter(body: GraphProto, given: Sequence[Type], facts: Facts) -> list[Value]:
            nodes_before, graphs_before = marks.setdefault(id(body), (len(self.nodes), len(graphs)))
            del self.nodes[nodes_before:], graphs[graphs_before:]
            learnt = facts.learnt
            # Exporters save a loop's shapes as they were on the first turn.
            results = self.graph(body, given, facts, node.depth + 1, trusted and node.op == "If")
            self.branch_learnt |= node.op == "If" and facts.learnt != learnt
            return results

        is_assigned = control_flow.assign_types(node, self.analysis, enter)
        node.random = any(inner.random for inner in self.nodes[first:])
        node.reads = [self.values[name] for name in dict.fromkeys(scopes.reads(node.proto)) if name]
        if node.sealed:
            for inner in self.nodes[first:]:
                inner.disputed = True
        if not is_assigned:
            node.unproved, node.foreign = True, saved_shapes.is_foreign(node.op)
            types = self.inference.outputs(node.proto, node.op, {value.name: value.type for value in node.reads}, {})
            is_hint = node.facts.takes_hints and not any(inner.disputed for inner in self.nodes[first:])
            for value, type_ in zip(node.outputs, types or (), strict=False):
                value.type = type_ if is_hint else type_.without_shape()

    def enter_function(self, node: Node) -> None:
        """The body is swept apart, with the call's arguments for its inputs."""
        function = self.functions[node.op][node.proto.overload]
        graph = calls.instantiated(function, node.proto)
        arguments = {name: value for name, value in zip(function.input, node.inputs, strict=False) if value}
        graph.input.extend(ValueInfoProto(name=name) for name in arguments)
        naming.separate_scopes(graph)
        graph.ClearField("input")
        outer, evaluator = self.analysis, replace(self.analysis.evaluator, unrunnable={})
        values = {name: replace(value, name=name, producer=None, consumers={}) for name, value in arguments.items()}
        inner = Sweep(
            Analysis(outer.model, evaluator, outer.symbols, outer.inference, [], values, [], False, outer.premises),
            Premises(),
        )
        try:
            results = inner.graph(graph, (), node.facts.child(scope=node.name), node.depth + 1, trusted=False)
        except KeyError:  # It returns or reads a value that it never defines.
            return
        node.random = any(member.random for member in inner.nodes)
        node.disputed = any(member.disputed for member in inner.nodes)
        node.unproved = any(member.unproved for member in inner.nodes)
        is_by_data = saved_shapes.depend_on_data(values.values(), node.facts)
        node.foreign = not is_by_data and any(member.foreign for member in inner.nodes)
        returned = [result for name, result in zip(node.proto.output, results, strict=False) if name]
        for value, result in zip(node.outputs, returned, strict=False):
            value.type, value.symbolic = result.type, result.symbolic

    def may_be_training(self, dropout: Node) -> bool:
        if not dropout.has_input(2):
            return False
        training = self.analysis.evaluator.content(dropout.input(2))
        return training is None or bool(training.any())


def _saved_in(graph: GraphProto) -> dict[str, ValueInfoProto]:
    return {value.name: value for value in (*graph.output, *graph.value_info)}
