"""Random single nodes: a generator for each op, over its attributes, opsets and edge sizes."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, defs, numpy_helper

NEWEST_OPSET = min(defs.onnx_opset_version(), 26)
GENERATORS = {}
F, I64, U8 = np.float32, np.int64, np.uint8


class Data(NamedTuple):
    """An input of which the rule sees only the shape."""

    shape: tuple
    dtype: type = F
    fill: object = 1


class Sizes(NamedTuple):
    """An input whose elements the rule may see as expressions."""

    array: np.ndarray


class Case(NamedTuple):
    inputs: list  # Data, Sizes, a constant array, or None.
    attributes: dict
    outputs: int


def case(*inputs, outputs=1, **attributes):
    return Case(list(inputs), {name: value for name, value in attributes.items() if value not in (None, [])}, outputs)


def ints(values):
    return np.array(values, I64)


def sizes(values, dtype=I64):
    return Sizes(np.array(values, dtype))


class Draw:
    def __init__(self, rng, op, opset):
        self.rng, self.op, self.opset = rng, op, opset
        self.int = rng.randint

    def pick(self, *options):
        return self.rng.choice(options)

    def flag(self):
        return self.pick(None, 0, 1)

    def maybe(self, value):
        return self.pick(None, value)

    def since(self, opset, value):
        return value if self.opset >= opset else None

    def size(self):
        return self.pick(0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7)

    def list(self, count, least, most):
        return [self.int(least, most) for _ in range(count)]

    def shape(self, least=0, most=4):
        return tuple(self.size() for _ in range(self.int(least, most)))

    def axis(self, rank):
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.sample(range(rank), self.int(min(least, rank), rank))
        return [axis - rank * (self.opset >= 11 and self.int(0, 1)) for axis in chosen]

    def stretchable(self, shape):
        return tuple(self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) * self.int(0, 1) :])

    def content(self, shape, dtype=I64, least=-6):
        return Sizes(np.array(self.list(int(np.prod(shape)), least, 9)).astype(dtype).reshape(shape))

    def tensor(self, shape):
        return self.content(shape) if np.prod(shape) <= 64 and self.int(0, 1) else Data(tuple(shape))

    def moved(self, opset, name, value, *inputs, **attributes):
        """A case whose setting was an attribute before this opset, and is the next input from then on."""
        if self.opset < opset:
            return case(*inputs, **{name: value}, **attributes)
        return case(*inputs, None if value is None else (ints if name == "axes" else sizes)(value), **attributes)


def generates(ops="", contrib="", ml=""):
    def register(generator):
        GENERATORS.update(dict.fromkeys([*ops.split(), *(f"com.microsoft.{op}" for op in contrib.split())], generator))
        GENERATORS.update({f"ai.onnx.ml.{op}": generator for op in ml.split()})
        return generator

    return register


def table(**generators):
    GENERATORS.update(generators)


@generates(
    """Acos Acosh Asin Asinh Atan Atanh Bernoulli Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish Hardmax IsInf
    IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish RandomNormalLike RandomUniformLike Round Selu Shrink Sigmoid Sin
    Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu""",
    contrib="FastGelu Gelu QuickGelu",
)
def unary(d):
    return case(Data(d.shape(2)))


@generates("Abs Ceil Floor Identity Neg Reciprocal Relu Sign")
def computed_unary(d):
    dtype = F if d.op in ("Ceil", "Floor", "Reciprocal") else d.pick(I64, np.int32, np.int8, F)
    return case(d.content(d.shape(0, 2), dtype))


@generates("Add Sub Mul Div Mod Pow Min Max Sum Mean Equal Less Greater LessOrEqual GreaterOrEqual PRelu")
def binary(d):
    shape, dtype = d.shape(0, 2), d.pick(I64, I64, np.int32, U8, F)
    if d.int(0, 1) or d.op in ("Sum", "Mean", "PRelu"):
        shape = d.shape()
        return case(Data(d.stretchable(shape)), Data(d.stretchable(shape)), fmod=1 if d.op == "Mod" else None)
    left, right = (d.content(d.stretchable(shape), dtype) for _ in range(2))
    if d.op in ("Div", "Mod"):
        right.array[right.array == 0] = 2
    return case(left, right, fmod=d.flag() if d.op == "Mod" else None)


@generates("And Or Xor Not Where")
def logical(d):
    shape = d.shape(0, 2)
    flags = [Sizes(np.array(d.content(d.stretchable(shape)).array > 2)) for _ in range(1 if d.op == "Not" else 2)]
    return case(flags[0], *(d.content(d.stretchable(shape)) for _ in range(2))) if d.op == "Where" else case(*flags)


@generates("Cast")
def cast(d):
    source = d.content(d.shape(0, 1), d.pick(I64, F, np.int32))
    scaled = Sizes(np.array(source.array * d.pick(1, 50, 0.25 if source.array.dtype == F else 1), source.array.dtype))
    return case(scaled, to=d.pick(1, 2, 3, 6, 7, 9, 10, 11, 13))


@generates("Reshape")
def reshape(d):
    shape = d.shape()
    cut = d.int(0, len(shape))
    merged = [*shape[:cut], int(np.prod(shape[cut:]))]
    target = d.pick(merged, list(shape[::-1]), [*shape, 1], [int(np.prod(shape[:cut])), *shape[cut:]], list(d.shape()))
    for special in (0, -1):
        if target and d.int(0, 1):
            target[d.int(0, len(target) - 1)] = special
    return case(d.tensor(shape), sizes(target), allowzero=d.since(14, d.flag()))


@generates("Slice")
def sliced(d):
    shape = d.shape(1, 3)
    axes = d.axes(len(shape))
    far = 2**63 - 1, -(2**63), 1 - 2**63, 2**31 - 1
    starts, ends = ([d.pick(d.int(-8, 8), d.int(-3, 3), d.pick(*far)) for _ in axes] for _ in range(2))
    if d.opset < 10:
        return case(d.tensor(shape), starts=starts, ends=ends, axes=axes)
    steps = d.maybe(ints([d.pick(1, 1, 2, 3, -1, -2) for _ in axes]))
    return case(d.tensor(shape), sizes(starts), sizes(ends), d.pick(None, ints(axes), ints(axes)), steps)


def parts(d):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    return [(*shape[:axis], d.size(), *shape[axis:][1:]) for _ in range(d.int(1, 3))], axis


@generates("Concat")
def concat(d):
    shapes, axis = parts(d)
    return case(*map(d.pick(Data, d.content), shapes), axis=axis)


@generates("Split")
def split(d):
    shapes, axis = parts(d)
    lengths, whole = [shape[axis] for shape in shapes], list(shapes[0])
    whole[axis] = sum(lengths)
    if d.int(0, 1):
        return case(d.tensor(whole), axis=axis, outputs=len(shapes), num_outputs=d.since(18, len(shapes)))
    return d.moved(13, "split", lengths, d.tensor(whole), axis=axis, outputs=len(shapes))


@generates("Squeeze")
def squeeze(d):
    shape = d.stretchable(d.shape(1))
    return d.moved(13, "axes", d.maybe([axis for axis in d.axes(len(shape)) if shape[axis] == 1]), d.tensor(shape))


@generates("Pad")
def pad(d):
    shape = d.shape(1, 3)
    axes, mode = d.since(18, d.maybe(d.axes(len(shape)))), d.pick(None, "edge", "reflect")
    made = d.moved(11, "pads", d.list(2 * len(axes or shape), -1, 2), Data(shape), mode=mode)
    return made._replace(inputs=[*made.inputs, None, ints(axes)]) if axes else made


@generates("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""")
def reduce(d):
    shape, opset = d.shape(0, 3), 13 if d.op == "ReduceSum" else 18
    source = d.tensor(shape) if d.op[6:] in ("Max", "Min", "Prod", "Sum") and np.prod(shape) < 12 else Data(shape)
    settings = {"keepdims": d.flag(), "noop_with_empty_axes": d.since(opset, d.flag())}
    return d.moved(opset, "axes", d.maybe(d.axes(len(shape), 0)), source, **settings)


