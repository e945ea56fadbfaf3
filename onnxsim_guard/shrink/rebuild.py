"""--shrink: replacing large stored constants with the few nodes that rebuild them."""

from collections.abc import Collection, Iterator

import numpy as np
from onnx import TensorProto

from onnxsim_guard import logs
from onnxsim_guard.model import scopes
from onnxsim_guard.model.piece import Pieces
from onnxsim_guard.model.weights import is_plain, stored_bytes
from onnxsim_guard.planning.dataflow import Value
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.planning.readers import fits_int32, retyped_with
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.shrink.rules import least_remaining
from onnxsim_guard.shrink.samples import sample
from onnxsim_guard.shrink.search import NODE_BYTES, Recipe, Search
from onnxsim_guard.shrink.twins import Twins, rearrangements


def shrink(projection: Projection, spared: Collection[str]) -> list[Decision]:
    """Returns a decision for each constant replaced; the model changed if there are any."""
    draft = projection.draft
    search = Search(draft.kernels, draft.options.fold_limit(1), draft.options.always_fold)
    pieces, decisions, replaced = Pieces(draft), [], set()
    retyped: set[Value] = set()
    for value, array, candidates in _large_constants(projection):
        if value.name in spared or value.tensor is None:
            continue
        logs.progress.info("looking for patterns in %s", value.name)
        with np.errstate(all="ignore"):
            twin = _as_twin(projection, search, array, [other for other in candidates if other not in retyped])
            narrowed = None if twin else _as_int32(projection, value, array)
            own = search.cheapest(array if narrowed is None else narrowed)
        best = twin if twin and search.cost(twin) <= search.cost(own) else own
        saved = stored_bytes(value.tensor) - best.nbytes
        if best is array or saved <= 0:
            continue
        replaced.add(id(value.tensor))
        if narrowed is not None:
            retyped.add(value)
        _emit(pieces, value, best, value.name)
        how = ["is stored as int32"] * (narrowed is not None)
        how += [f"is rebuilt by {', '.join(best.ops)}"] if isinstance(best, Recipe) else []
        decisions.append(Decision(value.name, "", Action.SHRUNK, Reason.PATTERN, -saved, f"it {' and '.join(how)}"))
    for graph in projection.graphs:
        scopes.keep_only(graph.initializer, lambda tensor: id(tensor) not in replaced)
    pieces.splice()
    return decisions


def shrinkable_bytes(projection: Projection) -> int:
    """About what `shrink` would save, from samples alone."""
    price, total = projection.draft.options.fold_limit(1), 0
    for _, array, candidates in _large_constants(projection):
        has_twin = any(any(rearrangements(_array(projection, other), array)) for other in candidates)
        with np.errstate(all="ignore"):
            saved = array.nbytes - (0 if has_twin else least_remaining(array))
        total += saved if saved > price else 0
    return total


def _large_constants(projection: Projection) -> Iterator[tuple[Value, np.ndarray, list[Value]]]:
    """In order of first use, each with the earlier constants that it could be rebuilt from."""
    draft, twins, main = projection.draft, Twins(), projection.graphs[0]
    smallest = draft.options.fold_limit(1) + NODE_BYTES
    read = [value for step in projection.steps for value in step.inputs if value and value.tensor]
    for value in dict.fromkeys(read + [projection.values[output.name] for output in main.output]):
        is_large = value.is_stored_constant and value.nbytes > smallest and value.name not in draft.protected
        if is_large and is_plain(value.type.element) and value.type.element != TensorProto.COMPLEX128:
            array = _array(projection, value)
            others = twins.candidates(value, array)
            yield value, array, [other for other in others if other.graph is value.graph or other.graph is main]


def _array(projection: Projection, value: Value) -> np.ndarray:
    assert value.tensor is not None
    return projection.draft.weights.array(value.tensor, lazily=True)


def _as_twin(projection: Projection, search: Search, array: np.ndarray, candidates: list[Value]) -> Recipe | None:
    for other in candidates:
        for chain in sorted(rearrangements(_array(projection, other), array), key=len):
            recipe: Recipe | str = other.name
            for form, _ in chain:
                recipe = Recipe(form.op, [recipe, *form.operands[1:]], form.attributes)
            assert isinstance(recipe, Recipe)
            if search.cost(recipe) < array.nbytes and all(search.rebuilds(form, result) for form, result in chain):
                return recipe
    return None


def _as_int32(projection: Projection, value: Value, array: np.ndarray) -> np.ndarray | None:
    """Indices need no Cast, where every reader takes int32."""
    if array.dtype != np.int64 or not projection.draft.options.narrow or not fits_int32(sample(array)):
        return None
    is_sound = retyped_with(projection, value, TensorProto.INT32) is not None and fits_int32(array)
    return array.astype(np.int32) if is_sound else None


def _emit(pieces: Pieces, value: Value, part: np.ndarray | Recipe | str, name: str = "") -> str:
    if isinstance(part, str):
        return part
    name = name or pieces.fresh(f"{value.name}_part")
    if isinstance(part, np.ndarray):
        return pieces.constant(value.graph, part, name)
    inputs = [_emit(pieces, value, operand) for operand in part.operands]
    return pieces.node(value.graph, part.op, inputs, name, **part.attributes)
