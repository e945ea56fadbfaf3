"""Each private name of onnxsim that we use still does what we need. These fail when one moves."""

import re
from pathlib import Path

import onnxsim
import pytest
from onnxsim import onnx_simplifier, profile_plot

import onnxsim_guard
from models.cases import broadcast, parse
from onnxsim_guard.upstream import flags, fold_hook, internals
from tests.helpers import ops, saved


def test_passes_can_be_listed():
    assert {"fuse_bn_into_conv", "eliminate_duplicate_initializer"} <= set(internals.default_passes())
    assert internals.optional_passes()


def test_providers_can_be_validated():
    with pytest.raises(ValueError, match="Nothing"):
        internals.validate_providers(["Nothing"])


@pytest.mark.parametrize(("side", "expected"), [(4, ["Add"]), (64, ["Sub", "Add"])])
def test_fold_hook_stops_onnxsims_own_growing_folds(side, expected):
    with internals.vetting_folds(fold_hook.stop_growing_folds, None):
        result, _ = onnxsim.simplify(broadcast(side), certify=False)

    assert ops(result) == expected


def test_command_can_be_run_on_parsed_arguments(tmp_path, capsys):
    source, target = saved(broadcast(4), tmp_path / "in.onnx"), tmp_path / "out.onnx"

    assert internals.run_command(internals.argument_parser().parse_args([str(source), str(target)])) == 0
    assert target.exists()
    assert "Original Model" not in capsys.readouterr().out


def test_listed_flags_are_those_of_the_parser():
    theirs = {action.option_strings[0] for action in internals.argument_parser()._actions if action.option_strings}

    assert set(flags.flag_names()) == theirs - {"-h", "-v"}


def test_graph_diff_can_be_printed(capsys):
    internals.print_graph_diff(broadcast(4), parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))

    assert "Neg" in capsys.readouterr().out


def test_optional_helpers_are_where_we_look():
    assert callable(profile_plot.plot_node_reduction)
    assert onnx_simplifier._certify_result.__code__.co_argcount == 4


def test_nothing_is_imported_from_a_subpackage_since_the_windows_wheels_have_none():
    sources = (path.read_text(encoding="utf-8") for path in Path(onnxsim_guard.__file__).parent.rglob("*.py"))
    parts = {part for source in sources for part in re.findall(r'\bmodule\("(\w+)', source)}

    assert "onnx_simplifier" in parts
    assert [part for part in parts if Path(onnxsim.__file__).with_name(part).is_dir()] == []
