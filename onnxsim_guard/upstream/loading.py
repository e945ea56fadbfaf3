"""Importing onnxsim, which takes long enough that only a process that calls it should."""

import sys
from importlib import import_module
from typing import Any

from onnxsim_guard.requirements import of_import_error
from onnxsim_guard.workers.calls import is_worker

# onnxsim would import these where they are installed, for a table and for bridges that we do not use.
_EXTRAS = ("onnx_ir", "rich", "sympy", "torch")


def package() -> Any:
    """A worker is ours alone, and leaves out the extras. A host imports it as usual, since it may use all of it."""
    hidden = [name for name in _EXTRAS if name not in sys.modules] if is_worker() else []
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail.
    try:
        return import_module("onnxsim")
    except ImportError as error:
        raise of_import_error(error) from error
    finally:
        for name in hidden:
            del sys.modules[name]


def module(name: str) -> Any:
    return import_module(f"{package().__name__}.{name}")
