"""The rule that lets a Conv do its own padding."""

import numpy as np

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule, unless_skipped


@rule("""
    padded = Pad(x, ..., mode='constant', pads=pads, axes=axes)
    y      = Conv(padded, w, ..., auto_pad='VALID') | Conv(padded, w, ..., auto_pad='NOTSET')
""", wanted=unless_skipped("fuse_pad_into_conv"))  # fmt: skip
def pad_in_conv(
    op: Builder, node: Node, padded: Value, x: Value, w: Value, pads: list[int] | None, axes: list[int] | None
) -> Rewritten:
    pad, rank, own = padded.producer, w.rank, op.graph.setting(node, "pads") or 0
    if not (pad and pads and rank) or (np.any(own) and op.graph.setting(node, "auto_pad") == "VALID"):
        return None
    axes = axes or list(range(rank))
    fill = op.graph.evaluator.scalar(pad.input(2)) if pad.has_input(2) else op.graph.setting(pad, "value") or 0
    if fill != 0 or min(pads) < 0 or len(pads) != 2 * len(axes) or not all(-rank <= axis < rank for axis in axes):
        return None
    margins = np.zeros((2, rank), np.int64)
    margins[:, axes] = np.reshape(pads, (2, -1))
    if margins[:, :2].any():
        return None
    return op.copy(node, x, *node.inputs[1:], pads=(margins[:, 2:].ravel() + own).tolist(), auto_pad=None)
