"""All the rules for leftovers, in the order in which they are tried on a node."""

from onnxsim_guard.passes.leftovers import casts, gates, indexing, padding, sizes
from onnxsim_guard.passes.rewriting import RuleSet
from onnxsim_guard.passes.shapes.table import computes_at_run_time

remove_leftovers = RuleSet(
    "remove_leftovers",
    [padding.pad_in_conv, casts.skip_wider_cast, gates.omit_default_beta, *indexing.RULES, *sizes.RULES],
    wanted=lambda options: options.perform_optimization,
    admits=computes_at_run_time,
)
