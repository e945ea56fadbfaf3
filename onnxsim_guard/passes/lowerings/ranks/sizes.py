"""Drafting the nodes that compute a free size at run time, from the shapes of values of a low rank."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.passes.engine import Builder, Node, Operand
from onnxsim_guard.passes.engine.drafting import ints
from onnxsim_guard.symbolic.expressions import Atom, Expr, Kind, Monomial, Size, from_atom


class NoLowerRankError(Exception):
    """The node cannot be spelt with so few axes."""


class SizeDrafter:
    """Each size is drafted as a vector of one element."""

    def __init__(self, op: Builder, node: Node, most: int) -> None:
        self._op, self._node, self._most = op, node, most
        self._places: dict[Size, tuple[str, int]] = {}
        self._shapes: dict[str, str] = {}
        self._drafted: dict[Size, Operand] = {}
        self._has_searched = False

    def note(self, tensor: str, sizes: Sequence[Size]) -> None:
        """Its sizes can be read from it."""
        for axis, size in enumerate(sizes if len(sizes) <= self._most else ()):
            self._places.setdefault(size, (tensor, axis))

    def vector(self, sizes: Sequence[Size]) -> Operand:
        parts = list(self._parts(sizes)) or [ints()]
        return parts[0] if len(parts) == 1 else self._op.Concat(*parts, axis=0)

    def _parts(self, sizes: Sequence[Size]) -> Iterator[Operand]:
        for is_fixed, run in groupby(sizes, lambda size: isinstance(size, int)):
            entries = list(run)
            yield from [np.array(entries, np.int64)] if is_fixed else map(self._size, entries)

    def _size(self, size: Size) -> Operand:
        if isinstance(size, int):
            return ints(size)
        if size not in self._drafted:
            self._drafted[size] = self._read(size) or self._computed(size)
        return self._drafted[size]

    def _read(self, size: Size) -> str | None:
        if size not in self._places and not self._has_searched:
            self._has_searched = True
            for value in reach(self._node.reads, lambda value: value.producer.reads if value.producer else ()):
                self.note(value.name, value.sizes or ())
        if size not in self._places:
            return None
        tensor, axis = self._places[size]
        if tensor not in self._shapes:
            self._shapes[tensor] = self._op.Shape(tensor)
        return self._op.Gather(self._shapes[tensor], ints(axis))

    def _computed(self, size: Expr) -> Operand:
        if size.atom:
            return self._atom(size.atom)
        return reduce(self._op.Add, [self._term(*term) for term in size.terms])

    def _term(self, monomial: Monomial, factor: int) -> Operand:
        factors = [self._size(from_atom(atom)) for atom in monomial]
        return reduce(self._op.Mul, factors if factor == 1 and factors else [*factors, ints(factor)])

    def _atom(self, atom: Atom) -> Operand:
        op, operands = self._op, list(map(self._size, atom.operands))
        if atom.kind is Kind.SYMBOL:
            raise NoLowerRankError
        if atom.kind is Kind.QUOTIENT:
            dividend, divisor = operands
            if not all(self._node.facts.at_most(0, size) for size in atom.operands):  # Div rounds toward 0.
                dividend = op.Sub(dividend, op.Mod(dividend, divisor))
            return op.Div(dividend, divisor)
        if atom.kind is Kind.SELECT:
            return op.Where(op.Equal(operands[0], ints(0)), operands[2], operands[1])
        if atom.kind is Kind.BROADCAST:
            return reduce(lambda first, second: op.Where(op.Equal(first, ints(1)), second, first), operands)
        return op.node("Min" if atom.kind is Kind.MIN else "Max", *operands)
