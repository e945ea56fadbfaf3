"""One model for each cause of bloat."""

from pathlib import Path

import numpy as np
import onnx
import onnxsim
import pytest

from models import cases
from models.make_sample import SAMPLE, sample
from onnxsim_guard import plan, simplify_safe
from tests.helpers import KIB, MIB, all_ops, assert_same_outputs, blank_shapes, guard, largest, ops, reasons, stored

TOO_LARGE_TO_RUN = ("stereo", "terabyte")
LIGHT_NETWORKS = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/light_*.onnx"))


@pytest.mark.parametrize("name", cases.CASES)
def test_stays_small_with_static_shapes_and_the_same_outputs(name):
    model = cases.CASES[name]()

    result = simplify_safe(model)

    allowed = MIB if name == "many_medium" else model.ByteSize() // 16 + 64 * KIB
    assert result.model.ByteSize() <= model.ByteSize() + allowed
    assert result.report.after.bytes == result.model.ByteSize()
    assert blank_shapes(result.model) == []
    assert "Shape" not in ops(result.model)
    assert not result.report.warnings
    onnx.checker.check_model(result.model, full_check=True)
    if name not in TOO_LARGE_TO_RUN:
        assert_same_outputs(model, result.model)
    if name != "many_medium":
        assert simplify_safe(result.model).model == result.model


def test_chain_that_grows_and_shrinks_again_folds_to_its_end():
    assert ops(guard(cases.big_then_small(1024)).model) == ["Add"]


def test_medium_folds_are_made_until_the_budget_is_spent():
    result = guard(cases.many_medium(20))

    assert set(reasons(result).values()) == {"max-growth"}
    assert MIB - 128 * KIB < result.report.after.bytes - result.report.before.bytes <= MIB


def test_constant_repeated_across_branches_is_stored_once():
    model = cases.branch_constants(10)

    result = guard(model).model

    assert len(stored(result)) == 1
    assert all_ops(result)["Add"] == 30
    assert_same_outputs(model, result, flag=np.array(False))


def test_index_folds_as_int32_when_bloat_is_allowed():
    index = largest(guard(cases.stereo(64, 96, 24, layers=0), allow_bloat=True).model)

    assert (index.dtype, index.shape) == (np.int32, (1, 16, 24, 16, 24))


def test_fold_past_two_gigabytes_is_rejected_even_when_bloat_is_allowed():
    report = plan(cases.stereo(layers=0), allow_bloat=True, narrow=False)

    (held,) = report.held
    assert (held.node, held.reason) == ("tile_index", "max-size")
    assert "2.2 GiB" in held.detail
    assert report.after.bytes < MIB


def test_all_nine_light_networks_are_found():
    assert len(LIGHT_NETWORKS) == 9


@pytest.mark.parametrize("path", LIGHT_NETWORKS, ids=lambda path: path.stem)
def test_light_network_stays_within_the_budget(path):
    result = simplify_safe(path)

    assert result.model.ByteSize() <= path.stat().st_size + MIB
    assert blank_shapes(result.model) == []
    assert not result.report.warnings


def test_plain_onnxsim_bloats_the_sample_as_projected():
    bloated, _ = onnxsim.simplify(onnx.load(SAMPLE), certify=False)

    assert bloated.ByteSize() > 32 * MIB
    assert plan(SAMPLE).unguarded.bytes == pytest.approx(bloated.ByteSize(), rel=0.01)


def test_sample_is_what_its_script_makes():
    committed, made = onnx.load(SAMPLE), sample()

    assert committed.graph.node == made.graph.node
    assert {n: a.shape for n, a in stored(committed).items()} == {n: a.shape for n, a in stored(made).items()}
