"""The optional steps around the pipeline: conversions before it, and onnxsim's analyses after it."""

import importlib.util
from functools import partial
from pathlib import Path

import onnxruntime as ort
from onnx import ModelProto

from onnxsim_guard.errors import GuardError, WorkError
from onnxsim_guard.handoff.exchange import run_only
from onnxsim_guard.model import scopes
from onnxsim_guard.model.draft import Draft, copy_of
from onnxsim_guard.model.reading import Source, read
from onnxsim_guard.model.runtime import CPU, session_options
from onnxsim_guard.model.writing import save_scratch
from onnxsim_guard.passes import constants, naming
from onnxsim_guard.passes.finish import finish
from onnxsim_guard.passes.prepare import Prepared
from onnxsim_guard.planning.projection import project
from onnxsim_guard.sizes import MIB
from onnxsim_guard.upstream import internals
from onnxsim_guard.workers.calls import run_native

_VERDICT_KEYS = ("onnxsim.nan_check", "onnxsim.gradient_health", "onnxsim.range_opt", "onnxsim.precondition")
_LARGEST_CERTIFIED = 64 * MIB


def optimize_in_onnxruntime(source: Source, scratch: Path) -> ModelProto:
    """onnxruntime's basic rewrites, less its own constant folding, which has no budget either."""
    path, optimized = (
        save_scratch(source.model, source.weights, scratch / "unoptimized.onnx"),
        scratch / "optimized.onnx",
    )

    try:
        run_native("onnxruntime", partial(_optimize, path, optimized))
    except WorkError as error:
        raise GuardError(
            f"onnxruntime cannot optimize the model ({error}); drop --enable-onnxruntime-optimization"
        ) from error
    return read(optimized, source.weights).model


def _optimize(path: Path, optimized: Path) -> None:
    settings = session_options()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(optimized)
    settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    ort.InferenceSession(str(path), settings, providers=list(CPU), disabled_optimizers=["ConstantFolding"])


def convert_opset(draft: Draft) -> None:
    """First, because the converter passes over marked nodes, and changes what can fold."""
    target = draft.options.target_opset_version
    target = internals.LATEST_OPSET if target == "latest" else target
    if target is None or target == scopes.opsets(draft.model).get(""):
        return
    try:
        run_only(project(draft), needs_weights=False, target_opset_version=target)
    except WorkError as error:
        way_out = "add --inline-functions" if draft.model.functions else "choose another --target-opset"
        raise GuardError(f"the model cannot be converted to opset {target} ({error}); {way_out}") from error
    draft.memo.clear()
    draft.unrunnable.clear()


def analyse(draft: Draft, prepared: Prepared) -> None:
    """onnxsim's range rewrites and hazard checks. Their verdicts go in the metadata, as with onnxsim."""
    options = draft.options
    wanted = {name: True for name in ("check_hazards", "check_gradients", "range_opt") if getattr(options, name)}
    if not wanted:
        return
    naming.separate_scopes(draft.model.graph)
    constants.lift(draft)
    try:
        result = run_only(project(draft), needs_weights=True, gradient_precision=options.gradient_precision, **wanted)
    except WorkError as error:
        raise GuardError(f"onnxsim's analysis failed ({error}); drop {' and '.join(wanted)}") from error
    finish(project(draft), prepared)
    _set_metadata(draft.model, {e.key: e.value for e in result.metadata_props if e.key.startswith(_VERDICT_KEYS)})


def certify(source: Source, draft: Draft) -> list[str]:
    """Ask onnxsim's prover about the user's model and the result. Returns a warning unless it is proved."""
    if not draft.options.certify:
        return []
    if importlib.util.find_spec("z3") is None:
        return ["--certify did not run: it needs the z3-solver package"]
    if source.size > _LARGEST_CERTIFIED:
        return ["--certify did not run: the model is over 64 MiB"]
    before, after = copy_of(source.model), copy_of(draft.model)
    for model in (before, after):
        source.weights.load_into(model)
    try:
        options = draft.options
        status, detail = run_native(
            "the prover", partial(internals.certify, before, after, options.check_atol, options.check_rtol)
        )
    except WorkError as error:
        status, detail = "error", str(error)
    _set_metadata(draft.model, {"onnxsim.certify": status, "onnxsim.certify.detail": detail[:300]})
    return [] if status == "proved" else [f"--certify: {status} ({detail})"]


def _set_metadata(model: ModelProto, entries: dict[str, str]) -> None:
    scopes.keep_only(model.metadata_props, lambda entry: entry.key not in entries)
    for key, value in entries.items():
        model.metadata_props.add(key=key, value=value)
