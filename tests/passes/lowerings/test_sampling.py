"""GridSample as Gathers."""

import numpy as np
import pytest
from onnx import TensorProto

from models.cases import parse
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import assert_right_at_every_size, assert_same_outputs, dims, guard, ops
from tests.passes.lowerings.forbidding import signed, without
from tests.versions import skip_without


def sampling(image, grid, settings="", opset=16):
    text = f"g (float[{image}] x, float[{grid}] grid) => (float[?,?,?,?] y) {{ y = GridSample{settings}(x, grid) }}"
    return parse(text, opset, ir=9)


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_every_mode_inside_and_outside_the_image(mode, padding, aligned):
    settings = f'<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>'
    # Eighths fall on pixels, and halfway between them.
    grid = np.concatenate([8 * signed(1, 7, 7, 2), np.arange(-49, 49, dtype=np.float32).reshape(1, 7, 7, 2) / 8])

    result = without(sampling("2,3,4,5", "2,7,7,2", settings), "GridSample", feeds={"grid": grid})

    assert not any(value.type.tensor_type.elem_type == TensorProto.BOOL for value in result.graph.value_info)
    assert max(len(dims(value)) for value in result.graph.value_info) == 4


@pytest.mark.parametrize("settings", ["", '<mode = "nearest", padding_mode = "reflection", align_corners = 1>'])
def test_free_sizes(settings):
    if settings:
        skip_without(onnxruntime="1.32", to="pass the gate with a reflected nearest pixel")
    model = sampling("N,2,H,W", "N,P,3,2", settings, opset=20)

    assert assert_right_at_every_size(model, without(model, "GridSample"), (1, 4)) == 16


def test_it_goes_below_opset_16():
    model = sampling("N,3,8,8", "N,5,5,2")

    result = guard(model, target_opset_version=12).model

    assert result.opset_import[0].version == 12
    assert_same_outputs(model, result, x=signed(2, 3, 8, 8), grid=4 * signed(2, 5, 5, 2))


def test_places_past_the_whole_numbers_of_float32_are_exact():
    side = 4200
    model = sampling(f"1,1,{side},{side}", "1,1,64,2", '<mode = "nearest", padding_mode = "border">')
    stripes = np.resize(np.float32([0, 1]), (1, 1, side, side))

    result = simplify_safe(model, without=["GridSample"], check_rewrites=False).model

    assert "GridSample" not in ops(result)
    assert_same_outputs(model, result, x=stripes, grid=1 - np.abs(signed(1, 1, 64, 2)) / 20)


def test_volume_is_refused():
    text = "g (float[1,1,2,2,2] x, float[1,2,2,2,3] grid) => (float[1,1,2,2,2] y) { y = GridSample(x, grid) }"

    with pytest.raises(GuardError, match="GridSample"):
        simplify_safe(parse(text, 20, ir=9), without=["GridSample"])
