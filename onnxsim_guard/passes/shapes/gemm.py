"""The rule that makes a Gemm of a MatMul and an Add where onnxsim does not: with the bias first, or free rows."""

from onnx import TensorProto

from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule, unless_skipped


@rule("Add(product := MatMul(a, b), bias)", wanted=unless_skipped("fuse_matmul_add_bias_into_gemm"), since_opset=7)
def fuse_gemm(op: Builder, node: Node, product: Value, a: Value, b: Value, bias: Value) -> Rewritten:
    is_onnxsims = product is node.inputs[0] and product.type.static is not None
    is_bias = bias is not product and (bias.constant or bias.rank == 1) and node.output.sizes == product.sizes
    if is_bias and not is_onnxsims and a.rank == b.rank == 2 and product.type.dtype == TensorProto.FLOAT:
        return op.Gemm(a, b, bias)
    return None
