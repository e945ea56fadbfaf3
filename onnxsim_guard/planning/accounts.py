"""A model's size and make-up, as it is or as a plan would leave it."""

from collections import Counter
from itertools import chain

from onnx import ModelProto

from onnxsim_guard.model import scopes
from onnxsim_guard.model.encoding import encode
from onnxsim_guard.model.weights import stored_bytes
from onnxsim_guard.planning.dataflow import Value
from onnxsim_guard.planning.ledger import Ledger
from onnxsim_guard.planning.obstacles import clear
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Snapshot

GRAPH = "(graph)"
_NO_READER = "(output or unused)"
_TAG_BYTES = 3


def bookkeeping_bytes(model: ModelProto) -> int:
    """The bytes of node names and saved shapes. Every simplified model has them, whatever it folds."""
    graphs = scopes.graphs(model.graph)
    shapes = sum(value.ByteSize() + _TAG_BYTES for graph in graphs for value in graph.value_info)
    return shapes + sum(len(node.name) + _TAG_BYTES for graph in graphs for node in graph.node if node.name)


def projected_size(projection: Projection, ledger: Ledger) -> int:
    """The file's size once the ledger's folds are made and every shape is saved."""
    draft = projection.draft
    saved = sum(value.ByteSize() + _TAG_BYTES for graph in projection.graphs for value in graph.value_info)
    # A stored value's header is about as long as a saved shape.
    computed = (value for step in projection.steps for value in step.outputs if ledger.uses(value))
    freed = (value for value in projection.values.values() if value.is_stored_constant and not ledger.uses(value))
    records = sum(map(_record_bytes, computed)) - sum(map(_record_bytes, freed))
    nodes = sum(step.node.ByteSize() + _TAG_BYTES for step in ledger.removed)
    return encode(draft.model, draft.weights).size - saved + records - nodes + ledger.added


def measured_snapshot(model: ModelProto, size: int) -> Snapshot:
    graphs = scopes.graphs(model.graph)
    ops: Counter[str] = Counter()
    stored = {tensor.name: stored_bytes(tensor) for graph in graphs for tensor in graph.initializer}
    by_reader: Counter[str] = Counter()
    for node in chain.from_iterable(graph.node for graph in graphs):
        op = scopes.op_of(node)
        ops[op] += 1
        if op == "Constant" and node.attribute and node.output:
            stored[node.output[0]] = stored_bytes(node.attribute[0].t)
        for name in node.input[:]:
            if name in stored:
                by_reader[op] += stored.pop(name)
    by_reader[_NO_READER] = sum(stored.values())
    return _snapshot(size, ops, by_reader)


def projected_snapshot(projection: Projection, ledger: Ledger) -> Snapshot:
    removed = set(ledger.removed)
    by_reader: Counter[str] = Counter()
    for value in projection.values.values():
        if ledger.is_stored(value) or (value.tensor is not None and not value.constant):
            reader = next((step.op for step in value.readers if step not in removed), _NO_READER)
            by_reader[reader] += value.nbytes
    ops = Counter(step.op for step in projection.steps if step not in removed)
    return _snapshot(projected_size(projection, ledger), ops, by_reader)


def unguarded_snapshot(projection: Projection) -> Snapshot:
    """The model with every fold that plain onnxsim would try."""
    ledger = Ledger(projection)
    obstacles = clear(projection, ledger, None).obstacles
    ledger.commit(ledger.quote([step for step in ledger.kept if step not in obstacles]))
    return projected_snapshot(projection, ledger)


def _snapshot(size: int, ops: Counter[str], by_reader: Counter[str]) -> Snapshot:
    by_reader[GRAPH] = size - by_reader.total()
    return Snapshot(size, ops.total(), dict(sorted(ops.items())), dict((+by_reader).most_common()))


def _record_bytes(value: Value) -> int:
    return len(value.name) + value.type.to_proto().ByteSize() + 2 * _TAG_BYTES
