"""Each private name of onnxsim that we use still does what we need. These fail when one moves."""

import subprocess
import sys

import onnxsim
import pytest
from onnxsim import onnx_simplifier, profile_plot

from models.cases import broadcast, parse
from onnxsim_guard.upstream import internals, tripwire
from tests.helpers import ops, saved


def test_passes_can_be_listed():
    assert {"fuse_bn_into_conv", "eliminate_duplicate_initializer"} <= set(internals.default_passes())
    assert internals.optional_passes()


def test_providers_can_be_validated():
    with pytest.raises(ValueError, match="Nothing"):
        internals.validate_providers(["Nothing"])


@pytest.mark.parametrize(("side", "expected"), [(4, ["Add"]), (64, ["Sub", "Add"])])
def test_tripwire_stops_onnxsims_own_growing_folds(side, expected):
    with internals.vetting_folds(tripwire.stop_growing_folds, None):
        result, _ = onnxsim.simplify(broadcast(side), certify=False)

    assert ops(result) == expected


def test_command_can_be_run_on_parsed_arguments(tmp_path, capsys):
    source, target = saved(broadcast(4), tmp_path / "in.onnx"), tmp_path / "out.onnx"

    assert internals.run_command(internals.argument_parser().parse_args([str(source), str(target)])) == 0
    assert target.exists()
    assert "Original Model" not in capsys.readouterr().out


def test_graph_diff_can_be_printed(capsys):
    internals.print_graph_diff(broadcast(4), parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))

    assert "Neg" in capsys.readouterr().out


def test_optional_helpers_are_where_we_look():
    assert callable(profile_plot.plot_node_reduction)
    assert onnx_simplifier._certify_result.__code__.co_argcount == 4


def test_simplifier_can_be_imported_alone_and_the_rest_follows_on_demand():
    script = """
import sys
from onnxsim_guard.upstream.loading import import_simplifier_alone
import_simplifier_alone()
import onnxsim
from onnxsim import rpc
simplify = onnxsim.simplify
assert not {"onnxsim.qat", "onnxsim.pruning"} & sys.modules.keys()
taken = {name: value for name, value in vars(onnxsim.onnx_simplifier).items() if "_deferred" in repr(value)}
assert taken.keys() == {"EmbeddingPruningResult", "_ImportanceNorm"}
assert taken["EmbeddingPruningResult"](model=None, matched=False).matched is False
assert "simplify" in onnxsim.__all__ and onnxsim.simplify is simplify
assert "onnxsim.qat" in sys.modules and not hasattr(onnxsim, "no_such_name")
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)

    assert (ran.returncode, ran.stderr) == (0, "")
