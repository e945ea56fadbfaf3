"""All the rules that rest on symbolic shapes, in the order in which they are tried on a node."""

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.rewriting import RuleSet
from onnxsim_guard.passes.shapes import arithmetic, gemm, no_ops, sequences, targets


def computes_at_run_time(context: Context, node: Node) -> bool:
    """Constant nodes are for the policy, and bodies for --include-subgraph."""
    is_in_reach = not node.depth or context.options.include_subgraph
    return is_in_reach and node.has_input(0) and not node.constant and not context.overrides.forbids(node)


simplify_shapes = RuleSet(
    "simplify_shapes",
    [*no_ops.RULES, *arithmetic.RULES, *targets.RULES, sequences.split_without_sequence, gemm.fuse_gemm],
    wanted=lambda options: options.perform_optimization,
    admits=computes_at_run_time,
)
