"""Ops that work element by element, or that otherwise keep their input's shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Size
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.rules import contents
from onnxsim_guard.symbolic.rules.call import Call, rule
from onnxsim_guard.symbolic.tensors import INTEGER_RANGES, Ratio, Tensor

_CARRYING_SIZES = ops.named("Abs Ceil Floor Neg Not Reciprocal Relu Sign")
# A float holds their results if it holds their operands.
_KEEPING_DIGITS = frozenset("Ceil Floor Max Min Neg Where".split())


@rule(ops.UNARY - _CARRYING_SIZES - {"Cast", "Clip"})
@rule((ops.NORMS - {"LayerNormalization"}) | ops.QUANTIZING | ops.SCATTERING | ops.SOFTMAXES)
@rule(
    """Bernoulli BitCast CumProd CumSum EyeLike LRN LogCumSumExp RandomNormalLike RandomUniformLike RegexFullMatch
    ReverseSequence RotaryEmbedding Trilu""",
    ml="Binarizer CategoryMapper Imputer LabelEncoder Normalizer Scaler",
)
def _same_shape(call: Call) -> Tensor:
    return Tensor(0, call.input(0).shape)


@rule(
    "Affine ImageScaler ParametricSoftplus Scale ScaledTanh",
    contrib="""BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm Inverse QLinearLeakyRelu QLinearSigmoid
        QLinearSoftmax QuickGelu RotaryEmbedding Trilu""",
)
def _same_type(call: Call) -> Tensor:
    return Tensor(call.input(0).dtype, call.input(0).shape)


@rule("Identity")
def _identity(call: Call) -> Tensor:
    return call.input(0)


@rule("Dropout")
def _dropout(call: Call) -> list[Tensor]:
    mask = TensorProto.BOOL if call.opset >= 10 else call.input(0).dtype
    return [_same_type(call), Tensor(mask, call.input(0).shape)]


@rule(contrib="SkipGroupNorm")
def _with_sum(call: Call) -> list[Tensor]:
    return [_same_type(call)] * 2


@rule(contrib="QuantizeLinear")
def _quantize(call: Call) -> Tensor:
    return Tensor(call.input(2).dtype if call.has(2) else TensorProto.UINT8, call.input(0).shape)


@rule(contrib="DequantizeLinear")
def _dequantize(call: Call) -> Tensor:
    return Tensor(call.input(1).dtype, call.input(0).shape)


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(call: Call) -> list[Tensor]:
    return [_same_shape(call), Tensor(0, ()), Tensor(0, ())]


@rule(contrib="QLinearAdd QLinearMul")
def _quantized_pair(call: Call) -> Tensor:
    return Tensor(call.input(0).dtype, call.broadcast(call.shape(0), call.shape(3)))


@rule(contrib="QLinearWhere")
def _quantized_where(call: Call) -> Tensor:
    return Tensor(call.input(1).dtype, call.broadcast(call.shape(0), call.shape(1), call.shape(4)))


@rule("PRelu", disputable=True)
def _prelu(call: Call) -> Tensor:
    """onnxruntime lets the slope stretch the input; the standard does not."""
    shape = call.broadcast(call.shape(0), call.shape(1))
    if shape != call.shape(0):
        call.dispute()
    if len(shape) > len(call.shape(0)):
        return Tensor()
    pairs = zip(call.shape(0), shape, strict=True)
    return call.result(
        [None if isinstance(old, int) and old != new else new for old, new in pairs], Unknowable.DISPUTED
    )


@rule(ops.BROADCASTING | _CARRYING_SIZES | {"StringConcat"})
def _elementwise(call: Call) -> Tensor:
    if call.opset < 7 and call.attribute("broadcast"):
        return _same_shape(call)
    operands = [call.input(position) for position in range(len(call.inputs))]
    result = Tensor(0, call.broadcast(*[call.shape(position) for position in range(len(operands))]))
    if not any(map(contents.is_carried, operands)):
        return result
    return _computed(call.facts, "Fmod" if call.op == "Mod" and call.attribute("fmod") else call.op, operands, result)


@rule("Clip")
def _clip(call: Call) -> Tensor:
    result = call.input(0)
    if call.opset < 11 or not contents.is_carried(result):
        return _same_shape(call)
    for position, op in ((1, "Max"), (2, "Min")):
        if call.has(position):
            result = _computed(call.facts, op, [result, call.input(position)._replace(shape=())], _same_shape(call))
    return result


def _computed(facts: Facts, op: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
    if not result.is_small or not all(operand.is_small for operand in operands):
        return result
    dtype = operands[op == "Where"].dtype
    if dtype not in (*INTEGER_RANGES, *contents.FLOATS) or (op == "Pow" and operands[1].dtype not in INTEGER_RANGES):
        return result
    columns = [_stretched(operand, result) for operand in operands]
    result_dtype = TensorProto.BOOL if op in ops.COMPARING else dtype
    content = [_element(facts, op, dtype, row) for row in zip(*columns, strict=True)]
    if result_dtype in INTEGER_RANGES:
        content = [contents.fitted(facts, size, result_dtype) for size in content]
    elif op not in _KEEPING_DIGITS:
        content = [contents.representable(facts, ratio, dtype) for ratio in content]
    return contents.holding(result, result_dtype, content)


def _stretched(operand: Tensor, result: Tensor) -> Sequence[Any]:
    if operand.shape == result.shape and operand.elements is not None:
        return operand.elements
    return list(np.broadcast_to(contents.grid_or_blanks(operand), result.static_shape or ()).flat)


def _element(facts: Facts, op: str, dtype: int, row: tuple[Any, ...]) -> Any:
    if op in contents.PARTIAL_OPS:
        return contents.PARTIAL_OPS[op](*row)
    if None in row:
        return None
    if dtype in INTEGER_RANGES:
        if op in ("Div", "Mod", "Fmod") and isinstance(row[1], ex.Expr) and facts.at_most(0, row[1]):
            facts.require_at_most(1, row[1])
        return contents.INTEGER_OPS[op](facts, *row) if op in contents.INTEGER_OPS else None
    if op in contents.ROUNDING_OPS:
        return contents.ROUNDING_OPS[op](facts, *row)
    if op not in (*contents.FLOAT_OPS, *ops.COMPARING) or not all(map(contents.is_exact, row)):
        return None
    if op in ops.COMPARING:
        first, second = row
        return contents.INTEGER_OPS[op](
            facts, first.numerator * second.denominator, second.numerator * first.denominator
        )
    return contents.FLOAT_OPS[op](facts, *row)


@rule("Cast CastLike")
def _cast(call: Call) -> Tensor:
    source = call.input(0)
    dtype = call.number("to") if call.op == "Cast" else call.input(1).dtype
    result = Tensor(dtype, source.shape)
    if dtype == source.dtype:
        return source
    content = source.elements if source.elements is not None else contents.ratios_of(source)
    if content is None or dtype not in (*INTEGER_RANGES, *contents.FLOATS):
        return result
    return contents.holding(result, dtype, [_converted(call.facts, element, dtype) for element in content])


def _converted(facts: Facts, element: Size | Ratio | None, dtype: int) -> Size | Ratio | None:
    if element is None:
        return None
    numerator, denominator = element if isinstance(element, Ratio) else (element, 1)
    if dtype in contents.FLOATS:
        return contents.representable(facts, contents.reduced(numerator, denominator), dtype)
    if dtype == TensorProto.BOOL:
        return 1 if facts.differ(numerator, 0) else 0 if numerator == 0 else None
    return contents.fitted(
        facts, numerator if denominator == 1 else contents.truncated(facts, numerator, denominator), dtype
    )
