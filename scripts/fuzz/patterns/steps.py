"""Arithmetic that is exact on whole numbers, before each kind of step: filters, means, votes and ramps."""

import numpy as np

_SIDE = 6


def _image(sketch):
    sketch.since(13)
    sketch.dtype = sketch.mostly("float", "double", odds=0.9)
    shape = [sketch.pick(1, 2, "N"), sketch.pick(1, 1, 2, 3), _SIDE, _SIDE]
    if sketch.chance(0.25):
        return sketch.op("Cast", sketch.bare_input(shape, "uint8"), to=1 if sketch.dtype == "float" else 11), shape
    return sketch.bare_input(shape), shape


def _whole(sketch, shape):
    if sketch.chance(0.5):
        return np.ones(shape)
    return np.reshape([sketch.randint(sketch.pick(0, -2), 4) for _ in range(np.prod(shape))], shape)


def _scaled(sketch, value, divisor):
    """Divided in one of the ways that people write."""
    if sketch.chance(0.6):
        return sketch.op("Div", value, sketch.constant(divisor))
    return sketch.op("Mul", *sketch.either_order(value, sketch.constant(1 / divisor)))


def _shifted(sketch, value, *shifts):
    return sketch.op(sketch.pick("Add", "Sub"), value, sketch.constant(sketch.pick(*shifts)))


def filters(sketch):
    value, shape = _image(sketch)
    side, features = sketch.pick(1, 3, 3, 5), sketch.pick(1, 2)
    kernel = _whole(sketch, [features, shape[1], side, side])
    divisor = sketch.mostly(max(abs(kernel[0].sum()), 1), 3, 10, 255)
    if sketch.chance(0.25):
        value = _scaled(sketch, value, sketch.pick(3, 10)) if sketch.chance(0.4) else _shifted(sketch, value, 1, 128)
    value = sketch.op("Conv", value, sketch.constant(kernel), sketch.mostly(None, sketch.constant([1] * features)))
    if sketch.chance(0.2):
        value = sketch.op("Conv", value, sketch.constant(_whole(sketch, [1, features, 1, 1]) / sketch.pick(1, 3)))
    elif sketch.chance(0.2):
        vectors = (sketch.constant([number] * features) for number in (1 / divisor, 0, sketch.pick(0, 1), 1))
        return sketch.op("BatchNormalization", value, *vectors, epsilon=0.0)
    value = _scaled(sketch, value, divisor)
    return _shifted(sketch, value, 1, 0.5, 100) if sketch.chance(0.3) else value


def votes(sketch):
    value, _ = _image(sketch)
    weights = _whole(sketch, [_SIDE, sketch.pick(1, 3)])
    value = sketch.op("MatMul", value, sketch.constant(weights))
    if sketch.chance(0.4):
        value = sketch.op("Add", value, sketch.constant(_whole(sketch, weights.shape[1:])))
    return _scaled(sketch, value, sketch.mostly(_SIDE, 3, 7, 100))


def means(sketch):
    value, _ = _image(sketch)
    kind = sketch.pick("ReduceMean", "ReduceSum")
    for axis in sketch.sample([2, 3], 2):
        value = sketch.along(kind, value, [axis], keepdims=1)
    for _ in range(sketch.randint(0, 2)):
        value = sketch.op("Mul", value, sketch.constant(sketch.pick(3, 36, 1 / 36, 0.1, 255)))
    return value


def ramps(sketch):
    value, _ = _image(sketch)
    height = sketch.pick(6, 25, 100, 100, 255, 3600)
    if sketch.chance(0.5):
        value = sketch.op("Add", value, sketch.constant(sketch.pick(3, -10, -1.7e9)))
    if sketch.chance(0.5):
        value = _scaled(sketch, sketch.op("Clip", value, sketch.constant(0), sketch.constant(height)), height)
    else:
        value = sketch.op("Clip", _scaled(sketch, value, height), sketch.constant(0), sketch.constant(1))
    return sketch.op("Mul", value, sketch.constant(sketch.pick(10, height))) if sketch.chance(0.7) else value


def _step(sketch, value):
    level = sketch.constant(sketch.pick(0, 1, 1, 2, 0.5, 7, 0.2))
    kind = sketch.pick("compare", "cast", "round", "singular", "divisor", "shift", "search")
    if kind == "compare":
        return sketch.op(sketch.pick("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), value, level)
    if kind == "cast":
        return sketch.op("Cast", value, to=sketch.pick(6, 7, 9))
    if kind == "round":
        return sketch.op(sketch.pick("Ceil", "Floor", "Round", "Sign"), value)
    if kind == "search":
        return sketch.op(sketch.pick("ArgMax", "ArgMin"), value, axis=-1)
    if kind == "shift":
        far = sketch.constant(1.5 * 2 ** (52 if sketch.dtype == "double" else sketch.pick(23, 15)))
        return sketch.op("Sub", sketch.op("Add", value, far), far)
    value = sketch.op("Sub", value, level) if sketch.chance(0.7) else value
    if kind == "divisor":
        return sketch.op("Div", sketch.constant(1), value)
    return sketch.op(sketch.pick("Log", "Reciprocal", "Sqrt"), value)


def before_a_step(arithmetic):
    return lambda sketch: _step(sketch, arithmetic(sketch))
