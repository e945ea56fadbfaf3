"""Matrix products, convolutions and Einsum."""

from collections import Counter
from collections.abc import Callable, Sequence
from string import ascii_letters

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.elementwise import aligned, combined
from onnxsim_guard.passes.batching.placement import OWN, Placed, UnbatchableError
from onnxsim_guard.passes.batching.table import batches
from onnxsim_guard.passes.engine import Node, Operand
from onnxsim_guard.passes.engine.drafting import like
from onnxsim_guard.symbolic.expressions import Size, product

# Where the second factor is not the second input.
_SECOND_FACTOR = {"QLinearConv": 3, "QLinearMatMul": 3}


def _multiplied(op: BatchBuilder, a: Placed, b: Placed, sizes: Sequence[Size], make: Callable[..., str]) -> Placed:
    """`sizes` are those of the result, and `make` drafts the product of two tensors."""
    sizes = tuple(sizes)
    if a.is_shared and b.is_shared:
        return Placed(make(a.name, b.name), None, sizes)
    if b.is_shared and b.rank <= 2:
        a = op.at(a, 0 if a.rank > 1 else OWN) if a.axis == a.rank - 1 else a
        return Placed(make(a.name, b.name), a.axis, sizes)
    if a.is_shared and a.rank <= 2 and b.axis == b.rank - 1 > 0:
        return Placed(make(a.name, b.name), len(sizes) - 1, sizes)
    whole = sizes if b.rank > 1 else (*sizes, 1)
    whole = whole if a.rank > 1 else (*whole[:-1], 1, whole[-1])
    names, axis = aligned(op, [op.padded(a, 2), b if b.rank > 1 else op.viewed(b, (*b.sizes, 1))], core=2)
    return op.viewed(Placed(make(*names), axis, whole), sizes)


def _with_own_zero_points(op: BatchBuilder, node: Node, a: Placed, b: Placed, make: Callable[..., Placed]) -> Placed:
    """Dynamic quantizing gives each sample its own, and (a - z) * b is a * b - z * (1 * b)."""
    zero = op.viewed(op.of(node.input(2)), ())
    rows = (1, *a.sizes[1:]) if node.op == "ConvInteger" else a.sizes[-1:] if b.rank <= 2 else (1, a.sizes[-1])
    ones = op.Expand(like(node.input(0), 1), op.listing(rows))
    sums = op.node(node.op, ones, node.input(1), None, node.optional(3), **scopes.attribute_values(node.proto))
    whole = make()
    shape = (1, *whole.sizes[1:]) if node.op == "ConvInteger" else (*b.sizes[:-2], *rows[:-1], *b.sizes[1:][-1:])
    zero = zero._replace(name=op.Cast(zero.name, to=TensorProto.INT32))
    return combined(op, "Sub", whole, combined(op, "Mul", zero, Placed(sums, None, shape)))


