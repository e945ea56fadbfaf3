"""The rule that turns a SplitToSequence, whose parts are taken out at fixed places, into a Split."""

from typing import Any

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.passes.rewriting import Rule
from onnxsim_guard.passes.shapes.editor import ShapeEditor

_FIRST_OPSET_WITH_INPUTS_FOR_LISTS = 13


def _lengths(editor: ShapeEditor, node: Node) -> list[int] | None:
    sequence, rank = node.output, len(node.input(0).sizes or ())
    items = sequence.symbolic.items if sequence.symbolic else None
    if not items or not rank or sequence.exported or not sequence.consumers:
        return None
    for reader in sequence.consumers:
        place = editor.analysis.evaluator.scalar(reader.input(1)) if reader.op == "SequenceAt" else None
        if place is None or not -len(items) <= place < len(items) or editor.context.overrides.forbids(reader):
            return None
    axis = scopes.int_attribute(node.proto, "axis") % rank
    lengths = [item.shape[axis] if item.shape and len(item.shape) == rank else 1 for item in items]
    fixed = [length for length in lengths if isinstance(length, int)]
    return fixed if len(fixed) == len(lengths) else None


def _split(editor: ShapeEditor, node: Node, lengths: list[int]) -> None:
    source, sequence = node.input(0), node.output
    axis = scopes.int_attribute(node.proto, "axis") % len(source.sizes or ())
    parts = [editor.build.fresh(f"{sequence.name}_{place}") for place in range(len(lengths))]
    _rewrite(editor, node, "Split", source.name, parts, {"split": lengths}, axis=axis)
    for reader in sequence.consumers:
        part = parts[editor.analysis.evaluator.scalar(reader.input(1))]
        if len(reader.output.sizes or ()) == len(source.sizes or ()):
            _rewrite(editor, reader, "Identity", part, [reader.output.name], {})
        else:
            _rewrite(editor, reader, "Squeeze", part, [reader.output.name], {"axes": [axis]})


def _rewrite(
    editor: ShapeEditor,
    node: Node,
    op: str,
    source: str,
    outputs: list[str],
    lists: dict[str, list[int]],
    **settings: Any,
) -> None:
    inputs = [source]
    if editor.analysis.inference.opset < _FIRST_OPSET_WITH_INPUTS_FOR_LISTS:
        settings |= lists
    else:
        inputs += [editor.build.integers(node.graph, values, f"{outputs[0]}_{name}") for name, values in lists.items()]
    node.proto.CopyFrom(make_node(op, inputs, outputs, node.name, **settings))
    node.op, node.inputs = op, []  # No other rule looks at it in this walk.


RULES: list[Rule[ShapeEditor, Any]] = [Rule("split_without_sequence", {"SplitToSequence"}, _lengths, _split)]
