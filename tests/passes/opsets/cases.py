"""One small graph for each rule and adapter: its opset, its target, and its text."""

X = "(float[N,4,6] x) => (float[?,?,?] y)"
FIXED = "(float[3,4,6] x) => (float[?,?,?] y)"
IMAGE = "(float[N,2,H,W] x) => (float[?,?,?,?] y)"
HEADS = "float[B,4,S,8] q, float[B,2,T,8] k, float[B,2,T,8] v"
SIX = "float[6] s = {1,2,3,4,5,6}, float[6] b = {6,5,4,3,2,1}"
FOUR = "float[4] s = {1,2,3,4}, float[4] b = {4,3,2,1}"

DOWN = {
    "layer norm": (17, 11, f"{X} <{SIX}> {{ y = LayerNormalization(x, s, b) }}"),
    "layer norm with its statistics": (
        17,
        13,
        "(float[N,4,6] x, float[4,6] s) => (float[?,?,?] y, float[?,?,?] r)"
        "{ y, m, r = LayerNormalization<axis = 1>(x, s) }",
    ),
    "layer norm in float16": (
        17,
        13,
        "(float16[N,6] x, float16[6] s) => (float16[?,?] y) { y = LayerNormalization(x, s) }",
    ),
    "rms norm": (23, 11, f"{X} <{SIX}> {{ y = RMSNormalization(x, s) }}"),
    "group norm": (21, 11, f"{X} <{FOUR}> {{ y = GroupNormalization<num_groups = 2>(x, s, b) }}"),
    "gelu": (20, 11, f'{X} {{ g = Gelu(x)  y = Gelu<approximate = "tanh">(g) }}'),
    "schema bodies": (18, 11, f"{X} {{ a = HardSwish(x)  b = Mish(a)  c = Celu(b)  y = CastLike(c, x) }}"),
    "comparisons": (
        16,
        11,
        "(float[N] x, int64[N] n) => (bool[?] y) <float z = {0}, int64 k = {1}>"
        "{ r = Sqrt(x)  a = GreaterOrEqual(r, z)  b = LessOrEqual(n, k)  y = Xor(a, b) }",
    ),
    "trilu": (
        14,
        11,
        "(float[2,N,M] x) => (float[?,?,?] y) <int64 k = {-1}> { u = Trilu(x, k)  y = Trilu<upper = 0>(u) }",
    ),
    "trilu of flags": (14, 13, "(bool[N,M] x) => (bool[?,?] y) { y = Trilu(x) }"),
    "bitwise not": (18, 13, "(int32[N] x) => (int32[?] y) { y = BitwiseNot(x) }"),
    "einsum": (
        12,
        11,
        "(float[6,2,3,4] a, float[4,2,5] b, float[5] c) => (float[?,?] y)"
        '{ y = Einsum<equation = "...hqd,dhk,k->q...">(a, b, c) }',
    ),
    "shape": (15, 11, "(float[N,M,3] x) => (int64[2] y) { y = Shape<start = -3, end = -1>(x) }"),
    "softmax": (13, 11, f"{X} {{ a = Softmax<axis = 1>(x)  b = LogSoftmax<axis = 0>(a)  y = Softmax(b) }}"),
    "hardmax": (13, 11, f"{X} {{ y = Hardmax<axis = 1>(x) }}"),
    "operands": (
        18,
        11,
        f"{X} <int64[1] a = {{1}}> {{ m = ReduceMax<keepdims = 0>(x, a)  u = Unsqueeze(m, a)  y = ReduceSum(u, a) }}",
    ),
    "reduction of no axes": (18, 11, f"{X} {{ y = ReduceSum<noop_with_empty_axes = 1>(x) }}"),
    "uneven split": (
        18,
        11,
        "(float[N,7] x) => (float[?,?] y, float[?,?] z) { y, z = Split<axis = 1, num_outputs = 2>(x) }",
    ),
    "split of a free length": (18, 13, "(float[N] x) => (float[?] y, float[?] z) { y, z = Split<num_outputs = 2>(x) }"),
    "split by free sizes": (
        13,
        11,
        "(float[N] a, float[M] b) => (float[?] y, float[?] z) { c = Concat<axis = 0>(a, b)  e = Exp(c)"
        " n = Shape(a)  m = Shape(b)  s = Concat<axis = 0>(m, n)  y, z = Split(e, s) }",
    ),
    "pad": (18, 11, f'{X} <int64[4] p = {{1,0,2,3}}, int64[2] a = {{-1,1}}> {{ y = Pad(x, p, "", a) }}'),
    "wrap": (19, 11, f'{X} <int64[6] p = {{0,1,2,0,0,3}}> {{ y = Pad<mode = "wrap">(x, p) }}'),
    "resize by axes": (18, 11, f'{IMAGE} <float[2] s = {{2,1.5}}> {{ y = Resize<axes = [3,2]>(x, "", s) }}'),
    "resize to a size": (
        19,
        11,
        f"{IMAGE} <int64[2] s = {{5,7}}> {{ y = Resize<axes = [2,3], mode = "
        '"linear", coordinate_transformation_mode = "half_pixel_symmetric">(x, "", "", s) }',
    ),
    "resize within a size": (
        18,
        13,
        "(float[N,1,4,8] x) => (float[?,?,?,?] y) <int64[2] s = {4,4}>"
        '{ y = Resize<axes = [2,3], keep_aspect_ratio_policy = "not_larger">(x, "", "", s) }',
    ),
    "pool": (
        22,
        13,
        "(float[N,1,2,2] x) => (float[N,1,1,1] y)"
        "{ y = MaxPool<kernel_shape = [1,1], strides = [2,2], ceil_mode = 1>(x) }",
    ),
    "last index": (12, 11, "(int32[N,9] x) => (int64[?,?] y) { y = ArgMax<axis = 1, select_last_index = 1>(x) }"),
    "quantized by channel": (
        13,
        11,
        f"{X} <float[4] s = {{0.1,0.2,0.3,0.4}}, uint8[4] z = {{9,8,7,6}}>"
        "{ q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
    ),
    "integer extremes": (
        14,
        11,
        "(int64[N] x, int64[N] n) => (int64[?] y) <int64 k = {2}> { a = Max(x, n)  b = Pow(a, k)  y = Clip(b, k) }",
    ),
    "narrow types": (14, 13, "(uint8[N] x) => (uint8[?] y) { y = Mul(x, x) }"),
    "flags reduced": (20, 17, "(bool[N,3] x) => (bool[?,?] y) <int64[1] a = {1}> { y = ReduceMax(x, a) }"),
    "dropout with a mask": (13, 11, "(float[N] x) => (float[?] y, bool[?] m) { y, m = Dropout(x) }"),
    "grid sample": (20, 16, "(float[1,2,4,4] x, float[1,3,3,2] g) => (float[?,?,?,?] y) { y = GridSample(x, g) }"),
    "attention with a mask": (
        23,
        11,
        f"({HEADS}, bool[B,1,S,T] m) => (float[?,?,?,?] y) {{ y = Attention(q, k, v, m) }}",
    ),
    "attention with a cache": (
        23,
        13,
        "(float[B,S,32] q, float[B,S,16] k, float[B,2,P,8] c) => (float[?,?,?] y, float[?,?,?,?] a, float[?,?,?,?] b) {"
        'y, a, b = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1, softcap = 3.0>(q, k, k, "", c, c) }',
    ),
    "rotary embedding": (
        23,
        11,
        "(float[B,S,16] x, float[B,S,2] c, float[B,S,2] s) => (float[?,?,?] y)"
        "{ y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4, interleaved = 1>(x, c, s) }",
    ),
    "affine grid": (
        20,
        16,
        "(float[N,2,3] t, float[N,1,H,W] x) => (float[?,?,?,?] y)"
        "{ s = Shape(x)  a = AffineGrid(t, s)  b = AffineGrid<align_corners = 1>(t, s)  y = Sub(a, b) }",
    ),
    "stft": (17, 11, "(float[B,40,1] x, float[16] w) => (float[?,?,?,?] y) <int64 s = {4}> { y = STFT(x, s, w) }"),
    "below 11": (
        13,
        9,
        f"{FIXED} <int64[1] a = {{-1}}, int64[1] n = {{2}}, int64[1] e = {{5}}, float top = {{0.5}}>"
        '{ s = Slice(x, n, e, a)  c = Clip(s, "", top)  y, i = TopK(c, n) }',
    ),
}

