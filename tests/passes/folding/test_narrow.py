"""Casts in front of large Tile and Expand nodes."""

import numpy as np
import pytest
from onnx import TensorProto

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from tests.helpers import KIB, feeds_for, guard, largest, ops, reasons, run, type_of

ROW = np.arange(512)[::-1].reshape(1, 512)


def tiled(reader, row=ROW, data="float", result="float", outputs=""):
    return parse(
        f"""g ({data}[512, 512] x) => ({result}[512, 512] y {outputs}) {{
            ["tile"] wide = Tile(row, repeats) {reader}
        }}""",
        row=row,
        repeats=[512, 1],
    )


GATHER = "y = GatherElements <axis = 1> (x, wide)"


@pytest.mark.parametrize("reader", [GATHER, "t = Transpose(wide)  y = GatherElements <axis = 1> (x, t)"])
def test_held_index_is_built_as_int32(reader):
    result = guard(tiled(reader))

    assert type_of(result.model, "wide") == TensorProto.INT32
    assert reasons(result, "narrowed") == {"tile": "fits-int32"}
    assert "Cast" not in ops(result.model)


def test_narrowing_can_be_turned_off():
    assert type_of(guard(tiled(GATHER), narrow=False).model, "wide") == TensorProto.INT64


@pytest.mark.parametrize(
    "model",
    [
        tiled("y = Cast <to = 1> (wide)", row=ROW + 2**40),
        tiled("y = Cast <to = 1> (wide)", row=-ROW - 2**31),
        tiled("y = Add(x, wide)", data="int64", result="int64"),
        tiled(GATHER, outputs=", int64[512, 512] wide"),
    ],
    ids=["too-large", "too-negative", "tied-to-another-operand", "graph-output"],
)
def test_int64_stays_without_proof(model):
    assert reasons(guard(model, allow_bloat=True), "narrowed") == {}


@pytest.mark.parametrize("options", [{}, {"allow_bloat": True}])
def test_scatternd_keeps_its_int64_indices(options):
    model = parse(
        """g (float[256, 512] x, float[256, 256] patch) => (float[256, 512] y) {
            a = Expand(rows, grid)  b = Expand(columns, grid)  places = Concat <axis = 2> (a, b)
            y = ScatterND(x, places, patch)
        }""",
        rows=np.arange(256).reshape(256, 1, 1),
        columns=np.arange(256).reshape(1, 256, 1),
        grid=[256, 256, 1],
    )

    result = guard(model, max_growth=0, **options)

    assert largest(result.model).dtype == np.int64
    assert (result.model.ByteSize() > 8 * KIB) == bool(options)


@pytest.mark.parametrize("options", [{}, {"allow_bloat": True}])
def test_float64_is_downcast_on_request_and_cast_back(options):
    model = tiled("y = MatMul(x, wide)", random(1, 512, dtype=np.float64), "double", "double")

    result = guard(model, downcast_float64=True, **options)

    assert largest(result.model).dtype == np.float32
    assert "Cast" in ops(result.model)
    assert any("lossy" in warning for warning in result.report.warnings)


def test_float64_that_would_overflow_is_left():
    model = tiled("y = MatMul(x, wide)", np.full((1, 512), 1e300), "double", "double")

    result = simplify_safe(model, downcast_float64=True)

    assert np.isfinite(run(result.model, feeds_for(model))[0]).all()
    assert not result.report.warnings


def test_float64_is_exact_by_default():
    model = tiled("y = MatMul(x, wide)", random(1, 512, dtype=np.float64), "double", "double")

    assert largest(guard(model).model).dtype == np.float64
