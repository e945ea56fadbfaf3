"""Importing only as much of onnxsim as the command needs. The library imports it whole, since its host may use it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

# onnxsim would import these where they are installed, for a table and for bridges that we do not use.
_OPTIONAL = ("onnx_ir", "rich", "sympy", "torch")
_ENTRY_POINTS = ("import_onnx_schemas", "main", "simplify")


def import_simplifier_alone() -> None:
    """The package imports a hundred modules to quantize, prune and train. Those wait until one is asked for."""
    spec = None if "onnxsim" in sys.modules else find_spec("onnxsim")
    if spec is None or (loader := spec.loader) is None:
        return
    package = sys.modules["onnxsim"] = module_from_spec(spec)

    def import_the_rest(name: str) -> Any:
        if find_spec(f"onnxsim.{name}"):
            raise AttributeError(name)  # Python then imports that module.
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = import_the_rest
    with _hidden(*_OPTIONAL):
        simplifier = import_module("onnxsim.onnx_simplifier")
    vars(package).update({name: getattr(simplifier, name) for name in _ENTRY_POINTS})


@contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    """Make these seem absent, unless they are already loaded."""
    unloaded = [module for module in modules if module not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for module in unloaded:
            del sys.modules[module]
