"""One call of onnxsim.simplify."""

import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from onnx import ModelProto

from onnxsim_guard.errors import GuardError, first_line, nearest
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import ONNXSIM_FOLDING, ONNXSIM_INFERENCE, ONNXSIM_UNROLLING, Switches
from onnxsim_guard.upstream import fold_hook, internals
from onnxsim_guard.upstream.loading import package

# The arguments under which onnxsim only does the one extra thing that it is asked.
IDLE: dict[str, Any] = {"perform_optimization": False, "skip_constant_folding": True, "skip_shape_inference": True}
PROFILES = ("profile", "ort_profile", "merge_ort_profile")
# The first takes every Loop or none. The second would come before the better fusion into Gemm.
_DONE_BY_US = (ONNXSIM_UNROLLING, "fuse_qkv")
_TIDYING = ("eliminate_deadend", "eliminate_unused_initializer")
_GEMM_BACKENDS = ("ort_cpu", "unrestricted", "webgpu", "webnn")
_schemas_imported = threading.Event()


@cache
def real_simplify() -> Callable[..., Any]:
    """Taken once, because `patch` replaces the one in the package."""
    return package().simplify  # type: ignore[no-any-return]


def check_options(options: Options) -> None:
    """Refuse now what onnxsim would refuse later, when it would look like a fault in a pass."""
    try:
        if options.providers is not None:
            internals.validate_providers(options.providers)
    except ValueError as error:
        raise GuardError(f"{first_line(error).rstrip('.')}; choose other --providers") from error
    if options.gemm_fusion_backend not in _GEMM_BACKENDS:
        raise GuardError(f"gemm_fusion_backend is {options.gemm_fusion_backend!r}; use one of {_GEMM_BACKENDS}")
    for name in options.extra_optimizers:
        if name not in (known := known_passes()):
            raise GuardError(f"--enable-optimization: onnxsim has no pass {name!r}{nearest(name, known)}")


def known_passes() -> list[str]:
    return internals.default_passes() + internals.optional_passes()


def active_passes(switches: Switches) -> list[str]:
    wanted = dict.fromkeys([*internals.default_passes(), *switches.options.extra_optimizers])
    return [name for name in wanted if switches.runs(name) and name not in _DONE_BY_US]


def arguments_for(switches: Switches, also_skipped: Iterable[str], profiled: bool) -> dict[str, Any]:
    options = switches.options
    arguments = {
        "perform_optimization": options.perform_optimization,
        "skipped_optimizers": sorted({*options.skipped_optimizers, *switches.left_out, *also_skipped, *_DONE_BY_US}),
        "extra_optimizers": switches.extra_passes(lossless=True) or None,
        "skip_constant_folding": not switches.folds or ONNXSIM_FOLDING in switches.left_out,
        "skip_shape_inference": options.skip_shape_inference or ONNXSIM_INFERENCE in switches.left_out,
        "providers": options.providers,
        "gemm_fusion_backend": options.gemm_fusion_backend,
    }
    if profiled:
        arguments |= {name: getattr(options, name) for name in PROFILES}
    return arguments


def arguments_for_rewriters(switches: Switches) -> dict[str, Any]:
    """Only the rewrites that the user vouches for, and the tidying that they count on."""
    chosen = switches.extra_passes(lossless=False)
    others = [name for name in internals.default_passes() if name not in (*_TIDYING, *chosen)]
    return arguments_for(switches, others, profiled=False) | {
        "extra_optimizers": chosen or None,
        "skip_constant_folding": True,
        "custom_rewriter": switches.options.custom_rewriter,
        "function_rewrite_rules": switches.options.function_rewrite_rules,
    }


def import_schemas(options: Options, *, again: bool = True) -> None:
    """Done before a fork, so that each child does not load onnxsim and build its table of ops again."""
    onnxsim = package()
    if options.import_custom_schemas and (again or not _schemas_imported.is_set()):
        onnxsim.import_onnx_schemas()
        _schemas_imported.set()


def simplify(model: ModelProto, options: Options, arguments: dict[str, Any]) -> ModelProto:
    """Of its own accord onnxsim may fold only what cannot bloat."""
    vet: Callable[[bytes, list[bytes]], None] = fold_hook.stop_growing_folds
    if options.should_fold:  # It is owed a say on every fold.
        vet = fold_hook.stop_every_fold
    with internals.vetting_folds(vet, options.providers):
        result, _ = real_simplify()(
            model,
            import_custom_schemas=options.import_custom_schemas and not _schemas_imported.is_set(),
            initializers_as_constants=options.initializers_as_constants,
            certify=False,
            **arguments,
        )
    return result  # type: ignore[no-any-return]
