"""The passes that take a model to another opset, or say why there is no way."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from onnx import ModelProto, NodeProto, defs

from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import (
    UNCHANGED,
    Context,
    Evidence,
    PassResult,
    Replacement,
    bookkeeping,
    commit,
    manager,
)
from onnxsim_guard.passes.engine.commits import Overhaul, judge
from onnxsim_guard.passes.engine.manager import FunctionPass, Sequence, Step
from onnxsim_guard.passes.legalizing.checkpoint import Checkpoint
from onnxsim_guard.passes.legalizing.legalizer import Lowering, lowering_steps
from onnxsim_guard.passes.opsets.envelope import values_in_the_way
from onnxsim_guard.passes.opsets.forms import ObstacleError
from onnxsim_guard.passes.opsets.functions import functions_for
from onnxsim_guard.passes.opsets.messages import (
    Obstacle,
    OpsetError,
    refusal,
    warning_of_empty_tensors,
    warning_of_obstacles,
    warning_of_unrun_nodes,
)
from onnxsim_guard.passes.opsets.negatives import FIRST_OPSET_WITH_NEGATIVES
from onnxsim_guard.passes.opsets.second_judge import ConversionVerifier
from onnxsim_guard.passes.opsets.target import OpsetTarget
from onnxsim_guard.passes.opsets.versions import ir_version_of, is_newer, target_of
from onnxsim_guard.storage.encoding import encode

# Many rules need ops or inputs that came with it.
OLDEST_OPSET_FOR_RULES = 13


def goes_below_the_rules(options: Options) -> bool:
    return (target_of(options) or OLDEST_OPSET_FOR_RULES) < OLDEST_OPSET_FOR_RULES


class _ConvertingPass(FunctionPass):
    def steps(self, options: Options) -> Iterator[Step]:
        return lowering_steps(options)


def _as_conversion(function: Callable[[Context], PassResult]) -> FunctionPass:
    return _ConvertingPass(function.__name__, function, None)


@_as_conversion
def raise_opset(context: Context) -> PassResult:
    """It comes before all else, so that the passes can use what the new opset has."""
    source, target = scopes.opsets(context.model).get(""), target_of(context.options)
    if source is None or target is None or target <= source:
        return UNCHANGED
    context.model.ir_version = max(context.model.ir_version, ir_version_of(target))
    return _convert_or_refuse(context, source, target)


@_as_conversion
def lower_opset(context: Context) -> PassResult:
    """It comes after our own passes, which settle shapes and conditions, and remove much that would be in the way."""
    model, target = context.model, target_of(context.options)
    if target is None or not (model.functions or is_newer(model, target)):
        return UNCHANGED
    return _convert_outside_budget(context, target)


@bookkeeping
def keep_within_target(context: Context) -> PassResult:
    """The passes, and onnxsim, may write negative axes and broadcasts that neither checker nor runtime objects to."""
    target = target_of(context.options)
    if target is None or target >= FIRST_OPSET_WITH_NEGATIVES:
        return UNCHANGED
    with suppress(ObstacleError):
        if not any(map(OpsetTarget(context).respelling, context.graph.nodes)):
            return UNCHANGED
    return _convert_outside_budget(context, target)


def _convert_outside_budget(context: Context, target: int) -> PassResult:
    before = encode(context.model, context.weights).size
    result = _convert_or_refuse(context, scopes.opsets(context.model).get("", target), target)
    context.budget = context.budget.with_ordered(encode(context.model, context.weights).size - before)
    return result


def _convert_or_refuse(context: Context, source: int, target: int) -> PassResult:
    if context.options.target_opset_version is None:
        return _convert_if_possible(context, target)
    if context.model.training_info:
        raise OpsetError(f"the model's training graphs cannot be converted to opset {target}; drop --target-opset")
    untouched = context.fork(context.switches, context.budget)
    if not (obstacles := _convert(context)):
        return PassResult(modified=True, summary=f"now at {target}")

    def works(opset: int) -> bool:
        options = replace(context.options, target_opset_version=opset)
        return not _convert(untouched.fork(replace(context.switches, options=options), context.budget))

    if target > source and not any(obstacle.op.startswith("ai.onnx.") for obstacle in obstacles):
        nearer = [*range(target - 1, source - 1, -1)]
    else:  # The model's ai.onnx.ml may be newer than its opset.
        higher = range(target + 1, defs.onnx_opset_version())
        last = next((opset for opset in higher if not is_newer(untouched.model, opset)), higher.stop)
        nearer = [*range(target + 1, last), last]
    raise refusal(obstacles, target, nearer[bisect_left(nearer[:-1], True, key=works)], context.symbols)


def _convert_if_possible(context: Context, target: int) -> PassResult:
    """For a tool of --for. If there is no way, the opset stays, and is reported with what else the tool lacks."""
    checkpoint = Checkpoint(context)
    if not context.model.training_info:
        if not (obstacles := _convert(context)):
            return PassResult(modified=True, summary=f"now at {target}")
        checkpoint.restore()
        context.findings.warnings.append(warning_of_obstacles(obstacles, target))
    context.switches = replace(context.switches, options=replace(context.options, opset_for_tools=None))
    return PassResult(modified=True, summary="no way")


def _convert(context: Context) -> list[Obstacle]:
    """No node can stay behind at the old opset, so the respellings are judged one by one and committed as one."""
    opset = target_of(context.options) or 0
    functions = functions_for(context, opset, lambda function: not _convert(function))
    target = context.cached(OpsetTarget)
    context.verifier = ConversionVerifier(context, opset)
    manager.run(Sequence(*Lowering(target.takes).passes()), context)
    obstacles, replacements, unrun = [], {}, []
    for node in context.graph.nodes:
        try:
            respelling = target.respelling(node)
        except ObstacleError as error:
            obstacles.append(Obstacle(node.op, node.name, f"{error}{_declined(context, node.name)}", error.symbols))
            continue
        if respelling:
            verdict = judge(context, respelling.replacement)
            if not verdict.evidence and (verdict.is_wrong or not respelling.is_structural):
                obstacles.append(Obstacle(node.op, node.name, f"in its new form, {verdict.why}", set()))
            elif not verdict.evidence:
                unrun.append(node.name)
            target.note_nonzero(respelling.replacement.nonzero, node)
            replacements[node.output.name] = respelling.replacement
    if obstacles := obstacles or values_in_the_way(context.graph, context.graph.inference.opset, opset):
        return obstacles
    result = _respelt(context.model, replacements, target.versions)
    commit(context, Overhaul(result), Evidence.EXACT if unrun else Evidence.TESTED)
    scopes.set_list(context.model, "functions", functions)
    vars(context).pop("evaluator", None)  # What it remembers of nodes holds for the old opset.
    context.findings.warnings += [
        *dict.fromkeys(warning for replacement in replacements.values() for warning in replacement.warnings),
        *warning_of_unrun_nodes(unrun, opset),
        *warning_of_empty_tensors(target.nonzero, opset, context.symbols),
    ]
    return []


def _declined(context: Context, node: str) -> str:
    rewrites = context.findings.tally
    entries = (entry for entry in (*rewrites.undone, *rewrites.declined) if node in entry.nodes)
    return next((f", and with {entry.pass_name}, {entry.difference}" for entry in entries), "")


def _respelt(model: ModelProto, replacements: dict[str, Replacement], versions: Mapping[str, int]) -> ModelProto:
    """`replacements` are by their nodes' first results, and each has the new node last."""
    result = scopes.copy_of(model)
    scopes.set_opsets(result, versions)
    graphs = [result.graph]
    for graph in graphs:
        earlier: list[NodeProto] = []
        for node in graph.node:
            if replacement := replacements.get(next(filter(None, node.output), "")):
                *before, last = (proto for proto, _ in replacement.nodes)
                node.CopyFrom(last)
                scopes.rename_in(node.output, {new: old.name for old, new in replacement.values.items()})
                graph.initializer.extend(tensor for tensor, _ in replacement.tensors)
                earlier += before
        if earlier:
            graph.node.extend(earlier)
            scopes.sort_nodes(graph)
        graphs += [body for node in graph.node for body in scopes.bodies(node)]  # Only now: a new node has copies.
    return result
