"""Lowerings for a node whose values have too many axes.

Each does the node's work on merged axes, and ends in a Reshape to the old shape. The next node looks past that
Reshape, so it goes with its last reader, and so does the one at which the high rank began.
"""

from onnxsim_guard.passes.lowerings.ranks import computing, indexing, moving

RULES = [*moving.RULES, *computing.RULES, *indexing.RULES]
