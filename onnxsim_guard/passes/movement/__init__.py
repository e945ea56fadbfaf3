"""Rules for the nodes that only move data.

Each lowers the number of nodes, or keeps it and lowers that of Transposes or of an Expand's readers. So they end.
"""

from onnxsim_guard.passes.engine import RuleSet, may_be_rearranged
from onnxsim_guard.passes.movement import chains, detours, transposes

simplify_movement = RuleSet(
    "simplify_movement",
    [chains.shorten_moves, transposes.cancel_transposes, chains.reshape_for_transpose, *detours.RULES],
    admits=may_be_rearranged,
)