UP = {
    "linear upsample": (9, 13, f'{IMAGE} <float[4] s = {{1,1,2,2}}> {{ y = Upsample<mode = "linear">(x, s) }}'),
    "upsample by attribute": (7, 11, f"{IMAGE} {{ y = Upsample<scales = [1.0,1.0,1.25,2.0]>(x) }}"),
    "nearest resize": (10, 13, f"{IMAGE} <float[4] s = {{1,1,1.25,1.25}}> {{ y = Resize(x, s) }}"),
    "resize both ways": (10, 19, f"{IMAGE} <float[4] s = {{1,1,0.7,2.25}}> {{ y = Resize(x, s) }}"),
    "softmax over two axes": (11, 13, f"{X} {{ a = Softmax(x)  y = LogSoftmax<axis = 0>(a) }}"),
    "softmax before unit axes": (9, 18, "(float[N,5,1,1] x) => (float[?,?,?,?] y) { y = Softmax(x) }"),
    "attributes": (
        9,
        21,
        f"{FIXED} {{ s = Slice<starts = [1], ends = [5], axes = [2]>(x)  p = Pad<pads = [0,1,0,0,0,1], value = 0.25>(s)"
        " c = Clip<max = 0.5>(p)  t, i = TopK<k = 2>(c)  d, m = Dropout(t)  y = ReduceMean<axes = [1]>(d) }",
    ),
    "split": (11, 18, "(float[N,6] x) => (float[?,?] y) { a, b = Split<axis = 1>(x)  y = Sub(a, b) }"),
    "scatter": (9, 13, "(float[3,3] x, int64[1,3] i, float[1,3] u) => (float[3,3] y) { y = Scatter(x, i, u) }"),
    "regions": (
        13,
        16,
        "(float[1,2,8,8] x) => (float[?,?,?,?] y) <float[1,4] r = {1,1,5,6}, int64[1] i = {0}>"
        "{ y = RoiAlign(x, r, i) }",
    ),
    "log of a sum": (17, 28, "(float[N,6] x) => (float[?] y) { y = ReduceLogSumExp<axes = [1], keepdims = 0>(x) }"),
    "dft": (17, 20, "(float[1,4,6,1] x) => (float[?,?,?,?] y) { y = DFT(x) }"),
    "grid sample": (
        16,
        20,
        '(float[1,2,4,4] x, float[1,3,3,2] g) => (float[?,?,?,?] y) { y = GridSample<mode = "bicubic">(x, g) }',
    ),
    "group norm": (
        18,
        21,
        f"{X} <float[2] s = {{1,2}}, float[2] b = {{4,3}}> {{ y = GroupNormalization<num_groups = 2>(x, s, b) }}",
    ),
}

ROW = "(float[N,4] x) => (float[?,?] y)"
LINE = "(float[1,1,H] x) => (float[?,?,?] y)"
SCATTERED = "(float[4] x, int64[2] i, float[2] u) => (float[4] y)"
MASKED = (
    "(float[1,2,3,4] q, float[1,2,5,4] k, float[3,{}] m) => (float[?,?,?,?] y) {{ y = Attention(q, k, k, m) }}"
).format
