"""Which opset the user asked for, and what goes with it."""

from functools import cache

from onnx import FunctionProto, ModelProto, defs, helper

from onnxsim_guard.analysis.runtime import newest_opset
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options

# onnxruntime runs nothing older, so nothing older could be tested.
_OLDEST_TARGET = 7
# Before it, every initializer has to be an input.
_OLDEST_IR = 4


def target_of(options: Options) -> int | None:
    target = options.target_opset_version
    if target is None:
        return None
    if isinstance(target, str):
        return newest_opset()
    if not _OLDEST_TARGET <= target <= defs.onnx_opset_version():
        known = f"{_OLDEST_TARGET} to {defs.onnx_opset_version()}"
        raise GuardError(f"the model cannot be converted to opset {target}; choose another --target-opset, {known}")
    return target


def ir_version_of(opset: int) -> int:
    """That of the first ONNX release that had the opset."""
    return max(_OLDEST_IR, min(release[1] for release in helper.VERSION_TABLE if release[2] >= opset))


def ml_version_of(opset: int) -> int:
    """Likewise, that of ai.onnx.ml."""
    return min(release[3] for release in helper.VERSION_TABLE if release[2] >= opset)


def first_opset_with_ml(version: int) -> int:
    opsets = (release[2] for release in helper.VERSION_TABLE if release[3] >= version)
    return min(opsets, default=defs.onnx_opset_version())


def versions_at(model: ModelProto | FunctionProto, opset: int) -> dict[str, int]:
    """By domain, those that a conversion gives the model. It never raises ai.onnx.ml."""
    given = scopes.opsets(model).get(defs.ONNX_ML_DOMAIN)
    return {"": opset} | ({defs.ONNX_ML_DOMAIN: min(given, ml_version_of(opset))} if given else {})


@cache
def schema_at(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def has_definition(schema: defs.OpSchema) -> bool:
    """Whether it gives its op as a body of other ops."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
