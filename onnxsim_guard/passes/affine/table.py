"""All the rules that fold into weights, in the order in which they are tried on a node.

Each lowers the number of nodes, or keeps it and lowers that of layers. So they end.
"""

from onnxsim_guard.passes.affine import folding, merging
from onnxsim_guard.passes.rewriting import RuleSet
from onnxsim_guard.passes.searches import may_be_rearranged

fold_into_weights = RuleSet(
    "fold_into_weights",
    [*folding.RULES, merging.merge_linear_layers],
    wanted=lambda options: options.perform_optimization,
    admits=may_be_rearranged,
)
