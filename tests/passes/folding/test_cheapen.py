"""Held nodes are made cheaper to run."""

import numpy as np
import pytest

from models import cases
from models.cases import parse, random
from tests.helpers import assert_same_outputs, guard, ops, reasons


def spread(op, reader, x="512, 512", row=(1, 512), result="float[512, 512]"):
    sizes = [512, 512] if op == "Expand" else [512 // row[0], 512 // row[1]]
    text = f'g (float[{x}] x) => ({result} y) {{ ["spread"] wide = {op}(row, sizes) {reader} }}'
    return parse(text, row=np.abs(random(*row)), sizes=sizes)


@pytest.mark.parametrize("op", ["Expand", "Tile"])
def test_spread_goes_where_its_reader_broadcasts(op):
    result = guard(spread(op, "y = Sub(x, wide)"))

    assert ops(result.model) == ["Sub"]
    assert reasons(result, "rewritten") == {"spread": "cheaper"}


def test_expand_stays_where_it_gives_the_result_its_shape():
    assert ops(guard(spread("Expand", "y = Sub(x, wide)", x="1, 512")).model) == ["Expand", "Sub"]


def test_tile_stays_where_it_repeats_more_than_one_row():
    assert ops(guard(spread("Tile", "y = Sub(x, wide)", row=(2, 512))).model) == ["Tile", "Sub"]


@pytest.mark.parametrize(("op", "row"), [("Expand", (1, 512)), ("Tile", (2, 256))])
def test_elementwise_ops_move_in_front_and_fold(op, row):
    model = spread(op, "root = Sqrt(wide)  d = Cast <to = 11> (root)  xd = Cast <to = 11> (x)  y = MatMul(xd, d)",
                   row=row, result="double[512, 512]")  # fmt: skip

    result = guard(model).model

    assert sorted(ops(result)) == sorted([op, "Cast", "MatMul"])
    assert_same_outputs(model, result, exact=True)


@pytest.mark.parametrize("name", ["spread", "Expand"])
def test_node_that_the_user_named_is_not_rewritten(name):
    assert ops(guard(spread("Expand", "y = Sub(x, wide)"), never_fold=name).model) == ["Expand", "Sub"]


def gather_elements(axis):
    shape, index = [128, 128, 64], [1, 1, 1]
    index[axis] = shape[axis]
    return parse(
        f"""g (float[128, 128, 64] x) => (float[128, 128, 64] y) {{
            places = Tile(index, repeats)  y = GatherElements <axis = {axis}> (x, places)
        }}""",
        index=-np.arange(shape[axis]).reshape(index),
        repeats=np.array(shape) // index,
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_tiled_index_becomes_a_gather(axis):
    assert ops(guard(gather_elements(axis)).model) == ["Gather"]


def test_gather_elements_stays_on_the_last_axis_where_gather_is_slower():
    assert ops(guard(gather_elements(2)).model) == ["Tile", "GatherElements"]


def test_tile_of_the_data_goes_with_the_tile_of_the_index():
    model = parse(
        """g (float[4, 1, 64, 64] x) => (float[4, 32, 64, 64] y) {
            stacked = Tile(x, depth)  places = Tile(index, repeats)  y = GatherElements <axis = 2> (stacked, places)
        }""",
        index=np.clip(np.arange(64) - np.arange(32)[:, None], 0, 63).reshape(1, 32, 64, 1),
        depth=[1, 32, 1, 1],
        repeats=[4, 1, 1, 64],
    )

    assert ops(guard(model).model) == ["Reshape", "Gather"]


def test_expand_of_a_lower_rank_meets_a_tile():
    model = parse(
        """g (float[512, 512] x) => (float[512, 512] y) {
            wide = Expand(row, shape)  board = Tile(cell, repeats)  both = Add(wide, board)  y = Mul(x, both)
        }""",
        row=random(512),
        shape=[512, 512],
        cell=random(2, 2),
        repeats=[256, 256],
    )

    assert ops(guard(model).model) == ["Tile", "Add", "Mul"]


def test_remedy_that_names_a_moved_node_works_without_a_warning():
    model = spread("Expand", "root = Sqrt(wide)  y = MatMul(x, root)")

    result = guard(model, always_fold=[*reasons(guard(model))])

    assert (ops(result.model), result.report.warnings) == (["MatMul"], ())


def test_expand_then_sqrt_leaves_one_node():
    assert ops(guard(cases.expand_then_sqrt(1024)).model) == ["Mul"]
