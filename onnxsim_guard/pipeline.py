"""The product's four steps, as a list of passes. docs/architecture.md explains the loops and the words.

1. Narrow large Tiles and Expands, by a Cast to a smaller type in front of them.
2. Fold what is cheap, and hold and mark the rest.
3. Run onnxsim, within the budget.
4. Merge duplicate constants.
"""

from onnxsim_guard.passes.affine import fold_into_weights
from onnxsim_guard.passes.affine.clips import merge_clips
from onnxsim_guard.passes.engine.manager import Fixpoint, Pass, Sequence
from onnxsim_guard.passes.finishing.finish import finish
from onnxsim_guard.passes.finishing.imports import drop_idle_imports
from onnxsim_guard.passes.finishing.statistics import note_fit, note_planned_fit, note_statistics, project_unguarded
from onnxsim_guard.passes.fitting.choices import fit_target
from onnxsim_guard.passes.folding.branches import inline_constant_ifs
from onnxsim_guard.passes.folding.cheapen import cheapen
from onnxsim_guard.passes.folding.common_subexpressions import merge_constant_nodes, merge_equal_nodes
from onnxsim_guard.passes.folding.dead_code import remove_dead_code
from onnxsim_guard.passes.folding.duplicates import merge_duplicates, merge_duplicates_across_scopes
from onnxsim_guard.passes.folding.fold import fold_constants
from onnxsim_guard.passes.folding.narrow import insert_narrowing_casts
from onnxsim_guard.passes.folding.sink import sink_constants
from onnxsim_guard.passes.folding.unroll import unroll_loops
from onnxsim_guard.passes.fusions import fuse_standard_ops
from onnxsim_guard.passes.leftovers import remove_leftovers
from onnxsim_guard.passes.legalizing.conversion import keep_within_target, lower_opset
from onnxsim_guard.passes.legalizing.leftovers import note_illegal
from onnxsim_guard.passes.legalizing.legalizer import Legalize
from onnxsim_guard.passes.movement import simplify_movement
from onnxsim_guard.passes.opsets.envelope import date_for_target
from onnxsim_guard.passes.shapes import simplify_shapes
from onnxsim_guard.passes.shrink.rebuild import shrink
from onnxsim_guard.upstream.running import RunOnnxsim, RunRewriters, explain_held

TIDY = Sequence(remove_dead_code, merge_duplicates)
CANONICALIZE = (inline_constant_ifs, merge_constant_nodes, project_unguarded)


def pipeline() -> Pass:
    # The policy picks the folds. Oversized nodes are made cheaper and held, which marks them for onnxsim.
    hold_or_fold = (cheapen, fit_target, fold_constants, unroll_loops)
    tidying = (simplify_shapes, merge_equal_nodes, fuse_standard_ops, remove_leftovers)
    own_passes = Fixpoint("simplifying", *CANONICALIZE, insert_narrowing_casts, *hold_or_fold, *tidying, tidy=TIDY)
    # These wait for onnxsim, since they would take apart some of the patterns that it fuses.
    algebra = Fixpoint("algebra", RunRewriters(), fold_into_weights, simplify_movement, merge_clips, tidy=own_passes)
    return Sequence(
        own_passes,  # Steps 1 and 2: narrow, then hold or fold.
        Legalize(tidy=own_passes),  # Under --for, --without and --max-rank.
        lower_opset,  # Under --target-opset. A higher one was reached before the pipeline.
        own_passes,
        sink_constants,  # Under --include-subgraph.
        RunOnnxsim(),  # Step 3.
        algebra,  # What onnxsim has uncovered goes through the first two steps again.
        Legalize(tidy=algebra),
        explain_held,
        shrink,  # Under --shrink.
        keep_within_target,
        merge_duplicates_across_scopes,  # Step 4. TIDY has merged the large constants along the way.
        note_statistics,  # These three only take notes for the report.
        note_illegal,
        note_fit,
        drop_idle_imports,
        date_for_target,
        finish,
    )


def dry_run() -> Pass:
    """The same as far as the plan, which is not carried out."""
    edits = (*CANONICALIZE, insert_narrowing_casts, cheapen, fit_target, unroll_loops, simplify_shapes)
    planning = Fixpoint("planning", *edits, tidy=TIDY)
    notes = (explain_held, note_statistics, note_illegal, note_planned_fit)
    return Sequence(planning, Legalize(tidy=planning), lower_opset, planning, *notes)
