"""One sweep that finds each value's type and shape, whether it is constant, and its content if small."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft
from onnxsim_guard.model.runtime import RunError
from onnxsim_guard.model.types import UNKNOWN, Type
from onnxsim_guard.model.validation import check_rank, check_shape
from onnxsim_guard.planning import control_flow, ops, shape_reads
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.disputes import without_disputes
from onnxsim_guard.planning.evaluation import (
    PROBE_BYTES,
    Run,
    fingerprint,
    is_small,
    known_scalar,
    probe,
    run_for,
    small_content,
)
from onnxsim_guard.planning.inference import Inference
from onnxsim_guard.planning.saved_shapes import SavedShapes, StaleShapeError

_STRING_HEADER_BYTES = 4
_LONGEST_FLOAT_SETTING = 16  # Resize's scales and roi.


@dataclass
class Projection:
    draft: Draft
    # In running order, with the steps of a body just before the step that owns it.
    steps: list[Step]
    values: dict[str, Value]
    graphs: list[GraphProto]
    inference: Inference
    # Whether the draft's value_info holds exactly these types.
    is_saved: bool = False

    def condition(self, step: Step) -> bool | None:
        """Which branch an If takes, where that is known."""
        flag = known_scalar(self.draft, step.input(0)) if step.op == "If" and step.has_input(0) else None
        return None if flag is None else bool(flag)


def project(draft: Draft) -> Projection:
    """Shapes saved in the model fill what inference leaves blank, unless one of them proves stale."""
    try:
        return _Sweep(draft, trust_saved=draft.trusts_shapes).run()
    except StaleShapeError:
        return _Sweep(draft, trust_saved=False).run()


class _Sweep:
    def __init__(self, draft: Draft, trust_saved: bool) -> None:
        self.draft, self.trust_saved = draft, trust_saved
        self.steps: list[Step] = []
        self.values: dict[str, Value] = {}
        self.inference = Inference(draft)
        self.projection = Projection(draft, self.steps, self.values, [], self.inference)
        self.saved_shapes = SavedShapes(draft.model.graph, self.inference)
        self.functions_are_random = any(
            node.op_type in ops.RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)
            for node in scopes.function_nodes(draft.model)
        )

    def run(self) -> Projection:
        self.graph(self.draft.model.graph, (), depth=0, trusted=self.trust_saved)
        for step in self.steps:
            for value in step.reads:
                value.readers.append(step)
        for name in self.draft.protected & self.values.keys():
            self.values[name].exported = True
        return self.projection

    def graph(self, graph: GraphProto, given: Sequence[Type], depth: int, trusted: bool) -> list[Type]:
        self.projection.graphs.append(graph)
        self.define_given(graph, given)
        saved = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            step = self.step(node, graph, depth, trusted)
            for value in step.outputs:
                if value.name in saved:
                    self.saved_shapes.complete(step, value, Type.from_proto(saved[value.name]), trusted)
                self.values[value.name] = value
            self.settle_constant(step)
            self.steps.append(step)
        outputs = [self.values[value.name] for value in graph.output]
        for value in outputs:
            value.exported = True
        return [value.type for value in outputs]

    def define_given(self, graph: GraphProto, given: Sequence[Type]) -> None:
        inputs = set()
        for position, declared in enumerate(graph.input):
            known = given[position] if position < len(given) else UNKNOWN
            type_ = known if known.element else Type.from_proto(declared.type)
            self.values[declared.name] = Value(declared.name, type_, graph)
            inputs.add(declared.name)
        for tensor in graph.initializer:
            name = tensor.name
            if name not in inputs:
                value = self.values[name] = Value(name, Type.of_tensor(tensor), graph, tensor=tensor)
                if value.type.element == TensorProto.STRING:
                    value.longest_string = max(map(len, tensor.string_data), default=0) + _STRING_HEADER_BYTES
                    value.string_bytes = tensor.ByteSize()
                value.constant, value.peak = name not in self.draft.variables, value.nbytes
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            self.values[name] = Value(name, Type(sparse.values.data_type, tuple(sparse.dims)), graph)

    def step(self, node: NodeProto, graph: GraphProto, depth: int, trusted: bool) -> Step:
        inputs = list(map(self.values.get, node.input[:]))
        step = Step(node, scopes.op_of(node), graph, depth, inputs, list(filter(None, dict.fromkeys(inputs))))
        names = node.output[:]
        if node.attribute and scopes.bodies(node):
            types = self.enter_bodies(step, trusted)
        else:
            step.random = self.is_random(step)
            types = self.infer(step)
            if step.op == "Dropout" and types and len(types) == 2 and types[1].shape is None:
                types = types[0], Type(types[1].element or types[0].element, types[0].shape)  # Old opsets.
            if types and (step.op in ops.POOLING or step.op in ops.SCALING):
                types = without_disputes(step, types)
        for position, name in enumerate(filter(None, names)):
            step.outputs.append(Value(name, types[position] if types else UNKNOWN, graph, step))
        return step

    def enter_bodies(self, step: Step, trusted: bool) -> tuple[Type, ...] | None:
        first = len(self.steps)
        marks: dict[int, tuple[int, int]] = {}
        graphs = self.projection.graphs

        def enter(body: GraphProto, given: Sequence[Type]) -> list[Type]:
            steps_before, graphs_before = marks.setdefault(id(body), (len(self.steps), len(graphs)))
            del self.steps[steps_before:], graphs[graphs_before:]
            # Exporters save a loop's shapes as they were on the first turn.
            return self.graph(body, given, step.depth + 1, trusted and step.op != "Loop")

        types = control_flow.output_types(step, enter, self.projection.condition(step), self.inference.opset)
        if types and step.op == "Loop":
            types = control_flow.with_known_turns(self.draft, step, self.values, types)
        step.has_bodies = True
        step.random = any(inner.random for inner in self.steps[first:])
        step.reads = [self.values[name] for name in dict.fromkeys(scopes.reads(step.node)) if name]
        if types is None or len(types) != len(step.node.output):
            return self.inference.outputs(step.node, step.op, {value.name: value.type for value in step.reads}, {})
        return tuple(type_ for name, type_ in zip(step.node.output, types, strict=True) if name)

    def is_random(self, step: Step) -> bool:
        if step.op == "Dropout" and step.has_input(2):
            training = small_content(self.draft, step.input(2))
            return training is None or bool(training.any())
        return step.op in ops.RANDOM or (self.functions_are_random and step.op in self.inference.functions)

    def infer(self, step: Step) -> tuple[Type, ...] | None:
        if step.op in ops.SHAPE_INPUT and step.has_input(ops.SHAPE_INPUT[step.op]):
            check_rank(step.name, step.input(ops.SHAPE_INPUT[step.op]).type.elements or 0)
        settings = {} if step.op in ops.ELEMENTWISE else self.settings(step)
        key = (scopes.signature(step.node), *[value and (value.type, settings.get(value)) for value in step.inputs])
        types: tuple[Type, ...] | None = self.draft.memo.get(key, ())
        if types == ():
            contents = {value.name: value.content for value in settings if value.content is not None}
            types = self.inference.outputs(step.node, step.op, {v.name: v.type for v in step.reads}, contents)
            for type_ in types or ():
                check_shape(step.name, type_.shape)
            self.draft.memo[key] = types
        return types

    def settings(self, step: Step) -> dict[Value, bytes]:
        """The known inputs that may steer the result's shape, such as axes, pads and scales."""
        found = {}
        for value in step.reads:
            if value.content is None and value.tensor is None:
                continue
            is_index = value.type.element in (TensorProto.INT64, TensorProto.INT32) and len(value.type.shape or ()) < 2
            if is_index or (value.type.elements or 0) <= _LONGEST_FLOAT_SETTING:
                content = small_content(self.draft, value)
                if content is not None:
                    found[value] = fingerprint(content)
        return found

    def settle_constant(self, step: Step) -> None:
        rule = shape_reads.RULES.get(step.op)
        content = rule(self.draft, step) if rule and step.has_input(0) and len(step.outputs) == 1 else None
        if content is not None:
            step.constant = step.from_shape = True
            _learn(step.output, content)
            return
        # A Constant node that is still here is sparse, and would grow if it were stored densely.
        if step.random or step.op == "Constant" or not step.outputs or not all(v.constant for v in step.reads):
            return
        step.constant = True
        for value in step.outputs:
            value.constant = True
            if value.type.element == TensorProto.STRING:
                value.longest_string = _longest_string(step)
                value.string_bytes = value.longest_string * (value.type.elements or 0)
        if step.output.name not in self.draft.unrunnable and self.inference.is_plain(step.node, step.op):
            self.compute(step)
        peaks = [value.peak for value in step.reads if value.peak is not None]
        is_known_op = self.inference.is_standard(step.node, step.op) or step.op in self.inference.functions
        if len(peaks) == len(step.reads) and step.is_sized and is_known_op:
            for value in step.outputs:
                value.peak = max([value.nbytes, *peaks]) if value.content is None else value.nbytes

    def compute(self, step: Step) -> None:
        """Run the step if its result is small, or if only running it tells its size."""
        fetch = small_content
        if step.is_sized:
            if not all(map(is_small, step.outputs)):
                return
        elif step.op in ops.SELECTING and sum(value.nbytes for value in step.reads) <= PROBE_BYTES // 16:
            fetch = probe
        elif step.op in ops.SIZED_BY_VALUES or any(value.type.other for value in step.outputs):
            return
        run = run_for(step)
        feeds = {value.name: array for value in run.feeds if (array := fetch(self.draft, value)) is not None}
        if len(feeds) == len(run.feeds):
            for value, result in zip(step.outputs, self.results(run, feeds), strict=False):
                _learn(value, result)

    def results(self, run: Run, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        step, key = run.steps[-1], None
        if len(run.steps) == 1 and all(map(is_small, step.reads)):
            operands = (value and (value.type, fingerprint(feeds[value.name])) for value in step.inputs)
            key = ("results", scopes.signature(step.node), *operands)
        try:
            nodes = [member.node for member in run.steps]
            results: list[np.ndarray] = self.draft.memo.get(key) or self.draft.kernels.run_together(nodes, feeds)
        except RunError as error:
            self.draft.unrunnable[step.output.name] = str(error)
            return []
        if key and step.is_sized:
            self.draft.memo[key] = results
        return results


def _longest_string(step: Step) -> int:
    """Zero where the strings are made from numbers, and their type's guess stands."""
    lengths = [value.longest_string for value in step.inputs if value]
    return sum(lengths) if step.op == "StringConcat" else max(lengths, default=0)


def _learn(value: Value, content: np.ndarray) -> None:
    value.type, value.constant = Type.of_array(content), True
    if is_small(value):
        value.content, value.peak = content, value.nbytes
