"""A model's size and make-up, as it is or as a plan would leave it."""

from collections import Counter
from dataclasses import replace
from itertools import chain

from onnx import ModelProto

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.policy.cost_model import CostModel
from onnxsim_guard.policy.obstacles import clear
from onnxsim_guard.report import GRAPH, Snapshot
from onnxsim_guard.storage.encoding import encode
from onnxsim_guard.storage.weights import stored_bytes

_NO_READER = "(output or unused)"
_TAG_BYTES = 3


def bookkeeping_bytes(model: ModelProto) -> int:
    """The bytes of node names and saved shapes. Every simplified model has them, whatever it folds."""
    graphs = scopes.graphs(model.graph)
    shapes = sum(value.ByteSize() + _TAG_BYTES for graph in graphs for value in graph.value_info)
    return shapes + sum(len(proto.name) + _TAG_BYTES for graph in graphs for proto in graph.node if proto.name)


def projected_size(analysis: Analysis, costs: CostModel) -> int:
    """The file's size once the cost model's folds are made and every shape is saved."""
    saved = sum(value.ByteSize() + _TAG_BYTES for graph in analysis.graphs for value in graph.value_info)
    # A stored value's header is about as long as a saved shape.
    computed = (value for node in analysis.nodes for value in node.outputs if costs.uses(value))
    freed = (value for value in analysis.values.values() if value.is_stored_constant and not costs.uses(value))
    records = sum(map(record_bytes, computed)) - sum(map(record_bytes, freed))
    nodes = sum(node.proto.ByteSize() + _TAG_BYTES for node in costs.removed)
    return encode(analysis.model, analysis.evaluator.weights).size - saved + records - nodes + costs.added


def measured_snapshot(model: ModelProto, size: int) -> Snapshot:
    graphs = scopes.graphs(model.graph)
    ops: Counter[str] = Counter()
    stored = {tensor.name: stored_bytes(tensor) for graph in graphs for tensor in graph.initializer}
    by_reader: Counter[str] = Counter()
    for proto in chain.from_iterable(graph.node for graph in graphs):
        op = scopes.op_of(proto)
        ops[op] += 1
        if op == "Constant" and proto.attribute and proto.output:
            stored[proto.output[0]] = stored_bytes(proto.attribute[0].t)
        for name in proto.input[:]:
            if name in stored:
                by_reader[op] += stored.pop(name)
    by_reader[_NO_READER] = sum(stored.values())
    return _snapshot(size, ops, by_reader)


def projected_snapshot(analysis: Analysis, costs: CostModel) -> Snapshot:
    removed = set(costs.removed)
    by_reader: Counter[str] = Counter()
    for value in analysis.values.values():
        if costs.is_stored(value) or (value.tensor is not None and not value.constant):
            reader = next((node.op for node in value.consumers if node not in removed), _NO_READER)
            by_reader[reader] += value.nbytes
    ops = Counter(node.op for node in analysis.nodes if node not in removed)
    return _snapshot(projected_size(analysis, costs), ops, by_reader)


def unguarded_snapshot(analysis: Analysis, *, folds: bool) -> Snapshot:
    """The model with every fold that plain onnxsim would try."""
    costs = CostModel(analysis)
    obstacles = clear(analysis, costs, None, folds=folds).obstacles
    costs.commit(costs.cost_of([node for node in costs.kept if node not in obstacles]))
    return projected_snapshot(analysis, costs)


def plus(snapshot: Snapshot, label: str, size: int) -> Snapshot:
    by_reader = Counter(snapshot.bytes_by_reader) + Counter({label: size})
    return replace(snapshot, bytes=snapshot.bytes + size, bytes_by_reader=dict(by_reader.most_common()))


def _snapshot(size: int, ops: Counter[str], by_reader: Counter[str]) -> Snapshot:
    by_reader[GRAPH] = size - by_reader.total()
    return Snapshot(size, ops.total(), dict(sorted(ops.items())), dict((+by_reader).most_common()))


def record_bytes(value: Value) -> int:
    """What saving the value's shape takes."""
    return len(value.name) + value.type.to_proto().ByteSize() + 2 * _TAG_BYTES
