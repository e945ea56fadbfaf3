"""The steps between the versions of Attention."""

from functools import reduce

import numpy as np
from onnx import TensorProto

from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.passes.engine import Builder, Node, Operand, Value
from onnxsim_guard.passes.engine.drafting import ints, like
from onnxsim_guard.passes.opsets.adapters import adapter
from onnxsim_guard.passes.opsets.forms import Form, ObstacleError


def padded_mask(op: Builder, tensor: Operand, mask: Value, total: Operand, filler: np.ndarray) -> str:
    """The tensor has the mask's shape, and gets the `total` length on its last axis."""
    missing = op.Sub(total, op.Gather(op.Shape(mask), ints(-1)))
    return op.node("Pad", tensor, op.Concat(np.zeros(2 * (mask.rank or 0) - 1, np.int64), missing, axis=0), filler)


@adapter({"Attention"}, 24, up=True, down=True)
def mask_every_key(op: Builder, form: Form) -> None:
    """Opset 23 broadcasts a mask that is too short, and from 24 on it hides the remaining keys."""
    node, mask = form.node, form.node.optional(3)
    if mask is None or covers_every_key(node, mask):
        return
    if op.opset >= 24 and mask.sizes and node.facts.at_most(2, mask.sizes[-1]):
        return
    form.is_structural = False
    keys = filter(None, (node.input(1), node.optional(4)))
    total = reduce(op.Add, [op.Shape(value, start=-2, end=-1) for value in keys])
    if op.opset >= 24:
        form.inputs["attn_mask"] = op.Expand(mask, total)
    elif mask.rank and mask.type.dtype in (*FLOATS, TensorProto.BOOL):
        hidden = like(mask, -np.inf if mask.type.dtype in FLOATS else False)
        form.inputs["attn_mask"] = padded_mask(op, mask, mask, total, hidden)
    else:
        raise ObstacleError("its mask may be shorter than its keys")


@adapter({"Attention"}, 25, up=True)
def drop_idle_head_counts(op: Builder, form: Form) -> None:
    """With the heads on an axis of their own, these were ignored, and are now an error."""
    if form.node.input(0).rank == 4:
        form.drop("q_num_heads", "kv_num_heads")


def covers_every_key(node: Node, mask: Value) -> bool:
    lengths = [value.sizes[-2] if value.sizes else None for value in (node.input(1), node.optional(4)) if value]
    known = [size for size in lengths if size is not None]
    return bool(mask.sizes) and known == lengths and node.facts.are_equal((mask.sizes or ())[-1], sum(known))
