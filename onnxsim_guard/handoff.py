"""Handing a draft to onnxsim, with its marks on and its weights aside, and taking the result back."""

from collections.abc import Callable, Mapping
from typing import Any

from onnx import GraphProto, ModelProto

from onnxsim_guard.errors import GuardError
from onnxsim_guard.isolation import WorkError, isolated
from onnxsim_guard.model import scopes
from onnxsim_guard.model.decoding import decode_copy
from onnxsim_guard.model.draft import Draft, copy_of
from onnxsim_guard.model.types import Type
from onnxsim_guard.model.weights import Weights, is_external, set_inline, stored_bytes
from onnxsim_guard.passes import annotations, constants, set_aside
from onnxsim_guard.passes.hold import Marks, steps_to_mark
from onnxsim_guard.passes.naming import make_names_unique
from onnxsim_guard.passes.prune import prune
from onnxsim_guard.passes.set_aside import Aside
from onnxsim_guard.passes.shapes import save_shapes
from onnxsim_guard.planning import fusions
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.pitfalls import would_be_damaged
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Action, Decision
from onnxsim_guard.sizes import MIB, PROTOBUF_LIMIT
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.verify import contract

# These copy a body's nodes into the outer graph, and lose the nodes' domains on the way.
_FLATTENING_PASSES = {"If": "eliminate_if_with_const_cond", "Loop": "eliminate_loop_with_const_trip_count"}
_ROOM_FOR_GRAPH = 64 * MIB


class Handoffs:
    """The runs of onnxsim on one draft."""

    def __init__(self, orders: Orders, start: GraphProto) -> None:
        self._orders = orders
        self._already_whole: set[str] = set()
        self._count = 0
        self._weights_wait = False
        # In plain onnxsim, a Shape node that we have folded would keep fuse_qkv back until the
        # better fusion into Gemm has had its turn.
        self._qkv_waits = self._owes_qkv = fusions.has_shape_beside_products(start)

    def has_more(self, projection: Projection) -> bool:
        """Whether some fusion has yet to get its turn."""
        return self._weights_wait or (self._owes_qkv and fusions.has_three_products(projection))

    def simplify(self, projection: Projection, kept: Mapping[Step, Decision], shielded: list[str]) -> bool:
        """Returns whether the draft changed. If not, the projection still stands."""
        options = projection.draft.options
        marked = steps_to_mark(projection, kept, self._orders)
        if options.has_foreign_rewrites:
            aside = set_aside.hide_only(projection, shielded)
        else:
            # With its weight hidden, a held Transpose needs no mark, and can still melt into a Gemm.
            transposes = {s for s in marked if s.op == "Transpose" and s in kept and not self._orders.given(s)}
            transposes = {s for s in transposes if kept[s].action is Action.HELD and not s.input(0).exported}
            marked = [step for step in marked if step not in transposes]
            hidden = shielded + sorted(step.input(0).name for step in transposes)
            aside = set_aside.choose(projection, hidden, self._already_whole)
        self._already_whole.update(value.name for value in aside.whole)
        skipped = self._unsafe_passes(projection, marked) + ["fuse_attention"] * bool(aside.hollow)
        skipped += ["fuse_qkv"] * self._qkv_waits
        self._count += 1
        self._weights_wait = aside.unfinished
        self._owes_qkv, self._qkv_waits = self._qkv_waits, self._qkv_waits and aside.unfinished
        arguments = simplifier.arguments_for(options, skipped, profiled=self._count == 1)
        return _exchange(projection, marked, aside, arguments, even_if_same=False) is not None

    def _unsafe_passes(self, projection: Projection, marked: list[Step]) -> list[str]:
        if len(projection.graphs) == 1:
            return []
        has_domain = any(step.depth for step in marked) or any(
            step.depth and step.node.domain for step in projection.steps
        )
        pinned = {step.op for step in projection.steps if step.has_bodies and self._orders.forbids(step)}
        return [name for op, name in _FLATTENING_PASSES.items() if has_domain or op in pinned]


def run_only(projection: Projection, *, needs_weights: bool, **arguments: Any) -> ModelProto:
    """Have onnxsim do one thing and no simplifying. Returns its model, for the metadata."""
    large = [] if needs_weights else set_aside.large_weights(projection)
    aside = set_aside.hide_only(projection, (value.name for value in large))
    marked = [step for step in projection.steps if would_be_damaged(step)]
    result = _exchange(projection, marked, aside, simplifier.IDLE | arguments, even_if_same=True)
    assert result is not None
    return result


