"""Guarding code that calls onnxsim itself."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from onnxsim_guard.api import Result, simplify_safe
from onnxsim_guard.upstream import simplifier

_SIGNATURE = inspect.signature(simplify_safe)
_active: list[dict[str, Any]] = []


@contextmanager
def patch(**options: Any) -> Iterator[None]:
    """Within the block, in every thread, `onnxsim.simplify` is `simplify_safe`.

    The options override those of the code that calls it. Modules that imported the function by
    name are covered too.
    """
    _SIGNATURE.bind_partial(**options)
    _active.append(options)
    _rebind(simplifier.REAL_SIMPLIFY, _guarded)
    try:
        yield
    finally:
        _active[:] = [entry for entry in _active if entry is not options]
        if not _active:
            _rebind(_guarded, simplifier.REAL_SIMPLIFY)


def _guarded(*args: Any, **kwargs: Any) -> Result:
    arguments = dict(_SIGNATURE.bind(*args, **kwargs).arguments)
    for options in _active:
        arguments |= options
    return simplify_safe(**arguments)


def _rebind(old: Callable[..., Any], new: Callable[..., Any]) -> None:
    for module_name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and module_name.partition(".")[0] != __package__:
            # Not vars(module), which would wake modules that load lazily.
            namespace = ModuleType.__getattribute__(module, "__dict__")
            namespace.update({name: new for name, value in list(namespace.items()) if value is old})
