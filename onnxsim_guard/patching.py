"""Guarding code that calls onnxsim itself."""

import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import ContextDecorator
from types import ModuleType
from typing import Any

from onnxsim_guard.api import Result, simplify_safe
from onnxsim_guard.upstream import simplifier

_REAL = simplifier.real_simplify()
_SIGNATURE = inspect.signature(simplify_safe)
_active: list[dict[str, Any]] = []


class _Patch(ContextDecorator):
    """It does nothing until it is entered, so one that is dropped unused is a mistake."""

    def __init__(self, options: dict[str, Any], place: tuple[str, int]) -> None:
        self._options, self._place, self._is_used = options, place, False

    def __enter__(self) -> None:
        self._is_used = True
        _SIGNATURE.bind_partial(**self._options)
        _active.append(self._options)
        _rebind(_REAL, _guarded)

    def __exit__(self, *error: object) -> None:
        del _active[max(place for place, entry in enumerate(_active) if entry is self._options)]
        if not _active:
            _rebind(_guarded, _REAL)

    def __call__(self, function: Any) -> Any:
        self._is_used = True
        return super().__call__(function)

    def __del__(self) -> None:
        if not self._is_used:
            message = "patch() was never entered, so onnxsim was not guarded; write `with onnxsim_guard.patch():`"
            warnings.warn_explicit(message, RuntimeWarning, *self._place)


def patch(**options: Any) -> _Patch:
    """Within the block, in every thread, `onnxsim.simplify` is `simplify_safe`.

    The options override those of the code that calls it. Modules that imported the function by
    name are covered too.
    """
    caller = sys._getframe(1)
    return _Patch(options, (caller.f_code.co_filename, caller.f_lineno))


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
