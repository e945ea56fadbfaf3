"""The rules that spell a node in other ops. Each is written once, for every kind of target.

They are tried in this order, on what the target does not take. Their results are in the model's own opset.
"""

from dataclasses import replace

from onnxsim_guard.passes.engine import Rule
from onnxsim_guard.passes.lowerings import (
    arithmetic,
    attention,
    contrib,
    einsum,
    grids,
    indexing,
    layers,
    masks,
    moves,
    narrowing,
    ranks,
    recurrent,
    retyping,
    sampling,
    scans,
    settings,
    spatial,
    spellings,
)
from onnxsim_guard.passes.lowerings.definitions import inline_definition


def _for_limits(*rules: Rule) -> list[Rule]:
    """No opset lacks what these replace, though one may lack its type, which they do not cure."""
    return [replace(each, wanted=lambda options: options.has_limits) for each in rules]


# The others would take their patterns apart.
FIRST_LOWERINGS = _for_limits(*masks.GUARD_RULES, settings.round_in_floats)
LOWERINGS = [
    # These come first, since each applies only where a rank or a type is what is wrong.
    *ranks.RULES,
    *narrowing.RULES,
    *_for_limits(*spellings.RULES, *masks.RULES),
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
    *_for_limits(*moves.RULES, *spatial.RULES, *arithmetic.RULES),
    inline_definition,
]
