"""Turning onnxsim's result into replacements, one for each rewrite, and offering each to the gate.

Values are paired by where they are used, since a fused node may keep a name and change its meaning. Where a node
that onnxsim left alone reads another value than before, onnxsim claims that the two are equal. For example:

    ours                          the result
    a = Conv(x, w)                a = Conv(x, w2, b2)
    b = BatchNormalization(a)
    c = Relu(b)                   c = Relu(a)

1. The Convs are no twins, since one has a bias. So the result's `a` has no equal of ours, though we have that name.
2. The Relus are twins. One reads `b` and the other `a`: that is the claim.
3. The replacement is all that lies behind the result's `a` and has no equal: the new Conv, with w2 and b2. It stands
   for our `b`, and so for the Conv and the BatchNormalization.
4. Whether or not the gate takes it, the two `c` are paired, and the walk goes on from there.

A claim can be false and its rewrite right, as when the first of two Relus is dropped. Then the reader is judged along
with it. Failing that, the values after it are doubted for a while, and a later claim may reach back through them.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.gate.verdicts import EXACT, Ruling, untested
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.outlines import outline_of
from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.passes.engine import Context, Node, Replacement, Value, annotations, commit

# So many nodes on, a difference can still cancel, as when two Reshapes are dropped from around a Gelu.
_LONGEST_DOUBT = 16


class Declined(NamedTuple):
    replacement: Replacement
    verdict: Ruling


class _Made(NamedTuple):
    """A node of the result, with our scope that it belongs in."""

    place: int
    node: NodeProto
    scope: GraphProto


class Differences:
    def __init__(self, context: Context, result: ModelProto) -> None:
        self._context, self._graph, self._result = context, context.graph, result
        self._before = dict(self._graph.values)
        self._by_name = {node.proto.name: node for node in self._graph.nodes}
        ours, theirs = scopes.opsets(context.model), scopes.opsets(result)
        self._opsets = {domain: version for domain, version in theirs.items() if ours.get(domain) != version}
        self._made: dict[str, _Made] = {}
        self._stored: dict[str, tuple[TensorProto, GraphProto]] = {}
        # Our value for each of the result's names that has one so far, and those of ours that are spoken for.
        self._equal: dict[str, Value] = {}
        self._paired: set[Value] = set()
        # The names that follow a declined claim, with their distance from it. Ours stand in for them.
        self._doubts: dict[str, int] = {}
        # The value of ours that a changed node's result is likely to equal.
        self._guesses: dict[str, Value] = {}
        self._declined: dict[Value, Declined] = {}

    def offer_all(self) -> list[Declined]:
        annotations.carry_over(self._context.model.graph, self._result.graph)
        self._visit(self._context.model.graph, self._result.graph)
        return list(self._declined.values())

    def _visit(self, scope: GraphProto, new: GraphProto) -> None:
        for theirs, ours in zip(new.input, scope.input, strict=False):
            self._pair(theirs.name, self._before[ours.name])
        for sparse in scope.sparse_initializer:
            self._pair(sparse.values.name, self._before[sparse.values.name])
        for tensor in new.initializer:
            if self._holds(old := self._before.get(tensor.name), tensor) and old:
                self._pair(tensor.name, old)
            else:
                self._stored[tensor.name] = tensor, scope
        outputs = [value.name for value in new.output]
        for proto in new.node:
            self._made.update(dict.fromkeys(proto.output[:], _Made(len(self._made), proto, scope)))
            if twin := self._twin(proto, scope, outputs):
                self._follow(twin, proto)
        for declared, name in zip(scope.output[:], outputs, strict=False):
            old = self._graph.values[declared.name]
            if old.producer and self._equal.get(name) is not old and (declined := self._claim(old, name)):
                self._declined[old] = declined

    def _twin(self, proto: NodeProto, scope: GraphProto, outputs: list[str]) -> Node | None:
        """Our node that differs from this one in its inputs at most. An output's name may have moved to it."""
        name = next(filter(None, proto.output), "")
        named = self._before[name].producer if name in self._before else None
        for node in (named, self._by_name.get(proto.name) if name in outputs else None):
            if node and node.scope is scope and node.proto.name == proto.name and self._is_same_op(node, proto):
                return node
        return None

    def _is_same_op(self, node: Node, proto: NodeProto) -> bool:
        if list(map(bool, proto.input[:])) != list(map(bool, node.inputs)):
            return False
        is_alike = not node.has_bodies and outline_of(proto).signature == node.signature
        return is_alike or _frame(node.proto) == _frame(proto)

    def _follow(self, twin: Node, proto: NodeProto) -> None:
        """Pair the twins' outputs, unless the result's node has to be judged along with its readers."""
        changed = {
            (old, name): None
            for old, name in zip(twin.inputs, proto.input, strict=True)
            if old and self._equal.get(name) is not old and not self._holds(old, self._tensor(name))
        }
        if any(old.producer is None or old in self._paired for old, _ in changed):  # It reads other things now.
            self._guesses |= {name: old for old, name in changed if old.producer and old not in self._paired}
            return
        declined = {old: found for old, name in dict(list(changed)).items() if (found := self._claim(old, name))}
        doubt = max((self._doubts[name] + 1 for name in proto.input[:] if name in self._doubts), default=0)
        may_heal = declined and not doubt and all(_may_absorb(twin, old, d.replacement) for old, d in declined.items())
        if not may_heal or any(map(self._claim, twin.outputs, filter(None, proto.output))):
            self._declined |= declined
            self._pair_results(twin, proto, 1 if declined else doubt)

    def _pair_results(self, twin: Node, proto: NodeProto, doubt: int) -> None:
        # Past a comparison or a quantizer, samples no longer show a difference that is there.
        is_doubted = 0 < doubt <= _LONGEST_DOUBT and all(value.type.dtype in FLOATS for value in twin.outputs)
        for name, value in zip(filter(None, proto.output[:]), twin.outputs, strict=True):
            if name not in self._equal:
                self._pair(name, value)
            if is_doubted:
                self._doubts[name] = doubt
        for bodies in zip(scopes.bodies(twin.proto), scopes.bodies(proto), strict=True) if twin.has_bodies else ():
            self._visit(*bodies)

    def _claim(self, old: Value, name: str) -> Declined | None:
        """Neighbouring rewrites are told apart at the values between them that prove equal."""
        misses = 0
        for inner in [each for made in self._behind(name, ())[:-1] for each in made.node.output if each]:
            guess = self._guesses.pop(inner, None) or self._before.get(inner)
            self._before.pop(inner, None)  # Each is tried once.
            is_open = guess and guess.producer and guess is not old and guess not in self._paired and guess.consumers
            if guess and is_open and misses < _LONGEST_DOUBT:
                misses = misses + 1 if self._try(guess, inner, ()) else 0
        declined = self._try(old, name, ())
        if declined and len(self._behind(name, self._doubts)) > len(declined.replacement.nodes):
            return declined if self._try(old, name, self._doubts) else None
        return declined

    def _try(self, old: Value, name: str, unsure: Collection[str]) -> Declined | None:
        """The `unsure` names count as having no equal."""
        former, (replacement, drafts) = old.name, self._replacement(old, name, unsure)
        home = replacement.scopes[drafts[name]] if name in drafts else self._equal.get(name, old).scope
        if not any(home is scope for scope in self._graph.scopes_around(old.scope)):
            return Declined(replacement, untested("it moves a value into a body"))
        is_idle = self._graph.changes_nothing(replacement)
        if not (verdict := EXACT if is_idle else commit(self._context, replacement)).evidence:
            return Declined(replacement, verdict)
        for value in (value for node in replacement.matched for value in node.outputs):
            self._declined.pop(value, None)
        values = self._graph.values
        for each, draft in drafts.items():
            if draft in values or each == name:
                self._pair(each, values.get(draft) or values[former])
        return None

    def _replacement(self, old: Value, name: str, unsure: Collection[str]) -> tuple[Replacement, dict[str, str]]:
        """With the name that each new value has in it."""
        behind = self._behind(name, unsure)
        reads = dict.fromkeys(filter(None, [name, *(read for made in behind for read in scopes.reads(made.node))]))
        equal = {read: self._equal[read] for read in reads if read in self._equal and read not in unsure}
        tensors = [self._stored[read] for read in reads if read in self._stored and read not in equal]
        copy = GraphProto(node=[made.node for made in behind], initializer=[tensor for tensor, _ in tensors])
        drafts = {each: self._context.names.fresh(each) for each in scopes.defined_names(copy)}
        inner = {
            each: self._context.names.fresh(each) for g in scopes.graphs(copy)[1:] for each in scopes.defined_names(g)
        }
        renames = {read: value.name for read, value in equal.items()} | drafts | inner
        scopes.rename_values(copy, renames)
        for tensor in copy.initializer:
            self._context.weights.adopt(tensor)
        stops, doubted = set(equal.values()), {self._equal[each] for each in unsure}
        domains = {"", *(node.domain for node in scopes.nodes(copy))}
        return Replacement(
            {old: renames.get(name, name)},
            [(node, made.scope) for node, made in zip(copy.node, behind, strict=True)],
            [(tensor, scope) for tensor, (_, scope) in zip(copy.initializer, tensors, strict=True)],
            matched=self._gone_behind(old, stops, doubted),
            opsets={domain: version for domain, version in self._opsets.items() if domain in domains},
        ), drafts

    def _behind(self, name: str, unsure: Collection[str]) -> list[_Made]:
        """The result's nodes that make the value and that have no equal yet, in running order."""

        def maker(each: str) -> _Made | None:
            return self._made.get(each) if each and (each not in self._equal or each in unsure) else None

        names = reach([name], lambda each: scopes.reads(made.node) if (made := maker(each)) else ())
        found = {made.place: made for made in filter(None, map(maker, names))}
        return [found[place] for place in sorted(found)]

    def _gone_behind(self, old: Value, stops: set[Value], doubted: set[Value]) -> set[Node]:
        """Our nodes that make the value, and that the result does not have."""

        def gone(node: Node) -> Iterator[Node]:
            values = (v for v in node.reads if v not in stops and (v not in self._paired or v in doubted))
            return (value.producer for value in values if value.producer)

        return set(reach(filter(None, [old.producer]), gone))

    def _pair(self, name: str, value: Value) -> None:
        if self._doubts.pop(name, None):
            self._paired.discard(self._equal[name])
        self._equal[name] = value
        self._paired.add(value)

    def _tensor(self, name: str) -> TensorProto | None:
        if name in self._equal:
            return self._equal[name].tensor if self._equal[name].constant else None
        return self._stored[name][0] if name in self._stored else None

    def _holds(self, old: Value | None, tensor: TensorProto | None) -> bool:
        if old is None or old.tensor is None or tensor is None:
            return False
        return old.tensor == tensor or (old.constant and self._context.weights.are_equal(old.tensor, tensor))


def _may_absorb(reader: Node, old: Value, replacement: Replacement) -> bool:
    """Whether the node can give the same result from another value, as a Relu does without the Relu before it."""
    if reader.op in ops.RESHAPING or reader.op in ops.MEASURING:
        return old.rank is not None
    if replacement.nodes or old.producer is None:
        return False
    if reader.op == "ArgMax":
        return all(node.op in ops.MONOTONE for node in replacement.matched)
    return reader.op == old.producer.op and reader.op in ops.IDEMPOTENT


def _frame(node: NodeProto) -> tuple[object, ...]:
    """All but the names of its values, and what is inside its bodies."""
    attributes = {
        entry.name: (len(entry.g.input), len(entry.g.output)) if entry.type == AttributeProto.GRAPH else entry
        for entry in node.attribute[:]
    }
    return scopes.op_of(node), node.overload, list(map(bool, node.output[:])), attributes
