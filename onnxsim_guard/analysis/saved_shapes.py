"""How far the shapes that are saved in a model can be believed."""

from onnx import GraphProto, TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.inference import Inference, is_made_up
from onnxsim_guard.ir import ops
from onnxsim_guard.ir.types import Type


class StaleShapeError(Exception):
    """A saved shape is wrong, so the others may be too."""


def look_current(graph: GraphProto, variables: frozenset[str]) -> bool:
    """Saved sizes may date from before an input was made free, or rest on a default that a caller overrides."""
    inputs = {value.name: Type.from_proto(value.type) for value in graph.input}
    if any(type_.dtype == TensorProto.INT64 for name, type_ in inputs.items() if name in variables):
        return False
    free = {dim for type_ in inputs.values() for dim in type_.shape or () if not isinstance(dim, int)}
    saved = {dim for value in graph.value_info for dim in Type.from_proto(value.type).shape or ()} if free else set()
    return all(dim in saved or (dim is None and not all(isinstance(other, int) for other in saved)) for dim in free)


class SavedShapes:
    def __init__(self, main: GraphProto, inference: Inference) -> None:
        dims = (dim for value in main.input for dim in Type.from_proto(value.type).shape or ())
        self._input_symbols = {dim for dim in dims if isinstance(dim, str)}
        self._inference = inference

    def complete(self, node: Node, value: Value, saved: Type, trusted: bool) -> None:
        """Fill the blanks in an inferred type from the one saved in the model."""
        inferred = value.type
        if saved == inferred or inferred.other:
            return
        saved = saved.keeping_dims(lambda dim: dim in self._input_symbols or not is_made_up(dim))
        is_inferred = self._inference.is_standard(node.proto, node.op) or (
            node.op in self._inference.functions and inferred.dtype
        )
        if not trusted and is_inferred:
            value.type = inferred if inferred.dtype else saved._replace(shape=None)
        elif inferred.shape is None or saved.shape is None:
            shape = saved.shape if inferred.shape is None else inferred.shape
            value.type = Type(inferred.dtype or saved.dtype, shape, b"" if inferred.dtype else saved.other)
        elif self._contradicts(node, saved, inferred):
            if trusted:
                raise StaleShapeError
        else:
            pairs = zip(inferred.shape, saved.shape, strict=True)
            dims = (theirs if ours is None or isinstance(theirs, int) else ours for ours, theirs in pairs)
            value.type = Type(inferred.dtype or saved.dtype, tuple(dims))

    def _contradicts(self, node: Node, saved: Type, inferred: Type) -> bool:
        theirs, ours = saved.shape or (), inferred.shape or ()
        unknowable = node.disputed or (node.op in ops.SELECTING and not all(value.constant for value in node.reads))
        return len(theirs) != len(ours) or any(
            isinstance(a, int) and a != b and (isinstance(b, int) or b in self._input_symbols or unknowable)
            for a, b in zip(theirs, ours, strict=True)
        )
