"""What each op is. Passes ask for a family or a trait here. What a schema says is read from it, in `ir/schemas.py`."""

# The newest opset whose ops and steps were classified.
NEWEST_OPSET = 29
# Before this opset, element-wise ops broadcast only on request, or not at all.
FIRST_OPSET_THAT_ALWAYS_BROADCASTS = 8
# Before this one, a Cast names its type in words.
FIRST_OPSET_WITH_NUMBERED_CASTS = 6
# Before it, a Softmax works on all axes from its `axis` on.
FIRST_OPSET_WITH_SOFTMAX_ON_ONE_AXIS = 13
FIRST_OPSET_WITH_ALLOWZERO = 14


def named(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Families. Each op of the default domain is in exactly one.

# Each element of the result depends on the first input's at its own place. Any further inputs are scalar settings.
UNARY = named("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign
    Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""")
# The same for all inputs, after broadcasting.
VARIADIC, ARITHMETIC = named("Max Mean Min Sum"), named("Add Div Mul Sub")
COMPARING = named("Equal Greater GreaterOrEqual Less LessOrEqual")
BROADCASTING = (
    VARIADIC | ARITHMETIC | COMPARING | named("And BitShift BitwiseAnd BitwiseOr BitwiseXor Mod Or Pow Where Xor")
)
# These go element by element too, but an operand, a type or a second result is special.
NEARLY_ELEMENTWISE = named("BitCast CastLike Dropout GeGLU PRelu RegexFullMatch StringConcat SwiGLU")
# The first input's bytes come out unchanged and in order.
RESHAPING = named("Flatten Identity Reshape Squeeze Unsqueeze")
SPREADING = named("Expand Tile")
GATHERING = named("Gather GatherElements GatherND")
SCATTERING = named("Scatter ScatterElements ScatterND TensorScatter")
REARRANGING = named("CenterCropPad Concat DepthToSpace Pad ReverseSequence Slice SpaceToDepth Split Transpose Trilu")
REDUCING = frozenset(f"Reduce{kind}" for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split())
SOFTMAXES = named("Hardmax LogSoftmax Softmax")
# Each row along one axis is worked on by itself.
ALONG_AN_AXIS = SOFTMAXES | named("ArgMax ArgMin CumProd CumSum DFT LogCumSumExp OneHot TopK")
NORMS = named("""
    GroupNormalization InstanceNormalization LayerNormalization LpNormalization MeanVarianceNormalization
    RMSNormalization""")
CONVOLUTIONS = named("Conv ConvTranspose")
# With a weight and perhaps a bias.
PRODUCTS = CONVOLUTIONS | named("Gemm MatMul")
POOLING, SCALING = named("AveragePool LpPool MaxPool"), named("Resize Upsample")
# The other ops on a batch of images or signals.
SPATIAL = named("""
    AffineGrid BatchNormalization CausalConvWithState Col2Im ConvInteger DeformConv GlobalAveragePool GlobalLpPool
    GlobalMaxPool GridSample LRN MaxRoiPool MaxUnpool QLinearConv RoiAlign STFT""")
ALGEBRA = named("Det Einsum GroupedMatMul MatMulInteger QLinearMatMul")
RECURRENT, ATTENDING = named("GRU LSTM RNN"), named("Attention LinearAttention RotaryEmbedding")
QUANTIZING = named("DequantizeLinear QuantizeLinear")
# The result's size depends on the data, but is at most a few times the input's.
SELECTING = named("Compress NonMaxSuppression NonZero Unique")
# They read a shape, and no element.
MEASURING = named("Shape Size")
# They make a tensor from settings alone.
GENERATING = named("BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range")
RANDOM = named("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
CONTROL_FLOW = named("If Loop Scan")
SEQUENCES = named("""
    ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SequenceMap SplitToSequence""")
OPTIONALS = named("Optional OptionalGetElement OptionalHasElement")
LOSSES = named("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
ONE_OF_A_KIND = named("""
    Constant DequantizePacked DynamicQuantizeLinear EyeLike ImageDecoder Pack StringNormalizer StringSplit
    TfIdfVectorizer Unpack""")

FAMILIES = (
    *(UNARY, BROADCASTING, NEARLY_ELEMENTWISE, RESHAPING, SPREADING, GATHERING, SCATTERING, REARRANGING, REDUCING),
    *(ALONG_AN_AXIS, NORMS, PRODUCTS, POOLING, SCALING, SPATIAL, ALGEBRA, RECURRENT, ATTENDING, QUANTIZING, SELECTING),
    *(MEASURING, GENERATING, RANDOM, CONTROL_FLOW, SEQUENCES, OPTIONALS, LOSSES, ONE_OF_A_KIND),
)
STANDARD = frozenset[str]().union(*FAMILIES)

# Traits, which cut across the families.

ELEMENTWISE = BROADCASTING | UNARY
COMMUTATIVE = named("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Min Mul Or Sum Xor")
IDEMPOTENT = named("Abs Ceil Floor Relu Round Sign")
# The largest element of a row stays the largest.
MONOTONE = named("Exp Log LogSoftmax Softmax Sqrt")
NEVER_NEGATIVE = MEASURING | named("Abs ArgMax ArgMin NonMaxSuppression NonZero Relu")
# The result is a size or a place, whatever the numbers in the input.
PLACING = MEASURING | named("ArgMax ArgMin NonMaxSuppression NonZero")
LOGICAL = named("And Not Or Xor")
# The result has each of the first input's elements once.
MOVING = (RESHAPING - {"Identity"}) | {"Transpose"}
# Every element of the result is a copy of one of the first input's.
COPYING = RESHAPING | SPREADING | GATHERING | named("Slice Split Transpose")
# Or of any input's.
JOINING = COPYING | named("Compress Concat Pad ScatterElements ScatterND TopK Where")
# They pick places on one axis.
INDEXING = named("Compress Gather GatherElements Scatter ScatterElements TopK")
# Each element of the result is a sum of many products.
BLENDING = PRODUCTS | RECURRENT | named("Attention DeformConv Einsum")
# The result is of an ordinary size, whatever goes in.
BOUNDED = (NORMS - {"MeanVarianceNormalization"}) | named("""
    Attention Cos Erf GRU HardSigmoid Hardmax LSTM Sigmoid Sign Sin Softmax Softsign Tanh""")
# The result comes as near to 0 or 1 as one likes.
SATURATING = named("Erf Sigmoid Softmax Softplus Softsign Tanh")
# The result may be many times as large as any input.
AMPLIFYING = named("CumProd CumSum Exp Expm1 Pow Range ReduceL1 ReduceL2 ReduceProd ReduceSum ReduceSumSquare")
# They round whatever they are fed, but for a few numbers such as 0.
IRRATIONAL = named("""
    Acos Acosh Asin Asinh Atan Atanh Attention Celu Cos Cosh DFT Elu Erf Exp Expm1 GeGLU Gelu GlobalLpPool LRN Log Log1p
    LogCumSumExp LogSoftmax LpPool Mish Pow ReduceL2 ReduceLogSum ReduceLogSumExp STFT Selu Sigmoid Sin Sinh Softmax
    Softplus Sqrt SwiGLU Swish Tan Tanh""")
IRRATIONAL |= NORMS | RECURRENT
# The last bit of an operand can decide the whole result, at a jump or a singularity.
STEPPING = named("""
    Acos Acosh ArgMax ArgMin Asin Atanh BitCast Ceil Floor Hardmax Log Log1p Mod NonMaxSuppression NonZero OneHot
    QuantizeLinear Range Reciprocal ReduceLogSum Round Shrink Sign Sqrt Tan ThresholdedRelu TopK Unique""")
STEPPING |= COMPARING | NORMS
# A few small inputs can ask these for a result of any size, so they never run just to find it out.
SIZED_BY_VALUES = named("AffineGrid CenterCropPad Col2Im ConvTranspose DFT MaxUnpool OneHot Pad STFT")
SIZED_BY_VALUES |= SPREADING | GENERATING | SCALING

# The roles of inputs, by their places.

# It spells out the result's shape, one element for each axis.
SHAPE_INPUT = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
# Those whose axes are the result's. In any other op that is the first, and the rest are settings or weights.
DATA_INPUTS = dict.fromkeys(BROADCASTING | {"Concat", "PRelu"}, slice(None))
WEIGHTS = {**dict.fromkeys(CONVOLUTIONS, slice(1, 3)), "Gather": slice(1), "Gemm": slice(2), "MatMul": slice(2)}
ADDENDS = {
    **dict.fromkeys(("Add", "Sub", "Sum"), slice(None)),
    **dict.fromkeys(("BatchNormalization", "Gemm", *CONVOLUTIONS), slice(2, 4)),
}
# At their 0 the result has no bound, or no slope.
POLES = {
    **dict.fromkeys(named("Acos Acosh Asin Atanh Log Log1p Pow Reciprocal ReduceLogSum Sqrt"), slice(1)),
    "BatchNormalization": slice(4, 5),
    "Div": slice(1, 2),
}
# They say where to sample, or how large the result is.
POSITIONS = {
    **dict.fromkeys(SCALING | named("GridSample MaxRoiPool RoiAlign"), slice(1, None)),
    "AffineGrid": slice(1),
    "OneHot": slice(2),
}
# They may hold a mask's huge numbers.
MASKED = {"Attention": slice(3, 4), "LogSoftmax": slice(1), "Softmax": slice(1)}
