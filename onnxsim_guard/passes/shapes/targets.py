"""Rules that give Reshape and Expand a constant target, where one is right at every size."""

from typing import Any

import numpy as np

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.passes.rewriting import Rule
from onnxsim_guard.passes.shapes.arithmetic import folds
from onnxsim_guard.passes.shapes.editor import ShapeEditor


def _spelt_for(node: Node, source: Value) -> list[int] | None:
    """A 0 copies the size at its place. One -1 may stand for any size, but not beside one that can be 0."""
    wanted, given, facts = node.output.sizes, source.sizes or (), node.facts
    if wanted is None or node.disputed:
        return None
    target = []
    for axis, size in enumerate(wanted):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if axis < len(given) and facts.are_equal(size, given[axis]) else -1)
    if -1 not in target:
        return target
    others = [size for size, entry in zip(wanted, target, strict=True) if entry != -1]
    return target if target.count(-1) == 1 and all(map(facts.is_positive, others)) else None


def _reshape_target(editor: ShapeEditor, node: Node) -> tuple[Value, list[int]] | None:
    if not node.has_input(1) or node.input(1).constant:
        return None
    target = _spelt_for(node, node.input(0))
    return None if target is None else (node.input(0), target)


def _earlier_source(editor: ShapeEditor, node: Node) -> tuple[Value, list[int]] | None:
    """A Reshape of a Reshape can read the first one's input, if a constant target can say so."""
    inner = node.input(0).producer if node.has_input(1) else None
    if inner is None or inner.op not in ops.RESHAPING or inner.constant or inner.graph is not node.graph:
        return None
    readers = [reader for reader in inner.output.consumers if reader.op != "Shape"]  # A Shape mostly goes too.
    is_spared = len(readers) == 1 and not inner.output.exported and not editor.context.overrides.forbids(inner)
    target = _spelt_for(node, inner.input(0)) if is_spared and node.output.type.static is None else None
    return None if target is None else (inner.input(0), target)


def _expand_target(editor: ShapeEditor, node: Node) -> tuple[Value, list[int]] | None:
    """A 1 keeps the input's size."""
    wanted, given = node.output.sizes, node.input(0).sizes
    if wanted is None or given is None or not node.has_input(1) or node.input(1).constant:
        return None
    pairs = list(zip(wanted, (1,) * (len(wanted) - len(given)) + given, strict=True))
    if not all(isinstance(size, int) or node.facts.are_equal(size, old) for size, old in pairs):
        return None
    return node.input(0), [size if isinstance(size, int) else 1 for size in wanted]


def _set_target(editor: ShapeEditor, node: Node, found: tuple[Value, list[int]]) -> None:
    source, target = found
    scopes.keep_only(node.proto.attribute, lambda entry: entry.name != "allowzero")
    editor.set_inputs(
        node, [source, editor.constant(node.graph, np.array(target, np.int64), f"{node.output.name}_target")]
    )


RULES: list[Rule[ShapeEditor, Any]] = [
    Rule(
        "merge_reshapes",
        {"Reshape"},
        _earlier_source,
        _set_target,
        lambda o: folds(o) and o.optimizes("eliminate_consecutive_idempotent_ops"),
    ),
    Rule("constant_reshape_target", {"Reshape"}, _reshape_target, _set_target, folds),
    Rule("constant_expand_target", {"Expand"}, _expand_target, _set_target, folds),
]
