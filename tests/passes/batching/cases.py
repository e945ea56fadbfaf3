"""For each rule, models for one sample. Each value whose name starts with y is an output."""

import re

import numpy as np

from models.cases import parse, random
from tests.passes.batching.helpers import untyped_outputs

CASES = {}
f32, u8 = np.float32, np.uint8
IMAGE, ROWS = "float[1,4,6,6] x", "float[1,3,4] x"
# The batch then shares the first axis with the rows, or lies on the second.
MERGED, SECOND = "m = Reshape(x, <3,4>)", "s = Transpose<perm=[1,0,2]>(x)"


def case(name, inputs, text, opset=18, **constants):
    """`<1,2>` is a vector of int64, `#1` a scalar, and `$2x3` a weight of that shape."""

    def stored(array):
        constants[key := f"c{len(constants)}"] = array
        return key

    def build():
        body = re.sub(r"(?<=[ (])<([-\d,]+)>", lambda m: stored(np.array(m[1].split(","), np.int64)), text)
        body = re.sub(r"#(-?\d+)", lambda m: stored(np.int64(m[1])), body)
        body = re.sub(r"\$([\dx]+)", lambda m: stored(random(*map(int, m[1].split("x")), seed=len(constants))), body)
        domains = ["ai.onnx.ml"] * ("ai.onnx.ml" in body)
        model = parse(f"g ({inputs}) => (float y) {{ {body} }}", opset, 10, domains, **constants)
        return untyped_outputs(model, *(name for node in model.graph.node for name in node.output if name[:1] == "y"))

    assert name not in CASES
    CASES[name] = build


