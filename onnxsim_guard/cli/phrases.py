"""The pieces that the command's lines are made of."""

from collections.abc import Sequence

from onnxsim_guard.report import (
    Action,
    Decision,
)
from onnxsim_guard.sizes import format_size

Line = tuple[str, str]  # Text, and its style.
NODES_SHOWN = 4
DECLARATIONS_SHOWN = 4


def by_weight(decisions: Sequence[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: (decision.action is not Action.HELD, -abs(decision.bytes or 0)))


def sentence(decision: Decision) -> str:
    """Without its verb."""
    size = decision.bytes or 0
    if decision.action is Action.REWRITTEN:
        effect = f" (folding it would add {format_size(size)})"
    elif decision.action is Action.NARROWED:  # In the file if it is folded, and in memory if it is held.
        effect = f" (its result is {format_size(-size)} smaller)"
    elif decision.action in (Action.HELD, Action.LEFT):
        verb = "unrolls" if decision.op_type == "Loop" else "folds"
        effect = f" ({decision.remedy} {verb} it)" if decision.remedy else ""
    else:
        effect = f" ({'adds' if size > 0 else 'saves'} {format_size(abs(size))})"
    op = f" [{decision.op_type}]" if decision.op_type not in decision.node else ""
    return f"{decision.node}{op}: {decision.detail}{effect}"


def origin(decision: Decision) -> str:
    return " at ".join(filter(None, (decision.module, decision.source)))


def first_of(items: Sequence[str], count: int) -> str:
    return ", ".join(items[:count]) + (f" and {len(items) - count} more" if items[count:] else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
