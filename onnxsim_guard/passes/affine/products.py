"""Rules that make one matrix product of several nodes."""

from collections.abc import Iterator

from onnx import TensorProto

from onnxsim_guard.options.switches import ONNXSIM_BATCHED_GEMM
from onnxsim_guard.passes.engine import Builder, Graph, Node, Rewritten, Search, Value, rule, unless_skipped
from onnxsim_guard.passes.movement.views import permutation

# Queries, keys and values.
_PROJECTIONS = 3


@rule("Add(product := MatMul(a, b), bias)", wanted=unless_skipped("fuse_matmul_add_bias_into_gemm"), since_opset=7)
def fuse_gemm(op: Builder, node: Node, product: Value, a: Value, b: Value, bias: Value) -> Rewritten:
    is_bias = bias is not product and (bias.constant or bias.rank == 1) and node.output.sizes == product.sizes
    is_plain = a.rank == b.rank == 2 and product.type.dtype == TensorProto.FLOAT
    return op.Gemm(a, b, bias) if is_bias and is_plain else None


@rule("Add(MatMul(x, weight), bias)", wanted=unless_skipped(ONNXSIM_BATCHED_GEMM), since_opset=7)
def fuse_batched_gemm(op: Builder, node: Node, x: Value, weight: Value, bias: Value) -> Rewritten:
    """A Gemm takes rows. That pays where the Reshapes to and from those join others."""
    given, made, after = x.type.static, node.output.type.static, node.output.only_reader
    if not (given and made and all(made) and len(given) > 2 and x.type.dtype == TensorProto.FLOAT):
        return None
    is_layer = weight.constant and weight.rank == 2 and bias.constant and bias.type.static == made[-1:]
    if not (is_layer and x.only_reader and x.made_by("Reshape") and after and after.op == "Reshape"):
        return None
    return op.Reshape(op.Gemm(op.Reshape(x, shape=[-1, given[-1]]), weight, bias), shape=made)


@rule({"Gemm"}, wanted=unless_skipped("fuse_transpose_into_gemm"))
def transpose_in_gemm(op: Builder, node: Node) -> Rewritten:
    """The Transpose may be a held one, of a tied weight."""
    for place, flag in enumerate(("transA", "transB")):
        turn = node.input(place).made_by("Transpose")
        if turn and permutation(turn) == [1, 0] and turn.output.only_reader and not op.context.overrides.given(turn):
            op.rely_on(turn)
            operands = [turn.input(0) if at == place else value for at, value in enumerate(node.inputs)]
            return op.copy(node, *operands, **{flag: int(not op.graph.setting(node, flag))})
    return None


def _projections(graph: Graph, first: Node) -> Iterator[tuple[list[Node], list[Node]]]:
    nodes = list(first.input(0).consumers)
    if len(nodes) == _PROJECTIONS and all(node.op == "MatMul" and node.input(1).is_stored_constant for node in nodes):
        yield list(dict.fromkeys([first, *nodes])), sorted(nodes, key=lambda node: node.order)


@rule(Search({"MatMul"}, _projections), wanted=unless_skipped("fuse_qkv"), since_opset=11, shares=True)
def join_projections(op: Builder, products: list[Node]) -> Rewritten:
    """Not where each has a bias: runtimes fuse that with its product, and a Split between would stop them."""
    x, weights = products[0].input(0), [node.input(1) for node in products]
    is_biased = all((after := node.output.only_reader) and after.op == "Add" for node in products)
    if is_biased or not x.rank or not all(weight.rank == 2 and weight.only_reader for weight in weights):
        return None
    joined = op.MatMul(x, op.Concat(*weights, axis=1))
    parts = op.node_with(len(products), "Split", joined, axis=-1, split=[(w.type.static or ())[1] for w in weights])
    return {node.output: part for node, part in zip(products, parts, strict=True)}


RULES = [transpose_in_gemm, fuse_batched_gemm, join_projections]
