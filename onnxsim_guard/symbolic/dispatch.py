"""The shapes, and the small contents, of one node's outputs as onnxruntime gives them."""

from collections.abc import Sequence

from onnx import NodeProto

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.facts import ContradictionError, Facts
from onnxsim_guard.symbolic.rules import (  # noqa: F401  (importing a module registers its rules)
    attention,
    classical,
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    optionals,
    reductions,
    resampling,
    reshape,
    sequences,
    windows,
)
from onnxsim_guard.symbolic.rules.call import DISPUTABLE, RULES, Call
from onnxsim_guard.symbolic.rules.reach import with_reach
from onnxsim_guard.symbolic.tensors import Tensor

OPS = frozenset(RULES)
# Ask about these even where every shape is static and ONNX's inference has an answer.
DISPUTABLE_OPS = frozenset(DISPUTABLE)

# How a rule ends on a malformed node: a missing input, an attribute of the wrong type, a stride of 0.
_MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError)
_UNKNOWN = Tensor()


def infer(node: NodeProto, op: str, opset: int, inputs: Sequence[Tensor | None], facts: Facts) -> list[Tensor] | None:
    """One tensor for each of `node.output`; None if there is no rule, a rank it needs is unknown, or it cannot run.

    `op` has its domain in front unless that is ONNX's own, and `opset` is the version of ONNX's own. An input that
    is left out is None. `facts` learns what the node requires, so ask only about nodes that are sure to run.
    Afterwards, `facts.is_disputed(output)` says whether ONNX's inference must be kept away from the node.
    """
    rule = RULES.get(op)
    names = node.output[:]
    count = len(names)
    if rule is None or not any(names):
        return None
    try:
        call = Call(node, op, opset, [tensor and tensor.simplified(facts) for tensor in inputs], facts)
        found = rule(call)
        results = [found] if isinstance(found, Tensor) else found[:count]
        results = [_finished(call, tensor, position) for position, tensor in enumerate(results)]
        if op == "Range" or any(tensor and tensor.reach for tensor in inputs):
            results[0] = with_reach(call, results[0])
    except _MALFORMED:
        return [_UNKNOWN] * count if any(map(facts.is_disputed, names)) else None
    return results + [_UNKNOWN] * (count - len(results))


def cannot_run(node: NodeProto, op: str, opset: int, inputs: Sequence[Tensor | None], facts: Facts) -> bool:
    """Whether the node is proved to fail on these inputs, whatever sizes the symbols have."""
    try:
        found = RULES[op](Call(node, op, opset, [tensor and tensor.simplified(facts) for tensor in inputs], facts))
    except _MALFORMED as error:
        return isinstance(error, ContradictionError)
    shapes = (tensor.shape or () for tensor in ([found] if isinstance(found, Tensor) else found))
    return any(isinstance(size, int) and size < 0 for shape in shapes for size in shape)


def _finished(call: Call, tensor: Tensor, position: int) -> Tensor:
    """The tensor in its simplest form, and within the limit on expressions."""
    key = "finished", tensor.shape, tensor.elements
    if key in call.facts.memo:
        return tensor
    simplest = tensor.simplified(call.facts)
    if any(isinstance(size, int) and not 0 <= size < 2**63 for size in simplest.shape or ()):
        raise ValueError("no tensor has this shape")
    shape, elements = (
        part and tuple(size if size is None or ex.weight(size) <= ex.WEIGHT_LIMIT else None for size in part)
        for part in (simplest.shape, simplest.elements)
    )
    if (shape, elements) == key[1:]:
        call.facts.memo[key] = True
        return tensor
    pairs = enumerate(zip(shape or (), simplest.shape or (), strict=True))
    named = tuple(call.named(whole, axis, position) if size is None else size for axis, (size, whole) in pairs)
    return tensor._replace(shape=None if shape is None else named, elements=elements)
