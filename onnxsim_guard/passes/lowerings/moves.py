"""Ops that only move or repeat elements, in terms of each other."""

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import TO_THE_END, ints, like

_MOST_COPIES = 64


@rule("Unsqueeze(x, axes=axes)")
def unsqueeze_axis_by_axis(op: Builder, node: Node, x: Value, axes: list[int]) -> Rewritten:
    if len(axes) < 2 or not (rank := node.output.rank) or node.output.type.static is not None:
        return None
    result: Operand = x
    for axis in sorted(axis % rank for axis in axes):
        result = op.Unsqueeze(result, axes=[axis])
    return result


@rule(ops.RESHAPING - {"Identity"})
def reshape_plainly(op: Builder, node: Node) -> Rewritten:
    """To a stored shape with no 0 in it, and at most one size left open."""
    sizes = node.output.sizes
    if sizes is None or 0 in sizes or (node.op == "Reshape" and not op.graph.setting(node, "allowzero")):
        return None
    target = [size if isinstance(size, int) else -1 for size in sizes]
    return op.Reshape(node.input(0), ints(*target)) if target.count(-1) < 2 else None


@rule(ops.BROADCASTING | {"Expand", "MatMul"}, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def give_operands_one_rank(op: Builder, node: Node) -> Rewritten:
    """A scalar constant stays one."""
    rank, operands = node.output.rank or 0, node.inputs[: 1 if node.op == "Expand" else None]
    short = [v for v in operands if v and v.rank is not None and v.rank < rank and (v.rank or not v.constant)]
    has_vector = node.op == "MatMul" and any(value.rank == 1 for value in node.reads)
    if not short or has_vector or not op.context.limits.object_to_form_only(op.graph, node):
        return None
    raised: dict[Value | None, Operand] = {v: op.Unsqueeze(v, axes=list(range(rank - (v.rank or 0)))) for v in short}
    return op.copy(node, *(raised.get(value, value) for value in node.inputs))


@rule(ops.BROADCASTING, since_opset=ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS)
def broadcast_by_expand(op: Builder, node: Node) -> Rewritten:
    short = [value for value in node.reads if not value.constant and value.sizes != node.output.sizes]
    whole = next((value for value in node.reads if value.sizes and value.sizes == node.output.sizes), None)
    if not short or not (whole or node.output.type.static) or not op.context.limits.object_to_form_only(op.graph, node):
        return None
    shape = ints(*fixed) if (fixed := node.output.type.static) else op.Shape(whole)
    return op.copy(node, *(op.Expand(value, shape) if value in short else value for value in node.inputs))


@rule("MatMul(a, b)", since_opset=11)
def multiply_vector_as_matrix(op: Builder, a: Value, b: Value) -> Rewritten:
    if not (spare := [axis for axis, value in ((-2, a), (-1, b)) if value.rank == 1]):
        return None
    rows, columns = (op.Unsqueeze(v, axes=[axis]) if v.rank == 1 else v for axis, v in ((0, a), (1, b)))
    return op.Squeeze(op.MatMul(rows, columns), axes=spare)


@rule("Concat(*parts, axis=axis)")
def concat_behind_first_axis(op: Builder, node: Node, parts: list[Value], axis: int) -> Rewritten:
    """For a tool that takes the first axis for the batch."""
    shape = node.output.type.static
    if not shape or not all(shape) or axis % len(shape) or not op.context.limits.keeps_batch:
        return None
    return op.Reshape(op.Concat(*(op.Reshape(part, ints(1, -1)) for part in parts), axis=1), ints(*shape))


def _repeats(node: Node) -> list[int] | None:
    """How many times each axis of the result holds the input's."""
    before, after = node.input(0).sizes, node.output.sizes
    if before is None or after is None or len(before) != len(after):
        return None
    counts = [1 if old == new else new // old if old and new else 0 for old, new in zip(before, after, strict=True)]
    known = [count for count in counts if isinstance(count, int) and count]
    return known if len(known) == len(counts) else None


@rule({"Expand"})
def expand_by_tile(op: Builder, node: Node) -> Rewritten:
    return op.Tile(node.input(0), ints(*repeats)) if (repeats := _repeats(node)) else None


@rule(ops.SPREADING)
def repeat_by_concat(op: Builder, node: Node) -> Rewritten:
    if not (repeats := _repeats(node)) or max(repeats) > _MOST_COPIES:
        return None
    result: Operand = node.input(0)
    for axis, count in enumerate(repeats):
        result = op.Concat(*[result] * count, axis=axis) if count > 1 else result
    return result


@rule("Expand(x, shape)")
def expand_by_product(op: Builder, node: Node, x: Value) -> Rewritten:
    """One axis at a time, so that the constants stay small."""
    if not (repeats := _repeats(node)) or not x.type.dtype or to_numpy(x.type.dtype).kind not in "fi":
        return None
    result: Operand = x
    for axis, count in enumerate(repeats):
        ones = like(x, np.ones([count if each == axis else 1 for each in range(len(repeats))]))
        result = op.Mul(result, ones) if count > 1 else result
    return result


@rule("(DepthToSpace | SpaceToDepth)(x, blocksize=block)")
def move_blocks_by_transpose(op: Builder, node: Node, x: Value, block: int) -> Rewritten:
    shape, result = (x.sizes or (None,))[1:], (node.output.sizes or (None,))[1:]
    fixed = [size for size in (*shape, *result) if isinstance(size, int)]
    if len(fixed) != 6:
        return None
    (channels, height, width), is_by_column = fixed[:3], op.graph.setting(node, "mode") == "CRD"
    if node.op == "SpaceToDepth":
        split = channels, height // block, block, width // block, block
        order = [0, 1, 3, 5, 2, 4] if is_by_column else [0, 3, 5, 1, 2, 4]
    elif is_by_column:
        split, order = (fixed[3], block, block, height, width), [0, 1, 4, 2, 5, 3]
    else:
        split, order = (block, block, fixed[3], height, width), [0, 3, 4, 1, 5, 2]
    return op.Reshape(op.Transpose(op.Reshape(x, ints(-1, *split)), perm=order), ints(-1, *fixed[3:]))


def _pads_by_axis(op: Builder, node: Node) -> dict[int, tuple[int, int]] | None:
    pads, axes, rank = op.graph.setting(node, "pads"), op.graph.setting(node, "axes"), node.input(0).rank
    if pads is None or not rank or (node.has_input(3) and axes is None):
        return None
    named = [axis % rank for axis in axes or range(rank)]
    return {axis: (a, b) for axis, a, b in zip(named, pads, pads[len(named) :], strict=False) if a or b}


@rule({"Pad"}, since_opset=11)
def crop_by_slice(op: Builder, node: Node) -> Rewritten:
    pads, x = _pads_by_axis(op, node), node.input(0)
    if not pads or min(map(min, pads.values())) >= 0:
        return None
    cropped: Operand = x
    for axis, (before, after) in pads.items():
        if min(before, after) < 0:
            cropped = op.Slice(cropped, ints(max(-before, 0)), ints(after if after < 0 else TO_THE_END), ints(axis))
    growth = np.maximum(op.graph.setting(node, "pads"), 0).astype(np.int64)
    return op.copy(node, cropped, growth, *node.inputs[2:]) if growth.any() else cropped


@rule({"Pad"}, since_opset=11)
def pad_by_copies(op: Builder, node: Node) -> Rewritten:
    """Of the edges, by Gather, or of the constant, by Concat."""
    pads, x, mode = _pads_by_axis(op, node), node.input(0), op.graph.setting(node, "mode")
    filler = op.graph.evaluator.scalar(node.input(2)) if node.has_input(2) else 0
    if not pads or min(map(min, pads.values())) < 0 or not x.type.static or not all(x.type.static) or filler is None:
        return None
    result: Operand = x
    shape = list(x.type.static)
    for axis, amounts in pads.items():
        if mode == "constant":
            before, after = (
                [like(x, np.full([*shape[:axis], n, *shape[axis + 1 :]], filler))] if n else [] for n in amounts
            )
            result = op.Concat(*before, result, *after, axis=axis)
        else:
            result = op.Gather(result, np.pad(np.arange(shape[axis], dtype=np.int64), amounts, mode), axis=axis)
        shape[axis] += sum(amounts)
    return result


RULES = [
    unsqueeze_axis_by_axis,
    reshape_plainly,
    give_operands_one_rank,
    broadcast_by_expand,
    multiply_vector_as_matrix,
    concat_behind_first_axis,
    expand_by_tile,
    repeat_by_concat,
    expand_by_product,
    move_blocks_by_transpose,
    crop_by_slice,
    pad_by_copies,
]
