"""Removing the detours that exporters leave behind."""

from onnxsim_guard.passes.engine import RuleSet, computes_at_run_time
from onnxsim_guard.passes.leftovers import casts, gates, indexing, padding, sizes

remove_leftovers = RuleSet(
    "remove_leftovers",
    [padding.pad_in_conv, casts.skip_wider_cast, gates.omit_default_beta, *indexing.RULES, *sizes.RULES],
    admits=computes_at_run_time,
)
