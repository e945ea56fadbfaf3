"""Ops that go element by element, and lining up operands that broadcast."""

import math
from collections.abc import Container, Sequence
from typing import Any

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.placement import OWN, Placed, with_batch
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node
from onnxsim_guard.symbolic import expressions
from onnxsim_guard.symbolic.expressions import Size


def aligned(
    op: BatchBuilder, operands: Sequence[Placed], core: int = 0, whole: Container[int] = ()
) -> tuple[list[str], int]:
    """The operands, so that they broadcast sample by sample, and the axis on which the result has the batch.

    The last `core` axes are those of matrices. The operands at the places in `whole` may not broadcast.
    """
    rank = max(x.rank for x in operands)
    batched = sorted((x for x in operands if not x.is_shared), key=_bulk, reverse=True)

    def size_at(x: Placed, axis: int) -> Size:
        return ((1,) * (rank - x.rank) + x.sizes)[axis]

    def suits(axis: int) -> bool:
        # A stack of weights is never tiled, since it may be far larger than the result.
        tiled = (x for x in operands if x.is_shared and size_at(x, axis) != 1)
        sizes = [size_at(x, axis) for x in (*batched, *tiled)]
        fits = all(op.facts.are_equal(size, sizes[0]) for size in sizes)
        return fits and not (core and (axis >= rank - core or sizes[len(batched) :]))

    axis = next(filter(suits, (x.along + rank - x.rank for x in batched if x.axis != OWN)), OWN)

    def arranged(place: int, x: Placed) -> Placed:
        if x.is_shared and place not in whole and (axis == OWN or size_at(x, axis) == 1):
            return x
        own = axis - (rank - x.rank)
        return op.at(x, own) if own >= 0 else op.at(op.padded(x, rank), axis)

    return [arranged(place, x).name for place, x in enumerate(operands)], axis


def _bulk(x: Placed) -> tuple[int, int]:
    return sum(not isinstance(size, int) for size in x.sizes), math.prod(s for s in x.sizes if isinstance(s, int))


def combined(op: BatchBuilder, op_type: str, first: Placed, second: Placed) -> Placed:
    """A new node of two operands that broadcast."""
    rank = max(first.rank, second.rank)
    sizes = tuple(map(expressions.broadcast, *((1,) * (rank - x.rank) + x.sizes for x in (first, second))))
    if first.is_shared and second.is_shared:
        return Placed(op.node(op_type, first.name, second.name), None, sizes)
    names, axis = aligned(op, [first, second])
    return Placed(op.node(op_type, *names), axis, sizes)


@batches(
    ops.UNARY - {"Clip"},
    "BitCast Identity RegexFullMatch",
    "Optional OptionalGetElement",
    ml="Binarizer CategoryMapper LabelEncoder OneHotEncoder",
)
def _unary(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    return op.redo(node, x.axis, {0: x.name})


@batches(ops.BROADCASTING, "GeGLU PRelu StringConcat SwiGLU")
def _broadcasting(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    operands = [op.of(value) for value in node.inputs if value]
    whole = {"PRelu": (0,), "GeGLU": (0, 1), "SwiGLU": (0, 1)}.get(node.op, ())
    larger = [x for x in operands if x.shape != () or not x.is_shared]
    if len(set(larger)) == 1 and not whole:  # This needs no rank.
        names, axis = [x.name for x in operands], larger[0].along
    else:
        names, axis = aligned(op, operands, whole=whole)
    return op.redo(node, axis, dict(enumerate(names)))


@batches("Clip")
def _clip(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    if not any(map(op.has_batch, node.inputs[1:])):
        return _unary(op, node)
    x = op.of(node.input(0))
    for op_type, bound in zip(("Max", "Min"), node.inputs[1:], strict=False):
        x = combined(op, op_type, x, op.viewed(op.of(bound), ())) if bound else x
    return [x]


@batches("CastLike OptionalHasElement")
def _reading_a_kind(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    """What the last input is, and not what it holds, is the same for all samples."""
    operands = [op.of(value) for value in node.inputs if value]
    return op.redo(node, operands[0].axis if operands[1:] else None, dict(enumerate(x.name for x in operands)))


@batches("Bernoulli Dropout RandomNormalLike RandomUniformLike")
def _noise_like(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    x = op.stacked(x) if x.is_shared else x
    return op.redo(node, x.axis, {0: x.name})


@batches("RandomNormal RandomUniform")
def _noise(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    sizes = op.of(node.output).sizes
    settings: dict[str, Any] = {"dtype": TensorProto.FLOAT} | scopes.attribute_values(node.proto)
    del settings["shape"]
    zeros = op.ConstantOfShape(op.listing(with_batch(sizes, OWN, op.batch)))
    return [Placed(op.node(f"{node.op}Like", zeros, **settings), OWN)]
