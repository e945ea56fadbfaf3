"""The pass manager, and the names by which passes are shown, skipped and blamed."""

from pathlib import Path

import pytest

from models.cases import broadcast, parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.analysis.staleness import StaleError
from onnxsim_guard.options import Options
from onnxsim_guard.passes import cheapen, manager
from onnxsim_guard.passes.manager import Fixpoint, FunctionPass, PassResult, Sequence
from onnxsim_guard.pipeline import pipeline
from onnxsim_guard.upstream.simplifier import known_passes
from tests.helpers import context_of, guard, ops


def editing(name, times, calls):
    def function(context):
        calls.append(name)
        return PassResult(calls.count(name) <= times)

    return FunctionPass(name, function, None)


def spread():
    text = "g (float[512, 512] x) => (float[512, 512] y) { wide = Expand(row, sizes)  y = Sub(x, wide) }"
    return parse(text, row=random(1, 512), sizes=[512, 512])


def test_fixpoint_goes_back_to_the_first_pass_after_an_edit():
    calls = []
    fixpoint = Fixpoint(editing("a", 0, calls), editing("b", 1, calls), tidy=editing("t", 9, calls), most_edits=9)

    assert manager.run(fixpoint, context_of(broadcast(2)))
    assert "".join(calls) == "tabtab"


def test_fixpoint_is_bounded():
    calls = []

    manager.run(Fixpoint(editing("a", 99, calls), tidy=Sequence(), most_edits=3), context_of(broadcast(2)))

    assert len(calls) == 3


def test_analysis_and_plan_last_until_an_edit_and_then_raise():
    context = context_of(broadcast(2))
    analysis, plan = context.analysis, context.plan

    manager.run(editing("quiet", 0, []), context)
    assert context.analysis is analysis
    manager.run(editing("edit", 1, []), context)

    for use in (lambda: analysis.nodes, lambda: plan.size):
        with pytest.raises(StaleError):
            use()
    assert len(context.analysis.nodes) == 2


def test_verbose_shows_each_pass_with_its_time_and_its_change(cli, tmp_path):
    (tmp_path / "in.onnx").write_bytes(spread().SerializeToString())

    lines = [line.split() for line in cli("in.onnx", "out.onnx", "--verbose").err.splitlines()]

    assert ["ms", "1", "drop_spread"] in [line[2:] for line in lines if line[0] == "cheapen"]


@pytest.mark.parametrize("name", ["cheapen", "drop_spread", "eliminate_deadend"])
def test_rule_is_skipped_by_its_name_its_tables_or_onnxsims(name):
    result = guard(spread(), skipped_optimizers=name)

    assert (ops(result.model), result.report.warnings) == (["Expand", "Sub"], ())


def test_rule_at_fault_is_blamed_by_its_own_name(monkeypatch):
    def spoil(editor, spread, detail):
        editor.context.model.graph.node[-1].op_type = "NoSuchOp"

    monkeypatch.setattr(cheapen.Spreads, "record", spoil)

    assert simplify_safe(spread(), 1, check_rewrites=False).report.skipped_steps == ("drop_spread",)


def test_every_name_is_documented():
    page = (Path(__file__).parents[2] / "docs/passes.md").read_text()
    ours = {step.name for step in pipeline().steps(Options()) if " " not in step.name} - set(known_passes())

    assert [name for name in ours if f"`{name}`" not in page] == []
