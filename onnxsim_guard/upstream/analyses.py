"""onnxsim's optional analyses, which run on the finished model: ranges, hazards, and its prover."""

import importlib.util
from functools import partial

from onnx import ModelProto

from onnxsim_guard.errors import GuardError, WorkError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.scopes import copy_of
from onnxsim_guard.passes.engine import UNCHANGED, Context, Evidence, PassResult, bookkeeping, commit
from onnxsim_guard.passes.finishing.finish import reopen
from onnxsim_guard.sizes import MIB
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.upstream import internals
from onnxsim_guard.upstream.exchange import run_only
from onnxsim_guard.workers.calls import run_native

_VERDICT_KEYS = ("onnxsim.nan_check", "onnxsim.gradient_health", "onnxsim.range_opt", "onnxsim.precondition")
_LARGEST_CERTIFIED = 64 * MIB


@bookkeeping
def analyse_ranges(context: Context) -> PassResult:
    """onnxsim's range rewrites and hazard checks. Their verdicts go in the metadata, as with onnxsim."""
    options = context.options
    wanted = {name: True for name in ("check_hazards", "check_gradients", "range_opt") if getattr(options, name)}
    if not wanted:
        return UNCHANGED
    reopen(context)
    try:
        result = run_only(context, gradient_precision=options.gradient_precision, **wanted)
    except WorkError as error:
        raise GuardError(f"onnxsim's analysis failed ({error}); drop {' and '.join(wanted)}") from error
    commit(context, result, Evidence.WAIVED)  # The ranges that it rests on are the user's word.
    _set_metadata(
        context.model, {e.key: e.value for e in result.model.metadata_props if e.key.startswith(_VERDICT_KEYS)}
    )
    return PassResult(modified=True)


def certify(source: Source, context: Context) -> list[str]:
    """Ask onnxsim's prover about the user's model and the result. Returns a warning unless it is proved."""
    if not context.options.certify:
        return []
    if importlib.util.find_spec("z3") is None:
        return ["--certify did not run: it needs the z3-solver package"]
    if source.size > _LARGEST_CERTIFIED:
        return ["--certify did not run: the model is over 64 MiB"]
    before, after = copy_of(source.model), copy_of(context.model)
    for model in (before, after):
        source.weights.load_into(model)
    try:
        options = context.options
        status, detail = run_native(
            "the prover", partial(internals.certify, before, after, options.check_atol, options.check_rtol)
        )
    except WorkError as error:
        status, detail = "error", str(error)
    _set_metadata(context.model, {"onnxsim.certify": status, "onnxsim.certify.detail": detail[:300]})
    return [] if status == "proved" else [f"--certify: {status} ({detail})"]


def _set_metadata(model: ModelProto, entries: dict[str, str]) -> None:
    scopes.keep_only(model.metadata_props, lambda entry: entry.key not in entries)
    for key, value in entries.items():
        model.metadata_props.add(key=key, value=value)