def window(d, rank, dilates=True):
    padding = d.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = d.maybe(d.list(2 * rank, 0, 2)) if padding in (None, "NOTSET") or not d.int(0, 7) else None
    dilations = d.maybe(d.list(rank, 1, 2)) if dilates else None
    return {"auto_pad": padding, "pads": pads, "strides": d.maybe(d.list(rank, 1, 3)), "dilations": dilations}


def image(d, rank, channels, dtype=F):
    return Data((d.pick(0, 1, 2, 2), channels, *d.list(rank, 0, 9)), dtype)


@generates("Conv ConvInteger QLinearConv", contrib="FusedConv")
def conv(d):
    rank, group, dtype = d.int(1, 2), d.int(1, 2), F if d.op.endswith(("FusedConv", "Conv")) and "Q" not in d.op else U8
    source, weight = image(d, rank, 2 * group, dtype), Data((3 * group, 2, *d.list(rank, 1, 4)), dtype)
    inputs = [source, *SCALE, weight, *SCALE, *SCALE] if d.op == "QLinearConv" else [source, weight]
    return case(*inputs, group=group, activation="Relu" if "Fused" in d.op else None, **window(d, rank))


@generates("ConvTranspose")
def conv_transpose(d):
    rank, group = d.int(1, 2), d.int(1, 2)
    source = image(d, rank, 2 * group)
    stated = d.pick(None, None, None, d.list(rank, 1, 9), [source.shape[0], 3 * group, *d.list(rank, 1, 9)])
    extras = {"output_padding": d.maybe(d.list(rank, 0, 1)), "output_shape": stated}
    return case(source, Data((2 * group, 3, *d.list(rank, 1, 4))), group=group, **window(d, rank), **extras)


