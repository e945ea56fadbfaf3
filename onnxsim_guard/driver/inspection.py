"""--inspect: what a model's bytes are spent on, and what would save them. Weights are sampled, never loaded."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto

from onnxsim_guard import logs
from onnxsim_guard.driver.reporting import declarations
from onnxsim_guard.ir import debug_info, scopes
from onnxsim_guard.ir.types import type_name
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.folding.duplicates import merge_duplicates_across_scopes
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.passes.shrink.rebuild import is_only_narrowable, shrinkable
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.report import Inspection, Saving, StoredTensor
from onnxsim_guard.storage.reading import Source, read
from onnxsim_guard.storage.weights import Weights, stored_bytes

_LARGEST_LISTED = 20
_TAG_BYTES = 2


def inspect_model(path: Path) -> Inspection:
    logs.progress.info("reading the model")
    with closing(Weights()) as weights:
        return _inspect(read(path, weights))


def _inspect(source: Source) -> Inspection:
    model, options = source.model, Options()
    context = prepare(model, source.weights, options, Budget.of(options, source.size, source.external_bytes))
    stored, debug = _stored(context), debug_info.bytes_in(debug_info.holders(model))
    readers = _readers(context.model)
    context.prune()
    used = _stored(context)
    manager.run(merge_duplicates_across_scopes, context)
    distinct = _stored(context)
    patterned = {value.name: saved for value, saved in shrinkable(context)}
    narrowable = {name for name in patterned if is_only_narrowable(context, context.graph.values[name])}
    weights: Counter[str] = Counter()
    for name, tensor in distinct.items():
        weights[tensor.type] += 0 if name in patterned else tensor.bytes
    parts = {
        "patterned": sum(distinct[name].bytes for name in patterned),
        "unused": _total(stored) - _total(used),
        "metadata": sum(_metadata_bytes(model)),
    }
    rest = max(source.size - weights.total() - sum(parts.values()), 0)
    # Tensors that share their place in a side file take it once.
    parts["duplicates"] = min(_total(used) - _total(distinct), rest)
    parts["graph"] = rest - parts["duplicates"]
    floats = sum(tensor.bytes for tensor in distinct.values() if tensor.type == type_name(TensorProto.FLOAT))
    savings = [Saving("--shrink", sum(patterned.values()), False), Saving("--fp16-quantize", floats // 2, True)]
    largest = sorted(stored.values(), key=lambda tensor: -tensor.bytes)[:_LARGEST_LISTED]

    def kind(name: str) -> str:
        if name in distinct:
            return "patterned" if name in patterned else "weight"
        return "duplicate" if name in used else "unused"

    given = {tensor.name for tensor in model.graph.initializer}
    return Inspection(
        input=str(source.path),
        bytes=source.size,
        side_file_bytes=source.external_bytes,
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in scopes.opsets(model).items()},
        inputs=declarations(value for value in model.graph.input if value.name not in given),
        outputs=declarations(model.graph.output),
        ops=dict(Counter(map(scopes.op_of, scopes.nodes(model.graph))).most_common()),
        weight_bytes=dict((+weights).most_common()),
        other_bytes=parts,
        largest=tuple(
            replace(t, kind=kind(t.name), readers=(*readers[t.name],), is_narrowable=t.name in narrowable)
            for t in largest
        ),
        saved_by_default=parts["duplicates"] + parts["unused"] + debug,
        savings=tuple(sorted((saving for saving in savings if saving.bytes), key=lambda saving: -saving.bytes)),
        narrowable_bytes=sum(distinct[name].bytes for name in narrowable),
    )


def _stored(context: Context) -> dict[str, StoredTensor]:
    tensors = (tensor for graph in scopes.graphs(context.model.graph) for tensor in graph.initializer)
    return {t.name: StoredTensor(t.name, type_name(t.data_type), tuple(t.dims), stored_bytes(t)) for t in tensors}


def _total(tensors: dict[str, StoredTensor]) -> int:
    return sum(tensor.bytes for tensor in tensors.values())


def _readers(model: ModelProto) -> defaultdict[str, list[str]]:
    readers: defaultdict[str, list[str]] = defaultdict(list)
    for node in scopes.nodes(model.graph):
        for name in dict.fromkeys(node.input):
            readers[name].append(f"{node.name} [{node.op_type}]")
    return readers


def _metadata_bytes(model: ModelProto) -> Iterator[int]:
    graphs = scopes.graphs(model.graph)
    members = (item for g in graphs for item in (*g.node, *g.input, *g.output, *g.value_info, *g.initializer))
    holders: list[Any] = [model, *graphs, *members, *model.functions, *scopes.function_nodes(model)]
    for holder in holders:
        yield len(holder.doc_string)
        yield from (entry.ByteSize() + _TAG_BYTES for entry in holder.metadata_props)
