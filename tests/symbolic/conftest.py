import pytest

from tests.symbolic.runtime import Runtime


@pytest.fixture(scope="session")
def runtime():
    started = Runtime()
    yield started
    started.close()
