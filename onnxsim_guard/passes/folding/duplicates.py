"""Storing constants that are equal in type, shape and bytes once, across every scope."""

from collections import defaultdict
from collections.abc import Hashable

from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import Context, Evidence, PassResult, Replacement, Value, as_pass, commit
from onnxsim_guard.report import NOTICEABLE_BYTES, Action, Decision, Reason
from onnxsim_guard.storage.weights import is_external, stored_bytes


def _is_wanted(options: Options) -> bool:
    return options.optimizes("eliminate_duplicate_initializer", "merge_duplicates")


@as_pass(_is_wanted)
def merge_duplicates(context: Context) -> PassResult:
    """Small constants stay in their scope, since onnxsim cannot see an outer one from a body."""
    return _merge(context, small_across_scopes=False)


@as_pass(_is_wanted)
def merge_duplicates_across_scopes(context: Context) -> PassResult:
    return _merge(context, small_across_scopes=True)


def _merge(context: Context, *, small_across_scopes: bool) -> PassResult:
    weights = context.weights
    alike: defaultdict[Hashable, list[Value]] = defaultdict(list)
    for value in context.graph.values.values():
        if value.constant and (tensor := value.tensor) is not None:
            scope = None if small_across_scopes else id(value.scope)
            glimpse = weights.span(tensor).sample if is_external(tensor) else (scope, weights.data(tensor))
            alike[value.type, glimpse].append(value)
    groups: defaultdict[Hashable, list[Value]] = defaultdict(list)
    for key, candidates in alike.items():
        for value in candidates if len(candidates) > 1 else ():
            groups[key, value.tensor and is_external(value.tensor) and weights.span(value.tensor).digest].append(value)
    decisions = [decision for group in groups.values() if len(group) > 1 and (decision := _merge_group(context, group))]
    noticeable = [decision for decision in decisions if -(decision.bytes or 0) >= NOTICEABLE_BYTES]
    return PassResult.counting(len(decisions), "merged", noticeable)


def _merge_group(context: Context, group: list[Value]) -> Decision | None:
    def can_go(value: Value) -> bool:
        """An output becomes an Identity of the one copy, where that is smaller than a copy of its own."""
        is_large = value.tensor is not None and is_external(value.tensor)
        return not value.exported or (is_large and value.name not in context.premises.protected)

    main = context.model.graph
    first = min(group, key=lambda value: (value.scope is not main, not value.exported))
    others = [value for value in group if value is not first and can_go(value)]
    if not others or first.tensor is None:
        return None
    name, saved = first.name, len(others) * stored_bytes(first.tensor)
    replacement = Replacement(dict.fromkeys(others, name))
    if first.scope is not main and any(value.scope is not first.scope for value in others):
        replacement = Replacement.by_copy(first, main, hoisted := context.names.fresh(name))
        replacement.values = dict.fromkeys([*others, first] if can_go(first) else others, hoisted)
    commit(context, replacement, Evidence.EXACT)
    detail = f"{len(others) + 1} equal constants are stored once"
    return Decision(name, "", Action.MERGED, Reason.DUPLICATE, -saved, detail)
