"""Every op of the standard, in the forms that exporters write. Each line is one small model.

A line's last node is on trial, unless another is marked `!`. `@N` in front is the opset, where it is not 17 or the first
that has the op. Brackets are int64 lists, double ones scalars, braces float32, and `W(...)` is a random weight of that shape. The other
names are in `op_models.py`. A form differs from another of its op in one thing where it can, so that a failure points at it.
"""

from onnxsim_guard import ops

_NEED_A_FRACTION = ops.named("Acos Asin Atanh Log Log1p Reciprocal Sqrt")
_NOT_PLAIN = ops.named("Acosh BitwiseNot Cast Clip IsInf IsNaN Not")
_KERNEL = "kernel_shape = [3, 3]"


def _unary():
    for op in sorted(ops.UNARY - _NOT_PLAIN):
        yield f"{op}({'unit' if op in _NEED_A_FRACTION else 'a'})"


def _broadcasting():
    for op in sorted(ops.ARITHMETIC | {"Max", "Min", "Pow"}):
        yield from (f"{op}(unit, other_unit)", f"{op}(unit, {{2}})", f"{op}({{2}}, unit)", f"{op}(unit, by_channel)")
    for op in sorted(ops.ARITHMETIC):
        yield from (f"{op}(a, row)", f"{op}(a, by_place)", f"{op}(by_channel, by_place)", f"{op}(ids, [2])")
        for shape in ("1, 8, 1", "8, 1"):
            yield f"c = Reshape(by_channel, [{shape}]); r = Reshape(a, [1, 8, 60]); y = {op}(r, c)"
        yield f"c = Reshape(by_channel, [1, 8, 1]); r = Reshape(by_place, [1, 1, 60]); y = {op}(r, c)"
    for op in ("Max", "Mean", "Min", "Sum"):
        yield from (f"{op}(a, b)", f"{op}(a, b, unit)")
    yield from ("Max(ids, [5])", "Min(ids, [5])")
    for op in sorted(ops.COMPARING):
        yield from (f"{op}(whole, other_whole)", f"{op}(whole, {{1}})", f"{op}(ids, [5])")
    for op in ("And", "Or", "Xor"):
        yield from (f"{op}(flags, other_flags)", f"{op}(stored_flags, flags)")
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield f"{op}(ids, [5])"


def _reducing():
    for op in sorted(ops.REDUCING):
        x = "unit" if "Log" in op or op == "ReduceProd" else "a"
        yield f"@18 {op}({x}, [-1])"
        yield f"@12 {op} <axes = [-1]> ({x})"
        if op in ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"):
            yield from (f"@18 {op}(a, [1])", f"@18 {op}(a, [2, 3])", f"@18 {op} <keepdims = 0> (a, [-1])", f"{op}(a)")
            yield from (f"@12 {op} <axes = {axes}> (a)" for axes in ("[1]", "[2, 3]", "[-1], keepdims = 0"))
    for op in sorted(ops.SOFTMAXES | {"ArgMax", "ArgMin"}):
        yield from (f"{op} <axis = -1> (tokens)", f"{op} <axis = 1> (a)")
    yield from ("ArgMax <axis = -1, keepdims = 0> (tokens)", "ArgMax <axis = -1, select_last_index = 1> (whole)")


def _pooling():
    for op in sorted(ops.POOLING):
        yield f"{op} <kernel_shape = [2, 2], strides = [2, 2]> (a)"
    for op in ("AveragePool", "MaxPool"):
        yield f"{op} <{_KERNEL}, pads = [1, 1, 1, 1]> (a)"
        yield f"{op} <{_KERNEL}, pads = [0, 0, 1, 1]> (a)"
        yield f"{op} <{_KERNEL}, strides = [2, 2], ceil_mode = 1> (a)"
        yield f'{op} <{_KERNEL}, strides = [2, 2], auto_pad = "SAME_UPPER"> (a)'
        yield f"{op} <kernel_shape = [2], strides = [2]> (tokens)"