case("unary", ROWS, f"{SECOND} y = Erf(s) y2 = Cast<to=7>(s) y3 = Identity(x) y4 = CastLike(#2, x)")
case("broadcast", ROWS, f"{MERGED} {SECOND} y = Add(m, $3x4) y2 = Mul(m, s) y3 = Sub(x, $5x1x4) y4 = Max(m, x, $4)")
case("scalars", ROWS, f"{MERGED} t = ReduceMax<keepdims=0>(x) y = Div(m, t) y2 = Sub(x, t) y3 = Exp(t) y4 = Mul(t, $3)")
case("where", f"{ROWS}, bool[1,4] b", f"{MERGED} y = Where(b, m, $3x1) y2 = Where(b, $1, $4)")
case("prelu", ROWS, f"{MERGED} y = PRelu(x, $4) y2 = PRelu($3x4, m) y3 = PRelu($1x3x4, x)")
case("clip", ROWS, "t = ReduceMean<keepdims=0>(x) y = Clip(x, t) y2 = Clip(x, , t) y3 = Clip(x, z)", z=f32(0))
case("strings", "string[1,2] x", 'y = StringConcat(x, x) y2 = RegexFullMatch<pattern="1">(x)', 20)
case("gates", ROWS, "y = SwiGLU(x, $1x3x4) y2 = GeGLU($1x3x4, x) y3 = BitCast<to=6>(x)", 29)
case("dropout", ROWS, "y, y2 = Dropout(x)")
case("optional", ROWS, "o = Optional(x) y = OptionalGetElement(o) y2 = OptionalHasElement(o)")
case("measuring", ROWS, f"{MERGED} y = Shape(m) y2 = Size(x) y3 = EyeLike(m) y4 = Shape<start=-1>(x)")
case("reshape", ROWS, f"{SECOND} y = Reshape(s, <2,6>) y2 = Reshape(s, <3,2,-1>) y3 = Flatten<axis=2>(x)")
case("squeeze", ROWS, f"{SECOND} y = Squeeze(s) y2 = Unsqueeze(s, <0,-1>) y3 = Squeeze(y2, <0>) y4 = Squeeze(x, <0>)")
case("transpose", ROWS, f"{MERGED} y = Transpose(m) y2 = Transpose(x)")
case("concat", ROWS, f"{MERGED} y = Concat<axis=0>(m, $2x4) y2 = Concat<axis=-1>($3x1, m) y3 = Concat<axis=0>(x, x)")
case("split", ROWS, f"{MERGED} y, y2 = Split(m, <1,2>) y3, y4 = Split<axis=-1, num_outputs=2>(m)")
case("slice", ROWS, f"{MERGED} y = Slice(x, <0,1>, <1,3>) y2 = Slice(m, <-1>, <-9>, <0>, <-1>) y3 = Slice(m, <0>, <9>)")
case("old slice", ROWS, f"{MERGED} y = Slice<starts=[0,1], ends=[1,3]>(x) y2 = Slice<starts=[1], ends=[3]>(m)", 9)
case("pad", ROWS, f'{MERGED} y = Pad(x, <0,1,0,0,0,2>) y2 = Pad<mode="edge">(m, <1,0,1,1>) y3 = Pad(m, <1,2>, , <0>)')
case("old pad", ROWS, f"{MERGED} y = Pad<pads=[1,0,0,2]>(m)", 9)
case("crop", ROWS, f"{MERGED} y = CenterCropPad(m, <2,6>) y2 = CenterCropPad<axes=[2]>(x, <2>)")
case("tile", ROWS, f"{MERGED} y = Tile(m, <2,1>) y2 = Tile(m, <1,2>) y3 = Tile(x, <2,1,2>)")
case("expand", ROWS, f"{MERGED} y = Expand(m, <2,3,4>) y2 = Expand(x, <5,1,1>) y3 = Expand(m, <4>)")
case("resize", IMAGE, 'y = Resize(x, , , <1,4,12,18>) y2 = Resize<mode="linear">(x, , , <1,4,5,7>)')
case(
    "resize by scales",
    IMAGE,
    'y = Resize<mode="cubic">(x, , k) y2 = Resize<axes=[2]>(x, , , <4>)',
    k=f32([1, 1, 2, 1.5]),
)
case("resize of every axis", ROWS, f"{MERGED} y = Resize(m, , , <5,7>) y2 = Resize(m, , k)", k=f32([2, 2]))
case("upsample", IMAGE, "y = Upsample(x, k)", 9, k=f32([1, 1, 2, 2]))
case("reduce", ROWS, f"{MERGED} {SECOND} y = ReduceSum(m) y2 = ReduceL2<keepdims=0>(s, <0>) y3 = ReduceMin(m, <0>)")
case("old reduce", ROWS, "y = ReduceMean<axes=[0,2], keepdims=0>(x) t = ReduceMax<keepdims=0>(x) y2 = ReduceL1(t)", 11)
case("idle reduce", ROWS, "y = ReduceSum<noop_with_empty_axes=1>(x)")
case("softmax", ROWS, f"{MERGED} y = Softmax<axis=0>(m) y2 = LogSoftmax(m) y3 = Hardmax<axis=0>(x)")
case("old softmax", ROWS, f"{SECOND} y = Softmax<axis=0>(s) y2 = Softmax(s) y3 = Softmax(x)", 11)
case("ranking", ROWS, f"{MERGED} {SECOND} y, y2 = TopK<axis=0>(m, <2>) y3 = ArgMax<keepdims=0>(s) y4 = ArgMin(m)")
case("running", ROWS, f"{MERGED} y = CumSum(m, #0) y2 = CumSum<reverse=1>(x, #-1) y3 = LpNormalization<axis=0>(m)")
case("new running", ROWS, f"{MERGED} y = CumProd(m, #0) y2 = LogCumSumExp<axis=0>(m)", 29)
case("packing", "uint8[1,8] u", "v = Reshape(u, <8>) y = Pack<bits=2>(v) y2 = Unpack<bits=2>(y, #8)", 29)
case("compress", ROWS, f"{MERGED} y = Compress<axis=0>(m, k) y2 = Compress(x, k)", k=np.array([True, False, True]))
case("dft", "float[1,8,1] x", "y = DFT(x) y2 = STFT(x, #2, $4)", 17)
case("new dft", "float[1,4,8,2] x", "y = DFT(x) y2 = DFT(x, , #1)", 20)
case("one hot", "int64[1,3] i", "y = OneHot(i, #3, $2) y2 = OneHot<axis=0>(i, #3, $2)")
case("matrices", "float[1,3,3] x", "m = Reshape(x, <3,3>) y = Det(m) y2 = Trilu(m, #1) y3 = Det(x)")
case("layer norm", ROWS, f"{MERGED} y = LayerNormalization(x, $4, $4) y2, y3 = LayerNormalization<axis=0>(m, $3x4)")
case("own gain", f"{ROWS}, float[1,4] g", f"{MERGED} y = LayerNormalization(m, g, g) y2 = RMSNormalization(x, g)", 23)
case("norms", IMAGE, "y = InstanceNormalization(x, $4, $4) y2 = MeanVarianceNormalization(x) y3 = LRN<size=3>(x)")
case("group norm", IMAGE, "y = GroupNormalization<num_groups=2>(x, $4, $4)", 21)
case("batch norm", IMAGE, "v = Abs($4) y = BatchNormalization(x, $4, $4, $4, v)")
case("own style", f"{IMAGE}, float[1,4] g", "v = Reshape(g, <4>) y = InstanceNormalization(x, v, $4)")
case("training", IMAGE, "y, a, b = BatchNormalization<training_mode=1>(x, $4, $4, $4, $4)")
case("reverse", f"{ROWS}, int64[1] u", "n = Add(u, #2) y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)")
case(
    "gather",
    ROWS,
    f"{MERGED} {SECOND} y = Gather(m, <2,0>) y2 = Gather(x, #0) y3 = Gather(s, #-1) y4 = Gather(x, <0,0>)",
)
case("lookup", "int64[1,3] i", "t = ReduceMax<keepdims=0>(i) y = Gather($5x2, i) y2 = Gather<axis=1>($5x2, t)")
case("own lookup", f"{ROWS}, int32[1,2] i", "t = ArgMax<axis=1>(i) y = Gather<axis=1>(x, i) y2 = Gather<axis=2>(x, t)")
case("elements", f"{ROWS}, int64[1,2,4] i", "y = GatherElements<axis=1>(x, i) y2 = GatherElements($2x2x4, i)")
case(
    "scatter",
    f"{ROWS}, int64[1,1,4] i",
    "y = ScatterElements<axis=1>(x, i, $1x1x4) y2 = ScatterElements<axis=1>($2x3x4, i, $1x1x4)",
)
case("old scatter", f"{ROWS}, int64[1,1,4] u", "y = Scatter<axis=1>(x, u, $1x1x4)", 9)
case(
    "stored nd",
    ROWS,
    f"{SECOND} y = GatherND(x, k) y2 = GatherND(s, <2>) y3 = GatherND(x, <0,-1,2>)",
    k=[[0, 2], [0, 1]],
)
for version in (11, 13):
    case(f"own nd {version}", f"{ROWS}, int64[1,2] i", f"{MERGED} y = GatherND(m, i) y2 = GatherND($3x4x2, i)", version)
