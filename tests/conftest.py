import os
import sys
from functools import partial
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from models.cases import broadcast
from onnxsim_guard import api
from onnxsim_guard.cli import command
from onnxsim_guard.workers import calls
from tests.helpers import saved

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=sys.platform != "linux")
def one_worker_for_all_tests(request, monkeypatch):
    """Without a fork, each library call starts two interpreters, and the suite would take hours.

    So this process acts as the job's worker, which keeps one interpreter for native work.
    """
    if not request.node.get_closest_marker("real_workers"):
        monkeypatch.setattr(api, "run_job", lambda work, may_fork: work())
        monkeypatch.setattr(calls._this, "parent", object())


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run the command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    if calls._this.parent:
        calls.run_native("the worker that the tests share", partial(os.chdir, tmp_path))

    def run(*arguments):
        capfd.readouterr()
        status = command.run(list(map(str, arguments)))
        return Ran(status, *capfd.readouterr())

    return run


@pytest.fixture
def bloating(tmp_path):
    """A 4 KB model whose node `outer` folds to 1 MiB."""
    return saved(broadcast(512), tmp_path / "in.onnx")
