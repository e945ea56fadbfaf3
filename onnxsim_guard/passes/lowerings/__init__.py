"""The rules that spell a node in other ops. Each is written once, for every kind of target.

They are tried in this order, on what the target does not take. Their results are in the model's own opset.
"""

from onnxsim_guard.passes.lowerings import attention, einsum, grids, layers, retyping, settings
from onnxsim_guard.passes.lowerings.definitions import inline_definition

LOWERINGS = [
    *layers.RULES,
    *attention.RULES,
    *grids.RULES,
    einsum.einsum_as_matmul,
    *settings.RULES,
    *retyping.RULES,
    inline_definition,
]
