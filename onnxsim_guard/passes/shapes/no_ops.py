"""Rules that drop a node, or an operand, that does nothing."""

from collections.abc import Callable

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Rule, rule, unless_skipped

_FIRST_OPSET_WITHOUT_IS_TEST = 7


def _keeps_shape(op: Builder, node: Node) -> bool:
    return node.keeps_shape


def _takes_everything(op: Builder, node: Node) -> bool:
    steps = op.graph.evaluator.symbolic(node.input(4)).elements if node.has_input(4) else ()
    return steps is not None and all(step == 1 for step in steps) and node.keeps_shape


def _keeps_dtype(op: Builder, node: Node) -> bool:
    return node.input(0).type.dtype == node.output.type.dtype != 0


def _is_not_training(op: Builder, node: Node) -> bool:
    is_mask_read = any(value.consumers or value.exported for value in node.outputs[1:])
    is_settled = not node.has_input(2) or node.input(2).constant
    has_result = node.output.name == node.proto.output[0]
    return (
        op.opset >= _FIRST_OPSET_WITHOUT_IS_TEST and is_settled and has_result and not node.random and not is_mask_read
    )


def _dropping(op_type: str, does_nothing: Callable[[Builder, Node], bool], *onnxsim_passes: str) -> Rule:
    def drop(op: Builder, node: Node) -> Rewritten:
        return node.input(0) if does_nothing(op, node) else None

    return Rule(f"drop_idle_{op_type.lower()}", {op_type}, drop, unless_skipped(*onnxsim_passes))


@rule({"Concat"}, wanted=unless_skipped("eliminate_nop_concat"))
def drop_empty_operands(op: Builder, node: Node) -> Rewritten:
    """Only where those that stay give the result all of its other sizes too."""
    shape, axis = node.output.sizes, op.graph.setting(node, "axis") or 0
    operands = [value for value in node.inputs if value and shape and value.rank == len(shape)]
    if not shape or len(operands) < len(node.inputs) or not -len(shape) <= axis < len(shape):
        return None
    filled = [value for value in operands if value.sizes and value.sizes[axis] != 0]
    if not filled or len(filled) == len(operands):
        return None
    others = [place for place in range(len(shape)) if place != axis % len(shape)]
    if not all(node.facts.are_equal((v.sizes or ())[place], shape[place]) for v in operands for place in others):
        return None
    return filled[0] if len(filled) == 1 else op.Concat(*filled, axis=axis)


RULES = [
    _dropping("Reshape", _keeps_shape, "eliminate_nop_reshape"),
    _dropping("Flatten", _keeps_shape, "eliminate_nop_flatten"),
    _dropping("Expand", _keeps_shape, "eliminate_nop_expand"),
    _dropping("Tile", _keeps_shape),
    _dropping("Slice", _takes_everything),
    _dropping("Cast", _keeps_dtype, "eliminate_nop_cast"),
    _dropping("Dropout", _is_not_training, "eliminate_nop_dropout"),
    _dropping("Concat", lambda op, node: len(node.inputs) == 1, "eliminate_nop_concat"),
    drop_empty_operands,
]
