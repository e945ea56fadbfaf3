"""Ops that apply a table of positions: the table is computed by nodes, which the policy then folds or holds."""

import math

import numpy as np

from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import index, ints, like


@rule("AffineGrid(theta, size, align_corners=align_corners)", since_opset=20)
def decompose_affine_grid(op: Builder, theta: Value, size: Value, align_corners: int) -> Rewritten:
    """The shift, plus each coordinate times its column of the matrix."""
    if size.type.elements not in (4, 5) or not theta.type.dtype:
        return None
    rank, one = size.type.elements - 2, like(theta, 1)

    def column(place: int) -> Operand:
        return op.Unsqueeze(op.Gather(theta, index(place), axis=2), axes=list(range(1, rank + 1)))

    grid = column(rank)
    for place in range(rank):
        count = op.Gather(size, index(rank + 1 - place))
        # It counts from the far end, where onnxruntime puts a lone point.
        left = op.Cast(op.Range(op.Sub(count, index(1)), index(-1), index(-1)), to=theta.type.dtype)
        doubled, extent = op.Mul(left, like(theta, 2)), op.Cast(count, to=theta.type.dtype)
        back = (
            op.Div(doubled, op.Max(op.Sub(extent, one), one)) if align_corners else op.Div(op.Add(doubled, one), extent)
        )
        grid = op.Add(grid, op.Mul(op.Unsqueeze(op.Sub(one, back), axes=list(range(1, place + 2))), column(place)))
    return grid


@rule("STFT(signal, step, ..., onesided=onesided)", since_opset=17)
def stft_as_conv(op: Builder, node: Node, signal: Value, step: Value, onesided: int) -> Rewritten:
    """For a real signal: one filter for each frequency's cosine, and one for its sine."""
    window, stride = node.optional(2), op.graph.evaluator.listed(step)
    width = (window and window.type.elements) or op.graph.evaluator.listed(node.optional(3))
    is_real = signal.rank == 2 or (signal.rank == 3 and (signal.sizes or ())[-1] == 1)
    if stride is None or width is None or not is_real or not signal.type.dtype:
        return None
    stride, width = int(np.ravel(stride)[0]), int(np.ravel(width)[0])
    bins = width // 2 + 1 if onesided else width
    turns = op.Mul(np.arange(bins, dtype=np.int64).reshape(-1, 1, 1), np.arange(width, dtype=np.int64))
    angles = op.Mul(op.Cast(op.Mod(turns, index(width)), to=signal.type.dtype), like(signal, -2 * math.pi / width))
    filters = op.Reshape(op.Concat(op.Cos(angles), op.Sin(angles), axis=1), ints(2 * bins, 1, width))
    samples = op.Unsqueeze(signal, axes=[1]) if signal.rank == 2 else op.Transpose(signal, perm=[0, 2, 1])
    frames = op.Conv(samples, op.Mul(filters, window) if window else filters, strides=[stride])
    return op.Reshape(op.Transpose(frames, perm=[0, 2, 1]), ints(0, 0, bins, 2))


RULES = [decompose_affine_grid, stft_as_conv]
