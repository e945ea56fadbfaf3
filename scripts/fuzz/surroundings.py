"""Turns a pattern into a whole graph: with neighbours, with extra consumers, and sometimes inside a body."""

from scripts.fuzz.sketch import literal, type_text


def graph_text(sketch, generator):
    """The outputs have no types yet."""
    drawn = generator(sketch)
    outputs = _add_consumers(sketch, [drawn] if isinstance(drawn, str) else drawn)
    if sketch.chance(0.25):
        if sketch.chance(0.6):
            _constants_to_nodes(sketch)
        outputs = sketch.pick(_inside_if, _inside_loop, _inside_scan)(sketch, outputs)
    if sketch.chance(0.15):
        _constants_to_nodes(sketch)

    is_anonymous = sketch.chance(0.3)
    inputs = [
        f"{type_text(dtype, ['?' if is_anonymous and isinstance(size, str) else size for size in shape])} {name}"
        for name, (dtype, shape, _) in sketch.inputs.items()
    ]
    constants = ",\n     ".join(literal(array, name) for name, array in sketch.constants.items())
    lines = [f"fuzzed ({', '.join(inputs)}) => ({', '.join(outputs)})", f"{constants and f'<{constants}> '}{{"]
    return "\n    ".join(lines + sketch.lines) + "\n}"


def _add_consumers(sketch, results):
    inner = [name for name in sketch.tensors if name not in results]
    outputs = [_consume(sketch, name) if sketch.chance(0.7) else name for name in results]
    if inner and sketch.chance(0.2):
        shared = sketch.choice(inner)
        outputs.append(shared if sketch.chance(0.5) else _consume(sketch, shared))
    return outputs


def _consume(sketch, name):
    op_type = sketch.mostly("Neg", "Abs", "Identity", "Cast", "Shape")
    return sketch.op(op_type, name, to=1 if op_type == "Cast" else None)


def _constants_to_nodes(sketch):
    sketch.lines[:0] = [f"{name} = Constant <value = {literal(array)}> ()" for name, array in sketch.constants.items()]
    sketch.constants = {}


def _take_as_body(sketch, inputs, outputs):
    lines, sketch.lines = sketch.lines, []
    head = f"{sketch.name('body')} ({', '.join(inputs)}) => ({', '.join(outputs)}) {{"
    return "\n        ".join([head, *lines]) + "\n    }"


def _inside_if(sketch, outputs):
    branch = _take_as_body(sketch, [], outputs)
    condition = sketch.bare_input([], "bool") if sketch.chance(0.7) else sketch.constant(True, "bool")
    return sketch.op("If", condition, outputs=len(outputs), then_branch=branch, else_branch=branch)


def _carry_first_input(sketch):
    """Make the first input a state that changes on each turn. Gives its declaration, next value and first value."""
    name = next(iter(sketch.inputs))
    dtype, shape, bounds = sketch.inputs.pop(name)
    following = sketch.op("Identity" if bounds or dtype == "bool" else "Neg", name)
    return f"{type_text(dtype, shape)} {name}", following, sketch.bare_input(shape, dtype, bounds)


def _inside_loop(sketch, outputs):
    if sketch.chance(0.5):
        state, following, first = _carry_first_input(sketch)
    else:  # Before opset 11, a Loop must carry something.
        state, following, first = "int64 count", sketch.op("Add", "count", "trip"), sketch.ints(0)
    body = _take_as_body(
        sketch, ["int64 trip", "bool going", state], [sketch.op("Identity", "going"), following, *outputs]
    )
    trips = sketch.bare_input([], "int64", (1, 3)) if sketch.chance(0.6) else sketch.ints(2)
    return sketch.op("Loop", trips, sketch.constant(True, "bool"), first, outputs=1 + len(outputs), body=body)[1:]


def _inside_scan(sketch, outputs):
    if sketch.chance(0.5):
        state, following, first = _carry_first_input(sketch)
        body = _take_as_body(sketch, [state, "float tick"], [following, *outputs])
        ticks = sketch.bare_input([3], "float")
        return sketch.op("Scan", first, ticks, outputs=1 + len(outputs), num_scan_inputs=1, body=body)[1:]
    name = next(iter(sketch.inputs))
    dtype, shape, bounds = sketch.inputs.pop(name)
    body = _take_as_body(sketch, [f"{type_text(dtype, shape)} {name}"], outputs)
    stacked = sketch.bare_input([2, *shape], dtype, bounds)
    return sketch.op("Scan", stacked, outputs=len(outputs), num_scan_inputs=1, body=body)
