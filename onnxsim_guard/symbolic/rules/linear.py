"""Matrix products, and the recurrent layers made of them."""

from collections import Counter

from onnx import TensorProto

from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules.call import Call, UnknownError, rule
from onnxsim_guard.symbolic.tensors import Shape, Tensor


def _product_shape(call: Call, left: Shape, right: Shape) -> Shape:
    call.facts.require_equal(left[-1], right[-2:][0])
    return (*call.broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])


@rule("MatMul MatMulInteger")
def _matmul(call: Call) -> Tensor:
    return Tensor(0, _product_shape(call, call.shape(0), call.shape(1)))


@rule("QLinearMatMul")
def _quantized_matmul(call: Call) -> Tensor:
    return Tensor(0, _product_shape(call, call.shape(0), call.shape(3)))


@rule(contrib="DynamicQuantizeMatMul MatMulIntegerToFloat")
def _matmul_to_float(call: Call) -> Tensor:
    return Tensor(call.input(2).dtype, _matmul(call).shape)


@rule(contrib="FusedMatMul TransposeMatMul")
def _fused_matmul(call: Call) -> Tensor:
    def operand(position: int, letter: str) -> Shape:
        shape = call.shape(position)
        if call.number(f"transBatch{letter}", 0):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if call.number(f"trans{letter}", 0) else shape

    return Tensor(call.input(0).dtype, _product_shape(call, operand(0, "A"), operand(1, "B")))


@rule(contrib="MatMulNBits MatMulBnb4")
def _packed_matmul(call: Call) -> Tensor:
    return Tensor(call.input(0).dtype, (*call.shape()[:-1], call.number("N")))


def _gemm_shape(call: Call, left: Shape, right: Shape) -> Shape:
    # onnxruntime reads a vector as one row.
    rows, inner = ((1, *left) if len(left) == 1 else left)[:: -1 if call.number("transA", 0) else 1]
    other_inner, columns = right[:: -1 if call.number("transB", 0) else 1]
    call.facts.require_equal(inner, other_inner)
    return rows, columns


@rule("Gemm", contrib="FusedGemm")
def _gemm(call: Call) -> Tensor:
    if len(call.shape(0)) != 2:
        raise UnknownError(call.shape(0))
    return Tensor(call.input(0).dtype, _gemm_shape(call, call.shape(0), call.shape(1)))


@rule(contrib="QGemm")
def _quantized_gemm(call: Call) -> Tensor:
    dtype = call.input(8).dtype if call.has(8) else TensorProto.FLOAT
    return Tensor(dtype, _gemm_shape(call, call.shape(0), call.shape(3)))


def _labels(term: str, spread: int) -> list[str]:
    """One label an axis. Those of the ellipsis are numbers, counted from the back."""
    before, dots, after = term.partition("...")
    return [*before, *(map(str, range(spread, 0, -1)) if dots else ()), *after]


@rule("Einsum", disputable=True)
def _einsum(call: Call) -> Tensor:
    """onnxruntime broadcasts a label. ONNX's inference takes its first size, even if that is a 1."""
    terms, arrow, output = call.attribute("equation").replace(" ", "").partition("->")
    first: dict[str, Size] = {}
    sizes: dict[str, Size] = {}
    if terms.count(",") + 1 != len(call.inputs):
        raise UnknownError(terms)
    for position, term in enumerate(terms.split(",")):
        shape = call.shape(position)
        for label, size in zip(_labels(term, len(shape) - len(term) + 3), shape, strict=True):
            # Within an ellipsis, a larger number does replace the first size.
            if label not in first or (label.isdigit() and isinstance(size, int) and size > 1):
                first[label] = size
            sizes[label] = call.facts.broadcast(sizes.get(label, 1), size)
    if not arrow:
        output = "..." + "".join(
            sorted(label for label, count in Counter(terms).items() if count == 1 and label.isalpha())
        )
    labels = _labels(output, sum(map(str.isdigit, sizes)))
    stretched = [label for label in labels if first[label] != sizes[label]]
    if stretched:
        call.dispute()
    return call.result(
        [None if label in stretched and first[label] == 1 else sizes[label] for label in labels], Unknowable.DISPUTED
    )


@rule("GRU LSTM RNN", contrib="DynamicQuantizeLSTM")
def _recurrent(call: Call) -> list[Tensor]:
    directions = 2 if call.attribute("direction") == "bidirectional" else 1
    hidden, (first, second, _) = call.attribute("hidden_size") or call.shape(2)[2], call.shape()
    is_batch_first = call.number("layout", 0)
    steps = (first, second, directions, hidden) if is_batch_first else (first, directions, second, hidden)
    state = (first, directions, hidden) if is_batch_first else (directions, second, hidden)
    return [Tensor(call.input(0).dtype, shape) for shape in (steps, state, state)]
