"""Norms, activations and attention, written out as exporters write them."""

import numpy as np

from scripts.fuzz.sketch import END


def _near(sketch, usual, *near_misses):
    """These patterns have many parts, so each must rarely miss."""
    return sketch.mostly(usual, *near_misses, odds=0.93)


def _scalar(sketch, value):
    return sketch.constant(np.full(sketch.mostly([], [1], [1] * 5, odds=0.85), value))


def _commuted(sketch, op_type, *operands):
    return sketch.op(op_type, *sketch.either_order(*operands))


def _square(sketch, data):
    if sketch.chance(0.4):
        return sketch.op("Mul", data, data)
    return sketch.op("Pow", data, _scalar(sketch, _near(sketch, 2, 4)))


def _norm_input(sketch):
    """A value, its shape, and a function that takes a mean of it."""
    width = sketch.randint(2, 4)
    shape = [*(sketch.pick(width, sketch.size()) for _ in range(sketch.randint(1, 2))), _near(sketch, width, 1, "M")]

    def mean(data):
        axes = _near(sketch, [sketch.pick(-1, len(shape) - 1)], [0], [-2, -1], None)
        return sketch.along("ReduceMean", data, axes, keepdims=_near(sketch, sketch.pick(None, 1), 0))

    return sketch.input(shape), shape, mean


def _divide_by_deviation(sketch, data, mean):
    epsilon = _scalar(sketch, sketch.pick(1e-5, 1e-2, 0.5))
    deviation = sketch.op("Sqrt", _commuted(sketch, "Add", mean(_square(sketch, data)), epsilon))
    if sketch.chance(0.85):
        return sketch.op("Div", data, deviation)
    inverse = (
        sketch.op("Reciprocal", deviation) if sketch.chance(0.5) else sketch.op("Div", _scalar(sketch, 1), deviation)
    )
    return _commuted(sketch, "Mul", data, inverse)


def _affine(sketch, op_type, data, shape):
    return _commuted(sketch, op_type, data, sketch.weight(sketch.mostly(shape[-1:], sketch.broadcast_with(shape))))


def layer_norm(sketch):
    sketch.opset = sketch.mostly(17, 13, 18, 21, odds=0.85)
    data, shape, mean = _norm_input(sketch)
    operands = data, mean(data)
    centred = sketch.op("Sub", *_near(sketch, operands, operands[::-1]))
    scaled = _affine(sketch, "Mul", _divide_by_deviation(sketch, centred, mean), shape)
    return _affine(sketch, "Add", scaled, shape) if sketch.chance(0.95) else scaled


def rms_norm(sketch):
    sketch.since(_near(sketch, 23, 11))
    data, shape, mean = _norm_input(sketch)
    return _affine(sketch, "Mul", _divide_by_deviation(sketch, data, mean), shape)


def lp_norm(sketch):
    shape = sketch.shape()
    data, axes = sketch.input(shape), _near(sketch, [sketch.axis(len(shape))], sketch.axes(len(shape)), None)
    kind, keepdims = sketch.pick("ReduceL1", "ReduceL2", "ReduceL2", "ReduceSum"), sketch.mostly(1, None, 0)
    norm = sketch.along(kind, _square(sketch, data) if kind == "ReduceSum" else data, axes, keepdims=keepdims)
    if kind == "ReduceSum":
        norm = sketch.op("Sqrt", norm)
    if sketch.chance(0.2):
        norm = sketch.op(sketch.pick("Max", "Add"), norm, _scalar(sketch, sketch.pick(1e-4, 0.5)))
    return sketch.op("Div", data, norm)


def gelu(sketch):
    sketch.since(_near(sketch, 20, 11))
    data = sketch.input(sketch.shape(0))
    op_type, factor = sketch.mostly(("Div", 2**0.5), ("Div", 1.414), ("Div", 1.41), ("Mul", 0.5**0.5), ("Mul", 2**0.5))
    scaled = sketch.op(op_type, data, _scalar(sketch, factor))
    gate = _commuted(sketch, "Add", sketch.op("Erf", scaled), _scalar(sketch, _near(sketch, 1, 1.001, 2)))
    factors = [data, gate, _scalar(sketch, _near(sketch, 0.5, 0.501, 1))]
    first, second, third = sketch.mostly(factors, sketch.either_order(*factors))
    return _commuted(sketch, "Mul", _commuted(sketch, "Mul", first, second), third)


