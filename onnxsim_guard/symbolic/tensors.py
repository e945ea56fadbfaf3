"""What the analysis knows about one value."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto
from onnx.helper import np_dtype_to_tensor_dtype

from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable

Shape = tuple[Size, ...]

MOST_ELEMENTS = 64
INTEGER_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.BOOL: (0, 1),
    **{getattr(TensorProto, f"INT{bits}"): (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{getattr(TensorProto, f"UINT{bits}"): (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}


class Ratio(NamedTuple):
    """A floating-point element, rounded unless the denominator is a power of two. The denominator is positive."""

    numerator: Size
    denominator: Size = 1


class Tensor(NamedTuple):
    # A TensorProto number. In a rule's result, 0 leaves it to ONNX's inference.
    dtype: int = 0
    # None if the rank is unknown.
    shape: Shape | None = None
    # The flat content of a small integer or bool tensor of static shape; None stands for an unknown element.
    elements: tuple[Size | None, ...] | None = None
    # The content of a small constant.
    array: np.ndarray | None = None
    # Like `elements`, for a float tensor that was computed from sizes.
    ratios: tuple[Ratio | None, ...] | None = None
    # The members of a sequence whose length is known.
    items: "tuple[Tensor, ...] | None" = None
    # What an optional holds, if it holds anything.
    if_present: "Tensor | None" = None
    # An estimate of the largest index in the tensor, or in each of its columns.
    reach: tuple[Size, ...] | None = None

    @staticmethod
    def of_array(array: np.ndarray, dtype: int = 0) -> "Tensor":
        """Give `dtype` if it may be one that numpy lacks, which older versions of onnx cannot name."""
        dtype = TensorProto.STRING if array.dtype.kind in "OSU" else dtype or np_dtype_to_tensor_dtype(array.dtype)
        is_carried = dtype in INTEGER_RANGES and array.size <= MOST_ELEMENTS
        return Tensor(dtype, array.shape, tuple(map(int, array.ravel().tolist())) if is_carried else None, array)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        numbers = tuple(size for size in self.shape or () if isinstance(size, int))
        return numbers if self.shape is not None and len(numbers) == len(self.shape) else None

    @property
    def is_container(self) -> bool:
        return self.items is not None or self.if_present is not None

    @property
    def is_small(self) -> bool:
        """Whether its content could be carried."""
        shape = self.static_shape
        return shape is not None and math.prod(shape) <= MOST_ELEMENTS

    def simplified(self, facts: Facts) -> "Tensor":
        """The same tensor, in the light of what has been learnt since it was inferred."""
        sizes = self.shape, self.elements
        simplest = facts.memo.get(sizes)
        if simplest is None:
            simplest = facts.memo[sizes] = tuple(
                part and tuple(size and facts.simplify(size) for size in part) for part in sizes
            )
        return self if simplest == sizes else self._replace(shape=simplest[0], elements=simplest[1])


def common(
    first: Tensor, second: Tensor, facts: Facts, key: Hashable, inside: tuple[Facts, Facts] | None = None
) -> Tensor:
    """What holds for a value that is one tensor or the other, such as an output of an If, whose name is `key`.

    `inside` has the facts of the two branches. A size that one branch proves equal to the other's is kept.
    """
    dtype = first.dtype or second.dtype
    if first.items is not None and second.items is not None and len(first.items) == len(second.items):
        pairs = enumerate(zip(first.items, second.items, strict=True))
        return Tensor(dtype, items=tuple(common(a, b, facts, (key, index), inside) for index, (a, b) in pairs))
    if first.if_present is not None and second.if_present is not None:
        return Tensor(if_present=common(first.if_present, second.if_present, facts, key, inside))
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Tensor(dtype)
    in_first, in_second = inside or (facts, facts)

    def shared(a: Size | None, b: Size | None) -> Size | None:
        if a is None or b is None:
            return None
        return (
            facts.simplify(a) if in_second.are_equal(a, b) else facts.simplify(b) if in_first.are_equal(a, b) else None
        )

    shape = tuple(
        facts.fresh((key, axis), Unknowable.BRANCHES, "if") if size is None else size
        for axis, size in enumerate(map(shared, first.shape, second.shape))
    )
    if first.elements is None or second.elements is None or first.shape != second.shape:
        return Tensor(dtype, shape)
    return Tensor(dtype, shape, tuple(map(shared, first.elements, second.elements)))
