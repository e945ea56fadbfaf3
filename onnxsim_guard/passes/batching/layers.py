"""Layers whose operands have an axis that is meant for a batch."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.passes.batching.axes import reduced
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.elementwise import combined
from onnxsim_guard.passes.batching.indexing import into_own_sample
from onnxsim_guard.passes.batching.layout import times_batch
from onnxsim_guard.passes.batching.placement import Placed, UnbatchableError
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node, Operand
from onnxsim_guard.passes.engine.drafting import cast, like
from onnxsim_guard.symbolic.expressions import product

# The places of the inputs whose first axis is for a batch, where that is not only the first input's.
_BATCHED_INPUTS = {
    "Attention": (0, 1, 2, 4, 5, 6),
    "CausalConvWithState": (0, 3),
    "DeformConv": (0, 2, 4),
    "GridSample": (0, 1),
    "GroupedMatMul": (0, 2),
    "LinearAttention": range(6),
    "TensorScatter": range(3),
    **dict.fromkeys(ops.LOSSES, (0, 1)),
}


def _on_first_axes(op: BatchBuilder, node: Node, places: Sequence[int] | None = None) -> dict[int, Operand]:
    chosen = _BATCHED_INPUTS.get(node.op, (0,)) if places is None else places
    return {place: op.at(op.of(node.input(place)), 0).name for place in chosen if node.has_input(place)}


@batches(
    ops.POOLING - {"MaxPool"},
    "CausalConvWithState Col2Im DeformConv DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample",
    "GroupNormalization GroupedMatMul LRN LinearAttention Multinomial STFT SpaceToDepth TensorScatter",
)
def _layer(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(node, 0, _on_first_axes(op, node))


@batches(
    ml="""FeatureVectorizer LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsemble
    TreeEnsembleClassifier TreeEnsembleRegressor ZipMap"""
)
def _on_rows(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    """A vector counts as one row."""
    rows = (op.of(value) for value in node.inputs if value)
    return op.redo(node, 0, dict(enumerate(op.at(x if x.shape is None else op.padded(x, 2), 0).name for x in rows)))


@batches("BatchNormalization InstanceNormalization")
def _by_channel(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    """Samples that have their own weights or statistics become further channels."""
    is_training = len(node.outputs) > 1 or op.setting(node, "training_mode")
    if not is_training and not any(map(op.has_batch, node.inputs[1:])):
        return _layer(op, node)
    operands = _on_first_axes(op, node, range(1, len(node.inputs))) | {0: op.at(op.of(node.input(0)), 1).name}
    y, *statistics = op.redo(node, 0, operands)
    return [y._replace(axis=1), *statistics]


@batches("MaxPool")
def _max_pool(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    """Its indices count through the whole batch."""
    y, *indices = _layer(op, node)
    count = product(op.of(node.input(0)).sizes) if indices else 0
    return [y, *(each._replace(name=op.Mod(each.name, op.scalar(count))) for each in indices)]


@batches("MaxUnpool")
def _max_unpool(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    sizes = op.of(node.output).sizes
    operands = _on_first_axes(op, node) | {1: op.at(into_own_sample(op, node.input(1), product(sizes)), 0).name}
    if node.has_input(2):
        operands[2] = times_batch(op, node.input(2), len(sizes), 0)
    return op.redo(node, 0, operands)


@batches("AffineGrid")
def _affine_grid(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    size = times_batch(op, node.input(1), op.of(node.output).rank, 0)
    return op.redo(node, 0, _on_first_axes(op, node) | {1: size})


@batches("RoiAlign")
def _roi_align(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    images = op.of(node.input(0))
    if images.is_shared:
        return op.redo(node, 0, _on_first_axes(op, node, (1, 2)))
    owners = op.at(into_own_sample(op, node.input(2), images.sizes[0]), 0)
    return op.redo(node, 0, _on_first_axes(op, node, (0, 1)) | {2: owners.name})


@batches("MaxRoiPool")
def _max_roi_pool(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    """The first number of a region is that of its image."""
    images, regions = op.of(node.input(0)), node.input(1)
    if images.is_shared:
        return op.redo(node, 0, _on_first_axes(op, node, (1,)))
    first = op.sample_numbers(images.sizes[0])
    first = first._replace(name=op.name_of(cast(op, first.name, TensorProto.INT64, regions.type.dtype)))
    shifts = combined(op, "Mul", first, Placed(op.name_of(like(regions, np.eye(1, 5))), None, (1, 5)))
    return op.redo(node, 0, _on_first_axes(op, node) | {1: op.at(combined(op, "Add", op.of(regions), shifts), 0).name})


@batches(ops.RECURRENT)
def _recurrent(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    is_batch_first = op.setting(node, "layout")
    axes = {0: 1, 4: 0, 5: 1, 6: 1}
    operands = {
        place: op.at(op.of(node.input(place)), 0 if is_batch_first else axis).name
        for place, axis in axes.items()
        if node.has_input(place)
    }
    results = op.redo(node, 0 if is_batch_first else 1, operands)
    has_steps = node.proto.output[0] and not is_batch_first
    return [results[0]._replace(axis=2), *results[1:]] if has_steps else results


@batches("Attention")
def _attention(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    operands, rows = _on_first_axes(op, node), op.of(node.input(0)).sizes[0]
    mask = op.of(node.input(3)) if node.has_input(3) else None
    if mask and (not mask.is_shared or product(mask.sizes[:-3]) != 1):
        if not op.facts.are_equal((mask := op.padded(mask, 4)).sizes[0], rows):
            if mask.sizes[0] != 1:
                raise UnbatchableError("its mask may have fewer rows than its query")
            mask = op.at(mask, 0)
            apart = op.Unsqueeze(mask.name, axes=[1])
            spread = Placed(op.Expand(apart, op.listing([rows, 1, 1, 1])), 0, (1, rows, *mask.sizes[1:]))
            mask = op.viewed(spread, spread.sizes[1:])
        operands[3] = op.at(mask, 0).name
    return op.redo(node, 0, operands)


@batches("RotaryEmbedding")
def _rotary_embedding(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    return op.redo(node, 0, _on_first_axes(op, node, (0, 3) if node.has_input(3) else (0, 1, 2)))


@batches(ops.LOSSES)
def _loss(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    operands, reduction = _on_first_axes(op, node), op.setting(node, "reduction")
    each, *rest = op.redo(node, 0, operands, reduction="none")
    if reduction == "none":
        return [each, *rest]
    labels = op.of(node.input(1)).sizes
    total = reduced(op, "ReduceSum", each._replace(shape=labels))
    if reduction == "mean":  # Of the labels' weights, which are the losses of scores of -1.
        scores = op.Expand(like(node.input(0), -1), op.Shape(operands[0]))
        ignored = {} if (label := op.setting(node, "ignore_index")) is None else {"ignore_index": label}
        weights = op.NegativeLogLikelihoodLoss(scores, operands[1], node.optional(2), reduction="none", **ignored)
        total = combined(op, "Div", total, reduced(op, "ReduceSum", Placed(weights, 0, labels)))
    return [total, *rest]
