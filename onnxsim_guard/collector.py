"""Keeping Python's garbage collector from rescanning the heap all through a run.

A projection makes several objects for each node, and at the default threshold a large graph
sets off full collections.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_owner = threading.Lock()


@contextmanager
def rare_collections() -> Iterator[None]:
    """Of runs that overlap, the first raises the threshold and puts it back."""
    if not _owner.acquire(blocking=False):
        yield
        return
    first, *rest = gc.get_threshold()
    try:
        gc.set_threshold(first and max(first, _ALLOCATIONS_BETWEEN_COLLECTIONS))
        yield
    finally:
        gc.set_threshold(first, *rest)
        _owner.release()
