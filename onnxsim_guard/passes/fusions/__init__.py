"""Turning the formulas that exporters spell out into the standard ops of the model's opset."""

from onnxsim_guard.passes.engine import RuleSet, computes_at_run_time
from onnxsim_guard.passes.fusions import activations, attention, heads, normalizations, rotary

fuse_standard_ops = RuleSet(
    "fuse_standard_ops",
    [
        *activations.RULES,
        *normalizations.RULES,
        rotary.fuse_rotary_embedding,
        attention.fuse_softmax_attention,
        *heads.RULES,
    ],
    admits=computes_at_run_time,
)