@generates("AveragePool LpPool MaxPool", contrib="QLinearAveragePool")
def pool(d):
    rank, is_quantized = d.int(1, 2), "QLinear" in d.op
    settings = window(d, rank, d.opset >= {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}.get(d.op, 99))
    settings |= {"kernel_shape": d.list(rank, 1, 4), "ceil_mode": d.since(18 if d.op == "LpPool" else 10, d.flag())}
    if is_quantized:
        return case(image(d, rank, 2, U8), *SCALE, *SCALE, channels_last=d.flag(), **settings)
    return case(image(d, rank, 2), outputs=d.int(1, 2) if d.op == "MaxPool" and d.opset > 7 else 1, **settings)


@generates("Resize Upsample")
def resize(d):
    source = Data((d.size(), 2, d.pick(d.size(), 10), d.size()))
    axes = d.since(18, d.maybe(d.pick([2, 3], [3, 2], [-1])))
    scales = [1.0, 1.0, *(d.pick(0.5, 0.7, 1.0, 1.5, 2.0, 1 / 3, 2.3) for _ in range(2))][-len(axes or "nchw") :]
    if d.opset < 11:
        return case(source, scales=scales) if d.opset < 9 else case(source, np.array(scales, F))
    crops, nothing = not d.int(0, 4), np.zeros(0, F)
    region = np.repeat(F([0, d.pick(1, 0.5)]), len(scales)) if crops else nothing
    settings = {"axes": axes, "coordinate_transformation_mode": "tf_crop_and_resize" if crops else None}
    if d.int(0, 1):
        return case(source, region, np.array(scales, F), **settings)
    wanted = [*source.shape[:2], *d.list(2, 1, 9)][-len(scales) :]
    policy = d.since(18, d.pick(None, "not_larger", "not_smaller"))
    return case(source, region, d.pick(nothing, None), sizes(wanted), keep_aspect_ratio_policy=policy, **settings)


@generates("Range")
def ranged(d):
    if d.int(0, 1):
        dtype = d.pick(I64, np.int32, F)
        return case(*(sizes(value, dtype) for value in (d.int(-4, 5), d.int(-4, 9), d.pick(1, 1, 2, 3, -1, -2))))
    start, step, dtype = d.pick(-1, 0, 0.1), d.pick(0.001, 0.1, 0.3, 0.25), d.pick(F, F, np.float64)
    return case(*(np.array(value, dtype) for value in (start, start + step * d.int(0, 3000), step)))


def factors(d):
    batch, rows, inner, columns = d.shape(0, 2), d.size(), d.size(), d.size()
    left, right = (*d.stretchable(batch), rows, inner), (*d.stretchable(batch), inner, columns)
    return d.pick(left, left, (inner,)), d.pick(right, right, (inner,))


