"""Nodes that move data: transposes, reshapes, slices, and the arithmetic on shapes that feeds them."""

from math import prod

from scripts.fuzz.sketch import END, fixed


def _perm(sketch, rank):
    return sketch.mostly(sketch.sample(range(rank), rank), list(range(rank)), None, odds=0.7)


def _target(sketch, shape):
    """Another shape with as many elements."""
    cut = sketch.randint(0, len(shape))
    head, tail = shape[:cut], shape[cut:]
    return sketch.pick(shape, shape[::-1], [*head, -1], [-1, *tail], [*head, 1, *tail], [*(0 for _ in head), *tail])


def _reshape(sketch, data, target):
    return sketch.reshape(data, target, sketch.mostly(None, 0, 1))


def _bounds(sketch, count):
    starts = sketch.choices([0, 0, 1, -1, -2, 5, -9], k=count)
    ends = sketch.choices([END, END, 1, 2, 3, -1, 0, -END], k=count)
    return starts, ends


def one_transpose(sketch):
    shape = sketch.shape()
    return sketch.op("Transpose", sketch.input(shape), perm=_perm(sketch, len(shape)))


def transposes(sketch):
    shape = sketch.shape(2)
    data = sketch.input(shape)
    for _ in range(sketch.mostly(2, 3)):
        data = sketch.op("Transpose", data, perm=_perm(sketch, len(shape)))
    return data


def flatten(sketch):
    shape = sketch.mostly(sketch.shape(2, 2), sketch.shape())
    return sketch.op("Flatten", sketch.input(shape), axis=sketch.pick(None, 1, 0, -1, len(shape)))


def expand(sketch):
    shape = sketch.shape(0)
    return sketch.op("Expand", sketch.input(shape), sketch.ints(fixed(sketch.broadcast_with(shape))))


