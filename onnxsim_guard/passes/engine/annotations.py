"""Putting back the doc strings and metadata that onnxsim drops."""

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.storage import wire

_LISTS = ("metadata_props", "device_configurations", "quantization_annotation")


def carry_over(old: GraphProto, new: GraphProto) -> None:
    """Copy the annotations of everything in `old` to its counterpart in `new`."""
    annotated = {key: item for keys, item in _items(old) if _is_annotated(item) for key in keys}
    if not annotated:
        return
    for graph in scopes.graphs(new):
        described = {value.name for value in (*graph.input, *graph.output, *graph.value_info)}
        missing = (name for name in scopes.defined_names(graph) if name not in described)
        graph.value_info.extend(annotated["value", name] for name in missing if ("value", name) in annotated)
    for keys, item in _items(new):
        if source := next((annotated[key] for key in keys if key in annotated), None):
            copy(source, item)


def drop_orphans(main: GraphProto) -> None:
    """Remove the quantization annotations of values that are gone."""
    graphs = scopes.graphs(main)
    if any(graph.quantization_annotation for graph in graphs):
        defined = {name for graph in graphs for name in scopes.defined_names(graph)}
        for graph in graphs:
            scopes.keep_only(graph.quantization_annotation, lambda note: note.tensor_name in defined)


def follow_operands(original: ModelProto, model: ModelProto) -> None:
    """Point each sharding spec at the operand that has taken the place of the one that it named."""
    if not getattr(model, "configuration", None):
        return
    before = {node.name: node for node in scopes.nodes(original.graph) if scopes.sharding_specs(node)}
    for node in filter(scopes.sharding_specs, scopes.nodes(model.graph)):
        old = before.get(node.name, node)
        successors = dict([*zip(old.input, node.input, strict=False), *zip(old.output, node.output, strict=False)])
        operands = {*node.input, *node.output}
        for spec in scopes.sharding_specs(node):
            if spec.tensor_name not in operands:
                spec.tensor_name = successors.get(spec.tensor_name, "")
        for entry in node.device_configurations:
            scopes.keep_only(entry.sharding_spec, lambda spec: spec.tensor_name)


def _items(graph: GraphProto) -> Iterator[tuple[list[tuple[str, ...]], Any]]:
    """Everything that can be annotated, with the keys that identify it, best first."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield [("value", value.name)], value
    for tensor in graph.initializer:
        yield [("tensor", tensor.name)], tensor
    for node in graph.node:
        keys: list[tuple[str, ...]] = [("output", node.op_type, *node.output[:1]), ("node", node.op_type, node.name)]
        yield keys, node
        for entry in node.attribute[:]:
            if entry.HasField("g"):
                yield [(*key, entry.name) for key in keys], entry.g
                yield from _items(entry.g)


def _is_annotated(item: Any) -> bool:
    if item.doc_string or item.metadata_props:
        return True
    if isinstance(item, NodeProto):
        is_sharded = bool(getattr(item, "device_configurations", None))  # onnx has them from 1.18.
        return is_sharded or any(entry.doc_string for entry in item.attribute[:])
    return isinstance(item, GraphProto) and bool(item.quantization_annotation)


def copy(source: Any, target: Any) -> None:
    if source.doc_string:
        wire.set_field(target, "doc_string", source.doc_string)
    for name in _LISTS:
        if getattr(source, name, None):
            target.ClearField(name)
            getattr(target, name).extend(getattr(source, name))
    if isinstance(source, NodeProto):
        for entry in source.attribute:
            if entry.doc_string and (counterpart := scopes.attribute(target, entry.name)):
                wire.set_field(counterpart, "doc_string", entry.doc_string)
