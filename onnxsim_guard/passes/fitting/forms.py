"""A node's work as a short chain of nodes with small constants."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator
from onnxsim_guard.ir import scopes
from onnxsim_guard.options.targets import Profile
from onnxsim_guard.passes.fitting.repeats import period_of, two_terms, with_rank
from onnxsim_guard.passes.folding.cheapen import Spread

ARITHMETIC = ops.ARITHMETIC | {"Max", "Min"}
# Past this, converters' own layouts and kernels give out.
_HIGHEST_NEW_RANK = 4


class Link(NamedTuple):
    """A node that reads the one before it, and perhaps a constant."""

    op: str
    constant: np.ndarray | None = None
    attributes: dict[str, Any] | None = None
    constant_first: bool = False


class Chain(NamedTuple):
    start: str
    links: list[Link]


class Use(NamedTuple):
    """A node, the large constant that it reads, and the core that broadcasts to that constant."""

    node: Node
    value: Value
    core: np.ndarray
    tool: Profile
    evaluator: Evaluator

    @property
    def other(self) -> Value:
        return self.node.input(self.node.inputs[0] is self.value)

    @property
    def large(self) -> tuple[int, ...]:
        return self.value.type.static or ()


def broadcast_core(use: Use) -> Chain | None:
    """op(x, Expand(c)) is op(x, c)."""
    return _applying(use, [use.core]) if _has_full_shape(use) else None


def add_in_turn(use: Use) -> Chain | None:
    """x + (row + column) is (x + row) + column, up to rounding."""
    is_sum = use.node.op == "Add" or (use.node.op == "Sub" and use.node.inputs[1] is use.value)
    if not (is_sum and use.tool.keeps_two_adds and _has_full_shape(use)):
        return None
    terms = two_terms(use.evaluator, use.value, use.core)
    return _applying(use, terms) if terms else None


def broadcast_period(use: Use) -> Chain | None:
    """op(x, Tile(c)) is op(x, c) once x has an axis that counts the repeats."""
    shape = use.other.type.static
    if shape is None or 0 in shape or not _has_full_shape(use):
        return None
    core = with_rank(use.core, len(shape))
    for axis in range(min(len(shape), _HIGHEST_NEW_RANK - 1)):
        if (head := period_of(core, axis)) is not None:
            period, rest = head.shape[axis], shape[axis + 1 :]
            whole = np.broadcast_to(head, head.shape[: axis + 1] + rest).reshape(*head.shape[:axis], 1, -1)
            split = (*shape[:axis], shape[axis] // period, period * math.prod(rest))
            chain = _applying(use, [whole], rank=len(split))
            return chain and Chain(chain.start, [_reshape(split), *chain.links, _reshape(shape)])
    return None


def gather_core(use: Use) -> Chain | None:
    """GatherElements with an index that repeats along some axes is a Gather along the others."""
    node, large, shape = use.node, use.large, use.node.input(0).type.static
    if use.value is not node.inputs[1] or not shape or 0 in shape or not use.tool.gather_index_rank:
        return None
    axis = scopes.attribute_value(node.proto, "axis", 0) % len(shape)
    if len(shape) != len(large) or any(shape[place] != large[place] for place in range(len(shape)) if place != axis):
        return None
    varying = [place for place, size in enumerate(use.core.shape) if size > 1 or place == axis]
    index = np.broadcast_to(use.core.reshape([use.core.shape[p] for p in varying]), [large[p] for p in varying])
    if index.min() < -shape[axis] or index.max() >= shape[axis]:
        return None
    index = index % shape[axis]  # Not every tool counts from the end.
    return _from_untiled(use, index, varying, axis) or _from_merged_axes(use, index, varying, axis)


def _from_untiled(use: Use, index: np.ndarray, varying: list[int], axis: int) -> Chain | None:
    """Where the data only repeats along the axes in which the index varies."""
    data, large = use.node.input(0), use.large
    shape, start, links = data.type.static or (), data.name, []
    rest = [place for place in range(len(shape)) if place == axis or place not in varying]
    if len(varying) > 1:
        tiled = Spread.of(data.producer) if data.producer and data.producer.op in ops.SPREADING else None
        if tiled is None or tiled.aligned != tuple(size if p in rest else 1 for p, size in enumerate(shape)):
            return None
        start, links = tiled.source, [_reshape([shape[place] for place in rest])]
    at = rest.index(axis)
    order = [*rest[:at], *varying, *rest[at + 1 :]]
    links += _gathering(use.tool, index, at, [large[place] for place in order])
    if order != sorted(order):
        links.append(Link("Transpose", attributes={"perm": np.argsort(order).tolist()}))
    return Chain(start, links)


def _from_merged_axes(use: Use, index: np.ndarray, varying: list[int], axis: int) -> Chain | None:
    """Where those axes lie side by side: as one axis, with each index moved to its own row."""
    data, first, last = use.node.input(0), varying[0], varying[-1] + 1
    shape = data.type.static or ()
    if last - first != len(varying) or math.prod(shape[first:last]) > np.iinfo(np.int32).max:
        return None
    places: list[np.ndarray] = list(np.indices(index.shape, sparse=True))
    places[axis - first] = index
    flat = np.ravel_multi_index(places, shape[first:last]).astype(index.dtype)
    merged = _reshape([*shape[:first], math.prod(shape[first:last]), *shape[last:]])
    return Chain(data.name, [merged, *_gathering(use.tool, flat, first, use.large)])


def _gathering(tool: Profile, index: np.ndarray, axis: int, result: Sequence[int]) -> list[Link]:
    if index.ndim <= tool.gather_index_rank:
        return [Link("Gather", index, {"axis": axis})]
    return [Link("Gather", index.reshape(-1), {"axis": axis}), _reshape(result)]


def _has_full_shape(use: Use) -> bool:
    """Whether the other operand has each size of the constant, so that the result's shape does not rest on it."""
    if len(use.node.inputs) != 2 or use.core.dtype.kind not in "fi":
        return False
    shape = use.other.type.shape
    if shape is None or len(shape) < len(use.large):
        return False
    return all(size in (1, theirs) for size, theirs in zip(use.large[::-1], shape[::-1], strict=False))


def _applying(use: Use, constants: list[np.ndarray], rank: int = 0) -> Chain | None:
    op, is_first = use.node.op, use.node.inputs[0] is use.value and use.node.op in ("Div", "Sub")
    if op == "Add" and not use.tool.broadcasts(op):
        op, constants = "Sub", list(map(np.negative, constants))
    # onnxruntime's optimizer turns (1 / x) * z into z / x once the 1 is a single element, even for integers.
    if not use.tool.broadcasts(op) or (op == "Div" and is_first and use.core.dtype.kind == "i"):
        return None
    rank = rank or len(use.other.type.shape or ())
    # Every tool takes a scalar, which is not so of one element that has axes.
    constants = [array.reshape(()) if array.size == 1 else with_rank(array, rank) for array in constants]
    return Chain(use.other.name, [Link(op, array, constant_first=is_first) for array in constants])


def _reshape(shape: Sequence[int]) -> Link:
    return Link("Reshape", np.array(shape, np.int64))
