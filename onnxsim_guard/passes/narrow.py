"""Casting the input of a large Tile or Expand to a type half as wide.

It pays whether the node is then folded (half the file) or held (half the memory at run time).
"""

import numpy as np
from onnx import TensorProto

from onnxsim_guard.model import scopes
from onnxsim_guard.model.piece import Pieces
from onnxsim_guard.options import FOLDING
from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.evaluation import probe
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.planning.readers import fits_int32, retyped_with, runs_with
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.sizes import KIB

LARGE = 64 * KIB


def narrow(projection: Projection) -> list[Decision]:
    """Returns a decision for each node narrowed; the model changed if there are any."""
    options = projection.draft.options
    # If a lossy downcast fails the check, leaving folding out must not seem to cure it.
    if options.skip_constant_folding and FOLDING not in options.left_out:
        return []
    pieces = Pieces(projection.draft)
    retyped: set[Value] = set()
    decisions: list[Decision | None] = []
    for step in projection.steps:
        if step.op in ops.SPREADING and step.constant and _is_large(step) and step.output not in retyped:
            if step.output.type.element == TensorProto.INT64 and options.narrow and not options.skip_constant_folding:
                decisions.append(_to_int32(projection, step, pieces, retyped))
            elif step.output.type.element == TensorProto.DOUBLE and options.downcast_float64:
                decisions.append(_to_float32(projection, step, pieces, retyped))
    pieces.splice()
    return [decision for decision in decisions if decision]


def _is_large(step: Step) -> bool:
    return step.output_bytes >= LARGE and step.output_bytes > step.input(0).nbytes


def _to_int32(projection: Projection, step: Step, pieces: Pieces, retyped: set[Value]) -> Decision | None:
    copies = retyped_with(projection, step.output, TensorProto.INT32)
    if copies is None or not runs_with(projection, step, step.input(0), TensorProto.INT32):
        return None
    values = probe(projection.draft, step.input(0))
    if values is None or not fits_int32(values):
        return None
    retyped.update(copies)
    _cast_input(step, TensorProto.INT32, pieces)
    detail = "int64 became int32: the values fit, and every reader takes either"
    return Decision(step.name, step.op, Action.NARROWED, Reason.FITS_INT32, -step.output_bytes // 2, detail)


def _to_float32(projection: Projection, step: Step, pieces: Pieces, retyped: set[Value]) -> Decision | None:
    values = probe(projection.draft, step.input(0))
    if values is None or (np.abs(values[np.isfinite(values)]) > np.finfo(np.float32).max).any():
        return None
    _cast_input(step, TensorProto.FLOAT, pieces)
    detail = "float64 became float32, which is lossy"
    if copies := retyped_with(projection, step.output, TensorProto.FLOAT):
        retyped.update(copies)
    else:
        wide, narrowed = step.output.name, pieces.fresh(f"{step.output.name}_float32")
        scopes.rename_in(step.node.output, {wide: narrowed})
        projection.draft.cast_backs.add(pieces.node(step.graph, "Cast", [narrowed], wide, to=TensorProto.DOUBLE))
        detail += "; a Cast restores the type for its readers"
    return Decision(step.name, step.op, Action.NARROWED, Reason.DOWNCAST, -step.output_bytes // 2, detail)


def _cast_input(step: Step, element: int, pieces: Pieces) -> None:
    source = step.node.input[0]
    narrowed = pieces.fresh(f"{source}_{TensorProto.DataType.Name(element).lower()}")
    step.node.input[0] = pieces.node(step.graph, "Cast", [source], narrowed, to=element)
