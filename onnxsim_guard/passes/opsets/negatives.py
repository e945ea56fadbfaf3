"""Negative axes and indices, which came with opset 11."""

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.evaluation import is_small
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Operand, Value
from onnxsim_guard.passes.engine.drafting import cast, index, length
from onnxsim_guard.passes.opsets.adapters import adapter
from onnxsim_guard.passes.opsets.forms import Form, ObstacleError

FIRST_OPSET_WITH_NEGATIVES = 11
_INDEXING = frozenset({"Gather", "Scatter", "ScatterElements"})
# The axes of these are counted in the result.
_ADDING_AXES = frozenset({"OneHot", "Unsqueeze"})
_WITH_AXES = _INDEXING | _ADDING_AXES | ops.REDUCING | ops.SOFTMAXES
_WITH_AXES |= {*"ArgMax ArgMin Compress Concat Flatten MeanVarianceNormalization Slice Split Squeeze TopK".split()}
# For these, an axis of -1 always was the default.
_LAST_BY_DEFAULT = frozenset({"OneHot", "TopK"})
_KEEPING_SIGNS = frozenset("Add Concat Div Max Min Mul".split())
_MOST_STEPS_BACK = 6


@adapter(_WITH_AXES, FIRST_OPSET_WITH_NEGATIVES, below=True)
def count_axes_from_the_front(op: Builder, form: Form) -> None:
    node = form.node
    rank = (node.output if node.op in _ADDING_AXES else node.input(0)).rank
    name = "axes" if form.has("axes") else "axis"
    is_given_at_run_time = isinstance(given := form.inputs.get(name), Value) and op.graph.evaluator.probe(given) is None
    if is_given_at_run_time and not _may_have_negatives(op):
        return
    if (axes := form.get(name)) == -1 and node.op in _LAST_BY_DEFAULT:
        form.attributes.pop(name, None)
    elif axes is not None and node.op in ("Squeeze", "Unsqueeze"):  # Old inference passes over an axis out of order.
        form.change(name, sorted(_from_the_front(op, axis, rank) for axis in np.ravel(axes).tolist()))
    elif isinstance(axes, list):
        form.change(name, [_from_the_front(op, axis, rank) for axis in axes])
    elif axes is not None and (rank or node.op not in _INDEXING):  # Those always took a negative axis.
        form.change(name, _from_the_front(op, axes, rank))


@adapter({"Scan"}, FIRST_OPSET_WITH_NEGATIVES, below=True)
def count_scanned_axes_from_the_front(op: Builder, form: Form) -> None:
    for name, values in (("scan_input_axes", form.node.inputs), ("scan_output_axes", form.node.outputs)):
        if axes := form.get(name):
            pairs = zip(axes, values[-len(axes) :], strict=False)
            form.change(name, [_from_the_front(op, axis, value.rank if value else None) for axis, value in pairs])


def _from_the_front(op: Builder, axis: int, rank: int | None) -> int:
    if axis < 0 and rank is None and _may_have_negatives(op):
        raise ObstacleError("it has a negative axis, and the rank of its input is unknown")
    return axis + (rank or 0) if axis < 0 else axis


def _may_have_negatives(op: Builder) -> bool:
    """If the input model's own opset has none, one that cannot be resolved is no reason to refuse it."""
    return scopes.opsets(op.context.declared.model).get("", 0) >= FIRST_OPSET_WITH_NEGATIVES


@adapter(_INDEXING, FIRST_OPSET_WITH_NEGATIVES, below=True)
def count_indices_from_the_front(op: Builder, form: Form) -> None:
    data, indices, axis = form.node.input(0), form.node.input(1), form.get("axis")
    sign = _is_negative_anywhere(op, form, indices)
    if sign is False or (sign is None and form.source < FIRST_OPSET_WITH_NEGATIVES):
        return
    form.is_structural = False
    size, stored = data.sizes and data.sizes[axis], _stored(op, indices)
    if stored is not None and isinstance(size, int):
        form.inputs["indices"] = np.where(stored < 0, stored + size, stored).astype(stored.dtype)
        return
    size = length(op, data, axis) if axis >= 0 else _length_from_the_back(op, data, axis)
    wide = cast(op, indices, indices.type.dtype, TensorProto.INT64)
    is_all_negative = stored is not None and (stored < 0).all()
    form.inputs["indices"] = op.Add(wide, size if is_all_negative else op.Mul(_one_if_negative(op, wide), size))


@adapter({"OneHot"}, FIRST_OPSET_WITH_NEGATIVES, down=True)
def count_classes_from_the_front(op: Builder, form: Form) -> None:
    """An index that is still negative names no class, and nor does the depth."""
    indices, depth = form.node.input(0), form.node.input(1)
    if _is_negative_anywhere(op, form, indices) is False:
        return
    form.is_structural = False
    wide, count = (cast(op, value, value.type.dtype, TensorProto.INT64) for value in (indices, depth))
    count = count if depth.rank == 0 else op.Reshape(count, np.zeros(0, np.int64))
    moved = op.Add(wide, op.Mul(_one_if_negative(op, wide), count))
    bounded = op.Add(moved, op.Mul(_one_if_negative(op, moved), op.Sub(count, moved)))
    form.inputs["indices"] = cast(op, bounded, TensorProto.INT64, indices.type.dtype or TensorProto.INT64)


def _one_if_negative(op: Builder, indices: Operand) -> str:
    """Before opset 9 there is no Where, and only floats can be compared."""
    is_negative = op.Less(op.Cast(indices, to=TensorProto.FLOAT), np.zeros((), np.float32))
    return op.node("Cast", is_negative, to=TensorProto.INT64)


def _length_from_the_back(op: Builder, data: Value, axis: int) -> str:
    shape = op.Shape(data)
    return op.node("Gather", shape, op.Add(op.Size(shape), index(axis)))


def _stored(op: Builder, value: Value) -> np.ndarray | None:
    """A large constant that nodes compute is better left so."""
    return op.graph.evaluator.probe(value) if value.tensor is not None or is_small(value) else None


def _is_negative_anywhere(op: Builder, form: Form, value: Value, steps: int = _MOST_STEPS_BACK) -> bool | None:
    """None if only a run can tell."""
    if (content := op.graph.evaluator.probe(value)) is not None:
        return bool((content < 0).any())
    facts, node = form.node.facts, value.producer
    sizes = (value.symbolic and value.symbolic.elements) or [None]
    if any(size is not None and facts.at_most(size, -1) for size in sizes):
        return True
    if all(size is not None and facts.at_most(0, size) for size in sizes):
        return False
    if value.type.dtype and to_numpy(value.type.dtype).kind in "ub":
        return False
    if node is None or not steps:
        return None
    if node.op in ops.NEVER_NEGATIVE or (node.op in ("MaxPool", "TopK") and value.name != node.proto.output[0]):
        return False
    sources = node.reads if node.op in _KEEPING_SIGNS else node.reads[:1] * (node.op in {*ops.COPYING, "Cast"})
    signs = [_is_negative_anywhere(op, form, source, steps - 1) for source in sources]
    return False if set(signs) == {False} else None
