"""Simplify ONNX models with onnxsim, without letting constant folding bloat them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxsim_guard.api import Result, compare, plan, simplify_safe
    from onnxsim_guard.api import simplify_safe as simplify
    from onnxsim_guard.errors import GuardError
    from onnxsim_guard.options import Fold
    from onnxsim_guard.patching import patch
    from onnxsim_guard.report import Comparison, Decision, Report

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Decision",
    "Fold",
    "GuardError",
    "Report",
    "Result",
    "compare",
    "patch",
    "plan",
    "simplify",
    "simplify_safe",
]

# Names load on first use, so that the command can answer --help without importing onnx.
_HOMES = {
    "Comparison": "report",
    "Decision": "report",
    "Fold": "options",
    "GuardError": "errors",
    "Report": "report",
    "Result": "api",
    "compare": "api",
    "patch": "patching",
    "plan": "api",
    "simplify": "api",
    "simplify_safe": "api",
}
_NEED_PACKAGES = ("api", "patching")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    requirements = import_module(f"{__name__}.requirements")
    if _HOMES[name] in _NEED_PACKAGES:
        requirements.check()
    try:
        home = import_module(f"{__name__}.{_HOMES[name]}")
    except ImportError as error:
        raise requirements.of_import_error(error) from error
    return getattr(home, "simplify_safe" if name == "simplify" else name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
