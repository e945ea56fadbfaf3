"""Constants that are another constant, reshaped or transposed."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.passes.shrink.rules import Assembly
from onnxsim_guard.passes.shrink.samples import seem_equal

# Bounds on the search, so that many tensors of one size cost linear time.
_CANDIDATES = 8
_HIGHEST_PERMUTED_RANK = 5


class Twins:
    def __init__(self) -> None:
        self._seen: defaultdict[object, list[Value]] = defaultdict(list)

    def candidates(self, value: Value, array: np.ndarray) -> list[Value]:
        """Earlier constants that may be its twin. No rearrangement moves the first or last element."""
        earlier = self._seen[value.type.dtype, array.size, array.flat[:1].tobytes(), array.flat[-1:].tobytes()]
        found = earlier[-_CANDIDATES:]
        earlier.append(value)
        return found


def rearrangements(original: np.ndarray, twin: np.ndarray) -> Iterator[list[tuple[Assembly, np.ndarray]]]:
    """Chains of nodes, each with its result, that seem to turn `original` into `twin`."""
    if original.shape != twin.shape and seem_equal(original, twin):
        yield [(_reshape(original, twin), twin)]
    if original.ndim > _HIGHEST_PERMUTED_RANK:
        return
    for permutation in itertools.islice(itertools.permutations(range(original.ndim)), 1, None):
        moved = original.transpose(permutation)
        if moved.squeeze().shape == twin.squeeze().shape and seem_equal(moved, twin):
            transpose = Assembly("Transpose", [original], {"perm": list(permutation)})
            yield (
                [(transpose, twin)]
                if moved.shape == twin.shape
                else [(transpose, moved), (_reshape(moved, twin), twin)]
            )


def _reshape(array: np.ndarray, like: np.ndarray) -> Assembly:
    return Assembly("Reshape", [array, np.array(like.shape, np.int64)])
