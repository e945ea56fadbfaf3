"""The rule that lets a Conv do its own padding where onnxsim does not: with `auto_pad` VALID."""

import numpy as np

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule, unless_skipped
from onnxsim_guard.passes.engine.patterns import setting


@rule(
    "Conv(padded := Pad(x, ..., mode='constant', pads=pads, axes=axes), w, *bias, auto_pad='VALID', pads=own)",
    wanted=unless_skipped("fuse_pad_into_conv"),
)
def pad_in_conv(
    op: Builder,
    node: Node,
    padded: Value,
    x: Value,
    w: Value,
    bias: list[Value | None],
    pads: list[int] | None,
    axes: list[int] | None,
    own: list[int] | None,
) -> Rewritten:
    pad, rank = padded.producer, w.rank
    if not (pad and pads and rank) or any(own or ()):
        return None
    axes = axes or list(range(rank))
    fill = op.graph.evaluator.scalar(pad.input(2)) if pad.has_input(2) else setting(op.graph, pad, "value") or 0
    if fill != 0 or min(pads) < 0 or len(pads) != 2 * len(axes) or not all(-rank <= axis < rank for axis in axes):
        return None
    margins = np.zeros((2, rank), np.int64)
    margins[:, axes] = np.reshape(pads, (2, -1))
    if margins[:, :2].any():
        return None
    kept = {name: setting(op.graph, node, name) for name in ("dilations", "group", "kernel_shape", "strides")}
    total = margins[:, 2:].ravel()
    return op.Conv(x, w, *bias, pads=total.tolist(), **{name: value for name, value in kept.items() if value})
