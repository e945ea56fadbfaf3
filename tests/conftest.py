from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from models.cases import broadcast
from onnxsim_guard.cli import command
from tests.helpers import saved

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run the command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = command.run(list(map(str, arguments)))
        return Ran(status, *capfd.readouterr())

    return run


@pytest.fixture
def bloating(tmp_path):
    """A 4 KB model whose node `outer` folds to 1 MiB."""
    return saved(broadcast(512), tmp_path / "in.onnx")