def pad(sketch):
    shape = sketch.shape()
    axes = sketch.axes(len(shape)) if sketch.opset >= 18 and sketch.chance(0.4) else None
    pads = [0] * 2 * len(axes or shape)
    pads[0], pads[len(pads) // 2] = sketch.mostly((0, 0), (1, -1), (-1, 1), (0, 1), odds=0.5)
    return sketch.pad(sketch.input(shape), pads, sketch.pick(None, 0, 2), sketch.mostly(None, "edge", "reflect"), axes)


def split(sketch):
    shape = sketch.shape()
    axis = sketch.axis(len(shape))
    (size,) = fixed([shape[axis]])
    sizes = sketch.mostly(sketch.pick(None, [size]), [size, 0], [0, size], [1, size - 1])
    return sketch.split(sketch.input(shape), len(sizes or [size]), sizes, axis)


def concats(sketch):
    shape = sketch.shape()
    data, axis = sketch.input(shape), sketch.axis(len(shape))
    empty = list(shape)
    empty[axis] = 0
    others = [sketch.pick(data, sketch.input(shape), sketch.input(empty)) for _ in range(sketch.randint(0, 2))]
    inner = sketch.op("Concat", data, *others, axis=axis)
    operands = sketch.pick([inner], [inner, inner], [data, inner], [inner, data, inner])
    return sketch.op("Concat", *operands, axis=sketch.mostly(axis, sketch.axis(len(shape))))


def slices(sketch):
    shape = sketch.shape(2)
    data = sketch.input(shape)
    for _ in range(sketch.mostly(2, 3)):
        axes = sketch.axes(len(shape), sketch.mostly(1, 2))
        steps = sketch.choices([1, 1, 2, -1], k=len(axes))
        bounds = _bounds(sketch, len(axes))
        if sketch.opset >= 10 and sketch.chance(0.1):
            parts = (bounds[0], [min(max(end, -9), 9) for end in bounds[1]], axes, steps)
            data = sketch.op("Slice", data, *(sketch.constant(part, "int32") for part in parts))
        else:
            data = sketch.slice(
                data, *bounds, sketch.mostly(axes, None, odds=0.9), sketch.mostly(steps, None, odds=0.9)
            )
    return data


def _squeeze(sketch, data, shape):
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    if not ones or sketch.chance(0.15):
        return sketch.along("Squeeze", data, None), [size for size in shape if size != 1]
    axes = sketch.sample(ones, sketch.randint(1, min(2, len(ones))))
    squeezed = sketch.along("Squeeze", data, [sketch.spell(axis, len(shape)) for axis in axes])
    return squeezed, [size for axis, size in enumerate(shape) if axis not in axes]


def _unsqueeze(sketch, data, shape):
    rank = len(shape) + sketch.randint(1, 2)
    axes, result = sketch.axes(rank, rank - len(shape)), list(shape)
    for axis in sorted(axis % rank for axis in axes):
        result.insert(axis, 1)
    return sketch.along("Unsqueeze", data, axes), result


def _reshape_step(sketch, data, shape):
    target = _target(sketch, shape)
    is_plain = 0 not in target and -1 not in target
    return _reshape(sketch, data, target), target if is_plain else shape


def _flatten_step(sketch, data, shape):
    axis = sketch.randint(0, len(shape))
    parts = [prod(part) if fixed(part) == part else "N" for part in (shape[:axis], shape[axis:])]
    return sketch.op("Flatten", data, axis=axis), parts


def _chain(sketch, steps, ones=0, source=None):
    shape = sketch.shape(1, 3)
    for _ in range(ones):
        shape.insert(sketch.randint(0, len(shape)), 1)
    data = (source or sketch.input)(shape)
    for step in steps:
        data, shape = step(sketch, data, shape)
    return data


def squeezes(sketch):
    return _chain(sketch, [_squeeze, _squeeze], ones=3)


def unsqueezes(sketch):
    return _chain(sketch, [_unsqueeze] * sketch.mostly(2, 3))


def squeeze_and_unsqueeze(sketch):
    if sketch.chance(0.4):
        return _chain(sketch, sketch.either_order(_squeeze, _unsqueeze), ones=1)
    shape = [sketch.size(), 1, sketch.size(), 1]
    axes = sketch.pick([1], [3], [-1], [1, 3], [3, 1], [-3, -1])
    first, second = sketch.either_order("Squeeze", "Unsqueeze")
    between = sketch.along(first, sketch.input(shape), axes)
    return sketch.along(second, between, sketch.mostly(axes, axes[::-1], [1], [-1]))


def one_reshape(sketch):
    return _chain(sketch, [_reshape_step])


def reshapes(sketch):
    return _chain(sketch, [_reshape_step] * sketch.mostly(2, 3))


def _family_steps(sketch, count):
    return sketch.choices([_squeeze, _unsqueeze, _reshape_step, _flatten_step], k=count)


def reshape_family(sketch):
    return _chain(sketch, _family_steps(sketch, sketch.randint(2, 3)), ones=1)


def reshaped_constant(sketch):
    sketch.allow_integers()
    sketch.has_free_dimensions = False
    constant = _chain(sketch, _family_steps(sketch, sketch.randint(1, 2)), ones=1, source=sketch.weight)
    return sketch.op("Add", sketch.input([]), constant)


def reshapes_around_elementwise(sketch):
    batch, rows, width = sketch.randint(1, 2), sketch.randint(1, 3), sketch.randint(1, 4)
    flat = [sketch.mostly(batch * rows, "N"), width]

    def unflattened(leading):
        return sketch.reshape(sketch.input(flat), [*leading, width])

    data = unflattened(sketch.pick([batch, rows], [-1, rows]))
    for _ in range(sketch.randint(1, 2)):
        if sketch.chance(0.4):
            data = sketch.op(sketch.pick("Relu", "Sigmoid", "Tanh", "Softmax"), data)
        elif sketch.chance(0.5):
            data = sketch.op("Sub", data, unflattened(sketch.pick([batch, rows], [rows, batch], [1, -1], [-1, 1])))
        else:
            data = sketch.op("Mul", data, sketch.weight(sketch.mostly([width], [], [rows, 1], [1, 1, 1, 1])))
    return sketch.reshape(data, sketch.mostly([-1, width], [batch, -1], [-1, rows, width], odds=0.85))


def _shape_node(sketch, data):
    if sketch.opset < 15 or sketch.chance(0.5):
        return sketch.op("Shape", data)
    return sketch.op("Shape", data, start=sketch.pick(None, 1, -1, -2, -9), end=sketch.pick(None, None, 2, -1, 0, 9))


def shape_of(sketch):
    return _shape_node(sketch, sketch.input(sketch.shape(0)))


def gather_from_shape(sketch):
    shape = sketch.shape(2)
    indices = sketch.pick(sketch.axis(len(shape)), sketch.axes(len(shape)), [[sketch.axis(len(shape))]])
    indices = sketch.constant(indices, sketch.mostly("int64", "int32"))
    return sketch.op("Gather", _shape_node(sketch, sketch.input(shape)), indices, axis=sketch.mostly(None, 0, -1))


def slice_of_shape(sketch):
    sizes = _shape_node(sketch, sketch.input(sketch.shape(2)))
    return sketch.slice(sizes, *_bounds(sketch, 1), sketch.pick(None, [0], [-1]), sketch.pick(None, [1], [2], [-1]))


def reshape_to_concat(sketch):
    shape = sketch.shape(2)
    data = sketch.input(shape)
    dtype, parts = sketch.mostly("int64", "int32"), []
    for position, axis in enumerate(sketch.mostly(range(len(shape)), sketch.sample(range(len(shape)), len(shape)))):
        if isinstance(shape[axis], int) and sketch.chance(0.7):
            size = sketch.mostly(shape[axis], -1, 0 if position == axis else shape[axis])
            parts.append(sketch.constant([size], dtype))
        else:
            size = sketch.op("Gather", sketch.op("Shape", data), sketch.ints([axis]))
            parts.append(size if dtype == "int64" else sketch.op("Cast", size, to=6))
    target = sketch.op("Concat", *parts, axis=0)
    target = target if dtype == "int64" else sketch.op("Cast", target, to=7)
    return sketch.op("Reshape", data, target, allowzero=sketch.mostly(None, 1) if sketch.opset >= 14 else None)


def gathers_of_split_indices(sketch):
    table_shape, index_shape = sketch.shape(1, 3), sketch.shape(1, 2)
    gather_axis, split_axis = sketch.randrange(len(table_shape)), sketch.randrange(len(index_shape))
    table_shape[gather_axis], index_shape[split_axis] = 3, 4
    table, indices = sketch.input(table_shape), sketch.bare_input(index_shape, "int64", (-3, 2))
    parts = sketch.split(indices, 2, sketch.pick(None, [1, 3], [0, 4]), sketch.spell(split_axis, len(index_shape)))
    axis = sketch.spell(gather_axis, len(table_shape))
    gathered = [sketch.op("Gather", table, part, axis=axis) for part in sketch.mostly(parts, parts[::-1])]
    rank = len(table_shape) + len(index_shape) - 1
    joined_axis = sketch.mostly(sketch.spell(gather_axis + split_axis, rank), sketch.axis(rank))
    return sketch.op("Concat", *gathered, axis=joined_axis)
