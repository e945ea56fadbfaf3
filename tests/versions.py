"""Skipping what the oldest supported packages cannot express."""

from importlib import import_module

import pytest

from onnxsim_guard.requirements import REQUIREMENTS


def lacking(**floors):
    """The packages, with their versions, that are older than these."""
    wanted = (each._replace(floor=floors[each.name]) for each in REQUIREMENTS if each.name in floors)
    return [f"{each.name} {each.floor}" for each in wanted if not each.accepts(import_module(each.module).__version__)]


def needs(*, to, **floors):
    """A mark, as in `needs(onnx="1.18", to="name a node's devices")`."""
    missing = lacking(**floors)
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)} to {to}")


def skip_without(*, to, **floors):
    """As `needs`, from within a test."""
    mark = needs(to=to, **floors)
    if mark.args[0]:
        pytest.skip(mark.kwargs["reason"])
