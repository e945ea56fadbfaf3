"""The models that probe.py converts. Most are a constant named `held`, and a node that reads it."""

from itertools import product
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from models.cases import parse, random

# No two are equal, so that a converter cannot mistake one axis for another and still be right.
CHANNELS, HEIGHT, WIDTH = SIZES = 8, 48, 80
# All are equal, so that a converter cannot tell the axes apart by their sizes.
CUBE = 16, 16, 16

NUMBERS = ("float", "int64", "int32")
ANY = (*NUMBERS, "bool", "float16")
ARITHMETIC = "Add Sub Mul Div Min Max".split()
COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual".split()
UNARY = "Abs Ceil Clip Cos Erf Exp Floor Log Neg Reciprocal Relu Sigmoid Sin Sqrt Tanh".split()
CAST_SOURCES = ("float16", "int8", "uint8", "bool", "int16", "int32", "int64", "float")

# Every op that is tried, with its dtypes. `_nodes` has the matching text.
OPS = {
    **dict.fromkeys("Expand Tile ConstantOfShape Where Gather Concat Transpose Trilu".split(), ANY),
    **dict.fromkeys("Reshape Unsqueeze Squeeze Slice Pad".split(), ANY),
    **dict.fromkeys(["Range", *ARITHMETIC, *COMPARISONS], NUMBERS),
    **dict.fromkeys(["And", "Or", "Not"], ("bool",)),
    **dict.fromkeys(["MatMul", *UNARY], ("float",)),
    "Cast": CAST_SOURCES,
}

# Each makes `mixed` from `features` and `held`.
READERS = {
    "Add": "mixed = Add(features, held)",
    "Mul": "mixed = Mul(features, held)",
    "Concat": "mixed = Concat <axis = 1> (features, held)",
    "GatherElements": "mixed = GatherElements <axis = 3> (features, held)",
    "Where": "mixed = Where(held, features, filler)",
    "Cast": "wide = Cast <to = 1> (held)  mixed = Add(features, wide)",
}
READERS_OF = {
    "float": ("Add", "Concat"),
    "int64": ("GatherElements", "Cast"),
    "int32": ("GatherElements", "Cast"),
    "bool": ("Where", "Cast"),
    "float16": ("Cast",),
}


def values(dtype, *shape, low=20, high=40):
    """Integers stay valid as indices after any arithmetic, and floats suit every unary op."""
    generator = np.random.default_rng([low, *shape])
    if dtype == "bool":
        return generator.random(shape) < 0.5
    if "int" in dtype:
        return generator.integers(low, high, shape).astype(dtype)
    return generator.uniform(0.5, 3, shape).astype("float32" if dtype == "float" else dtype)


def _used(text, **weights):
    words = set(text.translate(str.maketrans("(),", "   ")).split())
    return {name: weight for name, weight in weights.items() if name in words}


def between_convolutions(body, sizes=SIZES, copies=1, **weights):
    """`body` makes `mixed` from `features`, with `copies` times its channels."""
    channels, height, width = sizes
    return parse(
        f"""g (float[1, 3, {height}, {width}] x) => (float[1, 4, {height}, {width}] y) {{
            features = Conv <kernel_shape = [1, 1]> (x, widen)
            {body}
            y = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (mixed, collapse)
        }}""",
        widen=random(channels, 3, 1, 1),
        collapse=random(4, channels * copies, 3, 3),
        **_used(body, filler=np.float32(2), **weights),
    )


def _read_by(reader, nodes, height, **weights):
    # Without the Abs, tract moves the last Conv in front of a Concat, and the constant's size is lost.
    body = f"{nodes}  {READERS[reader].replace('mixed', 'read')}  mixed = Abs(read)"
    return between_convolutions(body, (CHANNELS, height, WIDTH), 2 if reader == "Concat" else 1, **weights)


def folded(reader, dtype, height=HEIGHT):
    """What onnxsim would leave."""
    if reader == "Cast":
        reader, dtype = "Add", "float"
    return _read_by(reader, "", height, held=values(dtype, 1, CHANNELS, height, WIDTH))


