"""Mending what onnxruntime forgives and the ONNX checker does not, with no more than validity needs."""

from collections.abc import Iterable

from onnx import FunctionProto, ModelProto, NodeProto, TensorProto, defs

from onnxsim_guard.analysis.runtime import newest_opset
from onnxsim_guard.ir import scopes

_FIRST_IR_WITH_OPSETS = 3
# The IR version that brought each element type, by the start of its name. The first match counts.
_FIRST_IR = {
    "FLOAT8E8M0": 12,
    "FLOAT8": 9,
    "INT4": 10,
    "UINT4": 10,
    "FLOAT4": 11,
    "INT2": 13,
    "UINT2": 13,
    "FLOAT6": 14,
}


def repair(model: ModelProto) -> list[str]:
    """Returns a note for each kind of change."""
    notes = []
    in_graph = list(scopes.nodes(model.graph))
    if respelt := [node for node in (*in_graph, *scopes.function_nodes(model)) if node.domain == "ai.onnx"]:
        for node in respelt:
            node.ClearField("domain")
        notes.append("nodes of the domain 'ai.onnx' now spell it '', as the ONNX checker demands")
    added = _import_missing(model, in_graph, {})
    for function in model.functions:
        added |= _import_missing(function, scopes.with_nested(function.node), scopes.opsets(model))
    notes += [f"added the missing import of {domain or 'ai.onnx'}, version {added[domain]}" for domain in added]
    if model.ir_version < _FIRST_IR_WITH_OPSETS:
        model.ir_version = _FIRST_IR_WITH_OPSETS
        notes.append(f"raised the IR version to {model.ir_version}, the first that has opset imports")
    for graph in scopes.graphs(model.graph):
        last = {tensor.name: tensor for tensor in graph.initializer}
        if scopes.keep_only(graph.initializer, lambda tensor, last=last: last[tensor.name] is tensor):  # type: ignore[misc]
            notes.append("of initializers that share a name only the last is kept, which is the one onnxruntime uses")
    return list(dict.fromkeys(notes))


def first_ir_with(dtypes: Iterable[int]) -> int:
    names = (TensorProto.DataType.Name(dtype) for dtype in set(dtypes))
    return max(
        (next((ir for start, ir in _FIRST_IR.items() if name.startswith(start)), 0) for name in names), default=0
    )


def _import_missing(
    owner: ModelProto | FunctionProto, nodes: Iterable[NodeProto], outer: dict[str, int]
) -> dict[str, int]:
    """At the version that onnxruntime assumes."""
    missing = {node.domain for node in nodes} - {scopes.domain_of(entry) for entry in owner.opset_import}
    added = {domain: outer.get(domain) or _assumed_version(domain) for domain in sorted(missing)}
    for domain, version in added.items():
        owner.opset_import.add(domain=domain, version=version)
    return added


def _assumed_version(domain: str) -> int:
    return defs.onnx_ml_opset_version() if domain == defs.ONNX_ML_DOMAIN else 1 if domain else newest_opset()
