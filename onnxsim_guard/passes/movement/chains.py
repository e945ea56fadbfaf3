"""Rules that replace a chain of Reshapes and Transposes with the shortest one that does the same."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Builder, Graph, Node, Rewritten, Search, Value, rule, unless_skipped
from onnxsim_guard.passes.movement.reshaping import Move, moved, reshaping
from onnxsim_guard.passes.movement.views import Block, axes_of, in_input_order, inverse, view_through
from onnxsim_guard.symbolic.expressions import Size

_LONGEST_CHAIN = 8
_SAME_WORK = (
    "eliminate_consecutive_idempotent_ops",
    "fuse_consecutive_reshapes",
    "fuse_consecutive_squeeze_unsqueeze",
    "fuse_consecutive_squeezes",
    "fuse_consecutive_transposes",
    "fuse_consecutive_unsqueezes",
    "fuse_reshape_family",
)


def _chains(graph: Graph, last: Node) -> Iterator[tuple[list[Node], list[Node]]]:
    """Those of two nodes or more that end here, the longest first."""
    chain = [last]
    while len(chain) < _LONGEST_CHAIN and (before := chain[0].input(0).producer) and before.op in ops.MOVING:
        chain.insert(0, before)
    for start in range(len(chain) - 1):
        yield chain[start:][::-1], chain[start:]


@rule(Search(ops.MOVING, _chains, after=ops.MOVING), wanted=unless_skipped(*_SAME_WORK), since_opset=5, shares=True)
def shorten_moves(op: Builder, node: Node, chain: list[Node]) -> Rewritten:
    """Any such chain that is a strided view of its input is a Reshape, a Transpose and a Reshape, at most."""
    x, view = chain[0].input(0), view_through(chain)
    going = [node, *takewhile(lambda inner: inner.output.only_reader, reversed(chain[:-1]))]
    if view is None or x.sizes is None or node.output.sizes is None:
        return None
    if len(view) < 2:
        moves = _last_reshaping(op, node, x.sizes)
    else:
        # Converters take Transposes only up to some rank.
        highest = max(inner.output.rank or 0 for inner in chain if inner.op == "Transpose")
        ways: list[list[Move]] = [
            [*first, partial(op.Transpose, perm=perm), *last]
            for sizes, perm in _transposes(view, x.sizes, node.output.sizes)
            if len(perm) <= max(highest, 4) and any(inner.op == "Transpose" for inner in going)
            if sizes[0] == sizes[perm[0]] == 1 or not _must_keep_batch(op, chain)
            if (first := reshaping(op, node.facts, x.sizes, sizes)) is not None
            if (last := _last_reshaping(op, node, [sizes[axis] for axis in perm])) is not None
        ]
        moves = min(ways, key=len, default=None)
    return moved(x, moves) if moves is not None and len(moves) < len(going) else None


@rule("Transpose(x)", wanted=unless_skipped("eliminate_nop_transpose"), since_opset=5)
def reshape_for_transpose(op: Builder, node: Node, x: Value) -> Rewritten:
    """One that moves only axes of size 1 copies nothing. A matrix product takes it for free, though."""
    view, is_free = view_through([node]), any(reader.op in ("Gemm", "MatMul") for reader in node.output.consumers)
    if view is None or len(view) > 1 or x.sizes is None:
        return None
    moves = _last_reshaping(op, node, x.sizes)
    return None if moves is None or (moves and is_free) else moved(x, moves)


def _must_keep_batch(op: Builder, chain: list[Node]) -> bool:
    """Whether it was spelt in several Transposes, for a limit on ranks, so as to keep a batch of 1 in front."""
    limits, values = op.context.limits, (chain[0].input(0), *(inner.output for inner in chain[:-1]))
    return bool(limits.max_rank and limits.keeps_batch) and all((value.sizes or ())[:1] == (1,) for value in values)


def _last_reshaping(op: Builder, last: Node, given: Sequence[Size]) -> list[Move] | None:
    """The chain's own target serves where no constant does, unless a 0 in it may copy a size."""
    wanted = last.output.sizes
    moves = None if wanted is None else reshaping(op, last.facts, given, wanted)
    if moves is not None or last.op != "Reshape" or not last.has_input(1):
        return moves
    target = last.input(1)
    sizes = op.graph.evaluator.symbolic(target).elements or (None,)
    may_copy = any(size is None or (size != -1 and not last.facts.is_positive(size)) for size in sizes)
    if may_copy and not op.graph.setting(last, "allowzero"):
        return None
    return [lambda x: op.copy(last, x, target)[0]]


def _transposes(
    view: list[Block], given: Sequence[Size], wanted: Sequence[Size]
) -> Iterator[tuple[Sequence[Size], list[int]]]:
    """Each shape and permutation that give the view: of the input's axes, of the result's, or of the blocks."""
    blocks = in_input_order(view)
    if axes := axes_of(blocks, given):
        order = [axis for block in view for axis in axes[block]]
        is_alike = len(given) == len(wanted) and given.count(1) == wanted.count(1)
        yield given, _with_units(order, given, wanted if is_alike else given)
    if axes := axes_of(view, wanted):
        back = _with_units([axis for block in blocks for axis in axes[block]], wanted, wanted)
        yield [wanted[axis] for axis in back], inverse(back)
    batch = [1] if given[0] == wanted[0] == 1 else []  # Some converters take the first axis for the batch.
    perm = [*range(len(batch)), *(len(batch) + blocks.index(block) for block in view)]
    yield [*batch, *(block.size for block in blocks)], perm


def _with_units(order: list[int], sizes: Sequence[Size], places: Sequence[Size]) -> list[int]:
    """A permutation of all axes, which has those of size 1 where `places` has a 1."""
    others, units = iter(order), (axis for axis, size in enumerate(sizes) if size == 1)
    return [next(units if size == 1 else others) for size in places]
