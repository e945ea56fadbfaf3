"""--shrink: replacing large stored constants with the few nodes that rebuild them."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from onnxsim_guard import logs
from onnxsim_guard.analysis.consumers import fits_int32, retyped_with
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.passes.engine import Builder, Context, Evidence, Operand, PassResult, Value, as_pass, commit
from onnxsim_guard.passes.shrink.rules import ENCODINGS, STRUCTURES, least_remaining, narrower
from onnxsim_guard.passes.shrink.samples import sample
from onnxsim_guard.passes.shrink.search import NODE_BYTES, Recipe, RecipeSearch
from onnxsim_guard.passes.shrink.twins import Twins, rearrangements
from onnxsim_guard.policy.fit import weight_reader
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.storage.weights import is_plain, stored_bytes


@as_pass(lambda options: options.shrink)
def shrink(context: Context) -> PassResult:
    analysis, options = context.graph, context.options
    search = RecipeSearch(context.evaluator.kernels, options.fold_limit(1), options.always_fold, options.next_tool)
    decisions, replacements = [], []
    retyped: set[Value] = set()
    for value, array, candidates in _large_constants(context):
        if value.name in context.findings.stored_by_name or value.tensor is None or _must_be_plain(context, value):
            continue
        logs.progress.info("looking for patterns in %s", value.name)
        with np.errstate(all="ignore"):
            twin = _as_twin(analysis, search, array, [other for other in candidates if other not in retyped])
            may_narrow = options.narrow and options.next_tool.narrows and not twin
            narrowed = _as_int32(analysis, value, array) if may_narrow else None
            own = search.cheapest(array if narrowed is None else narrowed)
        best = twin if twin and search.cost(twin) <= search.cost(own) else own
        saved = stored_bytes(value.tensor) - best.nbytes
        if best is array or saved <= 0:
            continue
        if narrowed is not None:
            retyped.add(value)
        op = Builder(context, value.scope, value.name)
        replacement = op.replacing({value: _emit(op, best)})
        if context.limits.are_broken_by(context.graph, replacement):
            continue
        replacements.append(replacement)
        how = [] if narrowed is None else ["is stored as int32"]
        how += [f"is rebuilt by {', '.join(best.ops)}"] if isinstance(best, Recipe) else []
        decisions.append(Decision(value.name, "", Action.SHRUNK, Reason.PATTERN, -saved, f"it {' and '.join(how)}"))
    for replacement in replacements:
        commit(context, replacement, Evidence.EXACT)  # The search has run each node, and compared the bytes.
    return PassResult.counting(len(decisions), "rebuilt", decisions)


def shrinkable_bytes(context: Context) -> int:
    return sum(saved for _, saved in shrinkable(context))


def shrinkable(context: Context) -> Iterator[tuple[Value, int]]:
    """About what `shrink` would save on each constant, from samples alone."""
    analysis, price, memo = context.graph, context.options.fold_limit(1), context.evaluator.memo
    for value, array, candidates in _large_constants(context):
        if _must_be_plain(context, value) or value.nbytes <= context.options.next_tool.refolds_up_to:
            continue
        assert value.tensor is not None
        has_twin = any(
            any(rearrangements(analysis.evaluator.stored(other, lazily=True), array)) for other in candidates
        )
        key = "remaining", context.weights.span(value.tensor), value.type
        if key not in memo:
            with np.errstate(all="ignore"):
                memo[key] = least_remaining(array)
        saved = stored_bytes(value.tensor) - (0 if has_twin else memo[key])
        if saved > price:
            yield value, saved


def is_only_narrowable(context: Context, value: Value) -> bool:
    """Whether its floats fit in a narrower type and show no other pattern, like weights trained in 16 bits."""
    array = context.graph.evaluator.stored(value, lazily=True)
    with np.errstate(all="ignore"):
        narrowed = least_remaining(array, (narrower,))
        others = least_remaining(array, tuple(rule for rule in STRUCTURES + ENCODINGS if rule is not narrower))
    return array.dtype.kind == "f" and narrowed < array.nbytes and narrowed <= others


def _must_be_plain(context: Context, value: Value) -> bool:
    return weight_reader(value, context.options.next_tool.plain_weights) is not None


def _large_constants(context: Context) -> Iterator[tuple[Value, np.ndarray, list[Value]]]:
    """In order of first use, each with the earlier constants that it could be rebuilt from."""
    analysis, twins, main = context.graph, Twins(), context.model.graph
    smallest = context.options.fold_limit(1) + NODE_BYTES
    read = [value for node in analysis.nodes for value in node.inputs if value and value.tensor]
    for value in dict.fromkeys(read + [analysis.values[output.name] for output in main.output]):
        is_large = value.is_stored_constant and value.nbytes > smallest and value.name not in context.premises.protected
        if is_large and is_plain(value.type.dtype) and value.type.dtype != TensorProto.COMPLEX128:
            array = analysis.evaluator.stored(value, lazily=True)
            others = twins.candidates(value, array)
            yield value, array, [other for other in others if other.scope is value.scope or other.scope is main]


def _as_twin(analysis: Analysis, search: RecipeSearch, array: np.ndarray, candidates: list[Value]) -> Recipe | None:
    for other in candidates:
        for chain in sorted(rearrangements(analysis.evaluator.stored(other, lazily=True), array), key=len):
            recipe: Recipe | str = other.name
            for form, _ in chain:
                recipe = Recipe(form.op, [recipe, *form.operands[1:]], form.attributes)
            assert isinstance(recipe, Recipe)
            if search.cost(recipe) < array.nbytes and all(search.rebuilds(form, result) for form, result in chain):
                return recipe
    return None


def _as_int32(analysis: Analysis, value: Value, array: np.ndarray) -> np.ndarray | None:
    """Indices need no Cast, where every reader takes int32."""
    if array.dtype != np.int64 or not fits_int32(sample(array)):
        return None
    is_sound = retyped_with(analysis, value, TensorProto.INT32) is not None and fits_int32(array)
    return array.astype(np.int32) if is_sound else None


def _emit(op: Builder, part: np.ndarray | Recipe | str) -> Operand:
    return (
        op.node(part.op, *(_emit(op, x) for x in part.operands), **part.attributes)
        if isinstance(part, Recipe)
        else part
    )