case("batch dims", f"{ROWS}, int64[1,2,1] i", "y = GatherND<batch_dims=1>(x, i)")
case(
    "scatter nd",
    f"{ROWS}, int64[1,2] i",
    f"{MERGED} {SECOND} y = ScatterND(m, i, $1) y2 = ScatterND(s, <1>, $1x4) y3 = ScatterND(x, <0,1>, $4)",
)
case("cache", "float[1,2,4,3] x, float[1,2,1,3] k, int64[1] u", "y = TensorScatter(x, k, u)", 24)
case(
    "matmul",
    ROWS,
    f"{MERGED} t = Transpose(m) y = MatMul(m, $4x2) y2 = MatMul(m, t) y3 = MatMul($2x4, t) y4 = MatMul(t, $3)",
)
case("stacks", ROWS, f"{MERGED} y = MatMul(x, $5x4x2) y2 = MatMul($2x3, m) y3 = MatMul($3, x)")
case(
    "vectors",
    ROWS,
    "v = Reshape(x, <12>) y = MatMul(v, v) y2 = MatMul(v, $12x2) y3 = MatMul($5x2x12, v) y4 = MatMul(v, $5x12x2)",
)
case(
    "gemm",
    ROWS,
    f"""{MERGED} y = Gemm(m, $4x2, $3x2) y2 = Gemm<transA=1>(m, $3x2, $2)
    y3 = Gemm<transB=1, alpha=2.0, beta=3.0>(m, m, $3)""",
)
case("own addend", ROWS, f"{MERGED} y = Gemm($3x2, $2x4, m)")
case(
    "einsum",
    ROWS,
    f"""{MERGED} y = Einsum<equation="bij,bkj->bik">(x, x) y2 = Einsum<equation="ij,kj">(m, m)
    y3 = Einsum<equation="...j,jk->k...">(x, $4x2) y4 = Einsum<equation="ij->">(m)""",
)
case("grouped", ROWS, f"{MERGED} y = GroupedMatMul(m, $2x4x5, k)", 29, k=[[0], [1], [1]])
case(
    "conv",
    IMAGE,
    "y = Conv(x, $2x4x3x3, $2) y2 = ConvTranspose(x, $4x2x2x2) t = Transpose<perm=[1,0,2,3]>(x) y3 = Conv(t, $2x1x3x3)",
)
case("own bias", f"{IMAGE}, float[1] b", "y = Conv(x, $1x4x3x3, b)")
case("deform", f"{IMAGE}, float[1,8,5,5] o", "y = DeformConv(x, $2x4x2x2, o)", 19)
case(
    "pools",
    IMAGE,
    """y, y2 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
    y3 = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(y, y2) y4 = AveragePool<kernel_shape=[2,2]>(x)
    y5 = LpPool<kernel_shape=[2,2]>(x)""",
)
case("global pools", IMAGE, "y = GlobalAveragePool(x) y2 = GlobalMaxPool(x) y3 = GlobalLpPool(x)")
case(
    "blocks",
    IMAGE,
    """y = DepthToSpace<blocksize=2>(x) y2 = SpaceToDepth<blocksize=2>(x) c = Reshape(x, <1,36,4>)
    y3 = Col2Im(c, <3,3>, <2,2>)""",
)
case(
    "grids",
    f"{IMAGE}, float[1,2,3] t",
    "g = AffineGrid(t, <1,4,3,3>) y = GridSample(x, g) y2 = GridSample(x, $1x2x2x2) y3 = GridSample($1x2x4x4, g)",
    20,
)
case(
    "regions",
    f"{IMAGE}, float[1,4] r",
    "a = Abs(r) y = RoiAlign(x, a, <0>) y2 = RoiAlign($1x2x4x4, a, <0>) y3 = MaxRoiPool<pooled_shape=[2,2]>(x, k)",
    k=f32([[0, 0, 0, 3, 3], [0, 1, 1, 5, 4]]),
)
case(
    "recurrent",
    ROWS,
    f"""{SECOND} y, y2, y3 = LSTM<hidden_size=2>(s, $1x8x4, $1x8x2, , , $1x1x2)
    y4 = RNN<hidden_size=2>(s, $1x2x4, $1x2x2) a, y5 = GRU<hidden_size=2>(x, $1x6x4, $1x6x2)""",
)
case(
    "attention",
    "float[1,2,3,4] x, float[1,3] k",
    """e = Expand(k, <3,3>) y = Attention(x, x, x, e) y2 = Attention(x, $1x2x3x4, x, $3x3)
    w = Concat<axis=0>(x, x) y3 = Attention(w, w, w, e)""",
    23,
)
case(
    "rotary",
    "float[1,2,3,4] x, int64[1,3] u",
    "y = RotaryEmbedding(x, $5x2, $5x2, u) y2 = RotaryEmbedding(x, $1x3x2, $1x3x2)",
    23,
)
case(
    "states",
    ROWS,
    """y, y2 = CausalConvWithState(x, $3x1x2, , $1x3x1)
    y3, y4 = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule="linear">(x, x, x)""",
    29,
)
case(
    "losses",
    f"{ROWS}, int64[1,4] u",
    """y = SoftmaxCrossEntropyLoss(x, u, $3)
    y2 = NegativeLogLikelihoodLoss<reduction="sum", ignore_index=1>(x, u)
    y3, y4 = SoftmaxCrossEntropyLoss<reduction="none">(x, u)""",
)
case(
    "quantize",
    ROWS,
    f"{MERGED} q = QuantizeLinear(m, k, z) y = DequantizeLinear(q, k, z) y2 = QuantizeLinear<axis=0>(m, ks)",
    k=f32(0.1),
    z=u8(99),
    ks=f32([0.1, 0.2, 0.3]),
)
case("blocks of scales", ROWS, f"{MERGED} y = QuantizeLinear<axis=1, block_size=2>(m, k)", 21, k=np.abs(random(3, 2)))
case(
    "dynamic",
    ROWS,
    "y, y2, y3 = DynamicQuantizeLinear(x) y4 = MatMulInteger(y, w, y3, z) y5 = DequantizeLinear(y, y2, y3)",
    w=u8(np.arange(8).reshape(4, 2)),
    z=u8(3),
)
case(
    "dynamic conv",
    IMAGE,
    "q, k, z = DynamicQuantizeLinear(x) y = ConvInteger<pads=[1,1,1,1]>(q, w, z)",
    w=u8(np.arange(32).reshape(2, 4, 2, 2)),
)
case(
    "linear",
    "uint8[1,2,3,3] u",
    "y = QLinearConv(u, k, z, w, k, z, k, z) y2 = QLinearMatMul(u, k, z, u, k, z, k, z)",
    k=f32(1),
    z=u8(0),
    w=u8(np.ones((1, 2, 2, 2))),
)
case(
    "sequences",
    ROWS,
    f"""{MERGED} a = SplitToSequence<keepdims=0>(m) y = SequenceAt(a, #1) b = SequenceInsert(a, $4)
    c = SequenceErase(b, #0) y2 = ConcatFromSequence<axis=0, new_axis=1>(c) y3 = SequenceLength(c)
    d = SequenceConstruct(m, $1x4) y4 = ConcatFromSequence<axis=0>(d)""",
)
case(
    "words",
    "int64[1,4] u",
    """y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
    ngram_counts=[0], ngram_indexes=[0,1], pool_int64s=[0,1]>(u)""",
)
case(
    "classical",
    "float[1,2] x",
    """s = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)
    y, y2 = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0,-3.0,1.0], intercepts=[0.0,0.0],
    classlabels_ints=[0,1]>(s)
    y3 = ai.onnx.ml.ArrayFeatureExtractor($2, y) y4 = ai.onnx.ml.ArrayFeatureExtractor(x, <1>)""",
)
case(
    "if",
    f"{ROWS}, bool flag",
    """y, y2 = If(flag) <
    then_branch = a () => (float[1,3,4] p, float[2] q) { p = Softmax<axis=0>(x) q = Neg($2) },
    else_branch = b () => (float[1,3,4] r, float[2] t) { r = Identity($1x3x4) t = Abs($2) }>""",
)
case(
    "loop",
    ROWS,
    f"""{MERGED} y, y2, y3, y4 = Loop(#3, , $4, #0) <
    body = b (int64 i, bool go, float[4] h, int64 n) => (bool on, float[4] next, int64 more, float[4] row, float top) {{
        on = Identity(go) r = Gather(m, i) next = Add(h, r) more = Add(n, i) row = Tanh(next)
        top = ReduceMax<keepdims=0>(h) }}>""",
)
case(
    "scan",
    ROWS,
    f"""{MERGED} y, y2 = Scan($4, m) <num_scan_inputs = 1, scan_output_axes = [-1],
    body = b (float[4] h, float[4] r) => (float[4] next, float[4] row) {{ next = Add(h, r) row = Softmax(next) }}>""",
)
case(
    "free sizes",
    "float[1,h,w,4] x",
    """s = Shape(x) a = Slice(s, <0>, <1>) b = Slice(s, <1>, <2>) c = Slice(s, <2>, <3>)
    d = Div(b, <2>) e = Concat<axis=0>(a, d, <2>, c, <4>) f = Reshape(x, e) t = Transpose<perm=[1,3,0,2,4]>(f)
    y = Reshape(t, <-1,8>) y2 = ReduceSum(y, <0>) k = Concat<axis=0>(c, b, <-1>) y3 = Reshape(t, k) y4 = Add(y, y2)""",
)
case(
    "free resize",
    "float[1,2,h,w] x",
    "s = Shape(x) k = Add(s, <0,0,3,1>) y = Resize(x, , , k) y2 = Expand($1, s) y3 = Add(y2, x)",
)
