"""Removing the code that computes shapes, and the nodes that they show to do nothing. Each rewrite is proved."""

from onnxsim_guard.passes.affine.products import fuse_gemm
from onnxsim_guard.passes.engine import RuleSet, computes_at_run_time
from onnxsim_guard.passes.shapes import arithmetic, no_ops, sequences, targets

simplify_shapes = RuleSet(
    "simplify_shapes",
    [*no_ops.RULES, *arithmetic.RULES, *targets.RULES, *sequences.RULES, fuse_gemm],
    admits=computes_at_run_time,
)
