"""The rules that spell a node in other ops. Each is written once, for every kind of target.

They are tried in this order, on what the target does not take. Their results are in the model's own opset.
"""

from onnxsim_guard.passes.lowerings import arithmetic, attention, einsum, grids, indexing, layers, masks, moves, retyping, settings, spatial, spellings
from onnxsim_guard.passes.lowerings import (
    attention,
    contrib,
    einsum,
    grids,
    layers,
    recurrent,
    retyping,
    sampling,
    scans,
    settings,
)
from onnxsim_guard.passes.lowerings.definitions import inline_definition

LOWERINGS = [
    *spellings.RULES,
    *masks.RULES,
    *layers.RULES,
    *attention.RULES,
    *grids.RULES,
    einsum.einsum_as_matmul,
    sampling.grid_sample_by_gather,
    recurrent.unroll_recurrence,
    scans.unroll_fixed_scan,
    *contrib.RULES,
    *settings.RULES,
    *retyping.RULES,
    *indexing.RULES,
    *moves.RULES,
    *spatial.RULES,
    *arithmetic.RULES,
    inline_definition,
]
