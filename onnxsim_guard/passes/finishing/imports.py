"""Dropping the opset imports that came with a rewrite, and that no node needs once it is undone."""

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import UNCHANGED, Context, PassResult, bookkeeping


@bookkeeping
def drop_idle_imports(context: Context) -> PassResult:
    """The input's own imports stay, used or not, unless ops are being ruled out: a tool may refuse the import too."""
    model, rules_out = context.model, context.options.without or context.findings.legalized
    staying = () if rules_out else scopes.opsets(context.declared.model)
    if idle := scopes.opsets(model).keys() - {"", *staying}:
        idle -= {node.domain for node in (*scopes.nodes(model.graph), *scopes.function_nodes(model))}
        idle -= {function.domain for function in model.functions}
        scopes.keep_only(model.opset_import, lambda entry: entry.domain not in idle)
    return UNCHANGED  # The analysis still holds.
