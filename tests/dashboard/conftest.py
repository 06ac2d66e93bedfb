import pytest

from tests.dashboard.harness import Reader, run_study
from tunarag import SQLiteStore


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A store, and the result of the one study in it. Tests leave it as it is."""
    with SQLiteStore(tmp_path_factory.mktemp("dashboard") / "studies.db") as store:
        yield store, run_study(store)


@pytest.fixture
def store():
    with SQLiteStore() as opened:
        yield opened


@pytest.fixture
def reader(store):
    return Reader(store)