def _recurrent():
    """PyTorch writes every state, in and out."""
    for op, gates, states in (("GRU", 3, 1), ("LSTM", 4, 2), ("RNN", 1, 1)):
        size, results = (
            f"hidden_size = 5{', linear_before_reset = 1' * (op == 'GRU')}",
            "h, last" + ", cell" * (states - 1),
        )
        one_way, both_ways = (
            f"steps, W({n}, {5 * gates}, 16), W({n}, {5 * gates}, 5), W({n}, {10 * gates})" for n in (1, 2)
        )
        first, squeezed = ", " + ", W(1, 1, 5)" * states, "y = Squeeze(h, [1])"
        yield f"!{results} = {op} <{size}> ({one_way}{first}); {squeezed}"
        yield f"!{results} = {op} <{size}> ({one_way}); {squeezed}"
        yield f"!h = {op} <{size}> ({one_way}{first}); {squeezed}"
        yield f"!h = {op} <{size}> ({one_way}); {squeezed}"
        joined = (
            "t = Transpose <perm = [0, 2, 1, 3]> (h); r = Reshape(t, [0, 0, -1]); y = Transpose <perm = [1, 0, 2]> (r)"
        )
        yield f'!{results} = {op} <{size}, direction = "bidirectional"> ({both_ways}, {", W(2, 1, 5)" * states}); {joined}'
        if op == "GRU":
            yield f"!{results} = GRU <hidden_size = 5> ({one_way}{first}); {squeezed}"


