"""Finding the node on which onnxsim fails, and the pass of its own that is at fault."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from onnx import ModelProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.spelling import speller
from onnxsim_guard.errors import WorkError
from onnxsim_guard.gate.regions import Region
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.extract import extract
from onnxsim_guard.options.switches import Switches
from onnxsim_guard.passes.engine import Context, Node, Replacement
from onnxsim_guard.report import Undone
from onnxsim_guard.sizes import MIB
from onnxsim_guard.storage.weights import stored_bytes
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.workers.calls import run_native

# Runs onnxsim with these nodes marked and these passes skipped as well, and raises WorkError if it fails.
Attempt = Callable[[list[Node], list[str]], object]

# Each costs a few runs of onnxsim, so after this many, an undone rewrite is put down to onnxsim as a whole.
_MOST_TRACED = 8
_LARGEST_TRACED = 8 * MIB


def nodes_at_fault(context: Context, attempt: Attempt, error: WorkError) -> tuple[list[Node], Undone] | None:
    """The first node whose showing makes onnxsim fail, and those like it. None if it fails with none shown."""
    # An owner comes before the nodes of its bodies, which its mark would hide.
    nodes = sorted((node for node in context.graph.nodes if node.outputs), key=lambda node: node.depth)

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


def pass_behind(context: Context, replacement: Replacement) -> str:
    """The pass that turns the old nodes, on their own, into the ops that onnxsim made of them."""
    values, tally, spell = context.graph.values, context.findings.tally, speller(context.symbols)
    # A later rewrite may have renamed or removed a value that it is about.
    needed = {*replacement.values.values(), *(name for node, _ in replacement.nodes for name in scopes.reads(node))}
    needed |= {value.name for value in replacement.values}
    is_stale = any(name not in values for name in needed.difference(replacement.scopes, [""]))
    if is_stale or len(tally.undone) + len(tally.declined) >= _MOST_TRACED:
        return ""
    region = Region.around(replacement, values)
    old = region.old
    stored = {name: tensor for name in old.inputs if (tensor := values[name].tensor) is not None}
    if not old.nodes or sum(map(stored_bytes, stored.values())) > _LARGEST_TRACED:
        return ""
    names = [*old.inputs, *(name for node in old.nodes for name in node.output if name)]
    types, inputs = {name: spell(values[name].type) for name in names}, [n for n in old.inputs if n not in stored]
    model = extract(context.model, old.nodes, inputs, old.outputs, types, stored.values())
    context.weights.load_into(model)
    made = Counter(node.op_type for node in region.new.nodes if node.op_type != "Identity")
    with suppress(WorkError):
        return run_native("onnxsim", partial(_pass_that_makes, model, made, context.switches), on_standby=True)
    return ""


def _pass_that_makes(model: ModelProto, made: Counter[str], switches: Switches) -> str:
    def makes_them(skipped: list[str]) -> bool:
        result = simplifier.simplify(model, switches.options, {"skipped_optimizers": skipped})
        return (
            Counter(node.op_type for node in result.graph.node if node.op_type not in ("Identity", "Constant")) == made
        )

    # Until dead nodes go, no pass seems to have done its work.
    passes = sorted(simplifier.active_passes(switches), key=lambda name: name != "eliminate_deadend")
    return _first_pass(passes, makes_them) if makes_them([]) else ""


def _first_pass(passes: list[str], shows: Callable[[list[str]], bool]) -> str:
    """The one whose addition brings about what `shows` looks for, given the passes to skip."""
    count = bisect_left(range(len(passes)), True, key=lambda kept: shows(passes[kept:]))
    return passes[count - 1] if count else ""


def _kind(node: Node) -> object:
    producers = [value.producer for value in node.inputs if value]
    return scopes.signature(node.proto), [producer and scopes.signature(producer.proto) for producer in producers]