@generates("MatMul MatMulInteger QLinearMatMul", contrib="DynamicQuantizeMatMul MatMulIntegerToFloat")
def matmul(d):
    left, right = factors(d)
    inputs = {
        "MatMul": [Data(left), Data(right)],
        "MatMulInteger": [Data(left, U8), Data(right, U8)],
        "QLinearMatMul": [Data(left, U8), *SCALE, Data(right, U8), *SCALE, *SCALE],
        "DynamicQuantizeMatMul": [Data(left), Data(right, U8), *SCALE],
        "MatMulIntegerToFloat": [Data(left, U8), Data(right, U8), SCALE[0], SCALE[0]],
    }
    return case(*inputs[d.op.rpartition(".")[2]])


@generates("Gemm", contrib="FusedGemm QGemm")
def gemm(d):
    inner, flips = d.size(), {"transA": d.flag(), "transB": d.flag()}
    left, right = (d.size(), inner)[:: -1 if flips["transA"] else 1], (inner, d.size())[:: -1 if flips["transB"] else 1]
    if "QGemm" in d.op:
        return case(Data(left, U8), *SCALE, Data(right, U8), *SCALE, *d.pick([], [None, *SCALE]), **flips)
    return case(Data(left), Data(right), Data(()), activation="Relu" if "Fused" in d.op else None, **flips)


@generates("Einsum")
def einsum(d):
    equation = d.pick(
        "bij,bjk->bik", "ij,jk", "...ij, ...jk -> ...ik", "ii->i", "i,j", "b...a", "Ba,aC", "ij,ij->", "ba"
    )
    lengths, batch = {label: d.size() for label in "abijkBC"}, d.shape(0, 2)
    terms = [term.strip().replace("...", ".") for term in equation.partition("->")[0].split(",")]
    shapes = [[size for label in term for size in (batch if label == "." else [lengths[label]])] for term in terms]
    return case(*(Data(tuple(d.pick(size, size, size, 1) for size in shape)) for shape in shapes), equation=equation)


@generates("RNN GRU LSTM", contrib="DynamicQuantizeLSTM")
def recurrent(d):
    gates, direction = {"RNN": 1, "GRU": 3}.get(d.op, 4), d.pick(None, "reverse", "bidirectional")
    count, source = 1 + (direction == "bidirectional"), Data((d.size(), d.size(), 3))
    settings = {"direction": direction, "hidden_size": 2, "outputs": d.int(1, 2 + (gates == 4))}
    if "Quantize" not in d.op:
        weights = Data((count, 2 * gates, 3)), Data((count, 2 * gates, 2))
        return case(source, *weights, layout=d.since(14, d.flag()), **settings)
    scale = np.ones(count, F), np.zeros(count, U8)
    return case(source, Data((count, 3, 8), U8), Data((count, 2, 8), U8), *[None] * 5, *scale, *scale, **settings)


@generates("DFT")
def fourier(d):
    source, axis = Data((d.size(), d.int(1, 6), d.int(1, 6), d.int(1, 2))), d.pick(None, 1, 2, -2)
    length, settings = d.maybe(sizes(d.int(1, 8))), {"inverse": d.flag(), "onesided": d.flag()}
    return (
        case(source, length, axis=axis, **settings)
        if d.opset < 20
        else case(source, length, axis and ints(axis), **settings)
    )


@generates("STFT")
def short_time_fourier(d):
    length = d.int(1, 6)
    frame = d.pick([Data((length,))], [None, sizes(length)], [Data((length,)), sizes(length)])
    return case(Data((d.size(), d.int(0, 16), 1)), sizes(d.int(1, 3)), *frame, onesided=d.flag())


@generates("Attention")
def attention(d):
    batch, length, added, past = d.size(), d.size(), d.size(), d.maybe(d.size())
    caches = [] if past is None else [None, Data((batch, 2, past, 4)), Data((batch, 2, past, 6))]
    shapes, outputs = [(batch, 4, length, 4), (batch, 2, added, 4), (batch, 2, added, 6)], d.pick(3, 4) if caches else 1
    if d.int(0, 1):
        return case(*map(Data, shapes), *caches, outputs=outputs)
    return case(
        *(Data((b, s, h * w)) for b, h, s, w in shapes), *caches, q_num_heads=4, kv_num_heads=2, outputs=outputs
    )


@generates(contrib="Attention QAttention")
def projecting_attention(d):
    batch, past = d.size(), d.maybe(d.size())
    source, cache = (batch, d.size(), 6), None if past is None else Data((2, batch, 2, past, 4))
    if "QAttention" in d.op:
        inputs = Data(source, U8), Data((6, 24), U8), Data((24,)), SCALE[0], SCALE[0], None, None, None, cache
        return case(*inputs, num_heads=2, outputs=1 + bool(cache))
    widths = None if cache else d.maybe([4, 4, 16])
    inputs = Data(source), Data((6, 24)), Data((24,)), None, cache
    return case(*inputs, num_heads=2, qkv_hidden_sizes=widths, outputs=1 + bool(cache))


