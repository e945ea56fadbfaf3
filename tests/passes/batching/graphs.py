"""Random graphs for one sample, of ops that move, merge, index and reduce the axis of the batch."""

import math
from random import Random

import numpy as np
from onnx import TensorProto, helper

from onnxsim_guard.ir.arrays import from_array
from tests.helpers import run
from tests.versions import skip_without

_TRIES = 60


class Sketch:
    """Nodes are drawn without care, and one stays if onnxruntime runs it."""

    def __init__(self, seed):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.nodes, self.stored, self.opset = [], [], self.random.choice([17, 18, 21])
        self.inputs = {f"x{k}": (1, *self.some_shape(0, 3)) for k in range(self.random.randint(1, 2))}
        self.shapes = dict(self.inputs)

    def some_shape(self, least, most):
        return tuple(self.random.choice([1, 2, 2, 3, 4]) for _ in range(self.random.randint(least, most)))

    def constant(self, array):
        self.stored.append(from_array(np.asarray(array), f"c{len(self.stored)}"))
        return self.stored[-1].name

    def ints(self, numbers):
        return self.constant(np.array(numbers, np.int64))

    def weight(self, shape):
        return self.constant(self.numbers.standard_normal(shape).astype(np.float32))

    def add(self, op, *inputs, results=1, **settings):
        names = [f"v{len(self.nodes)}_{k}" for k in range(results)]
        self.nodes.append(helper.make_node(op, inputs, names, **settings))
        return self.random.choice(names[: 1 if op == "TopK" else None])

    def model(self, outputs):
        def declared(name):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shapes.get(name))

        graph = helper.make_graph(
            self.nodes, "g", [*map(declared, self.inputs)], [*map(declared, outputs)], self.stored
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def grow(self):
        nodes, stored = len(self.nodes), len(self.stored)
        x = self.random.choice([*self.shapes][-3:])
        try:
            name = self.draw(x, self.shapes[x])
            (result,) = run(self.model([name]), {n: np.ones(shape, np.float32) for n, shape in self.inputs.items()})
        except Exception:
            result = None
        if result is not None and 0 < result.size <= 600 and result.ndim <= 5:
            self.shapes[name] = result.shape
        else:
            del self.nodes[nodes:], self.stored[stored:]

    def draw(self, x, shape):
        pick, add, ints, rank = self.random.choice, self.add, self.ints, len(shape)
        axis, other, flag = self.random.randint(-rank, max(rank - 1, 0)), pick([*self.shapes]), pick([0, 1])
        some = self.random.sample(range(rank), self.random.randint(0, rank))

        def regrouped():
            sizes, left = [], math.prod(shape)
            for _ in range(self.random.randint(0, 3)):
                sizes.append(pick([size for size in range(1, left + 1) if left % size == 0]))
                left //= sizes[-1]
            return self.random.sample([*sizes, pick([left, -1])], len(sizes) + 1)

        def alike():
            return self.weight([pick([size, size, 1]) for size in shape[self.random.randint(0, rank) :]])

        def places(dims, wanted):
            return ints(np.stack([self.numbers.integers(-size, size, wanted) for size in dims], -1))

        def best():
            return add("ArgMax", x, axis=axis)

        return pick(
            [
                lambda: add("Reshape", x, ints(regrouped())),
                lambda: add("Reshape", x, ints(regrouped())),
                lambda: add("Reshape", x, add("Shape", other)),
                lambda: add("Transpose", x, perm=self.random.sample(range(rank), rank)),
                lambda: add("Transpose", x),
                lambda: add("Flatten", x, axis=axis),
                lambda: add("Squeeze", x, *[ints([axis])] * flag),
                lambda: add("Unsqueeze", x, ints([axis])),
                lambda: add(pick(["Add", "Mul", "Max"]), x, other),
                lambda: add("Sub", *self.random.sample([x, pick([alike(), self.weight(self.some_shape(0, 4))])], 2)),
                lambda: add("Where", add("Greater", x, alike()), other, alike()),
                lambda: add("Tanh", x),
                lambda: add("Softmax", x, axis=axis),
                lambda: add("CumSum", x, ints(axis)),
                lambda: add("ReduceSum", x, *[ints(some)] * bool(some), keepdims=flag),
                lambda: add("TopK", x, ints([1 + flag]), results=2, axis=axis),
                lambda: add("Concat", x, pick([other, x, self.weight(shape)]), axis=axis),
                lambda: add("Split", x, ints([1, shape[axis] - 1]), results=2, axis=axis),
                lambda: add(
                    "Slice", x, ints([pick([0, 1, -1])]), ints([pick([1, 9, -9])]), ints([axis]), ints([1 - 2 * flag])
                ),
                lambda: add("Pad", x, ints([pick([0, 0, 1]) for _ in range(2 * rank)])),
                lambda: add("Tile", x, ints([pick([1, 1, 2]) for _ in shape])),
                lambda: add("Expand", x, ints(self.some_shape(1, 4))),
                lambda: add(
                    "Gather", x, ints(self.numbers.integers(-1, shape[axis], self.some_shape(0, 2))), axis=axis
                ),
                lambda: add("Gather", pick([x, self.weight(shape)]), best(), axis=axis),
                lambda: add("GatherElements", pick([x, self.weight(shape)]), best(), axis=axis),
                lambda: add("ScatterElements", x, best(), add("Cast", best(), to=1), axis=axis),
                lambda: add("GatherND", x, places(shape[: 1 + flag], self.some_shape(0, 2))),
                lambda: add("ScatterND", x, places(shape[: 1 + flag], (1,)), self.weight((1, *shape[1 + flag :]))),
                lambda: add("MatMul", x, pick([other, self.weight((*self.some_shape(0, 1), shape[-1], 2))])),
                lambda: add("MatMul", self.weight((*self.some_shape(0, 2), shape[-2:][0])), x),
                lambda: add(
                    "Gemm", x, pick([other, x]), self.weight(self.some_shape(0, 2)), transA=flag, transB=1 - flag
                ),
                lambda: add(
                    "Einsum", x, other, equation=pick(["...i,...i->...", "ij,kj", "abc,dbc->da", "a...,a...->a"])
                ),
                lambda: add("Conv", x, self.weight((2, shape[1], *[1] * (rank - 2)))),
                lambda: add("LayerNormalization", x, self.weight(shape[axis:]), axis=axis, epsilon=0.1),
                lambda: add("Resize", x, "", "", ints([size + pick([0, 0, 1, size]) for size in shape])),
                lambda: add("Trilu", x),
                lambda: add("Cast", add("NonZero", x), to=1) if self.random.random() < 0.3 else add("Neg", x),
            ]
        )()


def random_model(seed):
    skip_without(onnxruntime="1.32", to="survive the nodes that are drawn without care")
    sketch = Sketch(seed)
    wanted = len(sketch.inputs) + sketch.random.randint(3, 10)
    for _ in range(_TRIES):
        if len(sketch.shapes) < wanted:
            sketch.grow()
    read = {name for node in sketch.nodes for name in node.input}
    return sketch.model([name for name in sketch.shapes if name not in read and name not in sketch.inputs])
