"""The forms that need no large constant, for tools that would store one."""

import numpy as np
import pytest

from models.cases import parse, random
from models.held import cost_volume, row_plus_column, window_positions
from onnxsim_guard import simplify_safe
from tests.helpers import KIB, assert_same_outputs, guard, largest, ops, reasons

# Small enough for the models here to have held nodes.
LIMIT = {"tensor_size_threshold": KIB}


def fitted(model, target="mnn", **options):
    result = guard(model, target=target, **LIMIT, **options)
    assert not result.report.rewrites.undone
    return result


def gathering(axis, varying, *, tiled):
    """The index varies along `varying`. If `tiled`, the data repeats along those, other than the axis."""
    shape = [4, 9, 10, 12]
    result = [7 if place == axis else size for place, size in enumerate(shape)]
    given = [1 if tiled and place in varying and place != axis else size for place, size in enumerate(shape)]
    small = [size if place in varying else 1 for place, size in enumerate(result)]
    return parse(
        f"""g (float{[*given, 3]} x) => (float{[*result, 3]} y) {{
            data = Expand(x, shape)  index = Expand(small, result)  y = GatherElements <axis = {axis - 5}> (data, index)
        }}""",
        shape=[*shape, 3],
        result=[*result, 3],
        small=np.random.default_rng(0).integers(-shape[axis], shape[axis], [*small, 1]),
    )


def combining(body, shape="[2, 8, 48, 64]", **weights):
    return parse(f"g (float{shape} x) => (float{shape} y) {{ {body} }}", **weights)


@pytest.mark.parametrize(
    ("axis", "varying", "tiled"),
    [(3, [3], False), (1, [], False), (3, [1, 3], True), (0, [0, 2], True), (2, [1, 2], False), (1, [1, 2, 3], False)],
)
def test_gather_elements_becomes_gather(axis, varying, tiled):
    model = gathering(axis, varying, tiled=tiled)

    result = fitted(model, narrow=False)

    assert "GatherElements" not in ops(result.model)
    assert largest(result.model).ndim <= 2
    assert_same_outputs(model, result.model, exact=True)


def test_cost_volume_needs_neither_tile():
    assert not {"Tile", "GatherElements"} & set(ops(fitted(cost_volume()).model))


def test_no_gather_for_a_tool_that_gets_it_wrong():
    assert "Gather" not in ops(fitted(gathering(1, [1], tiled=False), "ncnn").model)


@pytest.mark.parametrize(
    ("target", "expected"), [("tract", "Add Add"), ("mnn", "Sub Sub"), ("openvino", "Add Add"), ("onnx2tf", "Add")]
)
def test_row_and_column_are_added_in_turn(target, expected):
    result = fitted(row_plus_column(), target)

    assert ops(result.model) == ["Conv", *expected.split(), "Conv"]
    assert bool(reasons(result, "rewritten")) == (target in ("tract", "mnn"))


def test_grid_of_coordinates_is_separated_whatever_builds_it():
    model = combining(
        """xs = Expand(across, plane)  ys = Expand(down, plane)  both = Concat <axis = 1> (xs, ys)
        grid = Cast <to = 1> (both)  y = Sub(x, grid)""",
        "[batch, 2, 96, 128]",
        across=np.arange(128),
        down=np.arange(96).reshape(-1, 1),
        plane=[1, 1, 96, 128],
    )

    assert ops(fitted(model).model) == ["Sub", "Sub"]


def test_terms_that_cancel_stay_together():
    large = np.arange(128, dtype=np.float32) * 1e4
    model = combining("grid = Sub(down, across)  y = Add(x, grid)", "[128, 128]", down=large[:, None], across=large)

    assert list(reasons(fitted(model, "tract"))) == ["Sub_0"]


@pytest.mark.parametrize(
    ("op", "order"), [("Add", "c, x"), ("Sub", "x, c"), ("Sub", "c, x"), ("Div", "c, x"), ("Max", "c, x")]
)
def test_periodic_constant_is_broadcast(op, order):
    model = combining(f"c = Tile(cell, repeats)  y = {op}({order})", cell=random(8, 4, 8), repeats=[1, 12, 8])

    result = fitted(model)

    assert "Tile" not in ops(result.model)
    assert_same_outputs(model, result.model, exact=True)


def test_expand_before_an_add_is_dropped_in_the_form_that_the_tool_gets_right():
    model = combining("c = Expand(row, sizes)  y = Add(c, x)", row=random(64), sizes=[8, 48, 64])

    assert ops(fitted(model, "tract").model) == ["Add"]
    assert ops(fitted(model, "mnn").model) == ["Sub"]


def test_lone_first_operand_becomes_a_scalar():
    model = combining("c = Expand(lone, sizes)  y = Sub(c, x)", lone=random(1, 1, 1, 1), sizes=[2, 8, 48, 64])

    assert largest(fitted(model).model).shape == ()


def test_constant_that_gives_the_result_its_shape_stays():
    model = parse(
        "g (float[n, 64] x) => (float[128, 64] y) { c = Expand(row, shape)  y = Add(c, x) }",
        row=random(64),
        shape=[128, 64],
    )

    assert ops(simplify_safe(model, target="mnn", **LIMIT).model) == ["Expand", "Add"]


def test_nothing_is_rewritten_if_another_reader_needs_the_constant():
    model = combining(
        "c = Tile(cell, repeats)  a = Add(x, c)  y = PRelu(a, c)", cell=random(8, 4, 8), repeats=[1, 12, 8]
    )

    assert ops(fitted(model).model) == ["Tile", "Add", "PRelu"]


@pytest.mark.parametrize(
    "option", [{"never_fold": "Tile"}, {"max_growth": 0}, {"max_size": "64KB"}, {"skipped_optimizers": "fit_target"}]
)
def test_the_users_limits_and_names_are_kept(option):
    assert "Tile" in ops(fitted(window_positions(), **option).model)
