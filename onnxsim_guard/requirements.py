"""The packages that the guard needs, checked before they are imported. A test ties the list to pyproject.toml."""

import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from onnxsim_guard.errors import GuardError, first_line

if TYPE_CHECKING:
    from packaging.version import Version


class Dependency(NamedTuple):
    name: str
    module: str
    floor: str
    below: str | None = None
    # Other builds of the package, which install the same module.
    siblings: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}>={self.floor}" + (f",<{self.below}" if self.below else "")

    def accepts(self, version: str) -> bool:
        release = _parsed(_parsed(version).base_version)
        return release >= _parsed(self.floor) and not (self.below and release >= _parsed(self.below))


_RUNTIMES = tuple(f"onnxruntime-{kind}" for kind in "cann directml gpu migraphx openvino qnn rocm training".split())
# Each comes after those that it imports.
REQUIREMENTS = (
    Dependency("packaging", "packaging", "22"),
    Dependency("numpy", "numpy", "1.26"),
    Dependency("ml-dtypes", "ml_dtypes", "0.5"),
    Dependency("protobuf", "google.protobuf", "4.25"),
    Dependency("onnx", "onnx", "1.17", siblings=("onnx-weekly",)),
    Dependency("onnxruntime", "onnxruntime", "1.20", siblings=_RUNTIMES),
    Dependency("onnx-graphsurgeon", "onnx_graphsurgeon", "0.5.2"),
    Dependency("onnxsim", "onnxsim", "0.8.1", below="0.9"),
    Dependency("jinja2", "jinja2", "3.0"),
    Dependency("rich", "rich", "13"),
)


@cache
def check() -> None:
    """Raises GuardError for the first package that is missing, or whose version does not do."""
    for requirement in REQUIREMENTS:
        _check(requirement)


def of_import_error(error: ImportError) -> GuardError:
    """For a package that has the right version and still does not load."""
    return GuardError(f"a package does not load ({first_line(error)}); `pip check` says what to install")


def _check(requirement: Dependency) -> None:
    folder = _folder_of(requirement.module)
    if folder is None:
        raise GuardError(f'{requirement.name} is not installed; run `pip install "{requirement}"`')
    labels = _labels(requirement, folder)
    # Labels cost no import. They can be stale or absent, so otherwise the module has the last word.
    if labels and all(map(requirement.accepts, labels.values())) and requirement.module not in sys.modules:
        return
    version = _own_version(requirement.module) or min(labels.values(), key=_parsed, default=None)
    if version and not requirement.accepts(version):
        name = next((name for name, labelled in labels.items() if labelled == version), requirement.name)
        wanted = requirement._replace(name=name)
        raise GuardError(
            f"{wanted} is needed, and {version} is installed; "
            f'run `pip install "{wanted}"`, or give the guard an environment of its own'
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


def _labels(requirement: Dependency, folder: str) -> dict[str, str]:
    """The version that the installer recorded there, for each build of the package."""
    names = (requirement.name, *requirement.siblings)
    found = {name: each.version for name in names for each in distributions(name=name, path=[folder])}
    return {name: version for name, version in found.items() if version}


def _own_version(module: str) -> str | None:
    with suppress(Exception):  # An old package beside new ones fails in any number of ways.
        return str(_parsed(import_module(module).__version__))
    return None


def _parsed(version: str) -> "Version":
    from packaging.version import Version  # Only now, since it is among the packages that may be missing.

    return Version(version)
