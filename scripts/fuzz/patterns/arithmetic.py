"""Elementwise nodes, reductions, and work that is repeated or unused."""

import numpy as np

from scripts.fuzz.sketch import dtype_code, fixed, numpy_dtype

REDUCTIONS = [f"Reduce{kind}" for kind in "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split()]


def casts(sketch):
    sketch.allow_integers()
    data = sketch.input(sketch.shape(0))
    for _ in range(sketch.randint(1, 3)):
        dtype = sketch.mostly(sketch.dtype, "float", "double", "float16", "int32", "int64", "bool", odds=0.5)
        data = sketch.op("Cast", data, to=dtype_code(dtype))
    return data


def dropout(sketch):
    data, ratio, outputs = sketch.input(sketch.shape()), sketch.pick(None, 0.0, 0.0, 0.5), sketch.mostly(1, 2)
    if sketch.opset < 12:
        return sketch.op("Dropout", data, ratio=ratio, outputs=outputs)
    # Only with a ratio of 0 does training give the same values on each run.
    training = sketch.pick(None, sketch.constant(ratio == 0 and sketch.chance(0.5), "bool"))
    return sketch.op("Dropout", data, None if ratio is None else sketch.constant(ratio), training, outputs=outputs)


def identities(sketch):
    data = sketch.input(sketch.shape(0))
    copies = [sketch.op("Identity", sketch.mostly(data, sketch.weight([2])))]
    for _ in range(sketch.randint(0, 2)):
        copies.append(sketch.op("Identity", sketch.choice([data, *copies])))
    return copies[-2:]


def repeated_op(sketch):
    op_type = sketch.pick("Ceil", "Floor", "Round", "Relu", "Sign", "Abs", "Neg", "Reshape", "LeakyRelu", "Softmax")
    shape = sketch.shape()
    data = sketch.input(shape)
    if op_type == "Reshape":
        return sketch.reshape(sketch.reshape(data, sketch.pick([-1, 1], shape[::-1])), sketch.pick([0, -1], shape))
    return sketch.op(sketch.mostly(op_type, "Relu", "Floor"), sketch.op(op_type, data))


def op_with_unit(sketch):
    units = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Concat": 0}
    op_type, shape = sketch.choice(list(units)), sketch.shape()
    sketch.allow_integers()
    if op_type in ("And", "Or"):
        sketch.dtype = "bool"
    if op_type == "Concat":  # Beside an empty operand of other sizes, onnxruntime returns memory that it never wrote.
        shape = [*shape[:1], *fixed(shape[1:])]
    data = sketch.bare_input(shape)
    if op_type == "Concat":
        return sketch.op("Concat", *sketch.either_order(data, sketch.weight([0, *shape[1:]])), axis=0)
    unit = np.full(fixed(sketch.broadcast_with(shape)), float(units[op_type]))
    if unit.size:
        unit.flat[-1] += sketch.mostly(0, 1, 0.25, 1e-3)
    operands = data, sketch.constant(unit)
    return sketch.op(op_type, *sketch.mostly(operands, operands[::-1]))


def multiplications(sketch):
    sketch.allow_integers()
    shape = sketch.shape()
    data = sketch.input(shape)
    # The product of two such factors may not fit the dtype, although each step does.
    large = 300.0 if sketch.dtype == "float16" else 1e20
    if "int" not in sketch.dtype and sketch.chance(0.15):
        data = sketch.op("Div", data, sketch.constant(large))
        return sketch.op("Mul", sketch.op("Mul", data, sketch.constant(large)), sketch.constant(large / 8))
    for _ in range(sketch.mostly(2, 3)):
        factor = sketch.weight(sketch.pick([], sketch.broadcast_with(shape)))
        data = sketch.op("Mul", *sketch.either_order(data, factor))
    return data


def where(sketch):
    shape = sketch.shape()
    condition = sketch.bare_input(sketch.broadcast_with(shape), "bool")
    for _ in range(sketch.mostly(1, 2)):
        condition = sketch.op("Not", condition)
    chosen = sketch.op("Where", condition, sketch.input(shape), sketch.weight(sketch.broadcast_with(shape)))
    return sketch.op("Where", condition, chosen, sketch.constant(2)) if sketch.chance(0.2) else chosen


def where_of_bools(sketch):
    """onnxruntime has no kernel for a Where of bools, so these are the nearest graphs that it runs."""
    shape = sketch.shape()
    branches = [sketch.op("Cast", sketch.bare_input(sketch.broadcast_with(shape), "bool"), to=2) for _ in range(2)]
    branches[0] = sketch.mostly(branches[0], sketch.constant(0, "uint8"), sketch.constant([1], "uint8"))
    chosen = sketch.op("Where", sketch.bare_input(shape, "bool"), *sketch.either_order(*branches))
    return sketch.op("Cast", chosen, to=9)


def _arg_reduce(sketch, data, axis, last):
    attributes = {"axis": axis, "keepdims": sketch.pick(None, 0, 1), "select_last_index": last}
    return sketch.op(sketch.mostly("ArgMax", "ArgMin"), data, **attributes)


def argmax_of_monotone(sketch):
    shape = sketch.shape()
    op_type = sketch.pick("Exp", "Log", "Sqrt", "Softmax", "Softmax", "LogSoftmax", "Sigmoid", "Relu", "Neg")
    axis = sketch.axis(len(shape))
    inner_axis = sketch.mostly(axis, None, sketch.axis(len(shape))) if "Softmax" in op_type else None
    # The ArgMax of a NaN is not defined.
    data = sketch.op("Abs", sketch.input(shape)) if op_type in ("Log", "Sqrt") else sketch.input(shape)
    data = sketch.op(op_type, data, axis=inner_axis)
    return _arg_reduce(sketch, data, sketch.mostly(axis, None), sketch.mostly(None, 1) if sketch.opset >= 12 else None)


def argmax_of_last_index(sketch):
    sketch.since(12)
    sketch.allow_integers()
    shape = sketch.shape()
    return _arg_reduce(sketch, sketch.input(shape), sketch.mostly(sketch.axis(len(shape)), None), sketch.mostly(1, 0))


def log_of_softmax(sketch):
    shape = sketch.shape()
    softmax = sketch.op("Softmax", sketch.input(shape), axis=sketch.mostly(sketch.axis(len(shape)), None))
    return sketch.op("Log", softmax)


def softmax_of_one(sketch):
    shape = sketch.shape()
    axis = sketch.axis(len(shape))
    shape[axis] = sketch.mostly(1, sketch.size())
    return sketch.op(
        sketch.mostly("Softmax", "LogSoftmax", "Hardmax"), sketch.input(shape), axis=sketch.mostly(axis, None)
    )


def _reduce(sketch, op_type, data, axes, keepdims):
    takes_input = sketch.opset >= (13 if op_type == "ReduceSum" else 18)
    axes = sketch.mostly(axes, None, [] if takes_input else None, odds=0.85)
    noop = sketch.pick(None, 1) if takes_input and not axes else None
    return sketch.along(op_type, data, axes, keepdims=keepdims, noop_with_empty_axes=noop)


def reduction_of_one(sketch):
    sketch.allow_integers()
    shape = sketch.shape()
    axes = sketch.axes(len(shape))
    for axis in axes:
        shape[axis] = sketch.mostly(1, sketch.size(), odds=0.85)
    return _reduce(sketch, sketch.choice(REDUCTIONS), sketch.input(shape), axes, sketch.pick(None, 1, 1, 0))


def reductions(sketch):
    sketch.allow_integers()
    shape, op_type = sketch.shape(3), sketch.choice(REDUCTIONS[:5] + REDUCTIONS)
    axes, keepdims = sketch.axes(len(shape)), sketch.pick(None, 0, 1)
    first = _reduce(sketch, op_type, sketch.input(shape), axes, keepdims)
    rank = len(shape) - len(axes) if keepdims == 0 else len(shape)
    op_type = sketch.mostly(op_type, *REDUCTIONS, odds=0.9)
    return _reduce(sketch, op_type, first, sketch.axes(rank), sketch.pick(keepdims, 0, 1))


def reduction_then_unsqueeze(sketch):
    shape = sketch.shape(2)
    axes = sketch.axes(len(shape))
    reduced = _reduce(sketch, sketch.choice(REDUCTIONS), sketch.input(shape), axes, sketch.mostly(0, 1, None))
    return sketch.along("Unsqueeze", reduced, sketch.mostly(axes, axes[::-1], sketch.axes(len(shape))))


def twin_nodes(sketch):
    shape = sketch.shape(2)
    data, other = sketch.input(shape), sketch.input(shape)

    def branch(op_type):
        return sketch.body([], lambda: [sketch.op(op_type, data)])

    def filled(value):
        return sketch.op("ConstantOfShape", sizes, value=np.float32([value]))

    sizes, condition = sketch.op("Shape", data), sketch.bare_input([], "bool")
    twin = sketch.pick(
        lambda: sketch.op("Sub", *sketch.mostly((data, other), (other, data))),
        lambda: sketch.op("LeakyRelu", data, alpha=sketch.pick(None, 0.01, 0.5)),
        lambda: sketch.op("Softmax", data, axis=sketch.pick(None, 0, -1)),
        lambda: sketch.op("Clip", data, *sketch.either_order(None, bound)),
        lambda: sketch.op("Split", data, outputs=sketch.pick(1, 2))[0],
        lambda: sketch.op("If", condition, then_branch=branch(sketch.pick("Abs", "Neg")), else_branch=branch("Relu")),
        lambda: sketch.op("Div", sketch.constant(1, "float"), filled(sketch.pick(0.0, -0.0, 2.0))),
    )
    bound = sketch.constant(0.5)
    return [twin(), twin()]


def twin_constants(sketch):
    sketch.allow_integers()
    values = sketch.pick(sketch.noise([2, 2]), np.zeros([2, 2]), np.ones([1])).astype(numpy_dtype(sketch.dtype))
    twin = sketch.mostly(values, values.ravel(), values.T, -values, values[None], odds=0.5)
    data, dtype = sketch.input([]), sketch.mostly(sketch.dtype, "int32", "float")
    first, second = sketch.constant(values), sketch.constant(twin, dtype)
    if dtype != sketch.dtype:
        second = sketch.op("Cast", second, to=dtype_code(sketch.dtype))
    if "int" in sketch.dtype:
        return [sketch.op("Add", data, first), sketch.op("Sub", data, second)]
    # Dividing tells the two zeros apart, and Tanh makes the difference finite.
    return [sketch.op("Tanh", sketch.op("Div", data, divisor)) for divisor in (first, second)]


def constant_node(sketch):
    sketch.since(12)
    attribute, value, dtype = sketch.pick(
        ("value", sketch.noise([2]), "float"),
        ("value", np.zeros([0], np.int64), "int64"),
        ("value_float", 1.5, "float"),
        ("value_floats", [1.5, 2.0], "float"),
        ("value_int", 3, "int64"),
        ("value_ints", [3, 4], "int64"),
    )
    constant = sketch.op("Constant", **{attribute: value})
    return sketch.op("Add", sketch.bare_input([1], dtype), constant)


def unused_values(sketch):
    shape = sketch.shape()
    data, captured = sketch.input(shape), sketch.weight([])
    sketch.constant(sketch.noise([2]))
    sketch.op("Mul", sketch.op("Abs", data), sketch.weight([]))
    only_in_body = sketch.op("Relu", data)
    branches = {
        "then_branch": sketch.body([], lambda: [sketch.op("Add", only_in_body, captured)]),
        "else_branch": sketch.body([], lambda: [sketch.op("Neg", data)]),
    }
    chosen = sketch.op("If", sketch.bare_input([], "bool"), **branches)
    return sketch.pick(chosen, only_in_body, sketch.choice(sketch.op("Dropout", chosen, outputs=2)))
