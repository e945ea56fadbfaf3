"""Computing in int32 in place of int64, and in float32 in place of float64.

Each node ends in a Cast back to the old type. The next one looks past it, so it stays only for a reader that needs it.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.analysis.headroom import Headroom, fill_of, fits_32_bits, is_open_bound
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.legality.bans import STAND_INS
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import Builder, Context, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import cast
from onnxsim_guard.passes.lowerings.retyping import worth_retyping

_INT32, _FLOAT32, _FLOAT64 = np.iinfo(np.int32), np.finfo(np.float32), np.finfo(np.float64)
_LARGEST_WHOLE_FLOAT32 = 2**24
# The attributes by which an op is told the type of its result.
_TYPE_SETTINGS = ("dtype", "output_datatype")


def _may_refuse_types(options: Options) -> bool:
    return bool(options.without or options.target)


@rule(None, wanted=_may_refuse_types, since_opset=ops.FIRST_OPSET_WITH_NUMBERED_CASTS)
def compute_in_int32(op: Builder, node: Node) -> Rewritten:
    return _narrowed(op, node, TensorProto.INT64)


@rule(ops.JOINING, wanted=_may_refuse_types, since_opset=ops.FIRST_OPSET_WITH_NUMBERED_CASTS, lossy=True)
def clamp_slice_bounds(op: Builder, node: Node) -> Rewritten:
    """For a node that puts a Slice's bounds together. Its own result changes, so the gate cannot vouch for it."""
    copies = reach(node.outputs, lambda value: [v for reader in _copiers(value) for v in reader.outputs])
    readers = ((value, reader) for value in copies for reader in value.consumers if reader not in _copiers(value))
    are_bounds = all(reader.op == "Slice" for _, reader in readers) and not any(value.exported for value in copies)
    has_sentinel = any(v.type.dtype == TensorProto.INT64 and not _fits(op, v) for v in node.reads)
    return _narrowed(op, node, TensorProto.INT64, clamps=True) if are_bounds and has_sentinel else None


def _copiers(value: Value) -> list[Node]:
    """The readers that pass its elements on, and do nothing else with them."""

    def passes_on(reader: Node) -> bool:
        is_data = reader.op in ("Concat", "Where") or value not in reader.inputs[1:]
        return is_data and (reader.op in ops.COPYING or reader.op in ("Concat", "Where"))

    return list(filter(passes_on, value.consumers))


@rule("OneHot(indices, depth, values)", wanted=_may_refuse_types)
def one_hot_in_float32(op: Builder, node: Node, indices: Value, depth: Value, values: Value) -> Rewritten:
    """onnxruntime takes int32 indices only beside float32 values."""
    pair = op.graph.evaluator.listed(values)
    if values.type.dtype != TensorProto.INT64 or not pair or max(map(abs, pair)) > _LARGEST_WHOLE_FLOAT32:
        return None
    if not any(worth_retyping(op, node, TensorProto.INT64, TensorProto.INT32)):
        return None
    return op.Cast(*op.copy(node, indices, depth, np.array(pair, np.float32)), to=TensorProto.INT64)


@rule(None, wanted=_may_refuse_types, since_opset=ops.FIRST_OPSET_WITH_NUMBERED_CASTS, lossy=True)
def compute_in_float32(op: Builder, node: Node) -> Rewritten:
    return _narrowed(op, node, TensorProto.DOUBLE)


def _narrowed(op: Builder, node: Node, wide: int, *, clamps: bool = False) -> Rewritten:
    narrow = STAND_INS[wide]
    places, results = worth_retyping(op, node, wide, narrow)
    if not (places or results) or _may_go(op, node):
        return None
    operands: list[Operand] = list(node.inputs)
    for place in places:
        if (operand := _operand(op, node, place, narrow, clamps)) is None:
            return None
        operands[place] = operand
    if (settings := _settings(op, node, narrow) if results else {}) is None:
        return None
    if not clamps and not all(_fits(op, value) for value in results):
        return None
    op.note_narrowing(wide)
    if node.op in ("ReduceMax", "ReduceMin"):  # Over no elements, they give the end of their type's range.
        op.assume_nonzero(node.input(0).sizes or ())
    if node.op == "Cast" and node.output.type.dtype == narrow:
        return operands[0]
    made = dict(zip(node.outputs, op.copy(node, *operands, **settings), strict=True))
    if not _runs(op, made, results, narrow):
        return None
    for value, name in made.items():
        if value.sizes is not None:
            op.note_shape(name, value.sizes)
    return {value: op.Cast(name, to=wide) if value in results else name for value, name in made.items()}


