"""Reshape, whose target means something else wherever it holds a 0 or a -1."""

from collections.abc import Sequence

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, rule
from onnxsim_guard.symbolic.solving import Relation
from onnxsim_guard.symbolic.tensors import Shape, Tensor


@rule("Reshape")
def _reshape(call: Call) -> Tensor:
    source, target, keeps_zeros = call.input(0), tuple(call.sizes(1, "shape")), bool(call.number("allowzero", 0))
    key = "Reshape", source.shape, target, keeps_zeros
    shape = call.facts.memo.get(key)
    if shape is None:
        try:
            shape = _shape(call, source.shape, target, keeps_zeros)
        except OverflowError:
            shape = call.filled([None] * len(target), Unknowable.TOO_LARGE)
        if not any(map(call.facts.has_fresh, shape)):
            call.facts.memo[key] = shape
    return with_shape(source, shape)


def with_shape(source: Tensor, shape: Shape) -> Tensor:
    """The same elements in the same order."""
    result = Tensor(source.dtype, shape)
    if source.elements is None and source.ratios is None:
        return result
    return result._replace(elements=source.elements, ratios=source.ratios) if result.is_small else result


def _shape(call: Call, given: Shape | None, target: Sequence[Size | None], keeps_zeros: bool) -> Shape:
    facts = call.facts
    if target.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in target):
        raise UnknownError(target)
    open_axis = target.index(-1) if -1 in target else None
    if open_axis is not None:
        call.nonnegative([size for size in target if size != -1])
    # A size that may be -1 tells nothing.
    known = [size if size is not None and facts.at_most(0, size) else None for size in target]
    if given is None:
        return call.filled(
            [size if keeps_zeros or facts.is_positive(size or 0) else None for size in known], Unknowable.NO_RULE
        )
    if open_axis is None and known.count(None) == 1:
        # Whatever stands there, the element count decides it, unless the other sizes multiply to 0.
        others = [size for size in known if size is not None]
        open_axis = known.index(None) if all(map(facts.is_positive, others)) else None
    stated = {axis: call.fresh(axis) if size is None else size for axis, size in enumerate(known) if axis != open_axis}
    copied = (
        {} if keeps_zeros else {axis: given[axis] for axis in stated if known[axis] is not None and axis < len(given)}
    )
    for axis, size in stated.items():
        if not keeps_zeros and axis >= len(given) and known[axis] is not None:
            facts.require_at_most(1, size)

    def resolved(axis: int) -> Size:
        return facts.simplify(ex.select(stated[axis], stated[axis], copied[axis])) if axis in copied else stated[axis]

    def require_fit(case: Facts, sizes: Sequence[Size]) -> None:
        if open_axis is None:
            case.require_equal(*_counts(case, given, sizes))
        elif not keeps_zeros:
            for size in sizes:
                case.require_at_most(1, size)

    exact = [resolved(axis) for axis in stated]
    sizes = [
        facts.select(size, size, copied[axis], lambda case: require_fit(case, exact)) if axis in copied else size
        for axis, size in stated.items()
    ]
    require_fit(facts, sizes)
    if open_axis is not None:
        sizes.insert(open_axis, _remaining(facts, given, sizes))
    return tuple(sizes)


def _counts(facts: Facts, given: Sequence[Size], sizes: Sequence[Size]) -> tuple[Size, Size]:
    """The two products, without the positive factors that they share."""
    left, right = [facts.simplify(size) for size in given], []
    for size in map(facts.simplify, sizes):
        if size in left and facts.is_positive(size):
            left.remove(size)
        else:
            right.append(size)
    return ex.product(left), ex.product(right)


def _remaining(facts: Facts, given: Shape, sizes: Sequence[Size]) -> Size:
    """What a -1 stands for."""
    total, rest = _counts(facts, given, sizes)
    if all(map(facts.is_positive, sizes)):
        size = total // rest
        facts.require_equal(size * rest, total)
        return size
    # The standard forbids a true 0 beside a -1. onnxruntime then leaves the zeros out of both products.
    facts.prefer(1, Relation.AT_MOST, rest)
    filled_total, filled_rest = _counts(facts, *([ex.maximum(size, 1) for size in each] for each in (given, sizes)))
    size = total // (ex.maximum(rest, 1) if ex.exact_quotient(total, rest) is None else rest)
    facts.prefer(size * rest, Relation.EQUAL, total)
    return facts.select(rest, size, filled_total // filled_rest, lambda case: case.require_equal(total, 0))
