import time

import pytest
from sqlalchemy import select

from tunarag import Candidate, SQLiteStore, StudyStatus, UsageRecord
from tunarag.storage.changes import Changes, apply
from tunarag.storage.leases import LeaseLost
from tunarag.storage.rows import Role
from tunarag.storage.tables import spend, studies


@pytest.fixture
def replicas(shared_db, monkeypatch):
    monkeypatch.setattr("tunarag.storage.leases.LEASE_SECONDS", 0.6)
    for module in ("leases", "writer"):
        monkeypatch.setattr(f"tunarag.storage.{module}.BEAT_SECONDS", 0.05)
    with SQLiteStore(shared_db) as first, SQLiteStore(shared_db) as second:
        study = first.transition_study(first.create_study("shared", {}).id, StudyStatus.RUNNING)
        yield first, second, study.id


def claim(store, study_id):
    return store.database.write(lambda c: store.database.leases.claim(c, studies, study_id))


def test_a_beating_owner_is_never_robbed(replicas):
    owner, rival, study_id = replicas
    lease = claim(owner, study_id)
    owner.database.leases.hold(lease)
    trial = owner.reserve_trial(study_id, Candidate({"k": 1}))
    owner.start_attempt(trial.id, lease_seconds=1, now=0)
    time.sleep(0.8)
    assert claim(rival, study_id) is None
    assert rival.abandon_expired_attempts() == []
    owner.database.write(lambda c: owner.database.leases.release(c, lease))
    assert claim(rival, study_id).fence == lease.fence + 1


async def test_an_owner_that_stalled_can_record_only_its_spend(replicas):
    stalled, rival, study_id = replicas
    trial = stalled.reserve_trial(study_id, Candidate({"k": 1}))
    old = claim(stalled, study_id)
    while (new := claim(rival, study_id)) is None:
        await rival.database.check()
    rival.database.leases.hold(new)

    late = Changes(study_id, old, "service")
    late.update_trial(trial.id, error="overwritten")
    late.add_usage([UsageRecord("model", cost=0.5)], Role.PIPELINE, trial.id)
    with pytest.raises(LeaseLost):
        await stalled.database.awrite_together(apply, late)
    stalled.database.write(lambda c: stalled.database.leases.release(c, old))

    assert rival.get_trial(trial.id).error is None
    assert [record.usage.cost for record in rival.list_usage(trial.id)] == [0.5]
    assert rival.database.read(lambda c: c.scalar(select(spend.c.cost))) == 0.5
    assert claim(stalled, study_id) is None