def _exchange(
    projection: Projection, marked: list[Step], aside: Aside, arguments: dict[str, Any], *, even_if_same: bool
) -> ModelProto | None:
    draft, marks = projection.draft, Marks(marked)
    options = draft.options
    save_shapes(projection)
    view = _acceptable_copy(draft.model)
    aside.apply(view)
    marks.apply(view)
    hollow = frozenset(value.name for value in aside.hollow)
    if not options.initializers_as_constants:
        for graph in reversed(scopes.graphs(view.graph)):
            constants.lower(view, graph, {tensor.name for tensor in graph.initializer} - draft.variables - hollow)
    sent = GraphProto(input=view.graph.input, output=view.graph.output)
    raised: list[Exception] = []
    if rewriter := arguments.get("custom_rewriter"):
        arguments["custom_rewriter"] = _behind_marks(rewriter, marks, raised)

    def work() -> bytes | None:
        _load_weights(view, draft.weights, hollow)
        result = simplifier.simplify(view, options, arguments)
        is_same = not even_if_same and not options.has_foreign_rewrites and _is_same(view.graph, result.graph)
        return None if is_same else result.SerializeToString()

    # A child could not use the parent's accelerator, and a rewriter's side effects would be lost.
    data = isolated(work, "onnxsim", fork=not rewriter and not options.providers)
    if raised:
        raise raised[0]
    if data is None:
        return None
    result = decode_copy(data, draft.weights)
    del data
    marks.release(result)
    _take_back(draft, result, sent, aside)
    return result


def _load_weights(view: ModelProto, weights: Weights, hollow: frozenset[str]) -> None:
    parked = [tensor for tensor in scopes.tensors(view) if is_external(tensor) and tensor.name not in hollow]
    if sum(map(stored_bytes, parked)) > PROTOBUF_LIMIT - _ROOM_FOR_GRAPH:
        raise GuardError("onnxsim would need 2 GiB of weights at once; drop --enable-optimization and any rewriter")
    for tensor in parked:
        set_inline(tensor, weights.span(tensor).read())


def _is_same(sent: GraphProto, result: GraphProto) -> bool:
    """Whether onnxsim changed no node and no tensor, and learnt nothing about a shape."""
    if sent.node != result.node or sent.initializer != result.initializer:
        return False
    shapes = {value.name: value.type for value in (*sent.value_info, *sent.output)}
    return all(shapes.get(value.name) == value.type for value in (*result.value_info, *result.output))


def _acceptable_copy(model: ModelProto) -> ModelProto:
    """Smooth over what runtimes accept and onnxsim does not."""
    view = copy_of(model)
    view.ir_version = max(view.ir_version, 4)
    view.ClearField("training_info")
    for graph in scopes.graphs(view.graph):
        graph.name = graph.name or "graph"
    for value in view.graph.input:
        value.type.CopyFrom(Type.from_proto(value.type).to_proto())
    return view


def _behind_marks(
    rewriter: Callable[[ModelProto], Any], marks: Marks, raised: list[Exception]
) -> Callable[[ModelProto], Any]:
    def rewrite(model: ModelProto) -> Any:
        if raised:
            return False
        marks.release(model)
        try:
            rewritten = rewriter(model)
        except Exception as error:  # onnxsim would swallow it and start again.
            raised.append(error)
            return False
        if rewritten is False:
            return False
        rewritten = model if rewritten is None else rewritten
        marks.apply(rewritten)
        return rewritten

    return rewrite


def _take_back(draft: Draft, result: ModelProto, sent: GraphProto, aside: Aside) -> None:
    graph = result.graph
    change = contract.renamed_or_retyped("input", sent.input, graph.input)
    change = change or contract.renamed_or_retyped("output", sent.output, graph.output)
    change = change or contract.pinned_input(sent.input, graph.input)
    if change and not draft.options.has_foreign_rewrites:
        raise WorkError(change)
    # Hidden weights return to the main graph, from where every body can read them.
    present = {name for scope in scopes.graphs(graph) for name in scopes.defined_names(scope)}
    graph.initializer.extend(value.tensor for value in aside.hidden if value.tensor)
    hidden = {value.name for value in aside.hidden}
    declared = {value.name for value in draft.model.graph.input}
    scopes.keep_only(graph.input, lambda value: value.name in declared or value.name not in hidden)
    withheld = (draft.protected - present) | (declared - hidden)
    graph.initializer.extend(tensor for tensor in draft.model.graph.initializer if tensor.name in withheld)
    adopt(draft, result, redeclared=bool(change))
    constants.lift(draft)
    prune(draft)


def adopt(draft: Draft, result: ModelProto, *, redeclared: bool) -> None:
    """Take the result's nodes and tensors. All that onnxsim drops or adds around them stays ours."""
    model, main = draft.model, draft.model.graph
    for tensor in scopes.tensors(result):
        draft.weights.adopt(tensor)
    annotations.carry_over(main, result.graph)
    for name in ("node", "initializer", "value_info", *(("input", "output") if redeclared else ())):
        main.ClearField(name)
        getattr(main, name).extend(getattr(result.graph, name))
    draft.redeclared |= redeclared
    versions = scopes.opsets(result)
    for entry in model.opset_import:
        entry.version = versions.pop("" if entry.domain == "ai.onnx" else entry.domain, entry.version)
    model.opset_import.extend(entry for entry in result.opset_import if entry.domain in versions)
    if draft.options.custom_rewriter:
        model.ClearField("functions")
        model.functions.extend(result.functions)
    make_names_unique(main)
