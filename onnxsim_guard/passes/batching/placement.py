"""Where a tensor has the batch."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxsim_guard.symbolic.expressions import Size

# The batch is on an axis of its own, in front of a sample's.
OWN = -1


class UnbatchableError(Exception):
    """Why a node cannot take a batch."""


class Placed(NamedTuple):
    """A tensor of the batched model. Along `axis`, the samples follow one another, as Concat would join them."""

    name: str
    # None if all samples share the tensor.
    axis: int | None
    # That of one sample.
    shape: tuple[Size, ...] | None = None

    @property
    def sizes(self) -> tuple[Size, ...]:
        if self.shape is None:
            raise UnbatchableError("the rank of one of its values is unknown (--set-dim may settle it)")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def is_shared(self) -> bool:
        return self.axis is None

    @property
    def along(self) -> int:
        """The axis, of a tensor that is known to have the batch."""
        assert self.axis is not None
        return self.axis

    def real_axis(self, axis: int) -> int:
        """What an axis of one sample is in this tensor."""
        return axis % self.rank + (self.axis == OWN)


def with_batch(sizes: Sequence[Size], axis: int | None, batch: Size) -> tuple[Size, ...]:
    """The real shape of a tensor whose samples have these sizes."""
    if axis == OWN:
        return (batch, *sizes)
    return tuple(size * batch if place == axis else size for place, size in enumerate(sizes))
