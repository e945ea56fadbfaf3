"""Importing only as much of onnxsim as the command needs. The library imports it whole, since its host may use it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

# onnxsim would import these where they are installed, for a table and for bridges that we do not use.
_OPTIONAL = ("onnx_ir", "rich", "sympy", "torch")
# Its largest module, from which the simplifier takes two names, to annotate and to return.
_PRUNING = "onnxsim.pruning"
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
    with _standing_in({**dict.fromkeys(_OPTIONAL), _PRUNING: _deferred(_PRUNING)}):
        simplifier = import_module("onnxsim.onnx_simplifier")
    vars(package).update({name: getattr(simplifier, name) for name in _ENTRY_POINTS})


def _deferred(module: str) -> ModuleType:
    """Its names are functions that import the real module when they are called."""

    def name_in(name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(import_module(module), name)(*args, **kwargs)

    stand_in = ModuleType(module)
    vars(stand_in)["__getattr__"] = name_in
    return stand_in


@contextmanager
def _standing_in(modules: Mapping[str, ModuleType | None]) -> Iterator[None]:
    """For those that are not loaded yet. With None, a module seems absent."""
    unloaded = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(unloaded)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in unloaded:
            del sys.modules[name]
