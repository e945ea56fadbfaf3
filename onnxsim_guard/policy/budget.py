"""The limits on a model's size, and how much of them is left."""

import math
from dataclasses import dataclass, replace

from onnxsim_guard.options import Options
from onnxsim_guard.sizes import PROTOBUF_LIMIT


@dataclass(frozen=True)
class Budget:
    """Sizes of the whole model, side file included."""

    input_size: int
    max_size: int
    max_growth: float
    # Growth that the user ordered, and that --max-growth therefore does not count.
    ordered: int = 0
    # Kept back from folding, after a result measured larger than its projection.
    reserve: int = 0
    # Whether such a result was past --max-size, and not only past --max-growth.
    missed_max_size: bool = False

    @classmethod
    def of(cls, options: Options, input_size: int, external_bytes: int) -> "Budget":
        max_size = PROTOBUF_LIMIT + external_bytes if options.max_size is None else options.max_size
        return cls(input_size, max_size, math.inf if options.allow_bloat else options.max_growth.of(input_size))

    @property
    def limit(self) -> int:
        """The largest result that keeps both limits."""
        return int(min(self.max_size, self.input_size + self.ordered + self.max_growth))

    def with_ordered(self, growth: int) -> "Budget":
        return replace(self, ordered=self.ordered + max(growth, 0))

    def fits_max_size(self, size: int, added: int) -> bool:
        return added <= 0 or size + added + self.reserve <= self.max_size

    def fits_as_ordered(self, size: int, added: int) -> bool:
        """--max-growth binds neither the user's folds nor the next tool's, nor does a reserve that it caused."""
        return (self if self.missed_max_size else replace(self, reserve=0)).fits_max_size(size, added)

    def fits(self, size: int, added: int) -> bool:
        return added <= 0 or size + added + self.reserve <= self.limit
