"""Whether the budget has room for a rewrite that stores a changed copy of a constant."""

from collections.abc import Collection, Iterable

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.passes.engine.builder import Builder
from onnxsim_guard.passes.engine.context import Context

# About what the node that goes took in the file.
_NODE_BYTES = 64


def _granted(context: Context) -> list[int]:
    """The bytes that the rewrites of this pass have added."""
    return []


def affords(op: Builder, stored: int, replaced: Iterable[Value], going: Collection[Node]) -> bool:
    """A rewrite that saves a node may add what a fold may. A constant that other nodes read frees nothing."""
    freed = (v for v in set(replaced) if not v.exported and all(reader in going for reader in v.consumers))
    added, context = stored - sum(value.nbytes for value in freed), op.context
    if added <= _NODE_BYTES:
        return True
    granted = context.cached(_granted)
    if added > context.options.fold_limit(1) or not context.budget.fits(context.plan.size + sum(granted), added):
        return False
    granted.append(added)
    return True
