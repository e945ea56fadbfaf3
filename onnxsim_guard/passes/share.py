"""Computing each large constant once, so that the plan counts equal constants once."""

from onnxsim_guard.model import scopes
from onnxsim_guard.planning import ops
from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.evaluation import fingerprint, is_small, small_content
from onnxsim_guard.planning.orders import Orders, Strength
from onnxsim_guard.planning.projection import Projection

_NO_OP_IF_SAME_TYPE = ops.RESHAPING | ops.SPREADING | {"Cast"}


def share_constants(projection: Projection, orders: Orders) -> bool:
    """Point the readers of a repeated or no-op constant step at the original. Returns whether any moved."""
    if not projection.draft.options.runs("eliminate_common_subexpression"):
        return False
    originals: dict[Value, Value] = {}
    firsts: dict[object, Step] = {}

    def identity(value: Value | None) -> object:
        content = value and small_content(projection.draft, value)
        return originals.get(value, value) if value and content is None else _by_content(value)

    for step in projection.steps:
        if not step.constant or all(map(is_small, step.outputs)) or not _may_go(projection, step, orders):
            continue
        if step.op in _NO_OP_IF_SAME_TYPE and step.has_input(0) and step.output.type == step.input(0).type:
            originals[step.output] = originals.get(step.input(0), step.input(0))
            continue
        key = (id(step.graph), scopes.signature(step.node), *map(identity, step.inputs))
        first = firsts.setdefault(key, step)
        if first is not step:
            originals.update(zip(step.outputs, first.outputs, strict=True))
    renames = {value.name: original.name for value, original in originals.items() if _is_read_directly(value)}
    scopes.redirect_reads(projection.draft.model.graph, renames)
    return bool(renames)


def _by_content(value: Value | None) -> object:
    return None if value is None or value.content is None else (value.type, fingerprint(value.content))


def _is_read_directly(value: Value) -> bool:
    return any(value in step.inputs for step in value.readers)


def _may_go(projection: Projection, step: Step, orders: Orders) -> bool:
    order = orders.given(step)
    is_named = order is not None and (order.strength > Strength.OP_TYPE or not order.fold)
    # Each quantized reader is meant to have a DequantizeLinear of its own.
    is_plain = projection.inference.is_plain(step.node, step.op) and step.op not in ops.QUANTIZING
    return step.is_sized and is_plain and not is_named
