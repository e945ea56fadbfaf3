"""What a generator draws with: seeded choices, and a graph that grows a line of ONNX text at a time."""

from random import Random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from models.cases import random

END = 2**63 - 1
FREE_DIMENSIONS = ("N", "M")
LONG_AXES = (96, 130, 256, 333)
OPSETS = (9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 18, 19, 20, 21, 23)


class Input(NamedTuple):
    dtype: str
    shape: list
    # Both ends are included. None for any value.
    bounds: tuple | None = None


def dtype_code(dtype):
    return TensorProto.DataType.Value(dtype.upper())


def numpy_dtype(dtype):
    return helper.tensor_dtype_to_np_dtype(dtype_code(dtype))


def type_text(dtype, shape):
    return f"{dtype}[{', '.join(map(str, shape))}]" if len(shape) else dtype


def literal(array, name=""):
    """A tensor as ONNX text, which spells float16 by its bits."""
    dtype = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
    numbers = array.view(np.uint16) if dtype == "float16" else array.astype(int) if dtype == "bool" else array
    return f"{type_text(dtype, array.shape)} {name and name + ' = '}{{{', '.join(map(str, numbers.flat))}}}"


def fixed(shape):
    """The shape of a constant that broadcasts against `shape`."""
    return [1 if size in FREE_DIMENSIONS else size for size in shape]


class Sketch(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.choice(OPSETS)
        self.dtype = self.mostly("float", "double", "float16")
        self.has_free_dimensions = self.chance(0.5)
        self.inputs, self.constants, self.lines = {}, {}, []
        self.tensors = []
        self._names = 0
        # Past some size the guard shortens a region, so some graphs have axes that long.
        self._long_axes_left = 2 if self.chance(0.25) else 0

    # Choices

    def chance(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def mostly(self, usual, *near_misses, odds=0.75):
        return usual if self.chance(odds) else self.choice(near_misses)

    def either_order(self, *operands):
        return self.sample(operands, len(operands))

    def since(self, opset):
        if self.opset < opset:
            self.opset = self.choice([later for later in OPSETS if later >= opset])

    def allow_integers(self):
        self.dtype = self.mostly(self.dtype, "int32", "int64")

    def size(self):
        if self.has_free_dimensions and self.chance(0.35):
            return self.choice(FREE_DIMENSIONS)
        if self._long_axes_left and self.chance(0.6):
            self._long_axes_left -= 1
            return self.pick(*LONG_AXES)
        return self.mostly(self.pick(1, 2, 2, 3, 3, 4), 0, odds=0.97)

    def shape(self, lowest_rank=1, highest_rank=4):
        return [self.size() for _ in range(self.randint(lowest_rank, highest_rank))]

    def spell(self, axis, rank):
        """The same axis, sometimes counted from the end."""
        return axis - rank if self.opset >= 11 and self.chance(0.35) else axis

    def axis(self, rank):
        return self.spell(self.randrange(rank), rank)

    def axes(self, rank, count=None):
        count = self.randint(1, min(rank, 2)) if count is None else count
        return [self.spell(axis, rank) for axis in self.sample(range(rank), count)]

    def broadcast_with(self, shape):
        """A shape that broadcasts with `shape`, and may enlarge it."""
        other = [self.pick(1, 3) if size == 1 else self.pick(1, size) for size in shape]
        return self.mostly(other[self.randint(0, len(shape)) :], [1, *other], [2, *other])

    # Values

    def name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def bare_input(self, shape, dtype=None, bounds=None):
        name = self.name("x")
        self.inputs[name] = Input(dtype or self.dtype, list(shape), bounds)
        return name

    def input(self, shape):
        """Often behind a node, since many passes leave a graph's own inputs alone."""
        name = self.bare_input(shape)
        return self.op("Neg", name) if self.chance(0.4) else name

    def constant(self, values, dtype=None):
        name = self.name("c")
        with np.errstate(all="ignore"):
            self.constants[name] = np.asarray(values).astype(numpy_dtype(dtype or self.dtype))
        return name

    def ints(self, values):
        return self.constant(values, "int64")

    def noise(self, shape):
        return random(*fixed(shape), seed=self.getrandbits(32), scale=3 if "int" in self.dtype else 0.7).round(2)

    def weight(self, shape):
        """A constant, or now and then an input in its place."""
        return self.constant(self.noise(shape)) if self.chance(0.95) else self.bare_input(shape)

    # Nodes

    def op(self, op_type, *inputs, outputs=None, **attributes):
        """Add a node, and return its output's name, or a list if `outputs` is given. None leaves a thing out."""
        names = [self.name("v") for _ in range(outputs or 1)]
        given = ", ".join(_attribute(name, value) for name, value in attributes.items() if value is not None)
        operands = [name or '""' for name in inputs]
        while operands[-1:] == ['""']:
            operands.pop()
        self.lines.append(f"{', '.join(names)} = {op_type}{given and f' <{given}> '}({', '.join(operands)})")
        if op_type not in ("SequenceConstruct", "SequenceInsert", "SequenceEmpty", "Optional"):
            self.tensors += names
        return names if outputs else names[0]

    def body(self, inputs, draw):
        """The text of a subgraph, whose nodes `draw` adds and whose outputs it returns."""
        outer = self.lines, self.tensors
        self.lines, self.tensors = [], []
        outputs = draw()
        text = f"{self.name('body')} ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {'  '.join(self.lines)} }}"
        self.lines, self.tensors = outer
        return text

    # Ops whose attributes became inputs at some opset

    def along(self, op_type, data, axes, **attributes):
        """A Squeeze, an Unsqueeze or a reduction."""
        if self.opset < (13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.op(op_type, data, axes=axes, **attributes)
        return self.op(op_type, data, None if axes is None else self.ints(axes), **attributes)

    def slice(self, data, starts, ends, axes=None, steps=None):
        if self.opset < 10:
            return self.op("Slice", data, starts=starts, ends=ends, axes=axes)
        return self.op("Slice", data, *(part and self.ints(part) for part in (starts, ends, axes, steps)))

    def pad(self, data, pads, value=None, mode=None, axes=None):
        if self.opset < 11:
            return self.op("Pad", data, pads=pads, mode=mode, value=None if value is None else float(value))
        filling = None if value is None else self.constant(value)
        return self.op("Pad", data, self.ints(pads), filling, axes and self.ints(axes), mode=mode)

    def split(self, data, count, sizes, axis):
        if self.opset < 13:
            return self.op("Split", data, outputs=count, split=sizes, axis=axis)
        parts = count if self.opset >= 18 and not sizes else None
        return self.op("Split", data, sizes and self.ints(sizes), outputs=count, axis=axis, num_outputs=parts)

    def reshape(self, data, target, allowzero=None):
        """A free dimension in `target` becomes 0 or -1, as an exporter would write it."""
        target = [self.pick(0, -1) if size in FREE_DIMENSIONS else size for size in target]
        return self.op("Reshape", data, self.ints(target), allowzero=allowzero if self.opset >= 14 else None)


def _attribute(name, value):
    if isinstance(value, np.ndarray):
        return f"{name} = {literal(value)}"
    if isinstance(value, str) and value.isidentifier():
        return f'{name} = "{value}"'
    return f"{name}: ints = []" if value == [] else f"{name} = {value}"
