"""All the fusions, in the order in which they are tried on a node."""

from onnxsim_guard.passes.fusions import activations, attention, heads, normalizations, rotary
from onnxsim_guard.passes.rewriting import RuleSet
from onnxsim_guard.passes.shapes.table import computes_at_run_time

fuse_standard_ops = RuleSet(
    "fuse_standard_ops",
    [
        *activations.RULES,
        *normalizations.RULES,
        rotary.fuse_rotary_embedding,
        attention.fuse_softmax_attention,
        *heads.RULES,
    ],
    wanted=lambda options: options.perform_optimization,
    admits=computes_at_run_time,
)
