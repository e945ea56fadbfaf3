"""What a program written against a release may rely on. Names may be added to these lists, and never removed."""

import inspect
import json
import re
from dataclasses import fields

import pytest

import onnxsim_guard
from models.cases import broadcast
from onnxsim_guard import Decision, Fold, GuardError, Report, simplify_safe
from onnxsim_guard.cli.status import Status

NAMES = "Comparison Decision Fold GuardError Report Result compare patch plan simplify simplify_safe"
KEYWORDS = "max_size max_growth never_fold always_fold allow_bloat should_fold narrow downcast_float64 shrink"
FLAGS = """--max-size --max-growth --no-large-tensor --never-fold --always-fold --allow-bloat --no-narrow
    --downcast-float64 --shrink --explain --dry-run --report -q --quiet --verbose -j --jobs -v --version"""
FIELDS = {
    Fold: "node readers output_bytes added_bytes",
    Decision: "node op_type action reason bytes detail remedy",
    Report: """before after unguarded decisions check warnings skipped_steps unknown_shapes shrinkable_bytes max_size
        max_size_met dry_run input output side_file""",
}


def test_names_keywords_and_flags(cli):
    assert onnxsim_guard.__all__ == NAMES.split()
    assert set(KEYWORDS.split()) <= inspect.signature(simplify_safe).parameters.keys()
    assert set(FLAGS.split()) <= set(re.findall(r"-[\w-]+", cli("--help").out))


@pytest.mark.parametrize("kind", FIELDS)
def test_fields_keep_their_order(kind):
    released = FIELDS[kind].split()

    assert [field.name for field in fields(kind)][: len(released)] == released


def test_exit_statuses():
    assert {status.name: status.value for status in Status} == {
        "OK": 0, "FAILED": 1, "BAD_INPUT": 2, "TOO_LARGE": 3, "CRASHED": 4, "INTERRUPTED": 130,
    }  # fmt: skip


def test_json_report_keeps_its_fields():
    report = json.loads(json.dumps(simplify_safe(broadcast(512), 1).report.to_dict()))

    assert report["version"] == 1
    assert report.keys() >= set(FIELDS[Report].split())
    assert report["after"].keys() >= {"bytes", "nodes", "ops", "bytes_by_reader"}
    assert report["check"].keys() >= {"verdict", "detail", "random_outputs"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"always_fold": "--shrink", "never_fold": "--shrink"}, "'--shrink' is under both always_fold and never_fold"),
        ({"overwrite_input_shapes": {"z": [1]}}, "^overwrite_input_shapes: "),
        ({"target_opset_version": 999}, "another target_opset_version"),
        ({"check_n": -1}, "^check_n is -1"),
    ],
)
def test_python_errors_name_keywords(options, message):
    with pytest.raises(GuardError, match=message):
        simplify_safe(broadcast(4), **options)
