"""Finding the node on which onnxsim fails, and the pass of its own that is at fault."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from onnx import ModelProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.errors import WorkError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.options import Options
from onnxsim_guard.passes.context import Context
from onnxsim_guard.report import Undone
from onnxsim_guard.storage.weights import stored_bytes
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.verify.rewrites.blame import Judged
from onnxsim_guard.verify.rewrites.cut_outs import CutOut
from onnxsim_guard.verify.rewrites.regions import Cutter
from onnxsim_guard.verify.rewrites.stand_ins import Shortening
from onnxsim_guard.verify.rewrites.trials import LARGEST_RUN
from onnxsim_guard.workers.calls import run_native

# Runs onnxsim with these nodes marked and these passes skipped as well, and raises WorkError if it fails.
Attempt = Callable[[list[Node], list[str]], object]

# Each costs a few runs of onnxsim, so after this many, an undone rewrite is put down to onnxsim as a whole.
_MOST_TRACED = 8


def nodes_at_fault(context: Context, attempt: Attempt, error: WorkError) -> tuple[list[Node], Undone] | None:
    """The first node whose showing makes onnxsim fail, and those like it. None if it fails with none shown."""
    # An owner comes before the nodes of its bodies, which its mark would hide.
    nodes = sorted((node for node in context.analysis.nodes if node.outputs), key=lambda node: node.depth)

    def fails(marked: list[Node], skipped: list[str]) -> bool:
        logs.progress.info("looking for the node on which onnxsim fails")
        try:
            attempt(marked, skipped)
        except WorkError:
            return True
        return False

    count = bisect_left(range(len(nodes)), True, key=lambda shown: fails(nodes[shown:], []))
    if not count:
        return None
    culprit = nodes[count - 1]
    alike = [node for node in nodes[count - 1 :] if _kind(node) == _kind(culprit)]
    name = _first_pass(simplifier.active_passes(context.switches), lambda skipped: fails(nodes[count:], skipped))
    failure = str(error) if error.crashed else f"onnxsim failed ({error})"
    return alike, Undone(tuple(node.name for node in alike), failure, name or "onnxsim")


def pass_behind(context: Context, wrong: Judged, cutter: Cutter) -> str:
    """The pass that turns the region, on its own, into the ops that onnxsim made of it."""
    region = wrong.region
    side = CutOut(region.before, cutter.match.before, region.leaves, context.weights)
    is_heavy = sum(map(stored_bytes, side.tensors.values())) > LARGEST_RUN
    if is_heavy or not region.before.sites or len(context.findings.rewrites.undone) >= _MOST_TRACED:
        return ""
    inputs = {side.names[name]: cutter.values[earlier].type for name, earlier in region.before.leaves.items()}
    model = side.model(cutter.match.before.model, inputs, Shortening())
    for name in side.weights:
        model.graph.initializer.append(side.tensors[name])
        model.graph.initializer[-1].name = side.names[name]
    types = {side.names[name]: cutter.values[name].type for name in region.before.computed}
    for name in types.keys() - {model.graph.output[0].name}:
        model.graph.value_info.add(name=name).type.CopyFrom(types[name].to_proto())
    model.graph.output[0].type.CopyFrom(types.get(model.graph.output[0].name, Type()).to_proto())
    context.weights.load_into(model)
    made = Counter(node.op_type for node in region.after.nodes if node.op_type != "Identity")
    with suppress(WorkError):
        return run_native(
            "onnxsim",
            partial(_pass_that_makes, model, made, context.options, simplifier.active_passes(context.switches)),
        )
    return ""


def _pass_that_makes(model: ModelProto, made: Counter[str], options: Options, passes: list[str]) -> str:
    def makes_them(skipped: list[str]) -> bool:
        result = simplifier.simplify(model, options, {"skipped_optimizers": skipped})
        return (
            Counter(node.op_type for node in result.graph.node if node.op_type not in ("Identity", "Constant")) == made
        )

    return _first_pass(passes, makes_them) if makes_them([]) else ""


def _first_pass(passes: list[str], shows: Callable[[list[str]], bool]) -> str:
    """The one whose addition brings about what `shows` looks for, given the passes to skip."""
    count = bisect_left(range(len(passes)), True, key=lambda kept: shows(passes[kept:]))
    return passes[count - 1] if count else ""


def _kind(node: Node) -> object:
    producers = [value.producer for value in node.inputs if value]
    return scopes.signature(node.proto), [producer and scopes.signature(producer.proto) for producer in producers]
