"""How far the shapes that are saved in a model can be believed.

A saved name never is: exporters' names are often false. A saved number is, where nothing else gives the size.
"""

from onnx import GraphProto, TensorProto

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.ir import ops
from onnxsim_guard.ir.types import Type


class StaleShapeError(Exception):
    """A saved shape is wrong, so the others may be too."""


def look_current(graph: GraphProto, variables: frozenset[str]) -> bool:
    """Saved sizes may date from before an input was made free, or rest on a default that a caller overrides."""
    inputs = {value.name: Type.from_proto(value.type) for value in graph.input}
    has_default = any(type_.dtype == TensorProto.INT64 for name, type_ in inputs.items() if name in variables)
    return not has_default and all(type_.static is not None for type_ in inputs.values())


def completed(node: Node, found: Type, saved: Type, *, is_understood: bool, is_trusted: bool) -> Type:
    """Fill the blanks of a type. For an op that the analysis does not understand, there is only the saved one."""
    if saved == found or found.other:
        return found
    saved = saved.keeping_dims(lambda dim: isinstance(dim, int))
    if is_understood and not is_trusted:
        return found if found.dtype else saved._replace(shape=found.shape)
    if found.shape is None or saved.shape is None:
        shape = saved.shape if found.shape is None and not node.disputed else found.shape
        return Type(found.dtype or saved.dtype, shape, b"" if found.dtype else saved.other)
    pairs = list(zip(found.shape, saved.shape, strict=False))
    is_open = node.disputed or (node.op in ops.SELECTING and not all(value.constant for value in node.reads))
    differs = any(theirs not in (None, ours) and (is_open or isinstance(ours, int)) for ours, theirs in pairs)
    if differs or len(found.shape) != len(saved.shape):
        if is_trusted:
            raise StaleShapeError
        return found._replace(dtype=found.dtype or saved.dtype)
    return Type(found.dtype or saved.dtype, tuple(ours if theirs is None else theirs for ours, theirs in pairs))
