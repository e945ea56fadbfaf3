"""IsNaN, Where and bool, as arithmetic on 0 and 1. Since 0 times infinity is NaN, only finite values are multiplied."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import FLOATS, to_numpy
from onnxsim_guard.passes.engine import Builder, Graph, Node, Operand, Rewritten, Search, Value, rule
from onnxsim_guard.passes.engine.drafting import cast, like

_REAL, _BOOL = TensorProto.FLOAT, TensorProto.BOOL
# They move the elements of these inputs, whatever their type.
_MOVED = {
    **dict.fromkeys(ops.COPYING | ops.named("DepthToSpace ReduceMax ReduceMin SpaceToDepth Trilu"), slice(1)),
    "Concat": slice(None),
    "Pad": slice(0, 3, 2),
    "ScatterElements": slice(0, 3, 2),
    "ScatterND": slice(0, 3, 2),
    "Where": slice(None),
}
_SPELLABLE = ops.LOGICAL | ops.COMPARING | _MOVED.keys() | {"Cast", "IsInf", "IsNaN"}
# Python's stack bounds the length of a formula.
_MOST_NODES = 200
_ONE, _ZERO = np.ones((), np.float32), np.zeros((), np.float32)


@rule("Where(IsNaN(x), _, x)", shares=True)
def drop_idle_nan_guard(op: Builder, node: Node, x: Value) -> Rewritten:
    """PyTorch puts one after the Softmax of each attention."""
    return x if op.graph.magnitudes.are_finite(x) and node.output.sizes == x.sizes else None


@rule(
    """
    mask = Where(seen, shown, hidden)
    shares = Softmax(Add(scores, mask), axis=axis)
    Where(IsNaN(shares), 0, shares)
    """,
    shares=True,
    since_opset=13,
)
def zero_hidden_rows(op: Builder, seen: Value, shown: float, hidden: Value, scores: Value, axis: int) -> Rewritten:
    """Behind a mask of minus infinity, a row is NaN if nothing in it is seen."""
    is_wide = scores.type.dtype in (_REAL, TensorProto.DOUBLE)
    if (
        op.graph.evaluator.scalar(hidden) != -math.inf
        or shown
        or not is_wide
        or not op.graph.magnitudes.are_finite(scores)
    ):
        return None
    if not scores.rank or axis % scores.rank != scores.rank - 1 or not seen.rank:
        return None
    least = like(scores, np.finfo(to_numpy(scores.type.dtype)).min)
    flags = op.Cast(seen, to=scores.type.dtype)
    shares = op.Softmax(op.Add(scores, op.Mul(op.Sub(like(scores, 1), flags), least)), axis=-1)
    return op.Mul(shares, op.ReduceMax(flags, axes=[-1]))


@rule("IsNaN(x)", since_opset=11)
def compare_with_itself(op: Builder, x: Value) -> Rewritten:
    return op.Not(op.Equal(x, x))


@rule("IsInf(x, detect_negative=below, detect_positive=above)", since_opset=11)
def compare_with_infinity(op: Builder, x: Value, below: int, above: int) -> Rewritten:
    if not x.type.dtype or not (below or above):
        return None
    return op.Equal(op.Abs(x) if below and above else x, like(x, np.inf if above else -np.inf))


def _is_bool(value: Value | None) -> bool:
    return value is not None and value.type.dtype == _BOOL


def _is_spellable(node: Node | None) -> bool:
    return node is not None and node.op in _SPELLABLE and _is_bool(node.output)


def _formula_of(node: Node) -> list[Node]:
    """The node, and those that compute its bool operands."""

    def before(each: Node) -> Iterator[Node]:
        return (v.producer for v in each.reads if _is_bool(v) and v.producer and _is_spellable(v.producer))

    return list(reach([node], before))


def _with_formula(graph: Graph, node: Node) -> Iterator[tuple[list[Node]]]:
    if any(map(_is_bool, (*node.reads, node.output))) and len(formula := _formula_of(node)) <= _MOST_NODES:
        yield (formula,)


class _Numbers:
    """Drafts bool values as float32."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self.spelt, self.of = cache(self._spelt), cache(self._of)

    def _of(self, value: Value) -> Operand:
        return self.spelt(value) or self._op.Cast(value, to=_REAL)

    def _spelt(self, value: Value) -> Operand:
        """None where only a Cast of the value itself will do."""
        op, node = self._op, value.producer
        if value.is_stored_constant:
            return op.name_of(op.graph.evaluator.stored(value).astype(np.float32))
        return self._result(node, value) if node and _is_spellable(node) else None

    def _result(self, node: Node, value: Value) -> Operand:
        op = self._op
        if node.op in ops.LOGICAL or (node.op == "Equal" and _is_bool(node.input(0))):
            a, b = self.of(node.input(0)), self.of(node.inputs[-1])
            return _logic(op, node.op, a, b)
        if node.op in ops.COMPARING:
            return self._comparison(node)
        if node.op == "Cast":
            return self._nonzero(node.input(0))
        if node.op in ("IsInf", "IsNaN"):
            x = node.input(0)
            return (
                cast(op, op.Mul(op.Abs(x), like(x, 0)), x.type.dtype, _REAL)
                if op.graph.magnitudes.are_finite(x)
                else None
            )
        if node.op == "Where":
            flags, first, second = map(self.of, node.inputs)
            return op.Add(op.Mul(flags, first), op.Mul(op.Sub(_ONE, flags), second))
        moved = node.inputs[_MOVED[node.op]]
        if op.graph.setting(node, "reduction") not in (None, "none"):
            return None
        operands = [self.of(each) if each and each in moved else each for each in node.inputs]
        settings = scopes.attribute_values(node.proto)
        return op.node_with(len(node.outputs), node.op, *operands, **settings)[node.outputs.index(value)]

    def _nonzero(self, x: Value) -> Operand:
        op = self._op
        if _is_bool(x):
            return self.of(x)
        if x.type.dtype in FLOATS:
            return cast(op, op.Abs(op.Sign(x)), x.type.dtype, _REAL) if op.graph.magnitudes.are_finite(x) else None
        return op.Min(op.Abs(op.Cast(x, to=_REAL)), _ONE) if _is_whole(x) else None

    def _comparison(self, node: Node) -> Operand:
        op, (a, b) = self._op, (node.input(0), node.input(1))
        if not op.context.limits.objections(op.graph, node) or not op.graph.magnitudes.suits_arithmetic(node):
            return None
        a, b = (b, a) if node.op in ("Less", "GreaterOrEqual") else (a, b)
        is_by_zero = op.graph.evaluator.scalar(b) == 0 and not b.rank
        if a.type.dtype in FLOATS:
            sign = cast(op, op.Sign(a if is_by_zero else op.Sub(a, b)), a.type.dtype, _REAL)
            holds = op.Abs(sign) if node.op == "Equal" else op.Relu(sign)
        else:  # A difference may wrap, but never to 0.
            difference = (
                a if is_by_zero and node.op == "Equal" else op.Sub(a, b if node.op == "Equal" else op.Min(a, b))
            )
            holds = op.Min(op.Abs(op.Cast(difference, to=_REAL)), _ONE)
        return holds if node.op in ("Greater", "Less") else op.Sub(_ONE, holds)