class Held(NamedTuple):
    op: str
    # Of the input for a Cast or a comparison, otherwise of the result.
    dtype: str
    result: str
    reader: str
    # Whether it reads another held node even though it need not.
    chained: bool = False
    height: int = HEIGHT

    def model(self):
        weights = _operands(self.dtype, self.height)
        return _read_by(self.reader, self._nodes(weights), self.height, **weights)

    def twin(self):
        return folded(self.reader, self.result, self.height)

    def _nodes(self, weights):
        op, element = self.op, getattr(TensorProto, self.result.upper())
        spread = "spread = Expand(row, shape)"
        row, before = ("spread", spread) if self.chained else ("row", "")
        if op in (*ARITHMETIC, *COMPARISONS, "And", "Or"):
            return f"{before}  held = {op}({row}, {'like_column' if op in COMPARISONS else 'column'})"
        if op == "Cast":
            is_wider = weights["row"].itemsize < values(self.result, 1).itemsize and not self.chained
            return (
                f"held = Cast <to = {element}> (full)"
                if is_wider
                else f"{spread}  held = Cast <to = {element}> (spread)"
            )
        fill = {"float16": 15360, "bool": 1}.get(self.dtype, 3)  # The text form takes float16 as its bits.
        filled = f"ConstantOfShape <value = {self.dtype}[1] {{{fill}}}> (shape)"
        return {
            "Expand": f"{before}  held = Expand({row}, shape)",
            "Tile": f"{spread}  held = Tile(spread, ones)" if self.chained else "held = Tile(window, repeats)",
            "ConstantOfShape": f"held = {filled}",
            "Range": "line = Range(start, limit, step)  wrapped = Reshape(line, shape)  held = Min(wrapped, last)",
            "Trilu": f"{spread}  held = Trilu(spread)" if self.chained else f"spread = {filled}  held = Trilu(spread)",
            "Where": f"{before}  held = Where(flags, {row}, column)",
            "Gather": f"{before}  held = Gather <axis = 2> ({row if self.chained else 'rows'}, picks)",
            "MatMul": f"{before}  held = MatMul({'spread, square' if self.chained else 'tall, rows'})",
            "Concat": "a = Expand(row, half_shape)  b = Expand(other_row, half_shape)  held = Concat <axis = 2> (a, b)",
            "Transpose": "a = Expand(upright, turned_shape)  held = Transpose <perm = [0, 1, 3, 2]> (a)",
            "Reshape": "a = Expand(upright, turned_shape)  held = Reshape(a, shape)",
            "Unsqueeze": "a = Expand(bare_row, bare_shape)  held = Unsqueeze(a, first)",
            "Squeeze": "a = Expand(row, deep_shape)  held = Squeeze(a, first)",
            "Slice": "a = Expand(row, long_shape)  held = Slice(a, first, end, third)",
            "Pad": "a = Expand(row, half_shape)  held = Pad(a, pads)",
            "Clip": f"{spread}  held = Clip(spread, step, last)",
        }.get(op, f"{spread}  held = {op}(spread)")


