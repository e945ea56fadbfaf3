"""Rules for the nodes that compute sizes: fold what is known, and compute the rest once, from as early as possible."""

from typing import Any

import numpy as np

from onnxsim_guard.analysis.constness import known_content
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import Switches
from onnxsim_guard.passes.rewriting import Rule
from onnxsim_guard.passes.shapes.editor import ShapeEditor
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.expressions import Expr


def folds(options: Options) -> bool:
    return Switches(options).folds


def _is_replaceable(editor: ShapeEditor, node: Node) -> bool:
    return node.output.symbolic is not None and len(node.outputs) == 1 and editor.can_replace(node)


def _known(editor: ShapeEditor, node: Node) -> np.ndarray | None:
    return known_content(node.output) if _is_replaceable(editor, node) else None


def _fold(editor: ShapeEditor, node: Node, content: np.ndarray) -> None:
    editor.replace(node, editor.constant(node.graph, content, f"{node.output.name}_known"))


def _computed_before(editor: ShapeEditor, node: Node) -> Value | None:
    return editor.first_like(node.output) if _is_replaceable(editor, node) else None


def _in_one_shape(editor: ShapeEditor, node: Node) -> tuple[Value, list[int]] | None:
    """Sizes that all stand in one earlier Shape take one Gather, however they were put together."""
    sizes = editor.elements(node.output) if _is_replaceable(editor, node) else None
    if not sizes or len(node.output.type.shape or ()) > 1 or not all(isinstance(size, Expr) for size in sizes):
        return None
    holder = editor.holder_of(node.output, sizes[0] or 0)
    held = editor.elements(holder[0]) or () if holder else ()
    if holder is None or not set(sizes) <= set(held) or node.inputs[0] is holder[0]:
        return None
    return holder[0], [held.index(size) for size in sizes]


def _gather(editor: ShapeEditor, node: Node, found: tuple[Value, list[int]]) -> None:
    places = np.array(found[1], np.int64).reshape(node.output.type.static or ())
    editor.become(node, "Gather", [found[0], editor.constant(node.graph, places, f"{node.output.name}_axes")])


def _parts_at_hand(editor: ShapeEditor, node: Node) -> list[Value | int] | None:
    """A vector whose sizes are each at hand takes one Concat, such as one that a Where has cleared of -1s."""
    sizes = editor.elements(node.output) if _is_replaceable(editor, node) else None
    if not sizes or len(sizes) < 2 or len(node.output.type.shape or ()) != 1:
        return None
    one = Type(node.output.type.dtype, (1,))
    parts = [editor.first_holding(node.graph, one, size) if isinstance(size, Expr) else size for size in sizes]
    found = [part for part in parts if part is not None]
    return found if len(found) == len(parts) else None


def _concatenate(editor: ShapeEditor, node: Node, parts: list[Value | int]) -> None:
    dtype, wish = to_numpy(node.output.type.dtype), f"{node.output.name}_part"
    inputs = [editor.constant(node.graph, np.array([p], dtype), wish) if isinstance(p, int) else p for p in parts]
    editor.become(node, "Concat", inputs, axis=0)


RULES: list[Rule[ShapeEditor, Any]] = [
    Rule("fold_known_sizes", dispatch.OPS, _known, _fold, folds),
    Rule(
        "reuse_sizes",
        dispatch.OPS,
        _computed_before,
        ShapeEditor.replace,
        lambda o: o.optimizes("eliminate_common_subexpression"),
    ),
    Rule("gather_sizes", dispatch.OPS - {"Shape"}, _in_one_shape, _gather, folds),
    Rule("concat_sizes", {"Where", "Reshape", "Cast", "Mul", "Abs"}, _parts_at_hand, _concatenate, folds),
]
