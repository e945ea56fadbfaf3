"""One call of onnxsim.simplify."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import onnxsim
from onnx import ModelProto

from onnxsim_guard.errors import GuardError, first_line
from onnxsim_guard.options import ONNXSIM_FOLDING, ONNXSIM_INFERENCE, Options
from onnxsim_guard.planning.orders import nearest
from onnxsim_guard.upstream import internals, tripwire

# Taken now, because `patch` replaces the one in the package.
REAL_SIMPLIFY = onnxsim.simplify

# The arguments under which onnxsim only does the one extra thing that it is asked.
IDLE: dict[str, Any] = {"perform_optimization": False, "skip_constant_folding": True, "skip_shape_inference": True}
_GEMM_BACKENDS = ("ort_cpu", "unrestricted", "webgpu", "webnn")
_schemas_imported = threading.Event()


def check_options(options: Options) -> None:
    """Refuse now what onnxsim would refuse later, when it would look like a fault in a pass."""
    try:
        internals.validate_providers(options.providers)
    except ValueError as error:
        raise GuardError(f"{first_line(error)}; choose other --providers") from error
    if options.gemm_fusion_backend not in _GEMM_BACKENDS:
        raise GuardError(f"gemm_fusion_backend is {options.gemm_fusion_backend!r}; use one of {_GEMM_BACKENDS}")
    for name in options.extra_optimizers:
        known = internals.default_passes() + internals.optional_passes()
        if name not in known:
            raise GuardError(f"--enable-optimization: onnxsim has no pass {name!r}{nearest(name, known)}")


def unknown_skips(options: Options) -> list[str]:
    known = internals.default_passes() + internals.optional_passes() if options.skipped_optimizers else []
    unknown = sorted(options.skipped_optimizers.difference(known))
    return [f"--skip-optimization {name!r} matches no pass{nearest(name, known)}" for name in unknown]


def active_passes(options: Options) -> list[str]:
    return [
        name for name in dict.fromkeys([*internals.default_passes(), *options.extra_optimizers]) if options.runs(name)
    ]


def arguments_for(options: Options, also_skipped: Iterable[str], profiled: bool) -> dict[str, Any]:
    arguments = {
        "perform_optimization": options.perform_optimization,
        "skipped_optimizers": sorted({*options.skipped_optimizers, *options.left_out, *also_skipped}),
        "extra_optimizers": list(options.extra_optimizers) or None,
        "skip_constant_folding": options.skip_constant_folding or ONNXSIM_FOLDING in options.left_out,
        "skip_shape_inference": options.skip_shape_inference or ONNXSIM_INFERENCE in options.left_out,
        "custom_rewriter": options.custom_rewriter,
        "function_rewrite_rules": options.function_rewrite_rules,
        "providers": options.providers,
        "gemm_fusion_backend": options.gemm_fusion_backend,
    }
    if profiled:
        arguments |= {name: getattr(options, name) for name in ("profile", "ort_profile", "merge_ort_profile")}
    return arguments


def import_schemas(options: Options) -> None:
    """Done before a fork, so that each child does not build onnxsim's table of ops again."""
    if options.import_custom_schemas:
        onnxsim.import_onnx_schemas()
        _schemas_imported.set()


def simplify(model: ModelProto, options: Options, arguments: dict[str, Any]) -> ModelProto:
    """Of its own accord onnxsim may fold only what cannot bloat."""
    vet: Callable[[bytes, list[bytes]], None] = tripwire.stop_growing_folds
    if options.should_fold:  # It is owed a say on every fold.
        vet = tripwire.stop_every_fold
    with internals.vetting_folds(vet, options.providers):
        result, _ = REAL_SIMPLIFY(
            model,
            import_custom_schemas=options.import_custom_schemas and not _schemas_imported.is_set(),
            initializers_as_constants=options.initializers_as_constants,
            certify=False,
            **arguments,
        )
    return result  # type: ignore[no-any-return]
