"""All the rules that rest on symbolic shapes, in the order in which they are tried on a node."""

from onnxsim_guard.passes.rewriting import Rewrite
from onnxsim_guard.passes.shapes import arithmetic, gemm, no_ops, sequences, targets
from onnxsim_guard.passes.shapes.editor import ShapeEditor

simplify_shapes = Rewrite(
    "simplify_shapes",
    [*no_ops.RULES, *arithmetic.RULES, *targets.RULES, *sequences.RULES, *gemm.RULES],
    ShapeEditor,
    wanted=lambda options: options.perform_optimization,
)
