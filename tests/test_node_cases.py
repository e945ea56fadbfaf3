"""A sample of ONNX's own node tests. `python -m scripts.node_tests` runs them all."""

import os

import pytest

from onnxsim_guard import simplify_safe
from scripts.node_tests import cases, failures
from tests.versions import lacking

STEP = int(os.environ.get("NODE_CASE_STEP", "12"))
ONCE_BROKEN = (
    "test_affine_grid_3d_align_corners_expanded",
    "test_attention_4d_causal_fp16_expanded",
)


def test_sample_gives_its_expected_outputs():
    known = [name for name in ONCE_BROKEN if name in cases() or not lacking(onnx="1.24")]
    names = [*known, *sorted(cases())[::STEP]]

    outcomes = {name: failures(cases()[name]) for name in names}

    assert {name: broken for name, broken in outcomes.items() if broken} == {}
    assert outcomes[ONCE_BROKEN[0]] == []
    assert sum(broken is not None for broken in outcomes.values()) > len(names) // 2


@pytest.mark.slow
def test_concat_of_stand_ins_that_do_not_fit_raises_no_false_alarm():
    assert simplify_safe(cases()["test_affine_grid_2d_expanded"].model).report.rewrites.undone == ()
