"""Dropping the opset imports that came with a rewrite, and that no node needs once it is undone."""

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import UNCHANGED, Context, PassResult, bookkeeping


@bookkeeping
def drop_idle_imports(context: Context) -> PassResult:
    """The input's own imports stay, used or not."""
    model = context.model
    if idle := scopes.opsets(model).keys() - scopes.opsets(context.declared.model).keys() - {""}:
        idle -= {node.domain for node in (*scopes.nodes(model.graph), *scopes.function_nodes(model))}
        scopes.keep_only(model.opset_import, lambda entry: entry.domain not in idle)
    return UNCHANGED  # The analysis still holds.