_IMAGE = "float[1, 8, 6, 10]"
_PAIR = "pair = SequenceConstruct(a, b)"
_BYTES = "q = QuantizeLinear(a, {0.05}, middle)"
_TEXT = "words = Cast <to = 8> (ids)"
_OTHERS = f"""
    u = Add(unit, {{1}}); y = Acosh(u)
    BitwiseNot(ids)
    Clip(a, {{-1}}, {{1}})
    Clip(a, {{0}})
    Clip(ids, [[2]], [[9]])
    Gelu <approximate = "tanh"> (a)
    HardSigmoid <alpha = 0.25> (a)
    root = Log(a); y = IsNaN(root)
    root = Div(a, whole); y = IsInf(root)
    Not(flags)
    Cast <to = 1> (ids)
    Cast <to = 6> (ids)
    Cast <to = 7> (whole)
    Cast <to = 6> (whole)
    f = Mul(a, {{3}}); y = Cast <to = 7> (f)
    Cast <to = 9> (whole)
    z = Sub(ids, [5]); y = Cast <to = 9> (z)
    Cast <to = 1> (flags)
    Cast <to = 7> (flags)
    Cast <to = 10> (whole)
    Cast <to = 11> (a)
    CastLike(ids, a)
    BitCast <to = 6> (a)
    u = Cast <to = 2> (ids); y = BitShift <direction = "LEFT"> (u, u1)
    Mod(ids, [3])
    Mod <fmod = 1> (a, {{0.7}})
    Where(flags, a, b)
    Where(flags, {{0}}, a)
    Where(flags, {{0}}, {{-9}})
    Where(stored_flags, a, b)
    Dropout(a)
    GeGLU(a, b)
    SwiGLU(a, b)
    PRelu(a, W(8, 1, 1))
    Identity(a)
    Flatten(a)
    Flatten <axis = 2> (a)
    Reshape(a, [1, 8, -1])
    Reshape <allowzero = 1> (a, [1, 8, -1])
    Reshape(tokens, [12, 16])
    Reshape(ids, [1, 3, 4])
    Reshape(flags, [1, 8, -1])
    Reshape(a, [1, 2, 4, 6, 10])
    !r = Reshape(a, [1, 2, 4, 6, 2, 5]); t = Transpose <perm = [0, 2, 1, 4, 3, 5]> (r); y = Reshape(t, [1, 8, 6, 10])
    !r = Reshape(a, [1, 2, 4, 2, 3, 2, 5]); t = Transpose <perm = [0, 2, 1, 4, 3, 6, 5]> (r); y = Reshape(t, [1, 8, 6, 10])
    Squeeze(by_place, [1])
    Squeeze(by_channel, [2, 3])
    Squeeze(tokens, [0])
    Unsqueeze(tokens, [1])
    Unsqueeze(tokens, [-1])
    Unsqueeze(matrix, [0])
    Unsqueeze(vector, [1, 2])
    Unsqueeze(a, [2])
    Unsqueeze(ids, [1])
    Expand(by_channel, [1, 8, 6, 10])
    Expand(row, [1, 3, 10])
    u = Reshape(a, [1, 8, 1, 6, 10]); y = Expand(u, [1, 8, 2, 6, 10])
    Tile(a, [1, 1, 2, 3])
    Gather <axis = 1> (tokens, [[3]])
    Gather <axis = 1> (tokens, [[-1]])
    Gather <axis = 0> (matrix, [[3]])
    Gather <axis = 2> (tokens, [[3]])
    h, last, cell = LSTM <hidden_size = 5> (steps, W(1, 20, 16), W(1, 20, 5), W(1, 40)); s = Squeeze(h, [1]); !g = Gather(s, [[2]]); y = Gemm(g, W(5, 4), W(4))
    Gather <axis = 2> (tokens, [5, 0, 0, 9])
    Gather <axis = 1> (tokens, [5, 0, 0, 9])
    Gather <axis = 0> (matrix, [5, 0, 0, 9])
    Gather <axis = 2> (tokens, table)
    Gather(W(16, 8), ids)
    Gather(W(16, 8), short_ids)
    Gather <axis = 2> (tokens, ids)
    flat = Reshape(ids, [12]); y = Gather <axis = 2> (tokens, flat)
    GatherElements <axis = 3> (a, places)
    GatherElements <axis = 1> (vector, ids)
    !p = GatherElements <axis = 3> (a, places); q = GatherElements <axis = 3> (b, places); y = Add(p, q)
    !p = Concat <axis = 1> (plane, a); q = Concat <axis = 1> (plane, b); y = Add(p, q)
    !p = Sub(plane, a); q = Sub(plane, b); y = Mul(p, q)
    GatherND(a, pairs)
    i = Reshape(ids, [1, 12, 1]); y = GatherND <batch_dims = 1> (vector, i)
    @10 Scatter <axis = 1> (vector, spots, first_three)
    ScatterElements <axis = 1> (vector, spots, first_three)
    ScatterElements <axis = 1, reduction = "add"> (vector, spots, first_three)
    u = Slice(b, [0], [3], [1]); y = ScatterND(a, pairs, u)
    u = Slice(b, [0], [2], [2]); y = TensorScatter(a, u)
    CenterCropPad(a, [1, 8, 4, 12])
    Concat <axis = -1> (a, b)
    Concat <axis = 1> (a, b)
    Concat <axis = 0> (matrix, matrix)
    t = Tanh(vector); !c = Concat <axis = 0> (t, vector); m = MatMul(c, W(16, 4)); y = Reshape(m, [1, 2, 4])
    Concat <axis = 1> (W(1, 1, 16), tokens)
    !t = Concat <axis = 1> (W(1, 1, 16), given); y = Concat <axis = 1> (t, tokens)
    Concat <axis = 1> (ids, ids)
    DepthToSpace <blocksize = 2> (a)
    DepthToSpace <blocksize = 2, mode = "CRD"> (a)
    SpaceToDepth <blocksize = 2> (a)
    Pad(a, [0, 0, 1, 2, 0, 0, 2, 1])
    Pad(a, [0, 0, 1, 2, 0, 0, 2, 1], {{3}})
    Pad <mode = "reflect"> (a, [0, 0, 1, 2, 0, 0, 2, 1])
    Pad <mode = "edge"> (a, [0, 0, 1, 2, 0, 0, 2, 1])
    @19 Pad <mode = "wrap"> (a, [0, 0, 1, 2, 0, 0, 2, 1])
    Pad(a, [0, 1, 0, 0, 0, 2, 0, 0])
    Pad(a, [0, 0, -1, 0, 0, 0, 0, -2])
    ReverseSequence <batch_axis = 0, time_axis = 1> (tokens, [9])
    Slice(a, [1], [7], [3])
    Slice(a, [1], [5], [1])
    Slice(a, [1], [5], [1], [1])
    Slice(a, [1, 2], [5, 9], [2, 3])
    Slice(matrix, [1], [5], [0])
    Slice(a, [1], [99], [3], [2])
    Slice(a, [-1], [-99], [3], [-1])
    Slice(ids, [1], [5], [1])
    !p, q = Split <axis = 1> (a); y = Sub(p, q)
    !p, q = Split <axis = -1> (a, [3, 7]); y = Concat <axis = -1> (q, p)
    !p, q = Split <axis = -1> (a); y = Sub(p, q)
    !p, q = Split <axis = 1> (a, [3, 5]); y = Concat <axis = 1> (q, p)
    !p, q = Split <axis = 0> (matrix); y = Sub(p, q)
    @18 !p, q = Split <axis = 1, num_outputs = 2> (a); y = Sub(p, q)
    Transpose <perm = [0, 2, 3, 1]> (a)
    Transpose <perm = [1, 0, 2]> (tokens)
    Transpose <perm = [1, 0]> (matrix)
    r = Reshape(a, [1, 2, 4, 6, 10]); y = Transpose <perm = [0, 2, 1, 3, 4]> (r)
    Trilu(a)
    Trilu <upper = 0> (a, [[1]])
    CumProd(unit, [[3]])
    CumSum(a, [[3]])
    c = Cast <to = 7> (flags); y = CumSum(c, [[3]])
    CumSum <reverse = 1> (a, [[3]])
    CumSum <exclusive = 1> (a, [[3]])
    u = Unsqueeze(vector, [2]); y = DFT(u)
    LogCumSumExp(a)
    OneHot(ids, [[16]], {{0, 1}})
    y, at = TopK(tokens, [3])
    y, at = TopK <axis = 1> (tokens, [3])
    top, y = TopK <largest = 0> (tokens, [3])
    @21 GroupNormalization <num_groups = 2> (a, W(8), W(8))
    InstanceNormalization(a, W(8), W(8))
    InstanceNormalization(tokens, W(12), W(12))
    LayerNormalization(tokens, W(16), W(16))
    LayerNormalization(tokens, W(16))
    LayerNormalization <axis = 2> (a, W(6, 10), W(6, 10))
    LpNormalization <axis = 1> (a)
    LpNormalization(tokens)
    LpNormalization <axis = 1, p = 1> (a)
    MeanVarianceNormalization <axes = [0, 2, 3]> (a)
    RMSNormalization(tokens, W(16))
    BatchNormalization(a, W(8), W(8), W(8), {{1, 2, 3, 4, 5, 6, 7, 8}})
    LRN <size = 3> (a)
    Conv <{_KERNEL}, pads = [1, 1, 1, 1]> (a, W(4, 8, 3, 3), W(4))
    Conv(a, W(4, 8, 3, 3))
    Conv <{_KERNEL}, strides = [2, 2], group = 8> (a, W(8, 1, 3, 3))
    Conv <{_KERNEL}, dilations = [2, 2]> (a, W(4, 8, 3, 3))
    Conv <{_KERNEL}, pads = [0, 0, 1, 1]> (a, W(4, 8, 3, 3))
    Conv <{_KERNEL}, strides = [2, 2], auto_pad = "SAME_UPPER"> (a, W(4, 8, 3, 3))
    Conv <kernel_shape = [3]> (tokens, W(4, 12, 3))
    r = Reshape(a, [1, 2, 4, 6, 10]); y = Conv <kernel_shape = [3, 3, 3]> (r, W(4, 2, 3, 3, 3))
    k = Reshape(b, [10, 8, 2, 3]); y = Conv <kernel_shape = [2, 3]> (a, k)
    ConvTranspose <kernel_shape = [2, 2], strides = [2, 2]> (a, W(8, 4, 2, 2), W(4))
    ConvTranspose <{_KERNEL}, strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]> (a, W(8, 4, 3, 3))
    ConvTranspose <kernel_shape = [2, 2], strides = [2, 2], group = 8> (a, W(8, 1, 2, 2))
    ConvTranspose <strides = [2, 2]> (a, W(8, 4, 2, 2))
    ConvTranspose <kernel_shape = [4], strides = [2]> (tokens, W(12, 4, 4))
    Gemm <transB = 1> (vector, W(8, 16), W(8))
    Gemm(matrix, W(16, 8), W(8))
    Gemm(matrix, W(16, 8))
    Gemm <transA = 1> (matrix, W(12, 8), W(8))
    Gemm <transB = 1> (matrix, matrix)
    Gemm <alpha = 0.5> (matrix, W(16, 8), W(8))
    MatMul(tokens, W(16, 8))
    MatMul(matrix, W(16, 8))
    MatMul(W(5, 6), a)
    t = Transpose <perm = [0, 1, 3, 2]> (a); u = Transpose <perm = [0, 1, 3, 2]> (b); !p = MatMul(plane, t); q = MatMul(plane, u); y = Sub(p, q)
    t = Transpose <perm = [0, 1, 3, 2]> (a); u = Transpose <perm = [0, 1, 3, 2]> (b); p = MatMul(t, plane); q = MatMul(u, plane); y = Sub(p, q)
    t = Transpose <perm = [0, 1, 3, 2]> (b); y = MatMul(a, t)
    t = Transpose <perm = [0, 1, 3, 2]> (by_place); y = MatMul(a, t)
    MatMul(tokens, W(16))
    AveragePool <{_KERNEL}, pads = [1, 1, 1, 1], count_include_pad = 1> (a)
    MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (a)
    !top, y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    top, at = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a); y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (top, at)
    GlobalAveragePool(a)
    GlobalAveragePool(tokens)
    GlobalMaxPool(a)
    GlobalLpPool(a)
    Resize(a, , {{1, 1, 2, 2}})
    Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (a, , {{1, 1, 2, 2}})
    Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (a, , , [1, 8, 9, 15])
    Resize <mode = "linear"> (a, , {{1, 1, 2, 2}})
    Resize <mode = "linear"> (a, , , [1, 8, 9, 15])
    Resize <mode = "linear", nearest_mode = "floor", coordinate_transformation_mode = "pytorch_half_pixel"> (a, , , [1, 8, 9, 15])
    Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (a, , , [1, 8, 9, 15])
    Resize <mode = "cubic"> (a, , , [1, 8, 9, 15])
    Resize <mode = "linear"> (tokens, , , [1, 12, 24])
    @18 Resize <mode = "linear", antialias = 1> (a, , , [1, 8, 3, 4])
    @9 Upsample(a, {{1, 1, 2, 2}})
    m = Reshape(first_six, [1, 2, 3]); y = AffineGrid(m, [1, 3, 4, 5])
    GridSample(a, grid)
    GridSample <align_corners = 1> (a, grid)
    GridSample <align_corners = 1> (a, W(1, 4, 5, 2))
    GridSample <mode = "nearest"> (a, grid)
    GridSample <mode = "bicubic"> (a, grid)
    GridSample <padding_mode = "border"> (a, grid)
    GridSample <padding_mode = "reflection"> (a, grid)
    y, state = CausalConvWithState(tokens, W(12, 1, 3))
    Col2Im(tokens, [5, 5], [2, 2])
    DeformConv <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (a, W(4, 8, 2, 2), b)
    MaxRoiPool <pooled_shape = [2, 2]> (a, region)
    RoiAlign <output_height = 2, output_width = 2, sampling_ratio = 2> (a, boxes, [0, 0])
    u = Reshape(tokens, [1, -1, 1]); y = STFT(u, [[8]], W(16))
    m = Reshape(tokens, [1, 12, 4, 4]); y = Det(m)
    Einsum <equation = "bhid,bhjd->bhij"> (a, b)
    Einsum <equation = "bld,de->ble"> (tokens, W(16, 8))
    i = Reshape(ids, [12, 1]); y = GroupedMatMul(matrix, W(16, 16, 4), i)
    Attention(a, b, unit)
    Attention(a, b, unit, W(1, 1, 6, 6))
    Attention(a, b, unit, stored_mask)
    Attention <is_causal = 1> (a, b, unit)
    Attention <q_num_heads = 2, kv_num_heads = 2> (tokens, tokens, tokens)
    y, state = LinearAttention <q_num_heads = 2, kv_num_heads = 2, update_rule = "linear"> (tokens, tokens, tokens)
    RotaryEmbedding(a, W(1, 6, 5), W(1, 6, 5))
    !{_BYTES}; y = DequantizeLinear(q, {{0.05}}, middle)
    {_BYTES}; y = DequantizeLinear(q, {{0.05}}, middle)
    q = QuantizeLinear(a, {{0.05}}, none); d = DequantizeLinear(q, {{0.05}}, none); k = DequantizeLinear(signed_kernel, {{0.01}}, none); c = Conv <kernel_shape = [1, 1]> (d, k); r = QuantizeLinear(c, {{0.1}}, none); y = DequantizeLinear(r, {{0.1}}, none)
    !q, s, z = DynamicQuantizeLinear(a); y = DequantizeLinear(q, s, z)
    {_BYTES}; y = ConvInteger <kernel_shape = [1, 1]> (q, byte_kernel, middle)
    {_BYTES}; y = MatMulInteger(q, byte_matrix, middle)
    {_BYTES}; !c = QLinearConv <kernel_shape = [1, 1]> (q, {{0.05}}, middle, byte_kernel, {{0.01}}, middle, {{0.5}}, middle); y = DequantizeLinear(c, {{0.5}}, middle)
    {_BYTES}; !c = QLinearMatMul(q, {{0.05}}, middle, byte_matrix, {{0.01}}, middle, {{0.5}}, middle); y = DequantizeLinear(c, {{0.5}}, middle)
    f = Greater(row, {{0.5}}); g = Reshape(f, [10]); y = Compress <axis = 3> (a, g)
    c = Reshape(tokens, [1, 48, 4]); s = Reshape(unit, [1, 10, 48]); y = NonMaxSuppression(c, s, [2], {{0.5}})
    NonZero(whole)
    Unique(ids)
    !s = Shape(a); y = Reshape(b, s)
    @14 !s = Shape(a); y = Reshape(b, s)
    !s = Size(a); f = Cast <to = 1> (s); y = Div(b, f)
    s = Shape(a); !c = ConstantOfShape <value = float[1] {{2}}> (s); y = Add(a, c)
    s = Shape(a); n = Gather(s, [[3]]); !r = Range([[0]], n, [[1]]); f = Cast <to = 1> (r); y = Add(a, f)
    s = Shape(a); n = Gather(s, [[3]]); !w = BlackmanWindow(n); y = Mul(a, w)
    s = Shape(a); n = Gather(s, [[3]]); !w = HammingWindow(n); y = Mul(a, w)
    s = Shape(a); n = Gather(s, [[3]]); !w = HannWindow(n); y = Mul(a, w)
    s = Shape(a); n = Gather(s, [[2]]); !w = MelWeightMatrix(n, [[18]], [[8000]], {{0}}, {{4000}}); y = MatMul(a, w)
    !e = EyeLike(matrix); y = Add(matrix, e)
    !r = Bernoulli(unit); z = Min(r, {{-9}}); y = Add(a, z)
    !r = Multinomial(vector); f = Cast <to = 1> (r); z = Min(f, {{-9}}); y = Add(a, z)
    !r = RandomNormal <shape = [1, 8, 6, 10]> (); z = Min(r, {{-9}}); y = Add(a, z)
    !r = RandomUniform <shape = [1, 8, 6, 10]> (); z = Min(r, {{-9}}); y = Add(a, z)
    !r = RandomNormalLike(a); z = Min(r, {{-9}}); y = Add(a, z)
    !r = RandomUniformLike(a); z = Min(r, {{-9}}); y = Add(a, z)
    peak = ReduceMax <keepdims = 0> (a); f = Greater(peak, {{0}}); y = If(f) <then_branch = t () => ({_IMAGE} p) {{ p = Tanh(a) }}, else_branch = e () => ({_IMAGE} q) {{ q = Sigmoid(a) }}>
    Loop([[3]], yes, a) <body = turn (int64 i, bool on, {_IMAGE} s) => (bool again, {_IMAGE} n) {{ again = Identity(on)  n = Tanh(s) }}>
    y, z = Loop([[3]], yes, a, b) <body = turn (int64 i, bool on, {_IMAGE} s, {_IMAGE} t) => (bool again, {_IMAGE} n, {_IMAGE} u) {{ again = Identity(on)  n = Add(s, t)  u = Identity(t) }}>
    y, z = Loop([[3]], yes, a, plane) <body = turn (int64 i, bool on, {_IMAGE} s, float[1, 1, 6, 10] t) => (bool again, {_IMAGE} n, float[1, 1, 6, 10] t) {{ again = Identity(on)  n = Add(s, t) }}>
    last, y = Loop([[3]], yes, a) <body = turn (int64 i, bool on, {_IMAGE} s) => (bool again, {_IMAGE} n, {_IMAGE} o) {{ again = Identity(on)  n = Tanh(s)  o = Abs(n) }}>
    last, y = Scan(vector, tokens) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1], body = turn (float[1, 16] s, float[1, 16] r) => (float[1, 16] n, float[1, 16] o) {{ n = Add(s, r)  o = Tanh(n) }}>
    !{_PAIR}; y = SequenceAt(pair, [[1]])
    {_PAIR}; y = SequenceAt(pair, [[1]])
    {_PAIR}; y = ConcatFromSequence <axis = 1> (pair)
    !parts = SplitToSequence <axis = 1> (a, [4, 4]); y = SequenceAt(parts, [[1]])
    !empty = SequenceEmpty(); some = SequenceInsert(empty, a); y = SequenceAt(some, [[0]])
    {_PAIR}; !more = SequenceInsert(pair, unit); y = SequenceAt(more, [[2]])
    {_PAIR}; !rest = SequenceErase(pair, [[0]]); y = SequenceAt(rest, [[0]])
    {_PAIR}; !n = SequenceLength(pair); f = Cast <to = 1> (n); y = Mul(a, f)
    {_PAIR}; !m = SequenceMap(pair) <body = each ({_IMAGE} p) => ({_IMAGE} q) {{ q = Abs(p) }}>; y = SequenceAt(m, [[1]])
    !o = Optional(a); y = OptionalGetElement(o)
    o = Optional(a); y = OptionalGetElement(o)
    o = Optional(a); !h = OptionalHasElement(o); y = Where(h, a, b)
    s = Transpose <perm = [0, 2, 1]> (tokens); y = NegativeLogLikelihoodLoss <reduction = "none"> (s, ids)
    s = Transpose <perm = [0, 2, 1]> (tokens); y = SoftmaxCrossEntropyLoss <reduction = "none"> (s, ids)
    u = Cast <to = 2> (ids); y = Pack <bits = 4> (u)
    u = Cast <to = 2> (ids); y = Unpack <bits = 4> (u, [[24]])
    {_TEXT}; y = RegexFullMatch <pattern = "1."> (words)
    {_TEXT}; !both = StringConcat(words, words); y = Cast <to = 7> (both)
    {_TEXT}; !plain = StringNormalizer(words); y = Cast <to = 7> (plain)
    {_TEXT}; parts, y = StringSplit <delimiter = "1"> (words)
    TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0, 1, 2], pool_int64s = [3, 5, 9]> (ids)
"""
# Their inputs are encoded files, or there are none.
NOT_TRIED = ops.named("Constant DequantizePacked ImageDecoder")


def lines():
    others = (line.strip() for line in _OTHERS.strip().splitlines())
    return list(dict.fromkeys([*_unary(), *_broadcasting(), *_reducing(), *_pooling(), *_recurrent(), *others]))
