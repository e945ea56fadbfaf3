"""One run of onnxsim, in a child process, on a copy of the model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from onnx import GraphProto, ModelProto, helper

from onnxsim_guard.analysis.spelling import speller
from onnxsim_guard.errors import GuardError, WorkError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.scopes import copy_of
from onnxsim_guard.passes.engine import Context, Node
from onnxsim_guard.passes.engine.commits import Overhaul
from onnxsim_guard.passes.finishing.save_shapes import save_shapes
from onnxsim_guard.passes.preparing import constants
from onnxsim_guard.sizes import MIB, PROTOBUF_LIMIT
from onnxsim_guard.storage.decoding import decode_copy
from onnxsim_guard.storage.spans import Span
from onnxsim_guard.storage.weights import Weights, is_external
from onnxsim_guard.upstream import set_aside, simplifier
from onnxsim_guard.upstream.marks import Marks
from onnxsim_guard.upstream.pins import Pins
from onnxsim_guard.upstream.pitfalls import would_be_damaged
from onnxsim_guard.upstream.results import complete
from onnxsim_guard.upstream.set_aside import Aside
from onnxsim_guard.upstream.worker import Disguise, run_onnxsim
from onnxsim_guard.verify.contract import signature_change
from onnxsim_guard.workers.calls import RemoteCall

_ROOM_FOR_GRAPH = 64 * MIB
# More weights go to a new fork, which reads them without a copy, and gives all its memory back.
_MOST_SENT = 32 * MIB


def run_only(context: Context, **arguments: Any) -> Overhaul:
    """Have onnxsim do one thing and no simplifying."""
    analysis = context.graph
    aside = set_aside.hide_only(context, ())
    marked = [node for node in analysis.nodes if would_be_damaged(analysis, node)]
    answer = exchange(context, marked, aside, simplifier.IDLE | arguments, is_waived=True)
    assert answer is not None
    return answer


def exchange(
    context: Context,
    marked: list[Node],
    aside: Aside,
    arguments: dict[str, Any],
    *,
    is_waived: bool,
    meanwhile: Callable[[], None] | None = None,
) -> Overhaul | None:
    """Raises WorkError if onnxsim fails or changes the signature. None if it changed nothing, unless `is_waived`."""
    analysis, options, premises = context.graph, context.options, context.premises
    save_shapes(context)
    view = _acceptable_copy(context, with_functions=is_waived)
    aside.apply(view)
    stubs = frozenset(value.name for value in aside.stubs)
    if not options.initializers_as_constants:
        for graph in reversed(scopes.graphs(view.graph)):
            constants.lower(view, graph, {tensor.name for tensor in graph.initializer} - premises.variables - stubs)
    sent = GraphProto(input=view.graph.input, output=view.graph.output)
    computed = (name for name in premises.protected if name in analysis.values and analysis.values[name].producer)
    disguise = Disguise(
        Marks(node.output.name for node in marked),
        Pins(name for name in computed if analysis.values[name].scope is analysis.graphs[0]),
    )
    if rewriter := arguments.get("custom_rewriter"):
        arguments["custom_rewriter"] = partial(disguise.rewrite_behind, rewriter)
    spans = _spans_to_load(view, context.weights, stubs)
    work = partial(run_onnxsim, view, spans, disguise, options, arguments, is_waived)
    is_light = sum(span.size for span in spans if span) <= _MOST_SENT
    if not is_light:
        simplifier.import_schemas(options, again=False)
    # A fork cannot use our accelerator.
    with RemoteCall(work, "onnxsim", may_fork=not options.providers, on_standby=is_light) as call:
        if meanwhile:
            meanwhile()
        data = call.result()
    if data is None:
        return None
    result = decode_copy(data, context.weights)
    del call, data
    change = signature_change(sent, result.graph)
    if change and not (is_waived and context.switches.has_foreign_rewrites):
        raise WorkError(change)
    complete(context, result, aside)
    return Overhaul(result, redeclared=bool(change))


def _spans_to_load(view: ModelProto, weights: Weights, stubs: frozenset[str]) -> list[Span | None]:
    spans = [weights.span(t) if is_external(t) and t.name not in stubs else None for t in scopes.tensors(view)]
    if sum(span.size for span in spans if span) > PROTOBUF_LIMIT - _ROOM_FOR_GRAPH:
        raise GuardError("onnxsim would need 2 GiB of weights at once; drop --enable-optimization and any rewriter")
    return spans


def _acceptable_copy(context: Context, *, with_functions: bool) -> ModelProto:
    """Smooth over what runtimes accept and onnxsim does not."""
    model, spell = context.model, speller(context.symbols)
    view = copy_of(model)
    view.ir_version = max(view.ir_version, 4)
    for name in ("training_info", "opset_import", "metadata_props", *(() if with_functions else ("functions",))):
        view.ClearField(name)
    view.opset_import.extend(helper.make_opsetid(*entry) for entry in scopes.opsets(model).items())
    view.metadata_props.extend({entry.key: entry for entry in model.metadata_props}.values())
    for graph in scopes.graphs(view.graph):
        graph.name = graph.name or "graph"
    for value in view.graph.input:
        value.type.CopyFrom(spell(context.graph.values[value.name].type).to_proto())
    return view
