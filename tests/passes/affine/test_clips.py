"""The rule that merges bounds."""

import numpy as np
import pytest

from models.cases import parse
from onnxsim_guard.passes.affine.clips import merge_clips
from tests.helpers import ops
from tests.passes.rule_cases import floats, rewritten

X = np.float32([-np.inf, -9, -1, 0, 0.5, 3, 9, np.inf, np.nan])
BOUNDS = floats(low=-2, one=1, six=6, each=np.arange(9), matrix=[[1]])


@pytest.mark.parametrize(
    ("nodes", "expected", "opset"),
    [
        ("a = Relu(x)  y = Min(six, a)", "Clip", 17),
        ("a = Relu(x)  y = Min(six, a)", "Clip", 9),
        ("a = Min(x, six)  y = Max(a, low)", "Clip", 17),
        ("a = Clip(x, low, six)  b = Relu(a)  y = Clip(b, one)", "Clip", 17),
        ("a = Clip(x, low, one)  y = Max(a, six)", "Clip", 17),
        ("a = Max(x, low)  y = Relu(a)", "Relu", 17),
        ("a = Max(x, low)  y = Max(a, one)", "Max", 17),
        ("a = Min(x, six)  y = Min(a, one)", "Min", 17),
        ("a = Relu(x)  y = Min(a, each)", "Relu Min", 17),
        ("a = Relu(x)  y = Min(a, matrix)", "Relu Min", 17),
        ("a = Clip(x, six, one)  y = Relu(a)", "Clip Relu", 17),
        ("top = ReduceMin <keepdims = 0> (u)  a = Relu(x)  y = Clip(a, low, top)", "ReduceMin Relu Clip", 17),
    ],
)
def test_bounds_in_a_row(nodes, expected, opset):
    model = parse(f"g (float[9] x, float[2] u) => (float[] y) {{ {nodes} }}", opset, **BOUNDS)

    assert ops(rewritten(merge_clips, model, {"x": X})) == expected.split()
