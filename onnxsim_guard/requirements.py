"""The packages that the guard needs, checked before they are imported. A test ties the list to pyproject.toml."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from onnxsim_guard.errors import GuardError, first_line

_LABEL = re.compile(r"(\w+)-(\d[^-]*)\.dist-info")


class Requirement(NamedTuple):
    name: str
    module: str
    floor: str
    below: str | None = None
    # Other builds of the package, which install the same module.
    siblings: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}>={self.floor}" + (f",<{self.below}" if self.below else "")

    def accepts(self, version: str) -> bool:
        number = _as_number(version)
        return number >= _as_number(self.floor) and not (self.below and number >= _as_number(self.below))


_RUNTIMES = tuple(f"onnxruntime-{kind}" for kind in "cann directml gpu migraphx openvino qnn rocm training".split())
# Each comes after those that it imports.
REQUIREMENTS = (
    Requirement("numpy", "numpy", "1.26"),
    Requirement("ml-dtypes", "ml_dtypes", "0.5"),
    Requirement("protobuf", "google.protobuf", "4.25"),
    Requirement("onnx", "onnx", "1.17", siblings=("onnx-weekly",)),
    Requirement("onnxruntime", "onnxruntime", "1.20", siblings=_RUNTIMES),
    Requirement("onnx-graphsurgeon", "onnx_graphsurgeon", "0.5.2"),
    Requirement("onnxsim", "onnxsim", "0.8.1", below="0.9"),
    Requirement("jinja2", "jinja2", "3.0"),
    Requirement("rich", "rich", "13"),
)


@cache
def check() -> None:
    """Raises GuardError for the first package that is missing, or whose version does not do."""
    for requirement in REQUIREMENTS:
        _check(requirement)


def of_import_error(error: ImportError) -> GuardError:
    """For a package that has the right version and still does not load."""
    return GuardError(f"a package does not load ({first_line(error)}); `pip check` says what to install")


def _check(requirement: Requirement) -> None:
    folder = _folder_of(requirement.module)
    if folder is None:
        raise GuardError(f"{requirement.name} is not installed; run `pip install '{requirement}'`")
    labels = _labels(requirement, folder)
    # Labels cost no import. They can be stale or absent, so otherwise the module has the last word.
    if labels and all(map(requirement.accepts, labels.values())) and requirement.module not in sys.modules:
        return
    version = _own_version(requirement.module) or min(labels.values(), key=_as_number, default=None)
    if version and not requirement.accepts(version):
        name = next((name for name, labelled in labels.items() if labelled == version), requirement.name)
        wanted = requirement._replace(name=name)
        raise GuardError(
            f"{wanted} is needed, and {version.lstrip('v')} is installed; "
            f"run `pip install '{wanted}'`, or give the guard an environment of its own"
        )


def _folder_of(module: str) -> str | None:
    """Where the module is installed, such as site-packages."""
    try:
        spec = find_spec(module)
    except ImportError:
        return None
    except ValueError:  # It is loaded, and does not say from where.
        return ""
    if spec is None or spec.origin is None:  # Without an origin it is a bare folder, as an uninstall may leave.
        return None
    levels = module.count(".") + (2 if spec.submodule_search_locations else 1)
    return os.path.normpath(os.path.join(spec.origin, *[os.pardir] * levels))


def _labels(requirement: Requirement, folder: str) -> dict[str, str]:
    installed = _installed_in(folder)
    return {name: installed[name] for name in (requirement.name, *requirement.siblings) if name in installed}


@cache
def _installed_in(folder: str) -> dict[str, str]:
    """Versions by the names of the installer's folders, since importlib.metadata takes tens of milliseconds."""
    with suppress(OSError):
        labels = filter(None, map(_LABEL.fullmatch, os.listdir(folder)))
        return {label[1].lower().replace("_", "-"): label[2] for label in labels}
    return {}


def _own_version(module: str) -> str | None:
    with suppress(Exception):  # An old package beside new ones fails in any number of ways.
        version = str(import_module(module).__version__)
        return version if re.match(r"v?\d", version) else None
    return None


def _as_number(version: str) -> tuple[int, ...]:
    release = re.split(r"[^\d.]", version.lstrip("v"))[0]
    return (*(int(part) for part in release.split(".") if part), 0, 0, 0)[:3]
