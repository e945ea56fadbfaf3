"""Rules that fold scales, shifts and whole linear layers into the weights of a layer.

Each lowers the number of nodes, or keeps it and lowers that of layers. So they end.
"""

from onnxsim_guard.passes.affine import folding, merging, products
from onnxsim_guard.passes.engine import RuleSet, may_be_rearranged

fold_into_weights = RuleSet(
    "fold_into_weights", [*folding.RULES, merging.merge_linear_layers, *products.RULES], admits=may_be_rearranged
)
