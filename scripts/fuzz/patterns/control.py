"""Branches, loops, sequences and optionals whose outcome is known in advance."""

from scripts.fuzz.sketch import type_text


def constant_if(sketch):
    shape = sketch.shape()
    data, count = sketch.input(shape), sketch.randint(1, 2)

    def result(depth):
        kind = sketch.pick("Identity", "Add", "Constant", "If" if depth else "Abs")
        if kind == "If":
            return choose(1, depth - 1)[0]
        if kind == "Constant":
            return sketch.op("Identity", sketch.weight(shape))
        return sketch.op(kind, data, sketch.weight([]) if kind == "Add" else None)

    def choose(outputs, depth):
        def branch():
            # Never one value twice: onnxruntime would leave one of the outputs unfilled.
            return [result(depth) for _ in range(outputs)]

        condition = sketch.constant(sketch.pick(True, False, [True], [False]), "bool")
        branches = {name: sketch.body([], branch) for name in ("then_branch", "else_branch")}
        return sketch.op("If", condition, outputs=outputs, **branches)

    return choose(count, depth=1)


def counted_loop(sketch):
    shape, has_history = sketch.shape(0, 2), sketch.chance(0.35)
    first, second = sketch.input(shape), sketch.input(shape)
    trip, going, left, right = (sketch.name(prefix) for prefix in ("trip", "going", "left", "right"))

    def step():
        again = sketch.pick(
            lambda: going,
            lambda: sketch.op("Identity", going),
            lambda: sketch.op("Identity", sketch.constant(sketch.mostly(True, False), "bool")),
            lambda: sketch.op("Less", trip, sketch.ints(1)),
        )()
        total = sketch.op(
            "Add", left, sketch.pick(right, first, sketch.op("CastLike", trip, left) if sketch.opset >= 15 else left)
        )
        carried = sketch.mostly(
            [total, sketch.op("Neg", right)], [right, left], [total, left], [total, total], odds=0.5
        )
        return [again, *carried, sketch.op("Abs", sketch.pick(total, left))] if has_history else [again, *carried]

    state = type_text(sketch.dtype, shape)
    body = sketch.body([f"int64 {trip}", f"bool {going}", f"{state} {left}", f"{state} {right}"], step)
    trips = sketch.ints(sketch.mostly(sketch.randint(1, 4), 0, -1, [2]))
    condition = sketch.pick(None, sketch.constant(sketch.mostly(True, False), "bool"))
    return sketch.op("Loop", trips, condition, first, second, outputs=3 if has_history else 2, body=body)


def _sequence(sketch):
    sketch.since(11)
    items = [sketch.input(sketch.shape(1, 2)) for _ in range(sketch.randint(1, 3))]
    sequence = sketch.op("SequenceConstruct", *sketch.choices(items, k=len(items)))
    if sketch.chance(0.2):
        sequence = sketch.op("SequenceInsert", sequence, items[0], sketch.pick(None, sketch.ints(0)))
    return sequence, len(items)


def sequence_at(sketch):
    sequence, length = _sequence(sketch)
    position = sketch.constant(sketch.randrange(-length, length), sketch.mostly("int64", "int32"))
    return sketch.op("SequenceAt", sequence, position)


def sequence_length(sketch):
    return sketch.op("SequenceLength", _sequence(sketch)[0])


def _optional(sketch):
    sketch.since(15)
    data = sketch.input(sketch.shape())
    return data if sketch.opset >= 18 and sketch.chance(0.3) else sketch.op("Optional", data)


def optional_element(sketch):
    return sketch.op("OptionalGetElement", _optional(sketch))


def optional_presence(sketch):
    optional = _optional(sketch)
    if sketch.chance(0.3):
        optional = sketch.op("Optional", type="float[2]")
    return sketch.op("OptionalHasElement", optional)
