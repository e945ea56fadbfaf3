"""All the rules that rest on symbolic shapes, in the order in which they are tried on a node."""

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.passes.rewriting import Rewrite, Rule
from onnxsim_guard.passes.shapes import arithmetic, no_ops, sequences, targets
from onnxsim_guard.passes.shapes.editor import ShapeEditor


def _has_bias_first(editor: ShapeEditor, node: Node) -> bool | None:
    """onnxsim makes a Gemm only of an Add whose first operand is the product."""
    if len(node.inputs) != 2 or editor.analysis.inference.opset < 7:
        return None
    first, second = (value.producer.op if value and value.producer else "" for value in node.inputs)
    product = node.input(1)
    is_matrix = second == "MatMul" and len(product.sizes or ()) == 2 and len(product.consumers) == 1
    return (is_matrix and first != "MatMul" and node.input(0).constant) or None


def _swap(editor: ShapeEditor, node: Node, match: bool) -> None:
    editor.set_inputs(node, node.inputs[::-1])


_BIAS_LAST = Rule(
    "put_bias_last", {"Add"}, _has_bias_first, _swap, lambda o: o.optimizes("fuse_matmul_add_bias_into_gemm")
)

simplify_shapes = Rewrite(
    "simplify_shapes",
    [*no_ops.RULES, *arithmetic.RULES, *targets.RULES, *sequences.RULES, _BIAS_LAST],
    ShapeEditor,
    wanted=lambda options: options.perform_optimization,
)
