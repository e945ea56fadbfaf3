"""One run of onnxsim, in a child process, on a copy of the draft."""

from collections.abc import Callable
from typing import Any

from onnx import GraphProto, ModelProto

from onnxsim_guard.errors import GuardError
from onnxsim_guard.handoff.results import take_back
from onnxsim_guard.isolation import isolated
from onnxsim_guard.model import scopes
from onnxsim_guard.model.decoding import decode_copy
from onnxsim_guard.model.draft import copy_of
from onnxsim_guard.model.types import Type
from onnxsim_guard.model.weights import Weights, is_external, set_inline, stored_bytes
from onnxsim_guard.passes import constants, set_aside
from onnxsim_guard.passes.hold import Marks
from onnxsim_guard.passes.set_aside import Aside
from onnxsim_guard.passes.shapes import save_shapes
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.pitfalls import would_be_damaged
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.sizes import MIB, PROTOBUF_LIMIT
from onnxsim_guard.upstream import simplifier

_ROOM_FOR_GRAPH = 64 * MIB


def run_only(projection: Projection, *, needs_weights: bool, **arguments: Any) -> ModelProto:
    """Have onnxsim do one thing and no simplifying. Returns its model, for the metadata."""
    large = [] if needs_weights else set_aside.large_weights(projection)
    aside = set_aside.hide_only(projection, (value.name for value in large))
    marked = [step for step in projection.steps if would_be_damaged(step)]
    result = exchange(projection, marked, aside, simplifier.IDLE | arguments, even_if_same=True)
    assert result is not None
    return result


def exchange(
    projection: Projection, marked: list[Step], aside: Aside, arguments: dict[str, Any], *, even_if_same: bool
) -> ModelProto | None:
    """onnxsim's model, which the draft has taken in. None if it changed nothing, unless `even_if_same`."""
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
    take_back(draft, result, sent, aside)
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
