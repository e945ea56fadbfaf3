"""Refusing models that are malformed or past our limits, before anything relies on them."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError
from onnx import GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto

from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import DTYPES, Dim, Type

MAX_NESTING = 24
MAX_RANK = 32
MAX_ELEMENTS = 1 << 60
MAX_EXPANDED_NODES = 2_000_000
TOO_DEEP = f"graphs or functions are nested more than {MAX_NESTING} deep, which is the limit; flatten them"
AGAIN = "export the model again"
_PROSE = ("doc_string", "producer_name", "producer_version")


def check_shape(name: str, shape: Sequence[Dim] | None) -> None:
    if shape is None:
        return
    check_rank(name, len(shape))
    count = 1
    for dim in shape:
        count *= dim if isinstance(dim, int) and dim > 0 else 1
    if count > MAX_ELEMENTS:
        raise GuardError(f"{name!r} has the absurd shape {list(shape)}, over 2^60 elements; check its dimensions")


def check_rank(name: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise GuardError(f"{name!r} has rank {rank}, and the limit is {MAX_RANK}; merge some of its axes")


def check_tensor_type(tensor: TensorProto) -> None:
    if tensor.data_type not in DTYPES:
        raise GuardError(f"tensor {tensor.name!r} has the unknown type {tensor.data_type}; upgrade onnx, or {AGAIN}")
    dims = tensor.dims[:]
    if dims:
        check_shape(tensor.name, dims)
        if min(dims) < 0:
            raise GuardError(f"tensor {tensor.name!r} has the negative shape {dims}; {AGAIN}")


def wrong_size(tensor: TensorProto) -> GuardError:
    return GuardError(f"the data of tensor {tensor.name!r} does not match its shape {tensor.dims[:]}; {AGAIN}")


def check_structure(model: ModelProto) -> None:
    """Check names, nesting and declared shapes, and sort every graph's nodes."""
    _check_graph(model.graph, ChainMap(), 0)
    _check_functions(model)


def _check_graph(graph: GraphProto, outer: ChainMap[str, None], depth: int) -> None:
    if depth > MAX_NESTING:
        raise GuardError(TOO_DEEP)
    for value in (*graph.input, *graph.output, *graph.value_info):
        check_shape(value.name, Type.from_proto(value.type).shape)
    names = scopes.defined_names(graph)
    local = dict.fromkeys(names)
    if len(local) < len(names):
        seen: set[str] = set()
        twice = next(name for name in names if name in seen or seen.add(name))  # type: ignore[func-returns-value]
        raise GuardError(f"value {twice!r} is defined twice in one graph; {AGAIN}")
    visible = outer.new_child(local)
    ready, needs_sorting = {"", *scopes.given_names(graph)}, False
    for node in graph.node:
        for name in () if ready.issuperset(node.input[:]) else filter(None, node.input):
            if name not in visible:
                raise GuardError(f"node {node.name or node.op_type!r} reads {name!r}, which nothing defines; {AGAIN}")
            needs_sorting = True
        for body in scopes.bodies(node) if node.attribute else ():
            _check_graph(body, visible, depth + 1)
            needs_sorting = True
        ready.update(node.output[:])
    for value in graph.output:
        if value.name not in visible:
            raise GuardError(f"nothing defines the output {value.name!r}; {AGAIN}")
    if needs_sorting:
        scopes.sort_nodes(graph)


def check_text(model: ModelProto) -> None:
    """Names must be UTF-8. Doc strings and metadata need not be, since they are only carried along."""
    with suppress(DecodeError, EncodeError):
        _strict_model().FromString(model.SerializeToString())
        return
    for message in scopes.messages(model):
        for field, value in () if isinstance(message, StringStringEntryProto) else message.ListFields():
            if field.type == field.TYPE_STRING and field.name not in _PROSE:
                for name in [value] if isinstance(value, str | bytes) else value:
                    if isinstance(name, bytes):
                        raise GuardError(f"the name {name!r} is not valid UTF-8; {AGAIN}")


@cache
def _strict_model() -> Any:
    """ModelProto in proto3, whose parser checks all text at native speed."""
    file, pool = descriptor_pb2.FileDescriptorProto(), descriptor_pool.DescriptorPool()
    ModelProto.DESCRIPTOR.file.CopyToProto(file)
    file.syntax = "proto3"
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name))


def _check_functions(model: ModelProto) -> None:
    """Inference and inlining expand every call, so recursion or doubling would never end."""
    functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
    known: dict[tuple[str, str, str], tuple[int, int]] = {}

    def expand(nodes: Iterable[NodeProto], depth: int) -> tuple[int, int]:
        count = height = 0
        for node in scopes.with_nested(nodes):
            key = (node.domain, node.op_type, node.overload)
            if key in functions and key not in known:
                if depth >= MAX_NESTING:
                    raise GuardError(TOO_DEEP)
                known[key] = expand(functions[key].node, depth + 1)
            inner_count, inner_height = known.get(key, (1, -1))
            count, height = count + inner_count, max(height, inner_height + 1)
        return count, height

    if functions:
        count, height = expand(model.graph.node, 0)
        if height > MAX_NESTING:
            raise GuardError(TOO_DEEP)
        if count > MAX_EXPANDED_NODES:
            raise GuardError(f"the functions expand to {count} nodes, over the limit of {MAX_EXPANDED_NODES}; {AGAIN}")