def rotary_embedding(sketch):
    sketch.since(_near(sketch, 23, 13))
    batch, length, half = sketch.size(), sketch.size(), sketch.randint(1, 2)
    data = sketch.input([batch, sketch.randint(1, 3), length, 2 * half])
    angle = sketch.input([sketch.mostly(batch, 1, 2), sketch.mostly(length, 1), half])
    doubled = sketch.op("Concat", angle, angle, axis=_near(sketch, -1, 2, 1))
    cos, sin = (sketch.along("Unsqueeze", sketch.op(wave, doubled), _near(sketch, [1], [0])) for wave in ("Cos", "Sin"))
    front = sketch.slice(data, [0], [half], [sketch.pick(-1, 3)])
    back = sketch.slice(data, [half], [sketch.pick(END, 2 * half)], [-1], sketch.pick(None, [1]))
    halves = sketch.op("Neg", back), front
    rotated = sketch.op("Concat", *_near(sketch, halves, halves[::-1]), axis=_near(sketch, -1, 3, 1, 2))
    return _commuted(sketch, "Add", _commuted(sketch, "Mul", data, cos), _commuted(sketch, "Mul", rotated, sin))


def _heads(sketch, data, shape, heads, head_size, has_bias, perm=(0, 2, 1, 3)):
    projected = sketch.op("MatMul", data, sketch.constant(sketch.noise([shape[2], heads * head_size])))
    if sketch.mostly(has_bias, not has_bias, odds=0.95):
        bias = sketch.noise(sketch.mostly([heads * head_size], [1], odds=0.95))
        projected = _commuted(sketch, "Add", projected, sketch.constant(bias))
    leading = [size if isinstance(size, int) else 0 for size in shape[:2]]
    split = sketch.reshape(projected, [*sketch.mostly(leading, leading[::-1], odds=0.95), heads, head_size])
    return sketch.op("Transpose", split, perm=list(perm))


def _attend(sketch, query, key, value, merged_shape, mask=None):
    scores = sketch.op("MatMul", query, key)
    scores = sketch.op(sketch.pick("Div", "Mul"), scores, _scalar(sketch, _near(sketch, sketch.pick(0.5, 2), -1)))
    if mask:
        scores = _commuted(sketch, "Add", scores, mask)
    weights = sketch.op("Softmax", scores, axis=sketch.mostly(sketch.pick(-1, 3), None, 2))
    context = sketch.op(
        "Transpose", sketch.op("MatMul", weights, value), perm=_near(sketch, [0, 2, 1, 3], [0, 1, 2, 3])
    )
    width = merged_shape[-1]
    return sketch.reshape(context, sketch.mostly(merged_shape, [-1, width], [0, -1], [0, width, -1], [0, 0, 1, width]))


def attention(sketch):
    heads, head_size, has_bias = sketch.randint(1, 2), sketch.pick(2, 4), sketch.chance(0.7)
    shape = [sketch.size(), sketch.size(), sketch.mostly(heads * head_size, 3)]
    data, value_size = sketch.input(shape), sketch.mostly(head_size, 3)
    query = _heads(sketch, data, shape, heads, head_size, has_bias)
    key = _heads(sketch, data, shape, _near(sketch, heads, 1), head_size, has_bias, (0, 2, 3, 1))
    value = _heads(sketch, data, shape, heads, value_size, has_bias)
    return _attend(sketch, query, key, value, [*shape[:2], heads * value_size])


def grouped_attention(sketch):
    sketch.since(_near(sketch, 13, 9))
    batch, length, head_size = sketch.randint(1, 2), sketch.randint(1, 3), sketch.mostly(8, 2, 4)
    groups, repeats, has_bias = sketch.randint(1, 2), sketch.mostly(2, 1), sketch.chance(0.3)
    shape, heads = [batch, length, 4], groups * repeats
    data = sketch.input(shape)

    def repeated():
        axis = _near(sketch, 2, 1)
        wide = [batch, groups, length, head_size]
        wide.insert(axis, repeats)
        spread = sketch.along("Unsqueeze", _heads(sketch, data, shape, groups, head_size, has_bias), [axis])
        return sketch.reshape(sketch.op("Expand", spread, sketch.ints(wide)), [batch, heads, length, head_size])

    query = _heads(sketch, data, shape, heads, head_size, has_bias)
    key = sketch.op("Transpose", repeated(), perm=[0, 1, 3, 2])
    mask = np.triu(np.full([1, 1, length, length], _near(sketch, -np.inf, -1e4, -1)), _near(sketch, 1, 2))
    return _attend(sketch, query, key, repeated(), [batch, length, heads * head_size], sketch.constant(mask))
