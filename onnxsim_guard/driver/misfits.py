"""Refusing sizes that the user pinned, and at which the model cannot run."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.hints import hinted
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.analysis.spelling import speller
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir.types import Dim, Type, to_numpy
from onnxsim_guard.options import Options
from onnxsim_guard.passes.batching.ends import is_named_like_a_batch
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.passes.preparing.signature import named_shapes
from onnxsim_guard.sizes import MIB
from onnxsim_guard.symbolic import dispatch

_OPERANDS_SHOWN = 3
# Their shape rules do not say all that they need, and no element of an input can make them fail.
_TRIED = ops.NORMS | ops.RECURRENT | ops.named("BatchNormalization ConvTranspose Einsum GatherElements RotaryEmbedding")
_LARGEST_TRIED = 16 * MIB


def check_pinned_sizes(model: ModelProto, pinned: Context) -> list[str]:
    """Raises GuardError where a node is proved not to fit them. Returns a warning where that is only likely."""
    options = pinned.options
    if not options.changes_inputs:
        return []
    inlined = replace(options, inline_functions=True)
    graph = (prepare(model, pinned.weights, inlined, pinned.budget) if pinned.model.functions else pinned).graph
    # A body need not run.
    misfit = next((node for node in graph.nodes if not node.depth and _cannot_run(graph, node)), None)
    better, is_doubtful = _better_dims(model, pinned) if options.dims else ("", False)
    if misfit:
        flags, way_out = " and ".join(options.pinning_flags), f"{better} would fit" if better else None
        if _only_first_sizes_changed(model, pinned) and not options.batch:
            way_out = f"{way_out or 'give sizes that the model takes'}, or change a batch of 1 with --batch"
        raise GuardError(
            f"the model does not fit the sizes of {flags}: node {misfit.name!r} [{misfit.op}] cannot run on "
            f"{_operands(graph, misfit)}, so nothing was written; {way_out or 'give sizes that the model takes'}"
        )
    way_out = f"{better} would fit" if better else "correct them"
    doubts = [f"the model is unlikely to run at the sizes of --set-dim; {way_out}"] if is_doubtful else []
    return [*doubts, *_ignored_sizes(model, options), *_unfollowed_batch(model, pinned)]


def _changed_sizes(model: ModelProto, pinned: Context) -> Iterator[tuple[str, int, Dim, Dim]]:
    """The input, the axis, and the size before and after."""
    before = {value.name: Type.from_proto(value.type).shape or () for value in model.graph.input}
    for value in pinned.declared.inputs:
        pairs = enumerate(zip(before[value.name], Type.from_proto(value.type).shape or (), strict=False))
        yield from ((value.name, axis, old, new) for axis, (old, new) in pairs if old != new)


def _only_first_sizes_changed(model: ModelProto, pinned: Context) -> bool:
    """Free sizes that were fixed along the way do not count."""
    axes = {
        axis for _, axis, old, new in _changed_sizes(model, pinned) if isinstance(old, int) or (new != 1 and not axis)
    }
    return axes == {0}


def _ignored_sizes(model: ModelProto, options: Options) -> Iterator[str]:
    shapes = named_shapes(model.graph, options.overwrite_input_shapes, "--overwrite-input-shape")
    for value in () if options.batch else model.graph.input:
        pairs = enumerate(zip(Type.from_proto(value.type).shape or (), shapes.get(value.name, ()), strict=False))
        for axis, old in ((axis, old) for axis, (old, new) in pairs if isinstance(old, int) and new < 0):
            yield (
                f"--overwrite-input-shape cannot free a fixed size, so axis {axis} of {value.name!r} stays {old}; "
                "to free a batch of 1, use --batch with a name"
            )


def _unfollowed_batch(model: ModelProto, pinned: Context) -> Iterator[str]:
    """A Reshape may swallow the new size, and then the model runs and mixes the samples."""
    options = pinned.options
    changes = [
        (name, new)
        for name, axis, old, new in _changed_sizes(model, pinned)
        if not axis and new != 1 and (isinstance(old, int) or is_named_like_a_batch(old))
    ]
    if not changes or not options.overwrite_input_shapes or options.batch:
        return
    name, size = changes[0]
    before = prepare(model, pinned.weights, replace(options, overwrite_input_shapes={}), pinned.budget).graph

    def may_follow(output: str) -> bool:
        old, new = before.values[output].sizes, pinned.graph.values[output].sizes
        if old is None or new is None or (new and not isinstance(new[0], int)):
            return True
        return old[:1] != new[:1] or any(now == size != was for was, now in zip(old, new, strict=False))

    if not any(may_follow(value.name) for value in pinned.declared.outputs):
        yield (
            f"--overwrite-input-shape makes the first size of {name!r} {size}, and no output's first size follows, "
            "so the model may mix the samples; to change a batch of 1, use --batch in its place"
        )


def _cannot_run(graph: Graph, node: Node) -> bool:
    inputs = [graph.evaluator.symbolic(value) if value else None for value in node.inputs]
    is_proved = dispatch.cannot_run(node.proto, node.op, graph.inference.opset, inputs, node.facts)
    return is_proved or (node.op in _TRIED and _fails_on_zeros(graph, node))


def _fails_on_zeros(graph: Graph, node: Node) -> bool:
    sizes, evaluator = [value.type.nbytes for value in node.reads], graph.evaluator
    if not all(sizes) or sum(filter(None, sizes)) > _LARGEST_TRIED:
        return False
    key = _fails_on_zeros, node.signature, *(value and value.type for value in node.inputs)
    if key not in evaluator.memo:
        evaluator.memo[key] = evaluator.kernels.supports(node.proto, {v.name: v.type.dtype for v in node.reads})
        with suppress(RunError):
            zeros = {value.name: np.zeros(value.type.static or (), to_numpy(value.type.dtype)) for value in node.reads}
            evaluator.kernels.run(node.proto, zeros)
            evaluator.memo[key] = False
    return bool(evaluator.memo[key])


def _operands(graph: Graph, node: Node) -> str:
    """A list of sizes is told by its elements."""
    spell, told = speller(graph.symbols), []
    for value in node.reads[:_OPERANDS_SHOWN]:
        sizes = graph.evaluator.symbolic(value).elements
        told.append(f"[{', '.join(map(str, sizes))}]" if sizes and None not in sizes else str(spell(value.type)))
    return " and ".join(told) + " and more" * (len(node.reads) > _OPERANDS_SHOWN)


def _better_dims(model: ModelProto, pinned: Context) -> tuple[str, bool]:
    """The changes to --set-dim that the model asks for with its dimensions still free, and whether it needs any."""
    options = replace(pinned.options, dims={}, constant_inputs={}, overwrite_input_shapes={})
    analysis = prepare(model, pinned.weights, options, pinned.budget).graph
    symbols = hinted(analysis).symbols  # --set-dim gives one size to all the axes of a name.
    sizes = {name: size for name, size in pinned.options.dims.items() if name in symbols.named}
    found = symbols.facts.solve(sizes, {}) or sizes
    changes = " ".join(f"{name}={found[name]}" for name, size in sizes.items() if found[name] != size)
    # The search also aims at what each branch of an If needs, though only one of them has to run.
    return changes, not symbols.facts.admits(sizes) or bool(changes and len(analysis.graphs) == 1)
