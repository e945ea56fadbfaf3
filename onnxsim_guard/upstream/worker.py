"""The process that runs onnxsim. It imports this module, and none of the passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx import GraphProto, ModelProto, defs, parser

from onnxsim_guard.analysis import runtime
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options
from onnxsim_guard.storage.spans import Span
from onnxsim_guard.storage.weights import load
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.upstream.loading import package
from onnxsim_guard.upstream.marks import Marks
from onnxsim_guard.upstream.partition import simplify_in_partitions
from onnxsim_guard.upstream.pins import Pins
from onnxsim_guard.workers.calls import start_standby

_SMALLEST_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Relu(x) }'


def start(options: Options | None = None) -> None:
    """onnxsim loads there and builds its tables, while this process goes on. Without `options`, it only loads."""
    # Both processes need these, and share what is built before a fork.
    defs.has("Relu")
    runtime.warm_up()
    if options is None:
        start_standby(package)
    else:
        start_standby(partial(_warm_up, options.import_custom_schemas), may_fork=not options.providers)


def _warm_up(import_custom_schemas: bool) -> None:
    options = Options(import_custom_schemas=import_custom_schemas)
    simplifier.import_schemas(options, again=False)
    simplifier.simplify(parser.parse_model(_SMALLEST_MODEL), options, {})


@dataclass(frozen=True)
class Disguise:
    marks: Marks
    pins: Pins

    def put_on(self, model: ModelProto) -> None:
        self.marks.apply(model)
        self.pins.apply(model)

    def take_off(self, model: ModelProto) -> None:
        self.pins.release(model)
        self.marks.release(model)

    def rewrite_behind(self, rewriter: Callable[[ModelProto], Any], model: ModelProto) -> Any:
        self.take_off(model)
        rewritten = rewriter(model)
        if rewritten is not False:
            self.put_on(rewritten)
        return rewritten


def run_onnxsim(
    view: ModelProto,
    spans: list[Span | None],
    disguise: Disguise,
    options: Options,
    arguments: dict[str, Any],
    even_if_same: bool,
) -> bytes | None:
    for tensor, span in zip(scopes.tensors(view), spans, strict=True):
        if span is not None:
            load(tensor, span)
    disguise.put_on(view)

    def simplify(model: ModelProto) -> ModelProto | None:
        result = simplifier.simplify(model, options, arguments)
        return result if even_if_same or not _is_same(model.graph, result.graph) else None

    is_profiled = any(map(arguments.get, simplifier.PROFILES))
    result = simplify(view) if even_if_same or is_profiled else simplify_in_partitions(view, simplify)
    if result is None:
        return None
    disguise.take_off(result)
    return result.SerializeToString()


def _is_same(sent: GraphProto, result: GraphProto) -> bool:
    """Whether onnxsim changed no node and no tensor, and learnt nothing about a shape."""
    if sent.node != result.node or sent.initializer != result.initializer:
        return False
    shapes = {value.name: value.type for value in (*sent.value_info, *sent.output)}
    return all(shapes.get(value.name) == value.type for value in (*result.value_info, *result.output))
