"""What the rules for a high rank share: when they apply, and the Reshapes into merged axes and out of them."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Builder, Context, Node, Operand, Rewritten, Rule, Value
from onnxsim_guard.passes.lowerings.ranks.axes import Groups, Labels, fewest_groups, groupings, merged_sizes, set_apart
from onnxsim_guard.passes.lowerings.ranks.sizes import NoLowerRankError, SizeDrafter
from onnxsim_guard.passes.movement.reshaping import moved, reshaping
from onnxsim_guard.symbolic.expressions import Size, symbols

Shape = tuple[Size, ...]
# Drafts a node on a tensor in these groups, which works on these of the old axes.
AxesStep = Callable[[Operand, Groups, list[int]], str]

# The ops that have a rule.
_LOWERED: set[str] = set()


class Merged(NamedTuple):
    """A tensor with the elements of some value in the same order, and the shape in which it has them."""

    tensor: Value | str
    sizes: Shape


def shape(value: Value) -> Shape:
    if value.sizes is None:
        raise NoLowerRankError
    return value.sizes


class AxisMerger:
    def __init__(self, op: Builder, node: Node, most: int) -> None:
        self.op, self.node, self.most = op, node, most
        self.sizes = SizeDrafter(op, node, most)

    def setting(self, name: str) -> Any:
        return self.op.graph.setting(self.node, name)

    def axis(self) -> int:
        if not isinstance(axis := self.setting("axis"), int) or not (rank := self.node.input(0).rank):
            raise NoLowerRankError
        return axis % rank

    def source(self, value: Value) -> Merged:
        """The value as it was before it was reshaped to a high rank."""
        is_going = True
        while len(shape(value)) > self.most and (maker := value.made_by(*ops.RESHAPING)):
            if is_going := is_going and value.only_reader is not None:
                self.op.rely_on(maker)
            self.op.rely_on(*_unknown_target(maker))
            value = maker.input(0)
        return self.made(value, shape(value))

    def made(self, tensor: Value | str, sizes: Sequence[Size]) -> Merged:
        self.sizes.note(self.op.name_of(tensor), sizes)
        if isinstance(tensor, str):
            self.op.note_shape(tensor, sizes)
        return Merged(tensor, tuple(sizes))

    def reshaped(self, x: Merged, sizes: Sequence[Size]) -> Value | str:
        result = self._reshaped(x, sizes)
        if isinstance(result, str):
            self.op.note_shape(result, sizes)
        return result

    def _reshaped(self, x: Merged, sizes: Sequence[Size]) -> Value | str:
        op, (tensor, given) = self.op, x
        if isinstance(tensor, Value) and tensor.is_stored_constant and given != tuple(sizes) and not _free(sizes):
            return self._stored_as(tensor, sizes)
        if (moves := reshaping(op, self.node.facts, given, sizes)) is not None:
            return op.name_of(moved(tensor, moves)) if moves else tensor
        if op.opset >= ops.FIRST_OPSET_WITH_ALLOWZERO and not all(map(self.node.facts.is_positive, sizes)):
            return op.Reshape(tensor, self.sizes.vector(sizes), allowzero=1)
        if doubtful := [size for size in sizes if not self.node.facts.is_positive(size)]:
            op.assume_nonzero(doubtful)
            names = ", ".join(sorted({name for size in doubtful for name in symbols(size)}))
            op.warn(f"with its axes merged, the model may fail on empty tensors ({names}); --target-opset 14 cures it")
        return op.Reshape(tensor, self.sizes.vector(sizes))

    def restored(self, *results: Merged) -> dict[Value, Operand]:
        """In the shapes of those of the node's own that are used."""
        pairs = zip(results, self.node.outputs, strict=True)
        return {value: self.reshaped(x, shape(value)) for x, value in pairs if value.consumers or value.exported}

    def restored_from(self, results: Sequence[str], groups: Groups) -> dict[Value, Operand]:
        """For results that have the node's own axes in these groups."""
        pairs = zip(results, self.node.outputs, strict=True)
        return self.restored(*(self.made(name, merged_sizes(shape(value), groups)) for name, value in pairs))

    def same_op(self, *operands: Operand, **settings: Any) -> list[str]:
        """Unlike a copy's, its results never take the old names, which stand for other shapes."""
        node = self.node
        settings = scopes.attribute_values(node.proto) | settings
        return self.op.node_with(len(node.outputs), node.op, *operands, name=node.name, **settings)

    def grouped(self, labels: Labels, *operands: tuple[Merged, Shape], spare: int = 0) -> Groups:
        """The best way to merge the axes of these operands, with room for `spare` more."""
        has_batch = bool(labels and operands) and operands[0][1][0] == 1

        def cost(groups: Groups) -> tuple[int, ...]:
            loses_batch = has_batch and len(groups[0]) > 1
            mixed = sum(len(_free([sizes[axis] for axis in group])) > 1 for _, sizes in operands for group in groups)
            if mixed:  # Long sizes may be too long to multiply.
                return loses_batch, mixed, len(operands), -len(groups)
            reshapes = sum(x.sizes != merged_sizes(sizes, groups) for x, sizes in operands)
            return loses_batch, mixed, reshapes, -len(groups)

        if (best := min(groupings(labels, self.most - spare), key=cost, default=None)) is None:
            raise NoLowerRankError
        return best

    def in_groups(self, labels: Labels, *values: Value, spare: int = 0) -> tuple[list[Value | str], Groups]:
        """For operands of one rank."""
        operands = [(self.source(value), shape(value)) for value in values]
        groups = self.grouped(labels, *operands, spare=spare)
        return [self.reshaped(x, merged_sizes(sizes, groups)) for x, sizes in operands], groups

    def in_steps(
        self, x: Merged, given: Shape, wanted: Shape, changes: Mapping[int, Hashable], step: AxesStep
    ) -> Merged:
        """For an op that can work on a few axes at a time. `changes` has the label of each axis that it works on."""
        sizes, waiting = list(given), sorted(changes)

        def labels(axes: list[int]) -> Labels:
            return [changes[axis] if axis in axes else label for axis, label in enumerate(set_apart(sizes))]

        while waiting:
            turns = (waiting[:count] for count in range(len(waiting), 0, -1))
            axes = next((axes for axes in turns if fewest_groups(labels(axes)) <= self.most), waiting)
            groups = self.grouped(labels(axes), (x, tuple(sizes)))
            result = step(self.reshaped(x, merged_sizes(sizes, groups)), groups, axes)
            sizes = [wanted[axis] if axis in axes else size for axis, size in enumerate(sizes)]
            x, waiting = self.made(result, merged_sizes(sizes, groups)), waiting[len(axes) :]
        return x

    def expanded(self, x: Merged, given: Shape, wanted: Shape) -> Merged:
        """`given` and `wanted` have one rank."""

        def step(tensor: Operand, groups: Groups, axes: list[int]) -> str:
            target = merged_sizes([size if axis in axes else 1 for axis, size in enumerate(wanted)], groups)
            return self.op.Expand(tensor, self.sizes.vector(target))

        growing = (axis for axis, sizes in enumerate(zip(given, wanted, strict=True)) if not self.are_equal(*sizes))
        return self.in_steps(x, given, wanted, {axis: "new" if given[axis] == 1 else axis for axis in growing}, step)

    def are_equal(self, first: Size, second: Size) -> bool:
        return self.node.facts.are_equal(first, second)

    def _stored_as(self, constant: Value, sizes: Sequence[Size]) -> str:
        assert constant.tensor is not None
        tensor = TensorProto.FromString(constant.tensor.SerializeToString())
        tensor.dims[:] = [size for size in sizes if isinstance(size, int)]
        return self.op.stored(tensor, like=constant)