def _is_whole(value: Value) -> bool:
    return bool(value.type.dtype) and to_numpy(value.type.dtype).kind in "iu"


def _logic(op: Builder, kind: str, a: Operand, b: Operand) -> str:
    if kind == "Not":
        return op.node("Sub", _ONE, a)
    if kind in ("And", "Or"):
        return op.node("Mul" if kind == "And" else "Max", a, b)
    differs = op.Abs(op.Sub(a, b))
    return differs if kind == "Xor" else op.Sub(_ONE, differs)


@rule(Search({"Where"}, _with_formula), shares=True, since_opset=9)
def select_by_arithmetic(op: Builder, node: Node) -> Rewritten:
    """An infinite constant comes of a division by 0, so that nothing multiplies it."""
    condition, branches, dtype = node.input(0), (node.input(1), node.input(2)), node.output.type.dtype
    numbers = [None if value.rank else op.graph.evaluator.scalar(value) for value in branches]
    if dtype == _BOOL or not op.graph.magnitudes.suits_arithmetic(node):
        return None
    taken = cast(op, _Numbers(op).of(condition), _REAL, dtype)
    shares = [cache(lambda: taken), cache(lambda: op.Sub(like(node.output, 1), taken))]
    terms = []
    for value, number, share, rest in zip(branches, numbers, shares, shares[::-1], strict=True):
        if number in (-math.inf, math.inf):
            terms.append(op.Div(share() if number > 0 else op.Mul(share(), like(value, -1)), rest()))
        elif number != 0:
            terms.append(op.Mul(share(), value))
    return op.Add(*terms) if len(terms) == 2 else terms[0] if terms else op.Mul(taken, branches[0])


@rule(Search({"Cast"}, _with_formula), shares=True, since_opset=9)
def cast_flags_by_arithmetic(op: Builder, node: Node) -> Rewritten:
    x, dtype = node.input(0), node.output.type.dtype
    number = _Numbers(op).spelt(x) if _is_bool(x) and dtype not in (_BOOL, TensorProto.STRING) else None
    return number and cast(op, number, _REAL, dtype)


@rule(Search(_SPELLABLE, _with_formula), shares=True, since_opset=9)
def compute_flags_by_arithmetic(op: Builder, node: Node) -> Rewritten:
    """For a reader that needs a bool: only the last step gives one."""

    def needs_a_bool(reader: Node) -> bool:
        is_selection = reader.op == "Where" and op.graph.magnitudes.suits_arithmetic(reader)
        return not (is_selection or reader.op == "Cast" or _is_spellable(reader))

    value = node.output
    if not _is_bool(value) or len(node.outputs) > 1 or not (value.exported or any(map(needs_a_bool, value.consumers))):
        return None
    if (number := _Numbers(op).spelt(value)) is None:
        return None
    return op.Cast(number, to=_BOOL) if _BOOL in op.context.limits.bans.types else op.Greater(number, _ZERO)


GUARD_RULES = [drop_idle_nan_guard, zero_hidden_rows]
RULES = [
    compare_with_itself,
    compare_with_infinity,
    select_by_arithmetic,
    cast_flags_by_arithmetic,
    compute_flags_by_arithmetic,
]
