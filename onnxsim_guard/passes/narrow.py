"""Casting the input of a large Tile or Expand to a type half as wide.

It pays whether the node is then folded (half the file) or held (half the memory at run time).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard.analysis.consumers import fits_int32, retyped_with, runs_with
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.options.switches import Switches
from onnxsim_guard.passes.context import Context
from onnxsim_guard.passes.rewriting import Editor, Rewrite, Rule
from onnxsim_guard.report import Action, Decision, Reason
from onnxsim_guard.sizes import KIB

LARGE = 64 * KIB


class Narrower(Editor):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.retyped: set[Value] = set()

    def nodes(self) -> Iterator[Node]:
        for node in self.analysis.nodes:
            is_candidate = node.op in ops.SPREADING and node.constant and node.output not in self.retyped
            if is_candidate and node.output_bytes >= LARGE and node.output_bytes > node.input(0).nbytes:
                yield node

    def cast_input(self, node: Node, dtype: int, reason: Reason, detail: str) -> None:
        source = node.proto.input[0]
        narrowed = self.build.fresh(f"{source}_{TensorProto.DataType.Name(dtype).lower()}")
        node.proto.input[0] = self.build.node(node.graph, "Cast", [source], narrowed, to=dtype)
        self.decisions[node] = Decision(node.name, node.op, Action.NARROWED, reason, -node.output_bytes // 2, detail)


def _copies_as_int32(editor: Narrower, node: Node) -> list[Value] | None:
    analysis = editor.analysis
    if node.output.type.dtype != TensorProto.INT64 or not editor.context.switches.folds:
        return None
    if not editor.options.next_tool.narrows:
        return None
    copies = retyped_with(analysis, node.output, TensorProto.INT32)
    if copies is None or not runs_with(analysis, node, node.input(0), TensorProto.INT32):
        return None
    values = analysis.evaluator.probe(node.input(0))
    return copies if values is not None and fits_int32(values) else None


def _to_int32(editor: Narrower, node: Node, copies: list[Value]) -> None:
    editor.retyped.update(copies)
    detail = "int64 became int32: the values fit, and every reader takes either"
    editor.cast_input(node, TensorProto.INT32, Reason.FITS_INT32, detail)


def _copies_as_float32(editor: Narrower, node: Node) -> list[Value] | None:
    """Empty if some consumer needs float64."""
    values = editor.analysis.evaluator.probe(node.input(0)) if node.output.type.dtype == TensorProto.DOUBLE else None
    if values is None or (np.abs(values[np.isfinite(values)]) > np.finfo(np.float32).max).any():
        return None
    return retyped_with(editor.analysis, node.output, TensorProto.FLOAT) or []


def _to_float32(editor: Narrower, node: Node, copies: list[Value]) -> None:
    editor.retyped.update(copies)
    detail = "float64 became float32, which is lossy" + ("" if copies else "; a Cast restores the type for its readers")
    editor.cast_input(node, TensorProto.FLOAT, Reason.DOWNCAST, detail)
    if not copies:
        wide, narrowed = node.output.name, editor.build.fresh(f"{node.output.name}_float32")
        scopes.rename_in(node.proto.output, {wide: narrowed})
        editor.build.node(node.graph, "Cast", [narrowed], wide, to=TensorProto.DOUBLE)
        editor.context.overrides.cast_backs.add(wide)


RULES: list[Rule[Narrower, Any]] = [
    Rule("narrow_to_int32", ops.SPREADING, _copies_as_int32, _to_int32, lambda options: options.narrow),
    Rule("downcast_float64", ops.SPREADING, _copies_as_float32, _to_float32, lambda o: o.downcast_float64, lossy=True),
]

insert_narrowing_casts = Rewrite("insert_narrowing_casts", RULES, Narrower, lambda options: Switches(options).folds)