def _unknown_target(reshape: Node) -> Collection[Node]:
    """The new nodes that compute its target, if the sizes are too long to follow. The gate must run those too."""

    def makers(node: Node) -> list[Node]:
        operands = node.inputs[1:] if node is reshape else [] if node.op in ops.MEASURING else node.inputs
        return [v.producer for v in operands if v and v.producer and v.producer.is_new and not v.held_sizes]

    return reach(makers(reshape), makers)


def _free(sizes: Sequence[Size]) -> list[Size]:
    return [size for size in sizes if not isinstance(size, int)]


def rank_rule(op_types: Collection[str]) -> Callable[[Callable[[AxisMerger, Node], Rewritten]], Rule]:
    """Make a rule, under the function's name, for the nodes of these ops that have more axes than the limits take."""
    _LOWERED.update(op_types)

    def rewrite(lower: Callable[[AxisMerger, Node], Rewritten], op: Builder, node: Node) -> Rewritten:
        most = op.context.limits.max_rank
        if not most or not _high_values(node, most) or node.disputed or node in op.context.cached(_hopeless):
            return None
        try:
            return lower(AxisMerger(op, node, most), node) if op.context.limits.objections(op.graph, node) else None
        except (NoLowerRankError, OverflowError):  # The second is for a product of sizes that is too long to spell.
            return None

    since = ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS
    return lambda lower: Rule(lower.__name__, op_types, partial(rewrite, lower), since_opset=since)


def _high_values(node: Node, most: int) -> list[Value]:
    return [value for value in (*filter(None, node.inputs), *node.outputs) if (value.rank or 0) > most]


def _hopeless(context: Context) -> Collection[Node]:
    """The illegal nodes that a high rank ties to one with no rule. The driver would find them only one a try."""
    graph, most = context.graph, context.limits.max_rank or 0
    illegal = {node for node in graph.nodes if _high_values(node, most) and context.limits.objections(graph, node)}

    def neighbours(node: Node) -> list[Node]:
        around = (other for value in _high_values(node, most) for other in (value.producer, *value.consumers))
        return [other for other in around if other and other in illegal]

    def is_stuck(node: Node) -> bool:
        fixed = (value.exported or not (value.producer or value.constant) for value in _high_values(node, most))
        return node.op not in _LOWERED or any(fixed)

    return reach(filter(is_stuck, illegal), neighbours)