@generates(contrib="MultiHeadAttention")
def multi_head_attention(d):
    batch, added, past, width = d.size(), d.size(), d.maybe(d.size()), d.pick(4, 6)
    pair = d.pick([(batch, added, 8), (batch, added, 2 * width)], [(batch, 2, added, 4), (batch, 2, added, width)])
    caches = [] if past is None else [None] * 3 + [Data((batch, 2, past, 4)), Data((batch, 2, past, width))]
    return case(Data((batch, d.size(), 8)), *map(Data, pair), *caches, num_heads=2, outputs=d.pick(1, 3, 4))


@generates(contrib="GroupQueryAttention")
def grouped_attention(d):
    batch, length, past = d.int(1, 2), d.int(1, 3), d.size()
    apart = [Data((batch, length, width)) for width in (32, 16, 16)]
    caches = [d.pick(Data((batch, 2, past + d.pick(0, length, 9), 8)), *[None] * (past == 0))] * 2
    lengths = np.full(batch, past + length - 1, np.int32), sizes(past + length, np.int32)
    inputs = d.pick(apart, [Data((batch, length, 64)), None, None])
    return case(*inputs, *caches, *lengths, num_heads=4, kv_num_heads=2, outputs=3)


def shaped(generator, least=1, most=3):
    return lambda d: generator(d, d.shape(least, most))


def scatter(d, s):
    return case(Data(s), Data(s, I64, 0), Data(s), axis=d.axis(len(s)))


def gather_nd(d, s):
    batch = d.since(12, d.int(0, 1)) or 0
    indices = (*s[:batch], *d.shape(0, 2), d.int(1, len(s) - batch))
    return case(Data(s), Data(indices, I64, 0), batch_dims=batch or None)


def loss(d, s):
    outputs = d.int(1, 2) if d.op.startswith("Softmax") else 1
    return case(Data(s), Data((s[0], *s[2:]), I64, 0), reduction=d.pick(None, "none", "sum"), outputs=outputs)


SCALE = np.array(0.5, F), np.array(1, U8)
SEVEN = numpy_helper.from_array(ints([7]))

generates("Scatter ScatterElements")(shaped(scatter))
generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")(shaped(loss, 2))
generates("ArgMax ArgMin")(shaped(lambda d, s: case(Data(s), axis=d.maybe(d.axis(len(s))), keepdims=d.flag())))
generates("GlobalAveragePool GlobalMaxPool GlobalLpPool")(shaped(lambda d, s: case(Data(s)), 3, 5))
generates("BlackmanWindow HammingWindow HannWindow")(lambda d: case(sizes(d.size())))
generates("RandomNormal RandomUniform")(shaped(lambda d, s: case(shape=list(s))))
generates("CumSum CumProd")(shaped(lambda d, s: case(Data(s), ints(d.axis(len(s))))))
generates("DepthToSpace SpaceToDepth")(lambda d: case(Data((d.size(), *(2 * d.size() for _ in "chw"))), blocksize=2))
generates("BitwiseAnd BitwiseOr BitwiseXor")(shaped(lambda d, s: case(Data(d.stretchable(s), U8), Data(s, U8))))
generates("QuantizeLinear", "QuantizeLinear")(shaped(lambda d, s: case(Data(s), *SCALE)))
generates("DequantizeLinear", "DequantizeLinear")(shaped(lambda d, s: case(Data(s, U8), *SCALE)))
generates(contrib="QLinearLeakyRelu QLinearSigmoid")(shaped(lambda d, s: case(Data(s, U8), *SCALE, *SCALE)))
generates(contrib="BiasGelu")(shaped(lambda d, s: case(Data(s), Data(s[-1:]))))
generates(contrib="QLinearAdd QLinearMul")(
    shaped(lambda d, s: case(Data(d.stretchable(s), U8), *SCALE, Data(d.stretchable(s), U8), *SCALE, *SCALE))
)
generates(contrib="QLinearGlobalAveragePool")(
    lambda d: case(image(d, 2, 3, U8), *SCALE, *SCALE, channels_last=d.flag())
)
generates(contrib="SkipLayerNormalization SkipSimplifiedLayerNormalization")(
    shaped(lambda d, s: case(Data(s), Data(s), Data(s[-1:]), outputs=d.pick(1, 4)), 2, 3)
)


