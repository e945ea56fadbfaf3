"""Convolutions, pools and matrix products, with the neighbours that get fused into them."""

import numpy as np


def _image(sketch, channels):
    return [sketch.size(), channels, *(sketch.mostly(5, 4, sketch.size()) for _ in range(sketch.mostly(2, 1, 3)))]


def _window(sketch, rank):
    """Attributes that convolutions and pools share."""
    auto_pad = sketch.mostly(None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", odds=0.85)
    pads = sketch.choices([0, 1], k=2 * rank) if auto_pad in (None, "NOTSET") and sketch.chance(0.4) else None
    return {"auto_pad": auto_pad, "pads": pads, "strides": sketch.mostly(None, [2] * rank)}


def _conv(sketch, data, shape, may_transpose=True):
    """The output, and its number of channels."""
    rank, channels = len(shape) - 2, shape[1]
    group = sketch.mostly(1, channels, 2 if channels == 4 else 1)
    features, kernel = group * sketch.randint(1, 3), sketch.choices([1, 2, 3], k=rank)
    op_type = sketch.mostly("Conv", "ConvTranspose") if may_transpose else "Conv"
    leading = [features, channels // group] if op_type == "Conv" else [channels, features // group]
    weight, bias = sketch.weight(leading + kernel), sketch.weight([features]) if sketch.chance(0.25) else None
    attributes = _window(sketch, rank) | {"dilations": sketch.mostly(None, [2] * rank, odds=0.9)}
    return sketch.op(op_type, data, weight, bias, group=None if group == 1 else group, **attributes), features


def _conv_of_input(sketch):
    shape = _image(sketch, sketch.randint(1, 4))
    return *_conv(sketch, sketch.input(shape), shape), len(shape) - 2


def _per_channel(sketch, channels, rank):
    ones, wider = [1] * rank, 3 if channels == 1 else channels
    usual = sketch.pick([channels, *ones], [1, channels, *ones], [], [1])
    misses = [channels], [channels, 1, *ones], [1, 1, channels, *ones], [1, wider, *ones], [1, 1, 1, *ones]
    return sketch.weight(sketch.mostly(usual, *misses, odds=0.6))


def _conv_then(sketch, op_type):
    conv, features, rank = _conv_of_input(sketch)
    return sketch.op(op_type, *sketch.either_order(conv, _per_channel(sketch, features, rank)))


def conv_then_add(sketch):
    return _conv_then(sketch, "Add")


def conv_then_mul(sketch):
    return _conv_then(sketch, "Mul")


def mul_then_conv(sketch):
    channels = sketch.randint(1, 4)
    shape = _image(sketch, channels)
    data = sketch.input([shape[0], sketch.mostly(channels, 1), *shape[2:]])
    scaled = sketch.op("Mul", *sketch.either_order(data, _per_channel(sketch, channels, len(shape) - 2)))
    return _conv(sketch, scaled, shape)[0]


def conv_then_batch_norm(sketch):
    conv, features, _ = _conv_of_input(sketch)
    scale, bias, mean = (sketch.weight([features]) for _ in range(3))
    variance = sketch.constant(np.abs(sketch.noise([features])) + sketch.mostly(0.5, 1e-3))
    training = sketch.mostly(None, 1, odds=0.9) if sketch.opset >= 14 else None
    attributes = {"epsilon": sketch.pick(None, 1e-3, 0.5), "training_mode": training, "outputs": 3 if training else 1}
    return sketch.op("BatchNormalization", conv, scale, sketch.mostly(bias, scale), mean, variance, **attributes)[0]


def _padded(sketch, shape, values):
    rank, axes = len(shape), None
    begins, ends = ([0, 0, *sketch.choices([0, 1, 1, 2], k=rank - 2)] for _ in range(2))
    if sketch.chance(0.15):
        begins[sketch.pick(0, -1)] = sketch.pick(1, -1)
    if sketch.chance(0.3):
        sketch.since(18)
        axes = sketch.mostly([0, 1, *range(rank - 1, 1, -1)], list(range(rank)), list(range(2 - rank, 0)), odds=0.5)
        begins, ends = begins[-len(axes) :], ends[-len(axes) :]
    mode = sketch.mostly(None, "constant", "reflect", "edge", odds=0.85)
    return sketch.pad(sketch.input(shape), begins + ends, sketch.choice(values), mode, axes)


def pad_then_conv(sketch):
    shape = _image(sketch, sketch.randint(1, 3))
    return _conv(sketch, _padded(sketch, shape, [None, None, 0, 0, 0.5]), shape, may_transpose=False)[0]


def pad_then_pool(sketch):
    shape, op_type = _image(sketch, 2), sketch.pick("MaxPool", "AveragePool")
    rank = len(shape) - 2
    padded = _padded(sketch, shape, [None, 0, 1, -np.inf, -np.inf] if op_type == "MaxPool" else [None, 0, 0, 1])
    attributes = _window(sketch, rank) | {"kernel_shape": [sketch.pick(2, 3, 3)] * rank}
    attributes["ceil_mode"] = sketch.mostly(None, 1) if sketch.opset >= 10 else None
    if op_type == "MaxPool":
        return sketch.op(op_type, padded, outputs=sketch.mostly(1, 2), **attributes)
    return sketch.op(op_type, padded, count_include_pad=sketch.pick(None, 0, 1), **attributes)


def _matmul_then_add(sketch, leading):
    sketch.dtype = sketch.mostly("float", "double", "float16", "int32", odds=0.85)
    inner, width = sketch.mostly(3, 1, sketch.size()), sketch.randint(1, 4)
    weight = sketch.weight(sketch.mostly([inner, width], [inner], [1, inner, width], odds=0.9))
    product = sketch.op("MatMul", sketch.input([*leading, inner]), weight)
    bias = sketch.weight(sketch.mostly([width], sketch.broadcast_with([*leading, width]), odds=0.6))
    return sketch.op("Add", *sketch.mostly((product, bias), (bias, product), (product, product), odds=0.85))


def matmul_then_add(sketch):
    return _matmul_then_add(sketch, sketch.mostly([sketch.size()], sketch.shape(0, 2), odds=0.9))


def batched_matmul_then_add(sketch):
    return _matmul_then_add(sketch, sketch.shape(2, 3))


def transpose_then_gemm(sketch):
    size = sketch.size()
    operands = [sketch.input([size, size]), sketch.pick(sketch.input, sketch.weight)([size, size])]
    for index in sketch.pick([0], [1], [0, 1]):
        operands[index] = sketch.op("Transpose", operands[index], perm=sketch.mostly([1, 0], [0, 1], None))
    operands[1] = sketch.mostly(operands[1], operands[0], odds=0.9)
    flags = {"transA": sketch.pick(None, 0, 1), "transB": sketch.pick(None, 0, 1), "alpha": sketch.pick(None, 0.5)}
    return sketch.op("Gemm", *operands, sketch.mostly(sketch.weight([size]), None), **flags)


def three_projections(sketch):
    data, width = sketch.input([*sketch.shape(0, 2), 3]), sketch.randint(1, 3)
    shape = sketch.mostly([3, width], [3], [1, 3, width], [2, 3, width])
    weights = [sketch.weight(sketch.mostly(shape, [3, 4], odds=0.95)) for _ in range(sketch.mostly(3, 2, 4, odds=0.9))]
    weights[1] = sketch.mostly(weights[1], weights[0], odds=0.9)
    return [sketch.op("MatMul", data, weight) for weight in weights]
