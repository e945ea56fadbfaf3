"""Skipping what this operating system cannot do."""

import os
import sys
import tempfile

import pytest

ON_WINDOWS = sys.platform == "win32"


def posix_only(reason):
    return pytest.mark.skipif(ON_WINDOWS, reason=f"needs POSIX {reason}")


def limited(name, amount):
    """A `preexec_fn` that sets a resource limit, such as RLIMIT_DATA."""
    if ON_WINDOWS:
        pytest.skip("needs POSIX resource limits")
    import resource

    return lambda: resource.setrlimit(getattr(resource, name), (amount, amount))


def _makes_links():
    with tempfile.TemporaryDirectory() as folder:
        link = os.path.join(folder, "link")
        try:
            os.symlink("target", link)
        except OSError:
            return False
        return os.path.islink(link)


NEEDS_FORK = pytest.mark.skipif(sys.platform != "linux", reason="needs a fork to carry a patch into the worker")
NEEDS_LINKS = pytest.mark.skipif(
    not _makes_links(), reason="needs symbolic links, which Wine lacks and Windows makes only in developer mode"
)
