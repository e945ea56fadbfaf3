"""The library leaves its host alone, and survives a native crash, whether or not it can fork."""

import faulthandler
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

from models.cases import broadcast, parse
from onnxsim_guard import simplify_safe
from onnxsim_guard.errors import CrashError, WorkError
from onnxsim_guard.workers.calls import RemoteCall, first_to_speak, run_job, run_native
from tests.helpers import ops, spawn
from tests.platforms import ON_WINDOWS, posix_only

pytestmark = pytest.mark.real_workers


@pytest.fixture(params=["alone"] if ON_WINDOWS else ["alone", "beside a thread"])
def host(request):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    if request.param != "alone":
        thread.start()
    yield
    done.set()
    if thread.is_alive():
        thread.join()


def test_callbacks_run_in_the_host_whose_output_and_collector_are_untouched(host, capfd, caplog):
    seen = []

    def look(_):
        os.write(2, b"mine, and larger than 2GB\n")
        seen.append((os.getpid(), gc.get_threshold(), gc.get_freeze_count(), capfd.readouterr().err))

    with caplog.at_level(logging.INFO, "onnxsim_guard"):
        result = simplify_safe(broadcast(512), 1, should_fold=look, custom_rewriter=look)

    assert len(seen) > 1
    assert set(seen) == {(os.getpid(), gc.get_threshold(), gc.get_freeze_count(), "mine, and larger than 2GB\n")}
    assert (result.report.check.verdict, ops(result.model)) == ("same", ["Sub", "Add"])
    assert "checking the result" in caplog.messages


def test_crash_in_a_fold_is_survived(host):
    model = parse("g (int64[1] x) => (int64[1] y) { q = Div(a, b)  y = Add(x, q) }", a=[-(2**63)], b=[-1])

    assert ops(simplify_safe(model).model) == ["Div", "Add"]


def test_crash_of_native_work_is_a_work_error_and_of_a_job_a_crash_error(host):
    crash = faulthandler._read_null if ON_WINDOWS else partial(signal.raise_signal, signal.SIGSEGV)

    with pytest.raises(WorkError, match="the library crashed"):
        run_native("the library", crash)
    with pytest.raises(CrashError, match="exception 0xC0000005" if ON_WINDOWS else "Segmentation fault"):
        run_job(crash)


@pytest.mark.slow
def test_script_needs_no_main_guard_where_nothing_can_fork(tmp_path, bloating):
    (tmp_path / "sitecustomize.py").write_text("import onnxsim_guard.workers.process as p\np.can_fork = lambda: False")
    (tmp_path / "script.py").write_text(
        "import os, sys, onnxsim_guard\nvars(os).pop('fork', None)\nprint('start')\n"
        "print(onnxsim_guard.simplify_safe(sys.argv[1], 1).report.check.verdict)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    ran = subprocess.run([sys.executable, tmp_path / "script.py", bloating], capture_output=True, env=environment)

    assert (ran.stdout.split(), ran.stderr) == ([b"start", b"same"], b"")
    assert "Simplified 1 of 1" in spawn(tmp_path, tmp_path / "results", env=environment).stdout


@posix_only("signals")
def test_command_works_when_its_parent_ignores_sigchld(bloating):
    ran = spawn(bloating, bloating, 1, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))

    assert (ran.returncode, ran.stderr) == (0, "")


def wait_and_tidy_up(folder):
    try:
        (folder / "started").touch()
        for _ in range(6000):
            time.sleep(0.01)
        (folder / "finished").touch()
    finally:
        (folder / "tidied").touch()


def wait_for(path):
    for _ in range(6000):
        if path.exists():
            return
        time.sleep(0.01)


@pytest.mark.under_wine
def test_ctrl_c_stops_a_silent_job_which_tidies_up(tmp_path):
    def press_ctrl_c():
        wait_for(tmp_path / "started")
        if ON_WINDOWS:
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    keyboard = threading.Thread(target=press_ctrl_c)
    keyboard.start()
    with pytest.raises(KeyboardInterrupt):
        run_job(partial(wait_and_tidy_up, tmp_path))
    keyboard.join()
    signal.signal(signal.SIGINT, handler)

    assert sorted(os.listdir(tmp_path)) == ["started", "tidied"]


def test_quick_job_is_heard_before_an_older_one(tmp_path):
    with (
        RemoteCall(partial(wait_and_tidy_up, tmp_path), "slow", is_job=True) as slow,
        RemoteCall(int, "quick") as quick,
    ):
        assert first_to_speak([slow, quick]) is quick


def test_what_a_fresh_worker_prints_is_logged_in_any_alphabet(caplog):
    with caplog.at_level(logging.DEBUG, "onnxsim_guard"):
        run_native("print", partial(print, "模型 é"), may_fork=False)

    assert caplog.messages == ["模型 é"]


def test_fresh_workers_of_the_library_leave_out_onnxsims_extras(tmp_path, monkeypatch):
    (tmp_path / "sympy.py").write_text("import pathlib; pathlib.Path(__file__).with_name('imported').touch()")
    monkeypatch.syspath_prepend(tmp_path)

    assert ops(simplify_safe(broadcast(4), providers=["CPUExecutionProvider"]).model) == ["Add"]
    assert not (tmp_path / "imported").exists()
