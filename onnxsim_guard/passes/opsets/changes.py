"""What each new version of an op changed, in the default domain and in ai.onnx.ml, by the number of that version.

A schema's text changes in ways that its signature does not show, and onnxruntime has one kernel for many versions, so
no test finds these steps. Each was classified by reading both texts. An op's first version is no step.
"""

from enum import Enum, auto
from functools import cache

from onnxsim_guard.ir.schemas import schema_at

# More element types, or other words for the same.
_SAME = {
    6: "Gemm",
    9: "Cast Constant Flatten Gemm Greater Less MatMul PRelu",
    11: "AveragePool Conv Equal LpPool MaxPool MaxUnpool NonMaxSuppression",
    12: "Clip Max MaxPool Min Pow ReduceMax ReduceMin",
    13: """Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Exp Expand Flatten
        Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less Log Loop MatMul Max Mean
        MeanVarianceNormalization Min Mod Mul Neg NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal ReduceL1
        ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare Relu
        Reshape ScatterElements ScatterND Shape Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss SpaceToDepth Sqrt
        Sub Sum Tanh Tile Transpose""",
    14: "Add CumSum Div Identity Mul Relu Sub",
    15: "BatchNormalization Pow",
    16: "GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan Where",
    18: "OptionalGetElement",
    19: "Constant DequantizeLinear Equal Identity If Loop Reshape Scan Shape Size",
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    21: """Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad QLinearMatMul Reshape Scan Shape Size
        Squeeze Transpose Unsqueeze""",
    22: """Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu EyeLike
        GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization
        LSTM LpNormalization MaxRoiPool MaxUnpool Mish Multinomial NegativeLogLikelihoodLoss RNN RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus Softsign Tan
        ThresholdedRelu""",
    23: """Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape Size Squeeze
        Transpose Unsqueeze""",
    24: """Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear Reshape Scan Shape
        Size SplitToSequence Squeeze TopK Transpose Unsqueeze""",
    25: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear
        Reshape Scan Shape Size Squeeze Transpose Unsqueeze""",
    28: """Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional OptionalGetElement
        OptionalHasElement QuantizeLinear ReverseSequence Unique""",
    29: "GatherND",
}
# Inputs, outputs, attributes, defaults or types came or went. `Form` moves each setting, or finds it in the way.
_SIGNATURE = {
    2: "Pad Split",
    3: "TreeEnsembleClassifier TreeEnsembleRegressor",
    5: "Reshape TreeEnsembleClassifier TreeEnsembleRegressor",
    6: """Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid InstanceNormalization
        LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Selu Sigmoid Sqrt Sub Sum Tanh Tile""",
    7: "AveragePool GRU Gemm LSTM RNN Upsample",
    8: "MaxPool",
    9: "Upsample",
    10: "AveragePool MaxPool Slice TopK",
    11: "Clip Constant DepthToSpace Gemm Loop Pad",
    12: "ArgMax ArgMin Constant GatherND",
    13: "Erf ReduceSum Split Squeeze Unsqueeze",
    14: "GRU LSTM RNN Reshape",
    15: "Shape",
    16: "ScatterElements ScatterND",
    18: """LpPool OptionalHasElement Pad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
        ReduceMin ReduceProd ReduceSumSquare Resize""",
    19: "AveragePool Cast CastLike QuantizeLinear",
    21: "DequantizeLinear QuantizeLinear",
    23: "DequantizeLinear QuantizeLinear",
    27: "Range",
    28: "ReduceLogSum ReduceLogSumExp SpaceToDepth",
    29: "CausalConvWithState LinearAttention",
}
# The new version allows more values or shapes. Each has an adapter for the way down.
_WIDER = {
    8: "Max Mean Min Sum",
    9: "BatchNormalization",
    11: """ArgMax ArgMin Compress Concat Flatten Gather Hardmax If LogSoftmax OneHot ReduceL1 ReduceL2 ReduceLogSum
        ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Scan Scatter Slice
        Softmax Split Squeeze TopK Unsqueeze""",
    13: "DequantizeLinear QuantizeLinear",
    18: "ScatterElements ScatterND",
    19: "Pad Resize",
    28: "BitShift Mod",
    29: "Gemm ScatterElements ScatterND",
}
# The same node computes something else, or is no longer valid. Each has an adapter.
_MEANING = {
    2: "GlobalLpPool LabelEncoder LpPool",
    3: "GRU",
    4: "Concat LabelEncoder",
    6: "Cast",
    7: "Add And BatchNormalization Div Dropout Equal Greater Less Mul Or PRelu Pow Sub Xor",
    9: "Scan",
    10: "Dropout Upsample",
    11: "ConvTranspose Resize",
    12: "Dropout",
    13: "Hardmax LogSoftmax Resize Softmax",
    14: "BatchNormalization",
    16: "RoiAlign",
    18: "Split",
    20: "DFT GridSample",
    21: "GroupNormalization",
    22: "AveragePool LpPool MaxPool",
    24: "Attention Cast CastLike",
    25: "Attention",
    29: "HammingWindow MeanVarianceNormalization",
}


class Change(Enum):
    SAME = auto()
    SIGNATURE = auto()
    WIDER = auto()
    MEANING = auto()
    # It came with a newer onnx, and may be any of the others.
    UNLISTED = auto()

    @property
    def may_alter_results(self) -> bool:
        return self in (Change.MEANING, Change.UNLISTED)


_LISTS = {Change.SAME: _SAME, Change.SIGNATURE: _SIGNATURE, Change.WIDER: _WIDER, Change.MEANING: _MEANING}
CHANGES = {(op, v): change for change, table in _LISTS.items() for v, ops in table.items() for op in ops.split()}


def changes_between(op_type: str, first: int, second: int, domain: str = "") -> dict[int, Change]:
    """The steps that lie between two versions of the op's domain, in either order."""
    low, high = sorted((first, second))
    return {v: CHANGES.get((op_type, v), Change.UNLISTED) for v in _steps_up_to(op_type, high, domain) if v > low}


@cache
def _steps_up_to(op_type: str, last: int, domain: str) -> list[int]:
    schemas = filter(None, (schema_at(op_type, version, domain) for version in range(1, last + 1)))
    return sorted({schema.since_version for schema in schemas})[1:]
