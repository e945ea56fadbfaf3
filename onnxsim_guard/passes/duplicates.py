"""Storing constants that are equal in type, shape and bytes once, across every scope."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from onnx import GraphProto, TensorProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.options import Options
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.manager import UNCHANGED, PassResult, as_pass
from onnxsim_guard.report import NOTICEABLE_BYTES, Action, Decision, Reason
from onnxsim_guard.storage.weights import is_external, stored_bytes


class _Stored(NamedTuple):
    tensor: TensorProto
    graph: GraphProto
    # An output, or a name that an annotation uses: it cannot be swapped for another.
    keeps_name: bool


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
    main = context.model.graph
    graphs = scopes.graphs(main)
    fixed = context.premises.protected | {value.name for graph in graphs for value in graph.output}
    weights, variables = context.weights, context.premises.variables
    alike: defaultdict[Hashable, list[tuple[TensorProto, GraphProto]]] = defaultdict(list)
    for graph in graphs:
        scope = None if small_across_scopes else id(graph)
        for tensor in graph.initializer:
            glimpse = weights.span(tensor).sample if is_external(tensor) else (scope, weights.data(tensor))
            alike[tensor.data_type, glimpse, *tensor.dims[:]].append((tensor, graph))
    groups: defaultdict[Hashable, list[_Stored]] = defaultdict(list)
    for key, candidates in alike.items():
        for tensor, graph in candidates if len(candidates) > 1 else ():
            if tensor.name not in variables:
                digest = is_external(tensor) and weights.span(tensor).digest
                groups[key, digest].append(_Stored(tensor, graph, tensor.name in fixed))
    merger = _Merger(context)
    decisions = [merger.merge(group) for group in groups.values() if len(group) > 1]
    if not merger.dropped:
        return UNCHANGED
    merger.finish(graphs)
    noticeable = [decision for decision in decisions if -(decision.bytes or 0) >= NOTICEABLE_BYTES]
    return PassResult.counting(len(merger.dropped), "merged", noticeable)


class _Merger:
    def __init__(self, context: Context) -> None:
        self._context, self._main = context, context.model.graph
        self._names: scopes.Names | None = None
        self._renames: dict[str, str] = {}
        self._hoisted: list[TensorProto] = []
        self._aliased: list[GraphProto] = []
        self.dropped: set[str] = set()

    def merge(self, group: list[_Stored]) -> Decision:
        first = min(group, key=lambda entry: (entry.graph is not self._main, not entry.keeps_name))
        # An output becomes an Identity of the one copy, where that is smaller than a copy of its own.
        others = [entry for entry in group if entry is not first and self._can_go(entry)]
        name = first.tensor.name
        if any(entry.graph is not first.graph for entry in others) and first.graph is not self._main:
            name = self._hoist(first)
            others += [first] if self._can_go(first) else []
        for entry in others:
            self.dropped.add(entry.tensor.name)
            if entry.tensor.name != name:
                self._renames[entry.tensor.name] = name
            if entry.keeps_name:
                alias = entry.tensor.name
                entry.graph.node.append(make_node("Identity", [name], [alias], self._fresh(alias)))
                self._aliased.append(entry.graph)
        copies = sum(entry is not first for entry in others)
        detail = f"{copies + 1} equal constants are stored once"
        return Decision(name, "", Action.MERGED, Reason.DUPLICATE, -copies * stored_bytes(first.tensor), detail)

    def finish(self, graphs: list[GraphProto]) -> None:
        for graph in graphs:
            scopes.keep_only(graph.initializer, lambda tensor: tensor.name not in self.dropped)
        self._main.initializer.extend(self._hoisted)
        scopes.redirect_reads(self._main, self._renames)
        for graph in {id(graph): graph for graph in self._aliased}.values():
            scopes.sort_nodes(graph)

    def _can_go(self, entry: _Stored) -> bool:
        is_protected = entry.tensor.name in self._context.premises.protected
        return not entry.keeps_name or (is_external(entry.tensor) and not is_protected)

    def _hoist(self, entry: _Stored) -> str:
        tensor = TensorProto.FromString(entry.tensor.SerializeToString())
        if entry.keeps_name:
            tensor.name = self._fresh(tensor.name)
        self._hoisted.append(tensor)
        return tensor.name

    def _fresh(self, wish: str) -> str:
        self._names = self._names or scopes.Names.of(self._main)
        return self._names.fresh(wish)
