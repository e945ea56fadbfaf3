"""Drafting one graph of the batched model: moving the batch between axes, and computing the sizes that this takes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.schemas import first_opset
from onnxsim_guard.passes.batching.placement import OWN, Placed, UnbatchableError, with_batch
from onnxsim_guard.passes.engine import Builder, Context, Node, Operand, Value
from onnxsim_guard.passes.engine.drafting import index, ints
from onnxsim_guard.passes.movement.reshaping import moved, reshaping
from onnxsim_guard.symbolic.expressions import Expr, Size, exact_quotient, product


class UnmeasurableError(UnbatchableError):
    """A size that no value so far has."""


class BatchBuilder(Builder):
    """A `Value` among a new node's operands must be one that all samples share. Any other goes in as `of` gives it."""

    def __init__(self, context: Context, scope: GraphProto, batch: Size) -> None:
        super().__init__(context, scope, "batch")
        self.batch, self.facts = batch, context.symbols.facts
        self.placed: dict[Value, Placed] = {}
        # For each free size, a tensor and an axis from which to read it.
        self._holders: dict[Size, tuple[Placed, int]] = {}
        self._made: dict[Hashable, Any] = {}
        # The results of the nodes that stay as they were.
        self._kept: set[str] = set()

    def inside(self, body: GraphProto) -> "BatchBuilder":
        inner = BatchBuilder(self.context, body, self.batch)
        inner.placed, inner._holders, inner._made = dict(self.placed), dict(self._holders), dict(self._made)
        return inner

    # The values of the model for one sample.

    def of(self, value: Value) -> Placed:
        return self.placed.get(value) or Placed(value.name, None, value.sizes)

    def has_batch(self, value: Value | None) -> bool:
        return value in self.placed

    def define(self, value: Value, name: str, axis: int | None) -> None:
        placed = Placed(name, axis, value.sizes)
        if axis == OWN and placed.shape and placed.shape[0] == 1 and value.producer:
            placed = self.at(placed, 0)  # So that a higher rank does not spread through the model.
        if axis is not None:
            self.placed[value] = placed
        elif name != value.name:
            self.keep(make_node("Identity", [name], [value.name]))
        for place, size in enumerate(placed.shape or ()):
            if isinstance(size, Expr):
                self._holders.setdefault(size, (placed, place))

    def count_samples_in(self, value: Value, axis: int) -> None:
        self._holders.setdefault(self.batch, (Placed(value.name, None, value.sizes), axis))

    def setting(self, node: Node, name: str) -> Any:
        """None only if the node does not have it."""
        found, value = self.graph.setting(node, name), self.graph.input_called(node, name)
        self.require_shared(value)
        if found is None and value:
            raise UnbatchableError(f"its input {name} is not a constant")
        return found

    # Nodes.

    def name_of(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            self.require_shared(operand)
        return super().name_of(operand)

    def require_shared(self, *values: Value | None) -> None:
        for value in (value for value in values if value and self.has_batch(value)):
            raise UnbatchableError(f"it takes one {value.name!r} for all samples, and each has its own")

    def node_with(self, outputs: int, op_type: str, *operands: Operand, name: str = "", **settings: Any) -> list[str]:
        self.require_opset(first_opset(op_type))
        return super().node_with(outputs, op_type, *operands, name=name, **settings)

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise UnbatchableError(f"that takes opset {opset} (--target-opset {opset} gives it)")

    def keep(self, proto: NodeProto) -> None:
        self._kept.update(proto.output)
        self.add(proto)

    def redo(self, node: Node, axis: int | None, operands: Mapping[int, Operand], /, **settings: Any) -> list[Placed]:
        """The same node with these operands, by their places. Each of its results has the batch on `axis`."""
        names = self.copy(node, *(operands.get(place, value) for place, value in enumerate(node.inputs)), **settings)
        return [Placed(name, axis, value.sizes) for name, value in zip(names, node.outputs, strict=True)]

    @property
    def last_node(self) -> NodeProto:
        return self._draft.nodes[-1][0]

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    # Sizes.

    def listing(self, sizes: Iterable[Size]) -> str:
        """A vector of these sizes. Each is a product of numbers, the batch and the sizes of earlier values."""

        def make() -> str:
            parts: list[Operand] = []
            for is_number, run in groupby(listed, lambda size: isinstance(size, int)):
                members = list(run)
                parts += [np.array(members, np.int64)] if is_number else map(self._measured, members)
            return self.Concat(*parts, axis=0) if parts[1:] else self.name_of(parts[0] if parts else ints())

        listed = tuple(sizes)
        return str(self._once(("listing", listed), make))

    def scalar(self, size: Size) -> Operand:
        return index(size) if isinstance(size, int) else self.Gather(self.listing([size]), index(0))

    def sample_numbers(self, step: Size = 1) -> Placed:
        """0 for the first sample, `step` for the second, and so on."""

        def make() -> str:
            if step == 1:
                return self.Range(index(0), self.scalar(self.batch), index(1))
            return self.Mul(self.sample_numbers().name, self.scalar(step))

        return Placed(self._once(("numbers", step), make), OWN, ())

    def _measured(self, size: Size) -> str:
        if size in self._holders:
            holder, axis = self._holders[size]
            shape = self._once(("shape", holder.name), lambda: self.Shape(holder.name))
            length = self.Gather(shape, ints(holder.real_axis(axis)))
            return self.Div(length, self.listing([self.batch])) if holder.axis == axis else length
        if (factor := self._factor_of(size)) is None:
            raise UnmeasurableError("a size that it needs is not known before it runs")
        return self.Mul(self.listing([factor]), self.listing([exact_quotient(size, factor) or 0]))

    def _factor_of(self, size: Size) -> Size | None:
        """One that is at hand, and leaves a product of such sizes. Each step lowers the degree."""
        for factor in (each for each in self._holders if isinstance(each, Expr)):
            rest = exact_quotient(size, factor)
            if rest is not None and (isinstance(rest, int) or self._factor_of(rest)):
                return factor
        return None

    # Layouts.

    def at(self, x: Placed, axis: int) -> Placed:
        """With the batch on this axis. A shared tensor is repeated for each sample."""
        if x.axis == axis:
            return x
        name = self._once((x, axis), lambda: self._spread(x, axis) if x.is_shared else self._moved(x, axis))
        result = Placed(name, axis, x.shape)
        if not x.is_shared:
            self._made.setdefault((result, x.axis), x.name)
        return result

    def stacked(self, x: Placed) -> Placed:
        """With the batch on the first axis, which a scalar gains."""
        return self.at(x, 0 if x.rank else OWN)

    def clear_of(self, x: Placed, axes: Iterable[int]) -> Placed:
        """With the batch on none of these axes of a sample."""
        is_in_the_way = x.is_shared or x.axis in {axis % x.rank for axis in axes}
        return self.at(x, OWN) if is_in_the_way else x

    def viewed(self, x: Placed, sizes: Sequence[Size]) -> Placed:
        """Each sample reshaped. The batch goes to the first new axis that has as many elements before it."""
        sizes = tuple(sizes)
        if sizes == x.sizes:
            return x
        if (axis := x.axis) is not None and (axis := self.axis_in_view(x, sizes)) is None:
            x, axis = self.at(x, 0), 0
        given, wanted = with_batch(x.sizes, x.axis, self.batch), with_batch(sizes, axis, self.batch)
        return Placed(self._reshaped(x.name, given, wanted), axis, sizes)

    def axis_in_view(self, x: Placed, sizes: Sequence[Size]) -> int | None:
        before = product(x.sizes[: max(x.along, 0)])
        fitting = (axis for axis in range(len(sizes)) if self.facts.are_equal(product(sizes[:axis]), before))
        return next(fitting, None) if sizes else OWN

    def padded(self, x: Placed, rank: int) -> Placed:
        """With axes of size 1 in front, as broadcasting adds them."""
        return self.viewed(x, (1,) * (rank - x.rank) + x.sizes)

    def transposed(self, x: Placed, order: Sequence[int]) -> Placed:
        perm = [0] * (x.axis == OWN) + [x.real_axis(axis) for axis in order]
        axis = x.axis if x.axis in (None, OWN) else order.index(x.along)
        return Placed(self.Transpose(x.name, perm=perm), axis, tuple(x.sizes[place] for place in order))

    def _spread(self, x: Placed, axis: int) -> str:
        ones = (1,) * x.rank
        if self.batch == 1:
            return self._reshaped(x.name, x.sizes, with_batch(x.sizes, axis, 1))
        is_expanded = axis == OWN or x.sizes[axis] == 1
        return self.node("Expand" if is_expanded else "Tile", x.name, self.listing(with_batch(ones, axis, self.batch)))

    def _moved(self, x: Placed, axis: int) -> str:
        name, sizes, given = x.name, x.sizes, with_batch(x.sizes, x.axis, self.batch)
        start, end = max(x.along, 0), max(axis, 0)
        if any(size != 1 for size in sizes[min(start, end) : max(start, end)]):
            is_alone = x.axis != OWN and sizes[start] == 1
            apart = (*sizes[:start], self.batch, *sizes[start + is_alone :])
            order = [place for place in range(len(apart)) if place != start]
            order.insert(end - (is_alone and end > start), start)
            name = self.Transpose(self._reshaped(name, given, apart), perm=order)
            given = tuple(apart[place] for place in order)
        return self._reshaped(name, given, with_batch(sizes, axis, self.batch))

    def _reshaped(self, name: str, given: Sequence[Size], wanted: Sequence[Size]) -> str:
        if (moves := reshaping(self, self.facts, given, wanted)) is not None:
            return self.name_of(moved(name, moves))
        keeps_zeros = self.opset >= ops.FIRST_OPSET_WITH_ALLOWZERO and not all(map(self.facts.is_positive, wanted))
        return self.Reshape(name, self.listing(wanted), **{"allowzero": 1} if keeps_zeros else {})

    # The finished graph.

    def written(self, outputs: Mapping[str, str]) -> GraphProto:
        """`outputs` has the tensor that each name is to stand for. Values and nodes get their old names back."""
        own = {value: x.name for value, x in self.placed.items() if value.scope is self._scope and value.producer}
        made = {name for proto, _ in self._draft.nodes for name in proto.output} - self._kept
        renames: dict[str, str] = {}
        for wanted, name in outputs.items():
            if name != wanted:
                renames[name if name in made and name not in renames else self.Identity(name)] = wanted
                renames[wanted] = self.graph.names.fresh(f"{wanted}_shared")
        for value, name in own.items():
            if name in made and value.name not in outputs:
                renames.setdefault(name, value.name)
        draft, graph = self.replacing(own), GraphProto()
        graph.CopyFrom(self._scope)
        scopes.set_list(graph, "node", (proto for proto, _ in draft.nodes))
        graph.initializer.extend(tensor for tensor, _ in draft.tensors)
        changed = {value.name for value in self.placed}
        scopes.keep_only(graph.value_info, lambda entry: entry.name not in changed)
        declared = GraphProto(output=graph.output).output
        scopes.rename_values(graph, renames)
        scopes.set_list(graph, "output", declared)
        return graph