@generates("LayerNormalization SimplifiedLayerNormalization RMSNormalization")
def layer_norm(d):
    shape = d.shape(1, 3)
    axis, most = d.int(-len(shape), len(shape) - 1), {"L": 3, "S": 2, "R": 1}[d.op[0]]
    return case(Data(shape), Data(shape[axis:]), axis=axis, outputs=d.int(1, most))


@generates(contrib="QLinearConcat")
def quantized_concat(d):
    shapes, axis = parts(d)
    return case(*SCALE, *(each for shape in shapes for each in (Data(shape, U8), *SCALE)), axis=axis)


@generates(contrib="FusedMatMul")
def fused_matmul(d):
    size = d.int(1, 3)
    shapes = [tuple(d.pick(size, size, 1, 4) for _ in range(d.pick(1, 2, 3, 3, 3))) for _ in range(2)]
    return case(*map(Data, shapes), **{name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")})


@generates(contrib="MatMulNBits")
def packed_matmul(d):
    return case(Data((*d.shape(0, 2), 32)), np.ones((5, 1, 16), U8), np.ones(5, F), K=32, N=5, bits=4, block_size=32)


@generates(contrib="GatherBlockQuantized")
def gather_quantized(d):
    bits = d.pick(4, 8)
    return case(np.ones((5, 4 * bits), U8), Data(d.shape(0, 2), I64), np.ones((5, 2), F), bits=bits, block_size=16)


@generates(contrib="EmbedLayerNormalization")
def embed(d):
    weights = np.ones((9, 4), F), np.ones((9, 4), F), None, np.ones(4, F), np.ones(4, F)
    return case(Data(d.shape(2, 2), np.int32), None, *weights, outputs=d.int(2, 3))


@generates(contrib="RotaryEmbedding")
def rotary(d):
    return case(Data((d.size(), 2, d.size(), 4)), ints([0]), np.ones((9, 2), F), np.ones((9, 2), F))


@generates(contrib="QLinearWhere")
def quantized_where(d):
    shape = d.shape(1)
    flags, first, second = (Data(d.stretchable(shape), dtype) for dtype in (bool, U8, U8))
    return case(flags, first, *SCALE, second, *SCALE, *SCALE)


@generates(contrib="NhwcMaxPool")
def channels_last_pool(d):
    return case(
        Data((d.size(), *d.list(2, 1, 9), 3), U8), kernel_shape=d.list(2, 1, 3), ceil_mode=d.flag(), **window(d, 2)
    )


@generates(contrib="ExpandDims")
def expand_dims(d):
    shape = d.shape()
    return case(Data(shape), np.array(d.axis(len(shape) + 1), np.int32))


def features(d):
    return Data(d.pick((d.size(), 3), (d.size(), 3), (d.size(), 3), (3,)))


@generates(ml="LinearClassifier")
def linear_classifier(d):
    planes, classes = d.pick((1, 2), (2, 2), (3, 3))
    weights = {"coefficients": [0.5] * 3 * planes, "intercepts": [0.0] * planes}
    return case(features(d), classlabels_ints=list(range(classes)), outputs=2, **weights)


@generates(ml="LinearRegressor")
def linear_regressor(d):
    targets = d.maybe(d.int(1, 3))
    return case(features(d), coefficients=[0.5] * 3 * (targets or 1), targets=targets or 1)


@generates(ml="SVMClassifier")
def support_vector_classifier(d):
    classes = d.int(2, 4)
    settings = {"classlabels_ints": list(range(classes)), "kernel_params": [0.1, 0.0, 3.0], "outputs": 2}
    if not d.int(0, 2):
        return case(features(d), coefficients=[0.5] * 3 * classes, rho=[0.0], **settings)
    pairs = [0.5] * (classes * (classes - 1) // 2)
    settings |= d.pick({}, {"prob_a": pairs, "prob_b": pairs})
    vectors = {"vectors_per_class": [1] * classes, "support_vectors": [0.5] * 3 * classes}
    return case(features(d), coefficients=[0.5] * classes * (classes - 1), rho=pairs, **vectors, **settings)


@generates(ml="SVMRegressor")
def support_vector_regressor(d):
    return case(features(d), coefficients=[0.5] * 3, rho=[0.0], kernel_params=[0.1, 0.0, 3.0], n_supports=0)


@generates(ml="TreeEnsembleClassifier TreeEnsembleRegressor")
def stump(d):
    count, is_classifier = d.int(2, 4), d.op.endswith("Classifier")
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.5] * 3}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, d.int(0, 1)], "weights": [0.3, 0.7]}
    settings = {f"nodes_{name}": value for name, value in nodes.items()}
    settings |= {f"{'class' if is_classifier else 'target'}_{name}": value for name, value in leaves.items()}
    settings |= {"classlabels_int64s": list(range(count)), "outputs": 2} if is_classifier else {"n_targets": count}
    return case(features(d), **settings)


