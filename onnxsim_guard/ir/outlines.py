"""A node's fields as plain Python values. Reading them from the protobuf is most of the cost of a walk."""

from functools import lru_cache
from typing import NamedTuple

from onnx import NodeProto

from onnxsim_guard.ir import scopes

_LONGEST_CACHED = 4096


class Outline(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    # Those that are not omitted.
    outputs: tuple[str, ...]
    has_bodies: bool
    # Equal for nodes that compute the same from the same inputs. None for a node with bodies.
    signature: object


def outline_of(node: NodeProto) -> Outline:
    """Most nodes are met again and again, unchanged, so their bytes are the key."""
    data = node.SerializeToString()
    return _of_bytes(data) if len(data) <= _LONGEST_CACHED else _read(node)


@lru_cache(maxsize=1 << 16)
def _of_bytes(data: bytes) -> Outline:
    return _read(NodeProto.FromString(data))


def _read(node: NodeProto) -> Outline:
    has_bodies = bool(node.attribute and scopes.bodies(node))
    signature = None if has_bodies else scopes.signature(node)
    return Outline(scopes.op_of(node), tuple(node.input[:]), tuple(filter(None, node.output[:])), has_bodies, signature)
