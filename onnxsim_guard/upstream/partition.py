"""Giving onnxsim a very large graph one run of nodes at a time.

Its time grows with the nodes times the initializers and bodies, so subgraphs of bounded size make it linear.
The nodes around each cut get a second turn, for the fusions that the cut kept apart.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise

from onnx import GraphProto, ModelProto

from onnxsim_guard.errors import WorkError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.extract import extract
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage import tuning
from onnxsim_guard.upstream.pins import Pins
from onnxsim_guard.verify.contract import signature_change

# What a body costs onnxsim, in initializers.
_LOAD_OF_A_BODY = 15
_NODES_AROUND_A_CUT = 16
# No cut can divide a node, so onnxsim does not see one with more inputs than this.
_WIDEST_SHOWN = 5000

# Returns None if it changed nothing.
Simplify = Callable[[ModelProto], ModelProto | None]
# Where a run of nodes starts and ends.
Run = tuple[int, int]
# What became of each run that changed, in running order.
Changes = dict[Run, ModelProto]


def simplify_in_partitions(model: ModelProto, simplify: Simplify) -> ModelProto | None:
    graph = model.graph
    if len(graph.initializer) + _LOAD_OF_A_BODY * (len(scopes.graphs(graph)) - 1) <= tuning.WHOLE_LOAD:
        return simplify(model)
    whole = _Whole(model)
    cuts = whole.cuts_by_load()
    stitched = None
    if changes := whole.reworked(pairwise(cuts), simplify):
        stitched = whole.stitched(changes)
        whole, cuts = _Whole(stitched), _moved(cuts, changes)
    changes = whole.reworked(_runs_around(cuts), simplify)
    return whole.stitched(changes) if changes else stitched


def _moved(cuts: list[int], changes: Changes) -> list[int]:
    """Where these cuts are once the changes are stitched in."""
    ends = [end for _, end in changes]
    gains = [0, *accumulate(len(model.graph.node) - (end - start) for (start, end), model in changes.items())]
    return [cut + gains[bisect_right(ends, cut)] for cut in cuts]


def _runs_around(cuts: list[int]) -> Iterator[Run]:
    """`cuts` include both ends. A run reaches at most halfway to the next cut, so as not to end on one."""
    for earlier, cut, later in zip(cuts, cuts[1:], cuts[2:], strict=False):
        yield max(cut - _NODES_AROUND_A_CUT, (earlier + cut) // 2), min(cut + _NODES_AROUND_A_CUT, (cut + later) // 2)


def _on_its_own(subgraph: ModelProto, simplify: Simplify) -> ModelProto | None:
    """A value that crosses a cut is an input or an output, which onnxsim refuses if it has no type or rank."""
    pins = Pins(domain="onnxsim_guard.cut")
    pins.apply(subgraph)
    if (simplified := simplify(subgraph)) is not None:
        if change := signature_change(subgraph.graph, simplified.graph):
            raise WorkError(change)
        pins.release(simplified)
    return simplified


class _Whole:
    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        self._model, self._nodes = model, graph.node[:]
        self._reads = list(map(scopes.reads, self._nodes))
        self._writes = [node.output[:] for node in self._nodes]
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._outputs = {value.name for value in graph.output}
        self._types = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}
        self._last_read = {name: at for at, names in enumerate(self._reads) for name in names}

    def cuts_by_load(self) -> list[int]:
        cuts, load = [0], 0
        for at in range(len(self._nodes)):
            load += self._load(at)
            if load >= tuning.PARTITION_LOAD or at + 1 == len(self._nodes):
                cuts.append(at + 1)
                load = 0
        return cuts

    def reworked(self, runs: Iterable[Run], simplify: Simplify) -> Changes:
        changes = {}
        for start, end in self._between_wide_nodes(runs):
            subgraph = self._subgraph(start, end)
            simplified = _on_its_own(subgraph, simplify) if subgraph.graph.output else self._model_of(GraphProto())
            if simplified is not None:
                self._keep_apart(subgraph.graph, simplified.graph, start, end)
                changes[start, end] = simplified
        return changes

    def _between_wide_nodes(self, runs: Iterable[Run]) -> Iterator[Run]:
        for start, end in runs:
            wide = [at for at in range(start, end) if len(self._reads[at]) > _WIDEST_SHOWN]
            wide = [at for at in wide if not scopes.bodies(self._nodes[at])]
            parts = zip([start, *(at + 1 for at in wide)], [*wide, end], strict=True)
            yield from ((first, last) for first, last in parts if first < last)

    def stitched(self, changes: Changes) -> ModelProto:
        old = self._model.graph
        result = self._model_of(GraphProto(name=old.name, input=old.input, output=old.output))
        tensors, types = dict(self._tensors), {value.name: value for value in old.value_info}
        done = 0
        for (start, end), simplified in changes.items():
            result.graph.node.extend([*self._nodes[done:start], *simplified.graph.node])
            tensors |= {tensor.name: tensor for tensor in simplified.graph.initializer}
            for name in self._made(start, end):
                if not self._leaves(name, end):
                    types.pop(name, None)
            types |= {value.name: value for value in simplified.graph.value_info if value.name not in self._outputs}
            imports = scopes.opsets(result)
            result.opset_import.extend(e for e in simplified.opset_import if scopes.domain_of(e) not in imports)
            done = end
        result.graph.node.extend(self._nodes[done:])
        result.graph.initializer.extend(tensors.values())
        result.graph.value_info.extend(types.values())
        return result

    def _load(self, at: int) -> int:
        node = self._nodes[at]
        bodies = sum(len(scopes.graphs(body)) for body in scopes.bodies(node)) if node.attribute else 0
        return sum(map(self._tensors.__contains__, self._reads[at])) + _LOAD_OF_A_BODY * bodies

    def _made(self, start: int, end: int) -> dict[str, None]:
        return dict.fromkeys([name for names in self._writes[start:end] for name in names if name])

    def _leaves(self, name: str, end: int) -> bool:
        return name in self._outputs or self._last_read.get(name, 0) >= end

    def _subgraph(self, start: int, end: int) -> ModelProto:
        made = self._made(start, end)
        given = dict.fromkeys([name for names in self._reads[start:end] for name in names if name and name not in made])
        leaving = [name for name in made if self._leaves(name, end)]
        leaving += [name for name in given if name in self._outputs and name in self._tensors]
        types = {name: Type.from_proto(self._types[name].type) for name in (*given, *made) if name in self._types}
        inputs, tensors = given.keys() - self._tensors.keys(), filter(None, map(self._tensors.get, given))
        return extract(self._model, self._nodes[start:end], filter(inputs.__contains__, given), leaving, types, tensors)

    def _keep_apart(self, sent: GraphProto, result: GraphProto, start: int, end: int) -> None:
        """Rename what onnxsim made up, and each tensor that it changed and that other subgraphs read too."""
        known = {name for graph in scopes.graphs(sent) for name in scopes.defined_names(graph)}
        new = [name for graph in scopes.graphs(result) for name in scopes.defined_names(graph) if name not in known]
        for tensor in result.initializer:
            name = tensor.name
            if name in known and name in self._tensors and name not in self._outputs:
                is_shared = self._first_read[name] < start or self._last_read[name] >= end
                new += [name] if is_shared and tensor != self._tensors[name] else []
        scopes.rename_values(result, {name: self._names.fresh(name) for name in dict.fromkeys(new)})

    @cached_property
    def _first_read(self) -> dict[str, int]:
        return {name: at for at, names in reversed(list(enumerate(self._reads))) for name in names}

    @cached_property
    def _names(self) -> scopes.Names:
        return scopes.Names.of(self._model.graph)

    def _model_of(self, graph: GraphProto) -> ModelProto:
        return ModelProto(ir_version=self._model.ir_version, opset_import=self._model.opset_import, graph=graph)
