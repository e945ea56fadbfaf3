"""What a chain of Reshapes and Transposes does to the order of the elements, as a strided view of its input."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.ir import scopes
from onnxsim_guard.symbolic.expressions import Size, exact_quotient, product


class Block(NamedTuple):
    """`size` steps through the input, each of `stride` elements. No block has a size of 1."""

    size: Size
    stride: Size


def permutation(transpose: Node) -> list[int] | None:
    """None if the rank is not known."""
    rank, perm = transpose.input(0).rank, scopes.attribute(transpose.proto, "perm")
    if rank is None:
        return None
    axes = list(perm.ints if perm else reversed(range(rank)))
    return axes if sorted(axes) == list(range(rank)) else None


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def view_through(chain: Sequence[Node]) -> list[Block] | None:
    """The fewest blocks that list the result's elements, outermost first. None if no blocks do."""
    view = None
    for node in (node for node in chain if node.op == "Transpose"):
        sizes, perm = node.input(0).sizes, permutation(node)
        if sizes is None or perm is None or 0 in sizes:
            return None
        if (axes := _cut(_joined([Block(product(sizes), 1)]) if view is None else view, sizes)) is None:
            return None
        view = _joined([block for axis in perm for block in axes[axis]])
    return view or []


def in_input_order(view: Sequence[Block]) -> list[Block]:
    by_stride = {block.stride: block for block in view}
    blocks = [by_stride[1]]
    for _ in view[1:]:
        blocks.append(by_stride[blocks[-1].size * blocks[-1].stride])
    return blocks[::-1]


def axes_of(blocks: Sequence[Block], sizes: Sequence[Size]) -> dict[Block, list[int]] | None:
    """The axes that make up each block, without those of size 1. None if an axis lies in two blocks."""
    waiting, found = [axis for axis, size in enumerate(sizes) if size != 1], {block: list[int]() for block in blocks}
    for block, axes in found.items():
        while product(sizes[axis] for axis in axes) != block.size:
            if not waiting:
                return None
            axes.append(waiting.pop(0))
    return None if waiting else found


def _cut(view: Sequence[Block], sizes: Sequence[Size]) -> list[list[Block]] | None:
    """The blocks of each axis of this shape. None if an axis ends where no block divides."""
    waiting, axes = list(reversed(view)), [list[Block]() for _ in sizes]
    for blocks, size in zip(axes, sizes, strict=True):
        left = size
        while left != 1 and waiting:
            block = waiting.pop()
            if (rest := exact_quotient(left, block.size)) is not None:
                blocks.append(block)
                left = rest
            elif (rest := exact_quotient(block.size, left)) is not None:
                blocks.append(Block(left, block.stride * rest))
                waiting.append(Block(rest, block.stride))
                left = 1
            else:
                return None
        if left != 1:
            return None
    return None if waiting else axes


def _joined(view: Sequence[Block]) -> list[Block]:
    joined: list[Block] = []
    for block in view:
        if joined and joined[-1].stride == block.size * block.stride:
            joined[-1] = Block(joined[-1].size * block.size, block.stride)
        elif block.size != 1:
            joined.append(block)
    return joined
