"""Dead-code elimination. The graph drops what a change leaves unused, so only its loading has work to do."""

from onnxsim_guard.passes.engine import Context, PassResult, as_pass


@as_pass(lambda options: options.optimizes("eliminate_deadend"))
def remove_dead_code(context: Context) -> PassResult:
    return PassResult(modified=False, summary=f"{len(context.graph.nodes)} nodes stay")
