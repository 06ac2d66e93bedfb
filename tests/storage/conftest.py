import pytest

from tunarag import Candidate, SQLiteStore, StudyStatus


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return ":memory:" if request.param == "memory" else tmp_path / "studies.db"


@pytest.fixture
def store(location, clock):
    with SQLiteStore(location, clock=clock) as opened:
        yield opened


@pytest.fixture
def study(store):
    return store.transition_study(store.create_study("study", {}).id, StudyStatus.RUNNING)


@pytest.fixture
def trial(store, study):
    return store.reserve_trial(study.id, Candidate({"k": 1}))
