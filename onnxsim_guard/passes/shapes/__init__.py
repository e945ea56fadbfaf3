"""Removing the code that computes shapes, and the nodes that they show to do nothing. Each rewrite is proved."""

from onnxsim_guard.passes.engine import RuleSet
from onnxsim_guard.passes.engine.rewriting import computes_at_run_time
from onnxsim_guard.passes.shapes import arithmetic, gemm, no_ops, sequences, targets

simplify_shapes = RuleSet(
    "simplify_shapes",
    [*no_ops.RULES, *arithmetic.RULES, *targets.RULES, sequences.split_without_sequence, gemm.fuse_gemm],
    admits=computes_at_run_time,
)
