"""Families of ONNX ops that the analyses and rewrites treat alike."""


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


RANDOM = _ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
QUANTIZING = _ops("DequantizeLinear QuantizeLinear")
SPREADING = _ops("Expand Tile")
POOLING = _ops("AveragePool LpPool MaxPool")
SCALING = _ops("Resize Upsample")
# The result's size depends on the data, but is at most a few times the input's.
SELECTING = _ops("Compress NonMaxSuppression NonZero Unique")

# Each output element depends on the input elements at its own place, after broadcasting.
VARIADIC = _ops("Max Mean Min Sum")
BROADCASTING = VARIADIC | _ops("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Mod Mul Or Pow Sub Where Xor""")
# The same, where any further inputs are scalar settings.
UNARY = _ops("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor
    Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu""")
ELEMENTWISE = BROADCASTING | UNARY

# The first input's bytes come out unchanged and in order.
RESHAPING = _ops("Flatten Identity Reshape Squeeze Unsqueeze")
# Every output element is a copy of an element of the first input.
COPYING = RESHAPING | SPREADING | _ops("Gather GatherElements GatherND Slice Split Transpose")

# The input that spells out the result's shape, one element for each axis.
SHAPE_INPUT = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
# A few small inputs can ask these for a result of any size, so they never run just to find it out.
SIZED_BY_VALUES = SPREADING | _ops("""
    AffineGrid BlackmanWindow CenterCropPad Col2Im ConstantOfShape ConvTranspose DFT HammingWindow
    HannWindow MaxUnpool MelWeightMatrix OneHot Pad Range Resize STFT Upsample""")

# Before this opset, element-wise ops broadcast only on request, or not at all.
FIRST_OPSET_THAT_ALWAYS_BROADCASTS = 8
