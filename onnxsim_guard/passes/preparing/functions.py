"""Replacing the calls of a model's own functions with their bodies."""

from onnx import ModelProto, inliner

from onnxsim_guard.errors import GuardError, first_line
from onnxsim_guard.ir import scopes
from onnxsim_guard.storage import validation


def write_defaults(model: ModelProto) -> None:
    """Give each call the default attributes that it leaves to its function."""
    defaults = {(entry.domain, entry.name, entry.overload): entry.attribute_proto for entry in model.functions}
    for node in [*scopes.nodes(model.graph), *scopes.function_nodes(model)]:
        for default in defaults.get((node.domain, node.op_type, node.overload), ()):
            if scopes.attribute(node, default.name) is None:
                node.attribute.append(default)


def inline_functions(model: ModelProto, way_out: str = "drop --inline-functions") -> ModelProto:
    """Edits `model` first: ONNX's inliner forgets default attributes, and opsets that only functions import."""
    write_defaults(model)
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if scopes.domain_of(entry) not in scopes.opsets(model):
            model.opset_import.append(entry)
    try:
        inlined = inliner.inline_local_functions(model, convert_version=True)
    except Exception as error:  # The inliner's errors have no common base.
        raise GuardError(f"the functions cannot be inlined ({first_line(error)}); {way_out}") from error
    validation.check_structure(inlined)
    return inlined
