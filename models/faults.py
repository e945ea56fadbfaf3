"""Wrong rewrites that ordinary test inputs do not reach, each with inputs that do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from models.cases import parse, random


class Fault(NamedTuple):
    model: Callable
    feeds: Callable
    # Edits a graph, in which the node at fault is the one that gives `a`.
    plant: Callable


def becomes(op_type):
    def plant(graph):
        node = next(node for node in graph.node if node.output[0] == "a")
        del node.input[1:], node.attribute[:]
        node.op_type = op_type

    return plant


def widen_epsilon(graph):
    next(entry for node in graph.node for entry in node.attribute if entry.name == "epsilon").f = 1e-5


def around(node, declared, **constants):
    """The node between two that stay."""
    result = declared.partition("[")[0] + "[" + ", ".join("?" * (declared.count(",") + 1)) + "]"
    return lambda: parse(f"g ({declared} x) => ({result} y) {{ n = Neg(x)  a = {node}  y = Neg(a) }}", **constants)


FAULTS = {
    "clip_becomes_relu": Fault(
        around("Clip(n, low, high)", "float[2, 3]", low=np.float32(0), high=np.float32(6)),
        lambda: {"x": np.full((2, 3), -7, np.float32)},
        becomes("Relu"),
    ),
    "slice_of_a_free_axis_goes": Fault(
        around("Slice(n, start, end, axis)", "float[2, length]", start=[0], end=[64], axis=[1]),
        lambda: {"x": random(2, 65)},
        becomes("Identity"),
    ),
    "integer_abs_goes": Fault(
        around("Abs(n)", "int64[4]"), lambda: {"x": np.int64([1, 2, -3, 4])}, becomes("Identity")
    ),
    "integer_mod_goes": Fault(
        around("Mod(n, seven)", "int64[4]", seven=np.int64(7)),
        lambda: {"x": np.int64([-1, -2, -8, -4])},
        becomes("Identity"),
    ),
    "epsilon_grows": Fault(
        around("LayerNormalization <epsilon = 1e-12> (n, scale)", "float[2, 16]", scale=random(16)),
        lambda: {"x": random(2, 16, scale=1e-3)},
        widen_epsilon,
    ),
    "reversal_of_64_mib_goes": Fault(
        around("Slice(n, last, past, axis, last)", "float[4096, 4096]", last=[-1], past=[-(2**62)], axis=[1]),
        lambda: {"x": np.tile(np.arange(4096, dtype=np.float32), (4096, 1))},
        becomes("Identity"),
    ),
}