@batches("MatMul MatMulInteger QLinearMatMul")
def _matmul(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    second = _SECOND_FACTOR.get(node.op, 1)
    a, b = op.of(node.input(0)), op.of(node.input(second))
    has_own_zeros = node.op == "MatMulInteger" and op.has_batch(node.optional(2))
    # A scale or a zero point may be one for each column, but not one for each row.
    if any(value and value.type.elements != 1 for value in node.inputs[1:3] if value is not node.inputs[second]):
        raise UnbatchableError("its first factor is quantized row by row")

    def make(left: str, right: str) -> str:
        dropped: dict[int, Operand] = {2: None} if has_own_zeros else {}
        return op.redo(node, None, {0: left, second: right} | dropped)[0].name

    if node.op != "MatMul" and not b.is_shared and b.axis == b.rank - 1:
        b = op.at(b, OWN)

    def whole() -> Placed:
        return _multiplied(op, a, b, op.of(node.output).sizes, make)

    return [_with_own_zero_points(op, node, a, b, whole) if has_own_zeros else whole()]


@batches("Gemm")
def _gemm(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    a, b, sizes = op.of(node.input(0)), op.of(node.input(1)), op.of(node.output).sizes
    c = op.of(node.input(2)) if node.has_input(2) else None
    is_per_row = c is not None and c.rank == 2 and op.facts.are_equal(c.sizes[0], sizes[0])
    is_one_row = c is None or (c.is_shared and product(c.sizes[:-1]) == 1)
    if b.is_shared and not a.is_shared and (is_one_row or is_per_row):
        addend = {2: op.at(c, 0).name} if c and not is_one_row else {}
        return op.redo(node, 0, {0: op.at(a, op.setting(node, "transA")).name} | addend)

    def scaled(x: Placed, setting: str) -> Placed:
        factor = op.setting(node, setting)
        return x if factor == 1 else x._replace(name=op.Mul(x.name, like(node.output, factor)))

    a, b = (op.transposed(x, [1, 0]) if op.setting(node, flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    y = scaled(_multiplied(op, a, b, sizes, op.MatMul), "alpha")
    return [combined(op, "Add", y, scaled(c, "beta")) if c and op.setting(node, "beta") else y]


@batches(ops.CONVOLUTIONS, "ConvInteger QLinearConv")
def _convolution(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    x = op.of(node.input(0))
    kernel = op.of(node.input(_SECOND_FACTOR.get(node.op, 1)))
    if node.op == "ConvInteger" and op.has_batch(node.optional(2)):

        def whole() -> Placed:
            return op.redo(node, 0, {0: op.at(x, 0).name, 2: None})[0]

        return [_with_own_zero_points(op, node, x, kernel, whole)]
    if node.op not in ops.CONVOLUTIONS or not any(map(op.has_batch, node.inputs[1:])):
        return op.redo(node, 0, {0: op.at(x, 0).name})
    bias = op.of(node.input(2)) if node.has_input(2) else None
    if kernel.is_shared and bias:
        (y,) = op.redo(node, None if x.is_shared else 0, {0: (x if x.is_shared else op.at(x, 0)).name, 2: None})
        return [combined(op, "Add", y, op.viewed(bias, (*bias.sizes, *[1] * (x.rank - 2))))]
    if not isinstance(op.batch, int):
        raise UnbatchableError("each sample has its own kernel, which takes a fixed size, such as --batch 8")
    operands = {0: op.at(x, 1).name, 1: op.at(kernel, 0).name} | ({2: op.at(bias, 0).name} if bias else {})
    return op.redo(node, 1, operands, group=op.setting(node, "group") * op.batch)


@batches("Einsum")
def _einsum(op: BatchBuilder, node: Node) -> Sequence[Placed]:
    given, arrow, wanted = op.setting(node, "equation").replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label, count in Counter(given).items() if count == 1 and label.isalpha())
        wanted = "..." * ("..." in given) + "".join(once)
    operands, terms = [op.of(value) for value in node.inputs if value], given.split(",")
    labels = [_labels(term, x.rank) for term, x in zip(terms, operands, strict=True)]
    results = _labels(wanted, op.of(node.output).rank)
    pairs = list(zip(operands, labels, strict=True))

    def carries(label: str) -> bool:
        """Whether the batch can go along with a label that is there."""
        sizes = {x.sizes[own.index(label)] for x, own in pairs if label in own}
        return label in results and len(sizes) == 1 and all(own.count(label) == (not x.is_shared) for x, own in pairs)

    if label := next(filter(carries, (own[x.along] for x, own in pairs if x.axis not in (None, OWN))), None):
        names = (x.name if x.is_shared else op.at(x, own.index(label)).name for x, own in pairs)
        return op.redo(node, results.index(label), dict(enumerate(names)))
    label = next(letter for letter in ascii_letters if letter not in given)
    given = ",".join(label * (not x.is_shared) + term for x, term in zip(operands, terms, strict=True))
    names = (x.name if x.is_shared else op.at(x, OWN).name for x in operands)
    return op.redo(node, OWN, dict(enumerate(names)), equation=f"{given}->{label}{wanted}")


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(hidden, 0, -1)), *after]
