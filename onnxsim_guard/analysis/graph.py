"""The one graph: the protobuf's own nodes, with use lists and an analysis that follow each replacement."""

import heapq
import itertools
from collections.abc import Iterable
from functools import cached_property

from onnx import GraphProto, NodeProto

from onnxsim_guard.analysis.dataflow import Node, Order, Value
from onnxsim_guard.analysis.evaluation import is_small
from onnxsim_guard.analysis.magnitudes import Magnitudes
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.sweep import Sweep
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.storage.validation import MAX_NESTING
from onnxsim_guard.symbolic.expressions import Size


class Graph(Analysis):
    """Only the gate calls `replace`. `nodes` and the protobuf catch up with it in `settle`."""

    def __init__(self, analysis: Analysis, names: scopes.Names, *, keeps_dead: bool) -> None:
        """With `keeps_dead`, only the nodes that a replacement is about go."""
        vars(self).update(vars(analysis))
        self.names, self._sweep, self._learnt = names, Sweep(self, self.premises), self.symbols.facts.learnt
        self._retired: set[Node] | None = set() if keeps_dead else None
        self._serials = itertools.count()
        # The values that have lost a reader, and the nodes that have gained knowledge of an input.
        self._released: list[Value] = []
        self._outdated: list[tuple[Order, int, Node]] = []
        self._namesakes: list[tuple[Value, str]] = []
        # The shapes that replacements have stated for their new values.
        self._noted: dict[Value, tuple[Size, ...]] = {}
        self._is_edited = self._needs_sweep = False

    @cached_property
    def magnitudes(self) -> Magnitudes:
        return Magnitudes(self)

    @cached_property
    def _members(self) -> dict[int, Node]:
        """One node of each scope, by the scope's id."""
        return {id(node.scope): node for node in self.nodes}

    @cached_property
    def _outer(self) -> dict[int, GraphProto]:
        return {id(body): node.scope for node in self.nodes if node.has_bodies for body in scopes.bodies(node.proto)}

    def scopes_around(self, scope: GraphProto) -> list[GraphProto]:
        """Those whose values a node of this scope can read, the main graph first."""
        found = [scope]
        while found[0] is not self.graphs[0]:
            found.insert(0, self._outer[id(found[0])])
        return found

    def changes_nothing(self, replacement: Replacement) -> bool:
        """An output keeps its name through an Identity, so one that is that Identity already stays."""

        def is_so_already(old: Value, new: Value | None) -> bool:
            is_alias = old.producer is not None and old.producer.op == "Identity" and old.producer.inputs == [new]
            return old is new or bool(new and is_alias and old.exported and not _may_be_renamed(new, old))

        return all(is_so_already(old, self.values.get(name)) for old, name in replacement.values.items())

    def preview(self, replacement: Replacement) -> list[Node]:
        """The new nodes and their readers, as they would be analysed. The graph stays as it is."""
        nodes, renames = [*replacement.nodes], {old.name: new for old, new in replacement.values.items()}
        for reader in replacement.plain_readers:
            nodes.append((NodeProto.FromString(reader.proto.SerializeToString()), reader.scope))
            scopes.rename_in(nodes[-1][0].input, renames)
        names = (name for proto, _ in nodes for name in scopes.reads(proto))
        values = {name: self.values[name] for name in names if name in self.values}
        draft = Analysis(self.model, self.evaluator, self.symbols, self.inference, [], values, [], False, self.premises)
        sweep, root = Sweep(draft, self.premises), next(iter(replacement.producers), None)
        facts = (root.facts if root else self.symbols.facts).child()
        for tensor, scope in replacement.tensors:
            sweep.define_stored(tensor, scope)
        for proto, scope in nodes:
            sweep.add(proto, scope, facts, root.depth if root else 0)
        return draft.nodes

    def replace(self, replacement: Replacement) -> None:
        """A new value takes the name of the old one. What is left unused stays until `collect`."""
        self._is_edited, self.is_saved, self.hinted = True, False, None
        if self._retired is not None:
            self._retired |= {*replacement.producers, *replacement.matched}
            self._released += (value for node in replacement.matched for value in node.outputs)
        homes, heirs = replacement.scopes, dict[str, str]()
        for old, name in replacement.values.items():
            if homes.get(name) is old.scope and name not in heirs and replacement.readers is None:
                heirs[name] = old.name
                self._define_as(old, self.names.fresh(f"{old.name}_replaced"))
        for tensor, scope in replacement.tensors:
            scope.initializer.append(tensor)
            scope.initializer[-1].name = heirs.get(tensor.name, tensor.name)
            self._released.append(self._sweep.define_stored(scope.initializer[-1], scope))
        for entry, scope in replacement.saved_shapes:
            scope.value_info.append(entry)
            scope.value_info[-1].name = heirs.get(entry.name, entry.name)
        if replacement.opsets:
            scopes.set_opsets(self.model, replacement.opsets)
            self._needs_sweep = True
        place = min((node.order for node in replacement.producers), default=())
        for proto, scope in replacement.nodes:
            self._insert(proto, scope, place, heirs)
            for name in replacement.shapes.keys() & proto.output:
                self._noted[value := self.values[heirs.get(name, name)]] = replacement.shapes[name]
                _give_shape(value, self._noted[value])
        self._namesakes += [(self.values[heirs.get(name, name)], wish) for name, wish in replacement.namesakes.items()]
        successors = {old: self.values[heirs.get(name, name)] for old, name in replacement.values.items()}
        for old, name in replacement.values.items():
            if heirs.pop(name, None):
                successors[old].exported, old.exported = old.exported, False
            self._substitute(old, successors[old], replacement.readers)

    def collect(self) -> list[Value]:
        """Remove what the replacements left unused. Returns the values that lost a reader and stay."""
        released, self._released = self._released, []
        for value in released:
            node = value.producer
            may_go = node and not node.is_removed and (self._retired is None or node in self._retired)
            if node and may_go and not any(map(_is_used, node.outputs)):
                node.is_removed = True
                self._needs_sweep |= node.has_bodies
                for read in node.reads:
                    read.consumers.pop(node, None)
                released += node.reads
                self._forget(node.outputs)
            elif value.tensor is not None and not _is_used(value):
                self._forget([value])
        return [value for value in released if value.consumers]

    def update(self, until: Order | None = None) -> None:
        """Analyse again, in running order, each node whose inputs are now better known."""
        last = None
        while self._outdated and (until is None or self._outdated[0][0] <= until):
            node = heapq.heappop(self._outdated)[2]
            if node.is_removed or node is last:
                continue
            last, before = node, list(map(_knowledge, node.outputs))
            self._sweep.infer_again(node)
            for value, known in zip(node.outputs, before, strict=True):
                if value in self._noted:
                    _give_shape(value, self._noted[value])
                if _knowledge(value) != known:
                    self._outdate(value, value.consumers)

    def settle(self) -> bool:
        """Bring the protobuf up to date. False if the analysis must start over."""
        if not self._is_edited:
            return True
        self.collect()
        # An owner reads what its bodies read, so each turn can free the nodes of one more scope.
        for _ in range(MAX_NESTING if len(self.graphs) > 1 and not self._needs_sweep else 0):
            self._follow_bodies()
            if not self._released:
                break
            self.collect()
            if self._needs_sweep:
                break
        for value, wish in self._namesakes:
            if wish not in self.values and self.values.get(value.name) is value and not value.exported:
                self._rename(value, wish)
        self._namesakes.clear()
        if not self._needs_sweep:
            self.update()
        self._is_edited = False
        self.nodes[:] = sorted((node for node in self.nodes if not node.is_removed), key=lambda node: node.order)
        places = {id(node.proto): place for place, node in enumerate(self.nodes)}
        tensors = {id(value.tensor) for value in self.values.values()}
        inputs = {value.name for scope in self.graphs for value in scope.input}
        for scope in self.graphs:
            scopes.keep_only(scope.initializer, lambda tensor: id(tensor) in tensors or tensor.name in inputs)
            scopes.keep_only(scope.node, lambda proto: id(proto) in places)
            scope.node.sort(key=lambda proto: places[id(proto)])
        self._number_and_name()
        if self._needs_sweep:
            for scope in reversed(scopes.graphs(self.model.graph)):
                scopes.sort_nodes(scope)
        return not self._needs_sweep and self.symbols.facts.learnt == self._learnt

    def _follow_bodies(self) -> None:
        reads = {id(scope): dict.fromkeys(self.values[value.name] for value in scope.output) for scope in self.graphs}
        for node in sorted((node for node in self.nodes if not node.is_removed), key=lambda node: -node.depth):
            if node.has_bodies:
                bodies = scopes.bodies(node.proto)
                outer = (value for body in bodies for value in reads[id(body)] if value.scope is not body)
                now = dict.fromkeys([*filter(None, node.inputs), *outer])
                for value in (value for value in node.reads if value not in now):
                    del value.consumers[node]
                    self._released.append(value)
                node.reads = list(now)
                for value in now:
                    self._link(value, node)
            reads[id(node.scope)].update(dict.fromkeys(node.reads))

    def _number_and_name(self) -> None:
        """A new node may have asked for the name of one that is still there."""
        taken = {(id(node.scope), node.proto.name) for node in self.nodes if not node.is_new}
        for place, node in enumerate(self.nodes):
            if node.is_new:
                if (id(node.scope), node.proto.name) in taken:
                    node.proto.name = self.names.fresh(node.proto.name)
                taken.add((id(node.scope), node.proto.name))
            node.order = (place,)

    def _insert(self, proto: NodeProto, scope: GraphProto, place: Order, renames: dict[str, str]) -> None:
        member, first = self._members.get(id(scope)), len(self.nodes)
        scope.node.append(proto)
        proto = scope.node[-1]
        scopes.rename_in(proto.input, renames)
        scopes.rename_in(proto.output, renames)
        for body in scopes.bodies(proto):
            scopes.rename_values(body, renames)
        facts, depth = (member.facts, member.depth) if member else (self.symbols.facts.child(), 0)
        learnt = facts.learnt
        self._sweep.add(proto, scope, facts, depth)
        self._needs_sweep |= member is None or facts.learnt != learnt
        for node in self.nodes[first:]:
            node.order = (*(place or (-1,)), next(self._serials))
            self._needs_sweep |= node.has_bodies
            self._released += node.outputs
            for value in node.reads:
                self._link(value, node)

    def _link(self, value: Value, reader: Node) -> None:
        value.consumers[reader] = None
        self._needs_sweep |= value.producer is not None and value.producer.order > reader.order

    def _substitute(self, old: Value, new: Value, readers: Iterable[Node] | None) -> None:
        moved = [node for node in old.consumers if readers is None or node in readers]
        if old.exported and readers is None:
            self._export_as(old, new)
        for node in moved:
            del old.consumers[node]
            place = -1
            for _ in range(node.inputs.count(old)):
                place = node.inputs.index(old, place + 1)
                node.inputs[place], node.proto.input[place] = new, new.name
            if node in new.consumers:
                node.reads.remove(old)
            else:
                node.reads[node.reads.index(old)] = new
            self._link(new, node)
        if _knowledge(old) != _knowledge(new):
            self._outdate(new, moved)
        self._released.append(old)

    def _export_as(self, old: Value, new: Value) -> None:
        name, old.exported = old.name, False
        self._define_as(old, self.names.fresh(f"{name}_replaced"))
        if _may_be_renamed(new, old):
            self._rename(new, name)
        else:
            node_name, place = (old.producer.name, old.producer.order) if old.producer else (self.names.fresh(name), ())
            self._insert(make_node("Identity", [new.name], [name], node_name), old.scope, place, {})
        self.values[name].exported = True

    def _rename(self, value: Value, name: str) -> None:
        for node in value.consumers:
            scopes.rename_in(node.proto.input, {value.name: name})
        self._define_as(value, name)

    def _define_as(self, value: Value, name: str) -> None:
        """Its readers still spell the former name."""
        if value.producer:
            scopes.rename_in(value.producer.proto.output, {value.name: name})
        elif value.tensor is not None:
            value.tensor.name = name
        self._forget([value])
        value.name, self.values[name] = name, value

    def _forget(self, values: Iterable[Value]) -> None:
        for value in values:
            if self.values.get(value.name) is value:
                del self.values[value.name]

    def _outdate(self, value: Value, readers: Iterable[Node]) -> None:
        """What goes into a body or comes out of one is only followed by a new sweep."""
        self._needs_sweep |= value.exported and len(self.graphs) > 1
        for node in readers:
            if node.has_bodies:
                self._needs_sweep |= value in node.inputs
            else:
                heapq.heappush(self._outdated, (node.order, next(self._serials), node))


def _give_shape(value: Value, sizes: tuple[Size, ...]) -> None:
    if value.type.static is None:
        value.type, value.key = value.type._replace(shape=sizes), None
        value.symbolic = value.symbolic and value.symbolic._replace(shape=sizes)


def _is_used(value: Value) -> bool:
    return value.exported or bool(value.consumers)


def _may_be_renamed(value: Value, output: Value) -> bool:
    return value.producer is not None and not value.exported and value.scope is output.scope


def _knowledge(value: Value) -> object:
    """All that the analysis of a reader depends on."""
    if value.constant:
        return value.type, value.peak, value.content is not None or (value.tensor is not None and is_small(value))
    known = value.symbolic
    held = (known.elements, known.ratios, known.reach, known.items and object()) if known else ()
    return value.type, any(held) and held
