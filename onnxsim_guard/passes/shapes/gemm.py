"""The rule that makes a Gemm of a MatMul and an Add where onnxsim does not: with the bias first, or free rows."""

from typing import Any

from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.options import Options
from onnxsim_guard.passes.rewriting import Rule
from onnxsim_guard.passes.shapes.editor import ShapeEditor

_FIRST_OPSET_THAT_BROADCASTS = 7


def _operands(editor: ShapeEditor, node: Node) -> list[Value] | None:
    is_modern = editor.analysis.inference.opset >= _FIRST_OPSET_THAT_BROADCASTS
    if not is_modern or len(node.reads) != 2 or node.output.type.dtype != TensorProto.FLOAT:
        return None
    for product, bias in (node.inputs, node.inputs[::-1]):
        matmul = product and product.producer
        if not product or not matmul or not bias or matmul.op != "MatMul" or matmul.graph is not node.graph:
            continue
        is_onnxsims = product is node.inputs[0] and product.type.static is not None
        is_spared = len(product.consumers) == 1 and not product.exported and not product.constant
        is_bias = (bias.constant or len(bias.sizes or ()) == 1) and node.output.sizes == product.sizes
        operands = [value for value in matmul.inputs if value and len(value.sizes or ()) == 2]
        if not is_onnxsims and is_spared and is_bias and len(operands) == 2:
            return None if editor.context.overrides.forbids(matmul) else [*operands, bias]
    return None


def _fuse(editor: ShapeEditor, node: Node, operands: list[Value]) -> None:
    editor.become(node, "Gemm", operands)


def _is_wanted(options: Options) -> bool:
    return options.optimizes("fuse_matmul_add_bias_into_gemm")


RULES: list[Rule[ShapeEditor, Any]] = [Rule("fuse_gemm", {"Add"}, _operands, _fuse, _is_wanted)]
