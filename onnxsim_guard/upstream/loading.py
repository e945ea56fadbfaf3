"""Importing onnxsim in a process that is ours alone. A host imports it as usual, since it may use all of it."""

import sys
from importlib import import_module

# onnxsim would import these where they are installed, for a table and for bridges that we do not use.
_EXTRAS = ("onnx_ir", "rich", "sympy", "torch")


def import_without_extras() -> None:
    hidden = [name for name in _EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail.
    try:
        import_module("onnxsim")
    finally:
        for name in hidden:
            del sys.modules[name]
