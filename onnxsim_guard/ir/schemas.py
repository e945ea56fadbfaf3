"""What onnx's schemas say of an op."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto, NodeProto, TensorProto, defs

from onnxsim_guard import ops
from onnxsim_guard.ir.scopes import plain

Formal = defs.OpSchema.FormalParameter

# The ops whose schemas do not promise determinism, each from this opset on. Older versions of onnx do not say.
_UNPROMISED_FROM = {
    **dict.fromkeys(ops.RANDOM | ops.CONTROL_FLOW | {"AffineGrid", "Dropout", "SequenceMap"}, 1),
    **dict.fromkeys(ops.named("CausalConvWithState LinearAttention LogCumSumExp Pack Unpack"), 1),
    "DepthToSpace": 28,
    "SpaceToDepth": 28,
    "Gemm": 29,
}


@cache
def schema_at(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def has_definition(schema: defs.OpSchema) -> bool:
    """Whether it gives its op as a body of other ops."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def is_deterministic(schema: defs.OpSchema) -> bool:
    """An op that is newer than our list may be random, so there onnx is asked."""
    if schema.since_version > ops.NEWEST_OPSET:
        return bool(schema.node_determinism.name == "Deterministic")  # type: ignore[attr-defined]
    return schema.since_version < _UNPROMISED_FROM.get(schema.name, math.inf)


@cache
def defaults_of(schema: defs.OpSchema) -> dict[str, Any]:
    """A shared table: copy it, never edit it."""
    entries = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: plain(entry) for name, entry in entries.items() if entry.type != AttributeProto.UNDEFINED}


@cache
def input_places(schema: defs.OpSchema) -> dict[str, int]:
    return {formal.name: place for place, formal in enumerate(schema.inputs)}


def formal_at(formals: Sequence[defs.OpSchema.FormalParameter], place: int) -> defs.OpSchema.FormalParameter:
    """The last one may be variadic."""
    return formals[min(place, len(formals) - 1)]


def formals_of(proto: NodeProto, schema: defs.OpSchema) -> tuple[list[Formal], list[Formal]]:
    """What the schema says of each of the node's inputs and outputs, by place."""
    sides = ((len(proto.input), schema.inputs), (len(proto.output), schema.outputs))
    inputs, outputs = ([formal_at(formals, at) for at in range(count) if formals] for count, formals in sides)
    return inputs, outputs


def takes_type(formal: Formal, dtype: int) -> bool:
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})" in formal.types


def with_formals(proto: NodeProto, schema: defs.OpSchema) -> Iterator[tuple[str, defs.OpSchema.FormalParameter]]:
    """Each input and output that is given, with what the schema says of it."""
    for names, formals in ((proto.input, schema.inputs), (proto.output, schema.outputs)):
        yield from ((name, formal_at(formals, place)) for place, name in enumerate(names[:]) if name and formals)


@cache
def first_opset(op_type: str, domain: str = "") -> int:
    """Past every opset, for an op that this onnx lacks."""
    return bisect_left(range(defs.onnx_opset_version() + 1), True, key=lambda opset: defs.has(op_type, opset, domain))