def _operands(dtype, height):
    row, shape = values(dtype, 1, CHANNELS, 1, WIDTH), [1, CHANNELS, height, WIDTH]
    scalars = {"start": 0, "step": 1, "last": WIDTH - 1, "limit": np.prod(shape)}
    return {
        "row": row,
        "other_row": row[..., ::-1],
        "bare_row": row[0],
        "upright": row.swapaxes(2, 3),
        "rows": values(dtype, 1, CHANNELS, 2, WIDTH),
        "column": values(dtype, 1, CHANNELS, height, 1, low=1, high=3),
        "like_column": row[..., np.arange(height) % WIDTH].swapaxes(2, 3),
        "tall": values(dtype, 1, CHANNELS, height, 2),
        "square": values(dtype, WIDTH, WIDTH),
        "window": values(dtype, 1, CHANNELS, 4, 8),
        "full": values(dtype, *shape),
        "flags": values("bool", height, 1),
        "picks": values("int64", height, low=0, high=2),
        "shape": shape,
        "half_shape": [1, CHANNELS, height // 2, WIDTH],
        "long_shape": [1, CHANNELS, height + 4, WIDTH],
        "turned_shape": [1, CHANNELS, WIDTH, height],
        "bare_shape": shape[1:],
        "deep_shape": [1, *shape],
        "repeats": [1, 1, height // 4, WIDTH // 8],
        "ones": [1, 1, 1, 1],
        "pads": [0, 0, height // 2, 0, 0, 0, 0, 0],
        "first": [0],
        "third": [2],
        "end": [height],
        **{name: np.array(value, row.dtype if dtype in NUMBERS else None) for name, value in scalars.items()},
    }


def held_samples(op):
    """The first is the op's commonest use."""
    for dtype in OPS[op]:
        results = ["bool" if op in COMPARISONS else dtype]
        if op == "Cast":
            results = [result for result in NUMBERS if result != dtype and (dtype, result) != ("float16", "int32")]
        for result in results:
            readers = READERS_OF[result][: 1 if op in UNARY else None]
            yield from (Held(op, dtype, result, reader) for reader in readers)
    if op in (*ARITHMETIC, "Expand", "Tile", "Trilu", "Where", "Gather", "MatMul"):
        yield Held(op, "float", "float", "Mul", chained=True)


# The input, the output, the weight's shape, and the node that reads it.
WEIGHT_READERS = {
    "Conv": ("float[1, 96, 10, 12]", "[1, 64, 8, 10]", (64, 96, 3, 3), "Conv <kernel_shape = [3, 3]> (x, held)"),
    "ConvTranspose": (
        "float[1, 96, 10, 12]", "[1, 64, 12, 14]", (96, 64, 3, 3), "ConvTranspose <kernel_shape = [3, 3]> (x, held)",
    ),
    "MatMul": ("float[1, 8, 128]", "[1, 8, 384]", (128, 384), "MatMul(x, held)"),
    "Gemm": ("float[1, 128]", "[1, 384]", (128, 384), "Gemm(x, held)"),
    "Gather": ("int64[1, 8]", "[1, 8, 384]", (128, 384), "Gather(held, x)"),
}  # fmt: skip
WEIGHT_MAKERS = ("Cast", "Transpose", "Tile", "Mul", "ConstantOfShape")


def weight(reader, op=None):
    """A weight that `op` makes, or a plain one."""
    given, shape, (rows, columns, *kernel), node = WEIGHT_READERS[reader]
    permutation = [1, 0, 2, 3][: 2 + len(kernel)]
    nodes, weights = {
        None: ("", {"held": random(rows, columns, *kernel)}),
        "Cast": ("held = Cast <to = 1> (a)", {"a": random(rows, columns, *kernel, dtype=np.float16)}),
        "Transpose": (f"held = Transpose <perm = {permutation}> (a)", {"a": random(columns, rows, *kernel)}),
        "Tile": (
            "held = Tile(a, b)",
            {"a": random(rows // 4, columns, *kernel), "b": [4] + [1] * len(permutation[1:])},
        ),
        "Mul": ("held = Mul(a, b)", {"a": random(rows, 1, *kernel), "b": random(1, columns, *kernel)}),
        "ConstantOfShape": ("held = ConstantOfShape <value = float[1] {3}> (a)", {"a": [rows, columns, *kernel]}),
    }[op]
    return parse(f"g ({given} x) => (float{shape} y) {{ {nodes}  y = {node} }}", **weights)


def gathers(index_rank):
    """Gathers of an activation along each axis, with the Transpose and the rank 5 that a cost volume has."""
    for sizes, (axis, dtype) in product((SIZES, CUBE), [(1, "int64"), (2, "int64"), (3, "int64"), (3, "int32")]):
        size = sizes[axis - 1]
        index = values(dtype, *(16, size)[-index_rank:], low=0, high=size)
        order = [0, axis, *(place for place in range(1, 5) if place != axis)]
        flat = f"mixed = Gather <axis = {axis}> (features, index)"
        deep = f"""deep = Gather <axis = {axis}> (features, index)
            turned = Transpose <perm = {order}> (deep)
            mixed = ReduceMax <axes = [1], keepdims = 0> (turned)"""
        yield between_convolutions(flat if index_rank == 1 else deep, sizes, index=index)


def two_adds():
    return between_convolutions("half = Add(features, row)  mixed = Add(half, column)", **_operands("float", HEIGHT))


BROADCAST_READERS = (*ARITHMETIC, "Where")


def lone_first():
    return between_convolutions("mixed = Sub(lone, features)", CUBE, lone=values("float", 1, 1, 1, 1) + 3)


def broadcasts(op):
    """`op` on an activation and a small constant, as when the Expand between them is dropped."""
    operands = ["flags, features, filler", "mask, features, small"] if op == "Where" else ["features, small"]
    for sizes, text in product((CUBE, SIZES), operands):
        channels, height, width = sizes
        for shape in ((height, 1), (width,), (1, channels, 1, width)):
            weights = {"small": values("float", *shape), "flags": values("bool", *shape)}
            yield between_convolutions(f"mixed = {op}({text})", sizes, mask=values("bool", 1, *sizes), **weights)
