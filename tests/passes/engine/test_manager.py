"""The pass manager, and the names by which passes are shown, skipped and blamed."""

from pathlib import Path

import pytest

from models.cases import broadcast, parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.analysis.staleness import StaleError
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.engine.builder import Builder
from onnxsim_guard.passes.engine.manager import Fixpoint, FunctionPass, PassResult, Sequence
from onnxsim_guard.passes.folding.fold import fold_constants
from onnxsim_guard.pipeline import pipeline
from onnxsim_guard.upstream.simplifier import known_passes
from tests.helpers import context_of, guard, ops


def editing(name, times, calls):
    def function(context):
        calls.append(name)
        context.revision += calls.count(name) <= times
        return PassResult(calls.count(name) <= times)

    return FunctionPass(name, function, None)


def spread():
    text = "g (float[512, 512] x) => (float[512, 512] y) { wide = Expand(row, sizes)  y = Sub(x, wide) }"
    return parse(text, row=random(1, 512), sizes=[512, 512])


def test_fixpoint_goes_back_to_the_first_pass_after_an_edit():
    calls = []
    fixpoint = Fixpoint(
        "looping", editing("a", 0, calls), editing("b", 1, calls), tidy=editing("t", 9, calls), most_edits=9
    )

    assert manager.run(fixpoint, context_of(broadcast(2)))
    assert "".join(calls) == "tabtab"


def test_fixpoint_is_bounded_and_says_so():
    calls, context = [], context_of(broadcast(2))

    manager.run(Fixpoint("looping", editing("a", 99, calls), tidy=Sequence(), most_edits=3), context)

    assert len(calls) == 3
    assert [warning.split(",")[0] for warning in context.findings.warnings] == ["looping stopped at its bound"]


def test_graph_follows_an_edit_and_the_old_plan_raises():
    context = context_of(broadcast(2))
    graph, plan = context.graph, context.plan

    manager.run(fold_constants, context)

    assert context.graph is graph
    assert [node.op for node in graph.nodes] == ops(context.model) == ["Add"]
    with pytest.raises(StaleError):
        plan.foldable()


def test_verbose_shows_each_pass_with_its_time_and_its_change(cli, tmp_path):
    (tmp_path / "in.onnx").write_bytes(spread().SerializeToString())

    lines = [line.split() for line in cli("in.onnx", "out.onnx", "--verbose").err.splitlines()]

    assert ["ms", "1", "drop_spread"] in [line[2:] for line in lines if line[0] == "cheapen"]


@pytest.mark.parametrize("name", ["cheapen", "drop_spread", "eliminate_deadend"])
def test_rule_is_skipped_by_its_name_its_tables_or_onnxsims(name):
    result = guard(spread(), skipped_optimizers=name)

    assert (ops(result.model), result.report.warnings) == (["Expand", "Sub"], ())


def test_rule_at_fault_is_blamed_by_its_own_name(monkeypatch):
    def spoil(op, node, *operands):
        return [op.Add(*operands)]

    monkeypatch.setattr(Builder, "copy", spoil)

    assert simplify_safe(spread(), 1, check_rewrites=False).report.skipped_steps == ("drop_spread",)


def test_every_name_is_documented():
    page = (Path(__file__).parents[3] / "docs/passes.md").read_text()
    ours = {step.name for step in pipeline().steps(Options()) if " " not in step.name} - set(known_passes())

    assert [name for name in ours if f"`{name}`" not in page] == []