def _may_go(op: Builder, node: Node) -> bool:
    """A Reshape to a high rank goes when its readers look past it."""
    most = op.context.limits.max_rank
    return bool(most and node.op in ops.RESHAPING and (node.output.rank or 0) > most)


def _operand(op: Builder, node: Node, place: int, narrow: int, clamps: bool) -> Operand:
    """None if it does not fit."""
    value = node.input(place)
    if value.is_stored_constant:
        array = op.graph.evaluator.stored(value)
        if fits_32_bits(array):
            return _stored_once(op, value, array)
        return _clamped(array, is_bound=clamps or is_open_bound(node, place, array))
    if not _fits(op, value):
        return None
    if (maker := value.made_by("Cast")) and (source := maker.input(0)).type.dtype != value.type.dtype:
        if value.only_reader:
            op.rely_on(maker)
        return cast(op, source, source.type.dtype, narrow)
    return op.Cast(value, to=narrow)


def _twins(context: Context) -> dict[Value, str]:
    """The name of each constant's narrow copy."""
    return {}


def _stored_once(op: Builder, constant: Value, array: np.ndarray) -> str:
    twins = op.context.cached(_twins)
    if (twin := op.graph.values.get(twins.get(constant, ""))) is None or twin.scope is not constant.scope:
        twins[constant] = op.name_of(_in_32_bits(array))
    return twins[constant]


def _clamped(array: np.ndarray, *, is_bound: bool) -> np.ndarray | None:
    """The ends of the wide type's range become those of the narrow one's. None if another number is too large."""
    if array.dtype.kind != "f":
        return _in_32_bits(np.clip(array, _INT32.min, _INT32.max)) if is_bound else None
    clamped = np.where(np.abs(array) == _FLOAT64.max, np.sign(array) * float(_FLOAT32.max), array)
    return _in_32_bits(clamped) if fits_32_bits(clamped) else None


def _in_32_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "f":
        return np.asarray(array, np.int32)
    # An epsilon that became 0 would no longer keep a divisor from it.
    is_tiny = np.abs(array) < _FLOAT32.tiny
    return np.asarray(np.where(is_tiny & (array != 0), np.sign(array) * _FLOAT32.tiny, array), np.float32)


def _settings(op: Builder, node: Node, narrow: int) -> dict[str, Any] | None:
    """Those that give the result its type. None if a fill does not fit."""
    if node.op != "ConstantOfShape":
        return {name: narrow for name in _TYPE_SETTINGS if op.graph.setting(node, name) is not None}
    fill = fill_of(node)
    fitting = _in_32_bits(fill) if fits_32_bits(fill) else _clamped(fill, is_bound=False)
    return None if fitting is None else {"value": from_array(fitting)}


def _runs(op: Builder, made: dict[Value, str], results: list[Value], narrow: int) -> bool:
    """Whether onnxruntime has a kernel for the drafted node, and its results have the types that they should."""
    new = op.graph.preview(op.replacing({}))[-1]
    wanted = [narrow if value in results else value.type.dtype for value in made]
    given = {value.name: value.type.dtype for value in new.reads}
    return [v.type.dtype for v in new.outputs] == wanted and op.graph.evaluator.kernels.supports(new.proto, given)


def _headroom(context: Context) -> Headroom:
    return Headroom(context.graph)


def _fits(op: Builder, value: Value) -> bool:
    return op.context.cached(_headroom).fits(value)


RULES = [compute_in_int32, clamp_slice_bounds, one_hot_in_float32, compute_in_float32]
