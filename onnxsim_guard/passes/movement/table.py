"""All the rules on data movement, in the order in which they are tried on a node.

Each lowers the number of nodes, or keeps it and lowers that of Transposes or of an Expand's readers. So they end.
"""

from onnxsim_guard.passes.movement import chains, detours, transposes
from onnxsim_guard.passes.rewriting import RuleSet
from onnxsim_guard.passes.searches import may_be_rearranged

simplify_movement = RuleSet(
    "simplify_movement",
    [chains.shorten_moves, transposes.cancel_transposes, chains.reshape_for_transpose, *detours.RULES],
    wanted=lambda options: options.perform_optimization,
    admits=may_be_rearranged,
)
