"""Which opset the user asked for, and what goes with it."""

from dataclasses import replace

from onnx import FunctionProto, ModelProto, defs, helper

from onnxsim_guard.analysis.runtime import newest_opset
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options

# onnxruntime runs nothing older, so nothing older could be tested.
_OLDEST_TARGET = 7
# Before it, every initializer has to be an input.
_OLDEST_IR = 4
# In the order of the last columns of onnx's table of releases.
_OTHER_DOMAINS = (defs.ONNX_ML_DOMAIN, defs.AI_ONNX_PREVIEW_TRAINING_DOMAIN)


def target_of(options: Options) -> int | None:
    target = options.target_opset_version
    if target is None:
        return options.opset_for_tools
    if isinstance(target, str):
        return newest_opset()
    if not _OLDEST_TARGET <= target <= defs.onnx_opset_version():
        known = f"{_OLDEST_TARGET} to {defs.onnx_opset_version()}"
        raise GuardError(f"the model cannot be converted to opset {target}; choose another --target-opset, {known}")
    return target


def with_opset_for_tools(options: Options, model: ModelProto) -> Options:
    taken, opset = options.next_tool.opsets, scopes.opsets(model).get("")
    if not taken or opset is None or opset in taken:
        return options
    return replace(options, opset_for_tools=taken[0] if opset < taken[0] else taken[-1])


def ir_version_of(opset: int) -> int:
    """That of the first ONNX release that had the opset."""
    return max(_OLDEST_IR, min(release[1] for release in helper.VERSION_TABLE if release[2] >= opset))


def versions_at(model: ModelProto | FunctionProto, opset: int) -> dict[str, int]:
    """By domain, those that a conversion gives the model. ONNX's other domains are only ever lowered."""
    release, given = next(each for each in helper.VERSION_TABLE if each[2] >= opset), scopes.opsets(model)
    newest = dict(zip(_OTHER_DOMAINS, (*release[3:], 0), strict=False))
    return {"": opset} | {domain: min(given[domain], newest[domain]) for domain in _OTHER_DOMAINS if domain in given}


def is_newer(model: ModelProto, opset: int) -> bool:
    """Whether any of its imports is."""
    given = scopes.opsets(model)
    return any(given.get(domain, 0) > version for domain, version in versions_at(model, opset).items())
