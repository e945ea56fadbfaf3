"""The Python entry points."""

import inspect
import multiprocessing
import sys
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnxsim
import pytest

import onnxsim_guard
from models.cases import broadcast, parse, stereo
from onnxsim_guard import GuardError, patch, plan, simplify_safe
from onnxsim_guard.sizes import parse_size
from tests.helpers import MIB, guard, ops
from tests.platforms import posix_only


def test_public_names():
    names = "Comparison Decision Fold GuardError Report Result compare patch plan simplify simplify_safe".split()

    assert onnxsim_guard.__all__ == names
    assert all(getattr(onnxsim_guard, name) for name in names)
    assert onnxsim_guard.simplify is simplify_safe


def test_takes_onnxsims_arguments_in_their_order():
    theirs, ours = (inspect.signature(function).parameters for function in (onnxsim.simplify, simplify_safe))

    assert [(p.name, p.kind) for p in ours.values()][: len(theirs)] == [(p.name, p.kind) for p in theirs.values()]
    assert [name for name in theirs if theirs[name].default != ours[name].default] == ["tensor_size_threshold"]


@pytest.mark.real_workers
def test_model_may_be_a_proto_bytes_or_a_path_and_is_not_changed(bloating):
    model = broadcast(512)

    results = [simplify_safe(given).model for given in (model, model.SerializeToString(), bloating, str(bloating))]

    assert all(result == results[0] for result in results)
    assert model == broadcast(512)


def test_result_unpacks_as_onnxsims_does():
    result = simplify_safe(broadcast(512), 1)
    model, ok = result

    assert (model, ok) == (result.model, True)
    assert [decision.node for decision in result.report.held] == ["outer"]


@pytest.mark.slow
@pytest.mark.real_workers
def test_threads_get_the_same_result_and_nothing_is_printed(capfd):
    model = stereo(64, 96, 24, layers=0)
    expected = simplify_safe(model, 1).model

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(simplify_safe, [model] * 5, [1] * 5))

    assert all(result.model == expected for result in results)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix_only("fork")), "spawn"])
@pytest.mark.real_workers
def test_results_and_errors_cross_process_pools(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        result = pool.submit(simplify_safe, broadcast(512)).result()
        error = pool.submit(simplify_safe, b"").exception()

    assert result.report == simplify_safe(broadcast(512)).report
    assert isinstance(error, GuardError)


@pytest.mark.real_workers
def test_plan_projects_what_a_run_does():
    model = stereo(layers=0)

    projected, measured = plan(model, max_growth="2MB"), simplify_safe(model, max_growth="2MB").report

    assert projected.dry_run
    assert [decision.node for decision in projected.held] == [decision.node for decision in measured.held]
    assert projected.after.bytes == pytest.approx(measured.after.bytes, rel=0.01)


@pytest.mark.real_workers
def test_patch_guards_an_exporter_that_imported_onnxsim_earlier(monkeypatch):
    exporter, real = types.ModuleType("exporter"), onnxsim.simplify
    exporter.simplify = real
    monkeypatch.setitem(sys.modules, "exporter", exporter)

    with pytest.raises(KeyError), patch(never_fold="Sub"):
        assert ops(onnxsim.simplify(broadcast(4))[0]) == ops(exporter.simplify(broadcast(4), 1)[0]) == ["Sub", "Add"]
        raise KeyError

    assert exporter.simplify is onnxsim.simplify is real


@pytest.mark.real_workers
def test_rewriter_sees_held_nodes_without_their_marks():
    seen = set()

    def look(model):
        seen.update((node.domain, node.op_type) for node in model.graph.node)
        return False

    assert ops(guard(broadcast(512), custom_rewriter=look).model) == ["Sub", "Add"]
    assert seen == {("", "Sub"), ("", "Add")}


@pytest.mark.real_workers
def test_exception_of_a_callback_reaches_the_caller():
    for keyword in ("should_fold", "custom_rewriter"):
        with pytest.raises(ZeroDivisionError):
            simplify_safe(broadcast(4), **{keyword: lambda _: 1 / 0})


def test_onnxsims_analyses_run_on_the_guarded_model():
    model = parse("g (float[4] x) => (float[4] y) { y = Log(x) }")

    result = simplify_safe(model, check_hazards=True).model

    assert any(entry.key.startswith("onnxsim.nan_check") for entry in result.metadata_props)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("check_n", "out.onnx"),
        ("always_fold", True),
        ("always_fold", [1]),
        ("should_fold", True),
        ("allow_bloat", "false"),
        ("profile", True),
        ("check_atol", "small"),
        ("input_data", np.ones(3)),
        ("overwrite_input_shapes", [1, 2]),
    ],
)
def test_argument_of_the_wrong_kind_is_named(name, value):
    with pytest.raises(GuardError, match=f"^{name} is "):
        simplify_safe(broadcast(4), **{name: value})


def test_numpy_scalars_paths_and_bare_names_are_taken(tmp_path):
    options = {"allow_bloat": np.True_, "profile": tmp_path / "trace.json", "providers": "CPUExecutionProvider"}

    assert ops(guard(broadcast(512), check_n=np.int64(1), **options).model) == ["Add"]


@pytest.mark.real_workers
def test_model_comes_back_whole_even_if_it_is_saved_with_a_side_file(tmp_path):
    assert guard(broadcast(512), output_path=tmp_path / "out.onnx", external_data_threshold=0).report.side_file


@pytest.mark.parametrize("size", ["1M", "1MB", "1 MiB", "1mb", "1024k", "1048576", " 1.0 M ", 1048576])
def test_sizes_as_people_type_them(size):
    assert parse_size(size) == MIB


@pytest.mark.parametrize("size", ["", "M", "1,5MB", "-1", "1X", "nan", "10%", True, float("inf")])
def test_bad_sizes(size):
    with pytest.raises(GuardError, match="is not a size"):
        parse_size(size)
