"""Giving onnxsim a very large graph one run of nodes at a time.

Its time grows with the nodes times the initializers and bodies, so pieces of bounded size make it linear.
The nodes around each cut get a second turn, for the fusions that the cut kept apart.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage import tuning

# What a body costs onnxsim, in initializers.
_LOAD_OF_A_BODY = 15
_NODES_AROUND_A_CUT = 16

Simplify = Callable[[ModelProto], ModelProto]


def simplify_in_pieces(model: ModelProto, simplify: Simplify) -> ModelProto:
    graph = model.graph
    if len(graph.initializer) + _LOAD_OF_A_BODY * (len(scopes.graphs(graph)) - 1) <= tuning.WHOLE_LOAD:
        return simplify(model)
    whole = _Whole(model)
    stitched, ends = whole.reworked(list(pairwise(whole.cuts_by_load())), simplify)
    whole = _Whole(stitched)
    return whole.reworked(whole.runs_around([0, *ends]), simplify)[0]


class _Whole:
    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        self._model, self._nodes = model, list(graph.node)
        self._reads = [scopes.reads(node) for node in self._nodes]
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._outputs = {value.name for value in graph.output}
        self._types = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}
        self._first_read = {name: at for at, names in reversed(list(enumerate(self._reads))) for name in names}
        self._last_read = {name: at for at, names in enumerate(self._reads) for name in names}
        self._names = scopes.Names.of(graph)
        self._places = self._places_to_cut()

    def cuts_by_load(self) -> list[int]:
        loads = [0, *accumulate(map(self._load, self._nodes, self._reads))]
        cuts = [0]
        for place in self._places[1:]:
            if loads[place] - loads[cuts[-1]] >= tuning.PIECE_LOAD or place == len(self._nodes):
                cuts.append(place)
        return cuts

    def runs_around(self, cuts: list[int]) -> list[tuple[int, int]]:
        """`cuts` include both ends. A run reaches at most halfway to the next cut, so as not to end on one."""
        runs, done = [], 0
        for earlier, cut, later in zip(cuts, cuts[1:], cuts[2:], strict=False):
            first = max(cut - _NODES_AROUND_A_CUT, (earlier + cut) // 2)
            last = min(cut + _NODES_AROUND_A_CUT, (cut + later) // 2)
            start = max(done, self._places[bisect_right(self._places, first) - 1])
            done = self._places[bisect_left(self._places, last)]
            runs += [(start, done)] if start < done else []
        return runs

    def reworked(self, runs: list[tuple[int, int]], simplify: Simplify) -> tuple[ModelProto, list[int]]:
        """The model with each run of nodes simplified, and where each run now ends."""
        old = self._model.graph
        result = self._model_of(GraphProto(name=old.name, input=old.input, output=old.output))
        tensors, types = dict(self._tensors), {value.name: value for value in old.value_info}
        imports = scopes.opsets(result)
        ends, done = [], 0
        for start, end in runs:
            piece = self._piece(start, end)
            simplified = simplify(piece) if piece.graph.output else self._model_of(GraphProto())
            self._keep_apart(piece.graph, simplified.graph, start, end)
            result.graph.node.extend([*self._nodes[done:start], *simplified.graph.node])
            tensors |= {tensor.name: tensor for tensor in simplified.graph.initializer}
            for value in piece.graph.value_info:
                del types[value.name]
            types |= {value.name: value for value in simplified.graph.value_info if value.name not in self._outputs}
            result.opset_import.extend(e for e in simplified.opset_import if scopes.domain_of(e) not in imports)
            imports = scopes.opsets(result)
            ends.append(len(result.graph.node))
            done = end
        result.graph.node.extend(self._nodes[done:])
        result.graph.initializer.extend(tensors.values())
        result.graph.value_info.extend(types.values())
        return result, ends

    def _load(self, node: NodeProto, reads: list[str]) -> int:
        bodies = sum(len(scopes.graphs(body)) for body in scopes.bodies(node)) if node.attribute else 0
        return sum(name in self._tensors for name in reads) + _LOAD_OF_A_BODY * bodies

    def _places_to_cut(self) -> list[int]:
        """A value that crosses a cut becomes an input, for which onnxsim wants an element type and a rank."""
        places, blocked_until = [0], 0
        for at, node in enumerate(self._nodes):
            for name in filter(None, node.output):
                type_ = Type.from_proto(self._types[name].type) if name in self._types else Type()
                if not type_.dtype or type_.shape is None:
                    blocked_until = max(blocked_until, self._last_read.get(name, 0))
            if at >= blocked_until:
                places.append(at + 1)
        return places

    def _piece(self, start: int, end: int) -> ModelProto:
        nodes = self._nodes[start:end]
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        given = dict.fromkeys(name for names in self._reads[start:end] for name in names if name and name not in made)
        leaving = [name for name in made if name in self._outputs or self._last_read.get(name, 0) >= end]
        leaving += [name for name in given if name in self._outputs and name in self._tensors]
        inside = made.keys() - leaving
        return self._model_of(
            GraphProto(
                name=self._model.graph.name,
                node=nodes,
                input=self._declared([name for name in given if name not in self._tensors]),
                output=self._declared(leaving),
                initializer=[self._tensors[name] for name in given if name in self._tensors],
                value_info=self._declared([name for name in made if name in inside and name in self._types]),
            )
        )

    def _keep_apart(self, sent: GraphProto, result: GraphProto, start: int, end: int) -> None:
        """Rename what onnxsim made up, and each tensor that it changed and that other pieces read too."""
        known = {name for graph in scopes.graphs(sent) for name in scopes.defined_names(graph)}
        new = [name for graph in scopes.graphs(result) for name in scopes.defined_names(graph) if name not in known]
        for tensor in result.initializer:
            name = tensor.name
            if name in known and name in self._tensors and name not in self._outputs:
                is_shared = self._first_read[name] < start or self._last_read[name] >= end
                new += [name] if is_shared and tensor != self._tensors[name] else []
        scopes.rename_values(result, {name: self._names.fresh(name) for name in dict.fromkeys(new)})

    def _declared(self, names: list[str]) -> list[ValueInfoProto]:
        return [self._types[name] for name in names]

    def _model_of(self, graph: GraphProto) -> ModelProto:
        return ModelProto(ir_version=self._model.ir_version, opset_import=self._model.opset_import, graph=graph)
