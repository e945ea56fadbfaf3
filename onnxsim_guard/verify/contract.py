"""What every result owes its input, with no flag: the same signature, and a valid model."""

from collections.abc import Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto, checker, shape_inference

from onnxsim_guard.analysis.symbols import is_made_up
from onnxsim_guard.errors import GuardError, first_line
from onnxsim_guard.ir.types import Dim, Type

Declarations = Sequence[ValueInfoProto]


def renamed_or_retyped(kind: str, before: Declarations, after: Declarations) -> str | None:
    names = [value.name for value in before]
    if names != [value.name for value in after]:
        return f"the {kind}s changed from {names} to {[value.name for value in after]}"
    for old, new in zip(before, after, strict=True):
        was, now = Type.from_proto(old.type), Type.from_proto(new.type)
        if was.dtype and now.dtype and was.dtype != now.dtype:
            return f"{kind} {old.name!r} changed its element type"
    return None


def pinned_input(before: Declarations, after: Declarations) -> str | None:
    """A free dimension that became a number means that a pass assumed a size."""
    for old, new in zip(before, after, strict=True):
        was, now = Type.from_proto(old.type).shape or (), Type.from_proto(new.type).shape or ()
        if any(isinstance(b, int) and a != b for a, b in zip(was, now, strict=False)):
            return f"input {old.name!r} changed from {list(was)} to {list(now)}"
    return None


def signature_breach(inputs: Declarations, outputs: Declarations, model: ModelProto, overridden: bool) -> str | None:
    """`overridden` says that the user changed input shapes, so that output sizes may follow."""
    graph = model.graph
    breach = renamed_or_retyped("input", inputs, graph.input) or renamed_or_retyped("output", outputs, graph.output)
    if breach:
        return breach
    for old, new in zip(inputs, graph.input, strict=True):
        if old.type != new.type:
            return f"input {old.name!r} changed its declared type or shape"
    for old, new in zip(outputs, graph.output, strict=True):
        if not overridden and not _keeps_shape(old, new):
            return f"output {old.name!r} changed its declared shape"
    return None


def checker_error(model: ModelProto, *, full: bool) -> str | None:
    try:
        checker.check_model(model, full_check=full)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return first_line(error)
    return None


def validity_breach(original: ModelProto, result: ModelProto, *, full: bool) -> str | None:
    """The checker's complaint about the result, at a strictness at which it accepts the original."""
    for strictness in (True, False) if full else (False,):
        error = checker_error(result, full=strictness)
        if error is None:
            return None
        if checker_error(original, full=strictness) is None:
            return f"the ONNX checker rejects the result ({error})"
    return None


def require_valid(before: ModelProto, after: ModelProto, step: str) -> None:
    """For a step that the user chose, and that therefore cannot be left out."""
    if breach := validity_breach(before, after, full=True):
        raise GuardError(f"after {step}, {breach}, so nothing was written; drop its flag")


def _keeps_shape(old: ValueInfoProto, new: ValueInfoProto) -> bool:
    was, now = Type.from_proto(old.type).shape, Type.from_proto(new.type).shape
    if was is None:
        return True
    if now is None or len(was) != len(now):
        return False
    return all(_keeps(*dims, old.name, axis) for axis, dims in enumerate(zip(was, now, strict=True)))


def _keeps(was: Dim, now: Dim, output: str, axis: int) -> bool:
    return was == now or (isinstance(now, int) and not isinstance(was, int)) or is_made_up(was, output, axis)


def signature_change(sent: GraphProto, graph: GraphProto) -> str | None:
    change = renamed_or_retyped("input", sent.input, graph.input)
    change = change or renamed_or_retyped("output", sent.output, graph.output)
    return change or pinned_input(sent.input, graph.input)
