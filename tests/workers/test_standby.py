"""The worker that stays for onnxsim's runs."""

import os
import subprocess
import sys
from functools import partial

import pytest

from onnxsim_guard.cli import command
from onnxsim_guard.errors import WorkError
from onnxsim_guard.upstream import exchange
from onnxsim_guard.workers.calls import dismiss_standby, run_job, run_native, start_standby
from onnxsim_guard.workers.process import is_running
from tests.platforms import NEEDS_FORK

pytestmark = pytest.mark.real_workers

marks = []


def leave_mark():
    marks.append("mark")


def read_marks():
    return marks


def on_standby(work, **options):
    return run_native("the library", work, on_standby=True, **options)


def two_calls():
    start_standby(leave_mark)
    return marks, on_standby(read_marks), on_standby(os.getpid), on_standby(os.getpid)


@pytest.mark.under_wine
def test_standby_prepares_once_takes_each_call_and_ends_with_the_job():
    in_job, in_standby, first, second = run_job(two_calls)

    assert (in_job, in_standby, first) == ([], ["mark"], second)
    assert not is_running(first)


def calls_around_a_death(step, work):
    start_standby(step)
    with pytest.raises(WorkError, match="exit status 3"):
        on_standby(work)
    return on_standby(partial(int, "7"))


@pytest.mark.parametrize(("step", "work"), [(int, partial(os._exit, 3)), (partial(os._exit, 3), int)])
def test_death_of_the_standby_fails_one_call(step, work):
    assert run_job(partial(calls_around_a_death, step, work)) == 7


def call_after_a_failed_step():
    start_standby(partial(int, "many"))
    return on_standby(partial(int, "7"))


def test_standby_outlives_a_step_that_raises():
    assert run_job(call_after_a_failed_step) == 7


def marks_after(change):
    leave_mark()
    start_standby(leave_mark)
    before = on_standby(read_marks)
    change()
    return before, on_standby(read_marks)


@NEEDS_FORK
@pytest.mark.parametrize(
    ("change", "left"), [(dismiss_standby, ["mark"]), (partial(start_standby, int, may_fork=False), [])]
)
def test_dismissed_standby_gives_way_to_a_fork_and_one_that_may_not_be_a_fork_to_an_interpreter(change, left):
    assert run_job(partial(marks_after, change)) == (["mark", "mark"], left)


def test_host_of_the_library_gets_no_standby():
    start_standby(leave_mark)

    assert on_standby(read_marks) == []


def status_and_imports(*argv):
    return command.run(list(map(str, argv))), "onnxsim" in sys.modules


def test_command_leaves_the_import_of_onnxsim_to_its_worker(bloating):
    assert run_job(partial(status_and_imports, bloating, bloating, "--quiet"), may_fork=False) == (0, False)


def test_host_may_put_the_guard_in_place_of_onnxsim(bloating):
    code = f"""
import os, onnxsim
from onnxsim_guard import simplify_safe

def guarded(model, host=os.getpid(), **options):
    assert os.getpid() == host, "the guard called itself"
    return simplify_safe(model, **options)

onnxsim.simplify = guarded
print(onnxsim.simplify({str(bloating)!r}).report.warnings)"""

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120).stdout == "()\n"


def imports_with_heavy_weights(*argv):
    exchange._MOST_SENT = -1
    return status_and_imports(*argv)


def test_forks_for_heavy_weights_share_one_import_of_onnxsim(bloating):
    assert run_job(partial(imports_with_heavy_weights, bloating, bloating, "--quiet"), may_fork=False) == (0, True)
