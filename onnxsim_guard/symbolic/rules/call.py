"""One node as its rule sees it, and the table of rules."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, TypeVar

from onnx import NodeProto, helper

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.solving import Relation
from onnxsim_guard.symbolic.tensors import MOST_ELEMENTS, Shape, Tensor

_UNKNOWN = Tensor()


class UnknownError(ValueError):
    """The rule needs something that is not known, such as a rank, or the node is malformed."""


class Call:
    __slots__ = ("_attributes", "facts", "inputs", "node", "op", "opset")

    def __init__(self, node: NodeProto, op: str, opset: int, inputs: Sequence[Tensor | None], facts: Facts) -> None:
        self.node, self.op, self.opset, self.inputs, self.facts = node, op, opset, inputs, facts
        self._attributes: dict[str, Any] | None = None

    def attribute(self, name: str, default: Any = None) -> Any:
        if self._attributes is None:
            # This raises for a reference to a function's attribute, which the caller should have resolved.
            self._attributes = {each.name: helper.get_attribute_value(each) for each in self.node.attribute}
        value = self._attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def number(self, name: str, default: int | None = None) -> int:
        value = self.attribute(name, default)
        if not isinstance(value, int):
            raise UnknownError(name)
        return value

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def input(self, position: int) -> Tensor:
        return (self.inputs[position] if position < len(self.inputs) else None) or _UNKNOWN

    def shape(self, position: int = 0) -> Shape:
        shape = self.input(position).shape
        if shape is None:
            raise UnknownError(position)
        return shape

    def axis(self, default: int | None, rank: int) -> int:
        return normalized(self.number("axis", default), rank)

    def sizes(self, position: int, attribute: str = "") -> list[Size | None]:
        """The elements of an integer input, or of the attribute that it replaced. Their count must be known."""
        if not self.has(position):
            return list(self.attribute(attribute, ()))
        tensor = self.input(position)
        if tensor.elements is not None:
            return list(tensor.elements)
        if tensor.array is not None and tensor.array.dtype.kind in "iu":
            return list(tensor.array.ravel().tolist())
        count = ex.product(self.shape(position))
        if not isinstance(count, int) or count > MOST_ELEMENTS:
            raise UnknownError(position)
        return [None] * count

    def numbers(self, position: int, attribute: str = "") -> list[int]:
        """Like `sizes`, where each must be a constant."""
        sizes = self.sizes(position, attribute)
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) < len(sizes):
            raise UnknownError(position)
        return numbers

    def scalar(self, position: int) -> Size | None:
        elements = self.input(position).elements
        return elements[0] if elements and len(elements) == 1 else None

    def fresh(self, axis: int, reason: Unknowable = Unknowable.DATA, output: int = 0) -> Size:
        if reason is Unknowable.DISPUTED:
            self.dispute()
        names = self.node.output
        name = names[output] if output < len(names) and names[output] else next(filter(None, names))
        # An output without a name borrows a sibling's, and must not take the sibling's symbols with it.
        key = (name, axis) if output < len(names) and names[output] else (name, axis, output)
        return self.facts.fresh(key, reason, self.node.op_type.lower())

    def named(self, likely: Size, axis: int, output: int = 0) -> Size:
        """A short name for a size whose expression has grown too large."""
        name = self.fresh(axis, Unknowable.TOO_LARGE, output)
        self.facts.prefer(name, Relation.EQUAL, likely)
        return name

    def dispute(self) -> None:
        for name in filter(None, self.node.output):
            self.facts.mark_disputed(name)

    def filled(self, sizes: Iterable[Size | None], reason: Unknowable = Unknowable.DATA, output: int = 0) -> Shape:
        """A shape with a fresh symbol for each unknown size."""
        return tuple(self.fresh(axis, reason, output) if size is None else size for axis, size in enumerate(sizes))

    def result(self, sizes: Iterable[Size | None], reason: Unknowable = Unknowable.DATA, dtype: int = 0) -> Tensor:
        return Tensor(dtype, self.filled(sizes, reason))

    def nonnegative(self, sizes: Sequence[Size | None]) -> Sequence[Size | None]:
        """Sizes that the node allocates, so that a negative one stops it."""
        for size in sizes:
            if size is not None:
                self.facts.require_at_most(0, size)
        return sizes

    def broadcast(self, *shapes: Shape) -> Shape:
        result = shapes[0]
        for shape in shapes[1:]:
            if shape and shape != result:
                padding = len(shape) - len(result)
                result = tuple(map(self.facts.broadcast, (1,) * padding + result, (1,) * -padding + shape))
        return result


def normalized(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UnknownError(axis)
    return axis % rank


def replaced(shape: Sequence[Size], axis: int, *sizes: Size | None) -> list[Size | None]:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


# One tensor stands for the first output. Outputs that a rule leaves out are unknown.
Rule = Callable[[Call], Tensor | list[Tensor]]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}
# The ops whose rules can dispute a size.
DISPUTABLE: set[str] = set()


def rule(
    ops: str | Set[str] = "", contrib: str = "", ml: str = "", disputable: bool = False
) -> Callable[[AnyRule], AnyRule]:
    """Register a rule for ONNX's ops, and for those of com.microsoft and ai.onnx.ml, each given as words."""

    def register(function: AnyRule) -> AnyRule:
        names = [
            *(ops.split() if isinstance(ops, str) else ops),
            *(f"com.microsoft.{name}" for name in contrib.split()),
        ]
        names += [f"ai.onnx.ml.{name}" for name in ml.split()]
        RULES.update(dict.fromkeys(names, function))
        DISPUTABLE.update(names if disputable else ())
        return function

    return register