@generates(ml="TreeEnsemble")
def newer_stump(d):
    nodes = {"featureids": [0], "truenodeids": [0], "falsenodeids": [1], "trueleafs": [1], "falseleafs": [1]}
    nodes |= {"modes": numpy_helper.from_array(U8([0])), "splits": numpy_helper.from_array(F([0.5]))}
    leaves = {"leaf_targetids": [0, 0], "leaf_weights": numpy_helper.from_array(F([1, 2]))}
    settings = {f"nodes_{name}": value for name, value in nodes.items()}
    return case(features(d), tree_roots=[0], n_targets=d.int(1, 3), **leaves, **settings)


@generates(ml="ArrayFeatureExtractor")
def feature_extractor(d):
    return case(Data(d.shape(1, 3)), Data(d.shape(0, 2), I64, 0))


@generates(ml="FeatureVectorizer")
def feature_vectorizer(d):
    return case(*[features(d)] * 2, inputdimensions=d.list(2, 1, 4))


@generates(ml="OneHotEncoder")
def one_hot_encoder(d):
    return case(Data(d.shape(1), I64), cats_int64s=list(range(d.int(2, 4))))


table(
    DeformConv=shaped(lambda d, s: case(Data((*s, 2, 4, 5)), Data((3, 2, 2, 2)), Data((*s, 8, 3, 4))), 1, 1),
    GroupNormalization=shaped(lambda d, s: case(Data((2, 4, *s)), Data((4,)), Data((4,)), num_groups=2)),
    ReverseSequence=shaped(lambda d, s: case(Data(s), Data(s[1:2], I64)), 2),
    RotaryEmbedding=shaped(lambda d, s: case(Data((s[0], 2, s[1], 4)), Data((*s, 2)), Data((*s, 2))), 2, 2),
    StringConcat=shaped(lambda d, s: case(Data(d.stretchable(s), object, "a"), Data(d.stretchable(s), object, "b"))),
    StringSplit=shaped(lambda d, s: case(Data(s, object, "a b"), outputs=2)),
    StringNormalizer=lambda d: case(Data(d.pick((d.size(),), (1, d.size())), object, "a"), locale="C"),
    TensorScatter=shaped(lambda d, s: case(Data((s[0], 9, s[2])), Data(s)), 3, 3),
    Shape=shaped(
        lambda d, s: case(Data(s), **{end: d.since(15, d.maybe(d.int(-5, 5))) for end in ("start", "end")}), 0
    ),
    Size=shaped(lambda d, s: case(Data(s)), 0),
    Constant=shaped(lambda d, s: case(value=numpy_helper.from_array(d.content(s).array)), 0),
    ConstantOfShape=shaped(lambda d, s: case(sizes(s), value=d.maybe(SEVEN)), 0),
    CastLike=shaped(lambda d, s: case(d.tensor(s), Data((), d.pick(F, I64, U8)))),
    Clip=shaped(lambda d, s: case(d.content(s), d.maybe(d.content(())), d.maybe(d.content(()))), 0, 1),
    Dropout=shaped(lambda d, s: case(Data(s), outputs=d.int(1, 2) if d.opset >= 10 else 1)),
    DynamicQuantizeLinear=shaped(lambda d, s: case(Data(s), outputs=3)),
    Flatten=shaped(lambda d, s: case(d.tensor(s), axis=d.pick(None, len(s), d.axis(len(s))))),
    Unsqueeze=shaped(lambda d, s: d.moved(13, "axes", d.axes(len(s) + 1), d.tensor(s)), 0),
    Transpose=shaped(lambda d, s: case(d.tensor(s), perm=d.maybe(d.rng.sample(range(len(s)), len(s)))), 0),
    Expand=shaped(lambda d, s: case(d.tensor(d.stretchable(s)), sizes(d.stretchable(s))), 0),
    Tile=shaped(lambda d, s: case(d.tensor(s), sizes(d.list(len(s), 0, 3)))),
    Gather=shaped(lambda d, s: case(d.tensor(s), ints(d.pick(0, -1, 2, [1, 0], [[-2]], [])), axis=d.axis(len(s)))),
    GatherElements=shaped(lambda d, s: case(Data(s), Data(tuple(d.int(0, n) for n in s), I64, 0), axis=d.axis(len(s)))),
    GatherND=shaped(gather_nd, 2),
    ScatterND=shaped(lambda d, s: case(Data(s), Data((2, 1), I64, 0), Data((2, *s[1:])))),
    TopK=shaped(lambda d, s: d.moved(10, "k", d.pick([d.size()], 2), Data(s), axis=d.maybe(d.axis(len(s))), outputs=2)),
    OneHot=shaped(lambda d, s: case(Data(s, I64), sizes(d.pick(3, [2])), F([0, 1]), axis=d.maybe(d.axis(len(s) + 1)))),
    NonZero=shaped(lambda d, s: case(Data(s)), 0),
    Compress=shaped(lambda d, s: case(Data(s), Data((d.size(),), bool), axis=d.maybe(d.axis(len(s))))),
    Unique=shaped(lambda d, s: case(Data(s), axis=d.maybe(d.axis(len(s))), outputs=d.int(1, 4))),
    CenterCropPad=shaped(lambda d, s: case(Data(s), sizes(d.list(2, 1, 8)), axes=d.maybe(d.axes(len(s), 2))), 2),
    Det=shaped(lambda d, s: case(Data((*s, s[-1])))),
    EyeLike=shaped(lambda d, s: case(Data(s)), 2, 2),
    LRN=shaped(lambda d, s: case(Data(s), size=3), 4, 4),
    MeanVarianceNormalization=shaped(lambda d, s: case(Data(s)), 4, 4),
    InstanceNormalization=shaped(lambda d, s: case(Data(s), Data(s[1:2]), Data(s[1:2])), 3),
    BatchNormalization=shaped(
        lambda d, s: case(Data(s), *[Data(s[1:2])] * 4, **d.pick({}, {"training_mode": 1, "outputs": 3})), 2
    ),
    BitShift=shaped(lambda d, s: case(Data(d.stretchable(s), U8), Data(s, U8), direction="LEFT")),
    BitCast=shaped(lambda d, s: case(Data(s), to=TensorProto.INT32)),
    Multinomial=shaped(lambda d, s: case(Data(s), sample_size=d.maybe(3)), 2, 2),
    MelWeightMatrix=lambda d: case(
        sizes(d.int(1, 4)), sizes(d.int(8, 17)), ints(8000), np.array(0, F), np.array(900, F)
    ),
    AffineGrid=shaped(lambda d, s: case(Data((s[0], 2, 3)), sizes(s)), 4, 4),
    GridSample=shaped(lambda d, s: case(Data(s), Data((s[0], d.size(), d.size(), 2))), 4, 4),
    RoiAlign=shaped(lambda d, s: case(image(d, 2, 3), Data((*s, 4)), Data(s, I64, 0), output_width=d.maybe(3)), 1, 1),
    MaxRoiPool=lambda d: case(image(d, 2, 3), Data((d.size(), 5), F, 0), pooled_shape=d.list(2, 1, 3)),
    MaxUnpool=shaped(
        lambda d, s: case(
            *(Data(s), Data(s, I64, 0), d.maybe(sizes([*s[:2], 30]))),
            kernel_shape=[d.int(2, 3)],
            strides=d.maybe([2]),
            pads=d.maybe(d.list(2, 0, 1)),
        ),
        3,
    ),
    Col2Im=lambda d: case(Data((d.size(), 4 * d.int(1, 3), 6)), sizes([3, 4]), sizes([2, 2])),
    NonMaxSuppression=lambda d: case(Data((1, 3, 4)), Data((1, 2, 3)), ints([2])),
)
