"""Rules that drop a node, or an operand, that does nothing."""

from collections.abc import Callable
from typing import Any

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.rewriting import Rule
from onnxsim_guard.passes.shapes.editor import ShapeEditor

_FIRST_OPSET_WITHOUT_IS_TEST = 7


def _keeps_shape(editor: ShapeEditor, node: Node) -> bool:
    before, after = node.input(0).sizes, node.output.sizes
    if before is None or after is None or len(before) != len(after) or node.disputed:
        return False
    return before == after or all(map(node.facts.are_equal, before, after))


def _takes_everything(editor: ShapeEditor, node: Node) -> bool:
    steps = editor.elements(node.input(4)) if node.has_input(4) else ()
    return steps is not None and all(step == 1 for step in steps) and _keeps_shape(editor, node)


def _keeps_dtype(editor: ShapeEditor, node: Node) -> bool:
    return node.input(0).type.dtype == scopes.int_attribute(node.proto, "to") != 0


def _is_not_training(editor: ShapeEditor, node: Node) -> bool:
    is_mask_read = any(value.consumers or value.exported for value in node.outputs[1:])
    is_modern = editor.analysis.inference.opset >= _FIRST_OPSET_WITHOUT_IS_TEST
    is_settled = not node.has_input(2) or node.input(2).constant
    has_result = node.output.name == node.proto.output[0]
    return is_modern and is_settled and has_result and not node.random and not is_mask_read


def _has_one_operand(editor: ShapeEditor, node: Node) -> bool:
    return len(node.inputs) == 1


def _dropping(
    op: str, does_nothing: Callable[[ShapeEditor, Node], bool], *onnxsim_passes: str
) -> Rule[ShapeEditor, Value]:
    def check(editor: ShapeEditor, node: Node) -> Value | None:
        return node.input(0) if node.has_input(0) and editor.can_replace(node) and does_nothing(editor, node) else None

    return Rule(f"drop_idle_{op.lower()}", {op}, check, ShapeEditor.replace, lambda o: o.optimizes(*onnxsim_passes))


def _filled_operands(editor: ShapeEditor, node: Node) -> list[Value] | None:
    """Only where those that stay give the result all of its other sizes too."""
    shape, axis = node.output.sizes, scopes.int_attribute(node.proto, "axis")
    operands = [value for value in node.inputs if value and value.sizes and shape and len(value.sizes) == len(shape)]
    if not shape or len(operands) < len(node.inputs) or not -len(shape) <= axis < len(shape):
        return None
    filled = [value for value in operands if value.sizes and value.sizes[axis] != 0]
    if not filled or len(filled) == len(operands):
        return None
    others = [place for place in range(len(shape)) if place != axis % len(shape)]
    is_same = all(node.facts.are_equal((v.sizes or ())[place], shape[place]) for v in operands for place in others)
    return filled if is_same else None


def _keep_operands(editor: ShapeEditor, node: Node, filled: list[Value]) -> None:
    if len(filled) == 1:
        editor.replace(node, filled[0])
    if node.op == "Concat":
        editor.set_inputs(node, list(filled))


RULES: list[Rule[ShapeEditor, Any]] = [
    _dropping("Reshape", _keeps_shape, "eliminate_nop_reshape"),
    _dropping("Flatten", _keeps_shape, "eliminate_nop_flatten"),
    _dropping("Expand", _keeps_shape, "eliminate_nop_expand"),
    _dropping("Tile", _keeps_shape),
    _dropping("Slice", _takes_everything),
    _dropping("Cast", _keeps_dtype, "eliminate_nop_cast"),
    _dropping("Dropout", _is_not_training, "eliminate_nop_dropout"),
    _dropping("Concat", _has_one_operand, "eliminate_nop_concat"),
    Rule(
        "drop_empty_operands",
        {"Concat"},
        _filled_operands,
        _keep_operands,
        lambda o: o.optimizes("eliminate_nop_concat"),
    ),
]
