"""The store's public methods, on every database. The expected values are those of tunarag-python 0.3.1."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tunarag import (
    AttemptStatus,
    Candidate,
    MetricValue,
    Secret,
    SQLiteStore,
    StoreError,
    StudyStatus,
    TrialStatus,
    UsageRecord,
    ValueStatus,
)

USAGE = UsageRecord("model", 40, None, 0.25, 1.5, ValueStatus.ESTIMATED, "2026")


def test_a_trial_from_reservation_to_result(store, study, trial):
    assert (trial.sequence, trial.status, trial.candidate_json) == (0, TrialStatus.PENDING, '{"k":1}')
    first = store.start_attempt(trial.id, lease_seconds=5)
    assert (first.number, first.started_at, first.lease_expires_at) == (0, 100.0, 105.0)
    store.finish_attempt(first.id, AttemptStatus.FAILED, usage=[USAGE], error="blip", now=101)
    second = store.start_attempt(trial.id, lease_seconds=5)
    scores = [MetricValue("b", 0.5), MetricValue("Z", None, ValueStatus.UNAVAILABLE, 0)]
    store.commit_trial_result(
        trial.id, status=TrialStatus.SUCCEEDED, metrics=scores, usage=[USAGE], attempt_id=second.id
    )
    store.transition_study(study.id, StudyStatus.COMPLETED)

    assert store.list_metrics(trial.id) == scores[::-1]
    assert [(u.attempt_id, u.usage) for u in store.list_usage(trial.id)] == [
        (first.id, USAGE),
        (second.id, USAGE),
    ]
    assert [(a.status, a.finished_at, a.error) for a in store.list_attempts(trial.id)] == [
        (AttemptStatus.FAILED, 101, "blip"),
        (AttemptStatus.SUCCEEDED, 100, None),
    ]
    events = store.list_events(study.id)
    assert [event.type for event in events] == [
        "study.created",
        "study.running",
        "trial.reserved",
        "trial.attempt.started",
        "trial.attempt.failed",
        "trial.attempt.started",
        "trial.succeeded",
        "study.completed",
    ]
    assert store.list_events(study.id, after_sequence=5) == events[6:]
    assert events[6].payload == {
        "attempt_id": second.id,
        "metric_count": 2,
        "trial_id": trial.id,
        "usage_count": 1,
    }


def test_studies_are_listed_oldest_first(store):
    created = [store.create_study(name, {"seed": 1}) for name in "cab"]
    assert store.list_studies() == created
    assert len({study.config_hash for study in created}) == 1
    assert store.create_study("d", {"seed": 2}).config_hash != created[0].config_hash


def test_a_study_has_each_candidate_and_sequence_once(store, study, trial):
    with pytest.raises(sqlite3.IntegrityError, match="candidate"):
        store.reserve_trial(study.id, Candidate({"k": 1}))
    with pytest.raises(sqlite3.IntegrityError, match="sequence 0"):
        store.create_trial(study.id, 0, Candidate({"k": 2}))
    store.create_trial(study.id, 7, Candidate({"k": 2}))
    assert store.reserve_trial(study.id, Candidate({"k": 3})).sequence == 8


def test_only_an_expired_attempt_is_abandoned(store, study, trial, clock):
    attempt = store.start_attempt(trial.id, lease_seconds=5)
    assert store.abandon_expired_attempts(now=104.9) == store.list_recoverable_trials(study.id) == []
    clock.now = 105
    assert store.abandon_expired_attempts(study_id=store.create_study("other", {}).id) == []
    [gone] = store.abandon_expired_attempts(study_id=study.id)
    assert (gone.id, gone.status, gone.error) == (attempt.id, AttemptStatus.ABANDONED, "lease expired")
    assert [found.id for found in store.list_recoverable_trials(study.id)] == [trial.id]


def test_bad_arguments_and_unknown_ids_change_nothing(store, study, trial):
    attempt = store.start_attempt(trial.id, lease_seconds=5)
    other = store.reserve_trial(study.id, Candidate({"k": 2}))
    store.transition_trial(other.id, TrialStatus.RUNNING)
    before = store.list_events(study.id)
    done = TrialStatus.SUCCEEDED
    for refused in (
        lambda: store.create_study(" ", {}),
        lambda: store.create_trial(study.id, -1, Candidate({"k": 3})),
        lambda: store.start_attempt(other.id, lease_seconds=0),
        lambda: store.append_event(study.id, " ", {}),
        lambda: store.append_event(study.id, "note", {"score": float("nan")}),
        lambda: store.commit_trial_result(trial.id, status=done, metrics=[MetricValue("a", 1)] * 2),
        lambda: store.commit_trial_result(other.id, status=done, usage=[USAGE], attempt_id=attempt.id),
    ):
        with pytest.raises(ValueError):
            refused()
    for unknown in (
        store.get_study,
        store.get_trial,
        store.get_attempt,
        lambda id: store.reserve_trial(id, Candidate({"k": 1})),
        lambda id: store.start_attempt(id, lease_seconds=1),
        lambda id: store.finish_attempt(id, AttemptStatus.FAILED),
        lambda id: store.append_event(id, "note", {}),
    ):
        with pytest.raises(KeyError):
            unknown("no such\0id")
    assert store.list_events(study.id) == before
    assert store.list_usage(other.id) == store.list_trials("none") == store.list_metrics("none") == []


def test_any_text_comes_back_as_it_was_given(store):
    for text in ("a\0b", "\ud800", "\x01[", "'; DROP TABLE studies; --", "%s :name 金枪鱼"):
        study = store.transition_study(store.create_study(text, {}).id, StudyStatus.RUNNING)
        trial = store.reserve_trial(study.id, Candidate({"k": text}))
        store.transition_trial(trial.id, TrialStatus.RUNNING)
        metric, usage = MetricValue(text, 1.0), UsageRecord(text, pricing_version=text)
        ended = store.commit_trial_result(
            trial.id, status=TrialStatus.FAILED, metrics=[metric], usage=[usage], error=text
        )
        event = store.append_event(study.id, text, {text: text})
        assert (study.name, ended.error, event.type, event.payload) == (text, text, text, {text: text})
        assert (store.list_metrics(trial.id), store.list_usage(trial.id)[0].usage) == ([metric], usage)


def test_credentials_are_masked_and_objects_are_named(store, study):
    trials = [
        store.reserve_trial(study.id, Candidate({"apiKey": "k1", "login": Secret(n), "max_tokens": 5}))
        for n in "ab"
    ]
    assert {trial.candidate_json for trial in trials} == {
        '{"apiKey":"***redacted***","login":"***redacted***","max_tokens":5}'
    }
    event = store.append_event(study.id, "note", {"api_key": "k1", "raw": b"x", "by_k": {1: object()}})
    assert event.payload == {"api_key": "***redacted***", "raw": "<bytes>", "by_k": {"1": "<object>"}}


def test_threads_reserve_trials_without_gaps(store, study):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda k: store.reserve_trial(study.id, Candidate({"k": k})), range(40)))
    assert [trial.sequence for trial in store.list_trials(study.id)] == list(range(40))


def test_a_closed_store_says_so(store, study):
    store.close()
    for use in (store.initialize, store.list_studies, lambda: store.create_study("late", {})):
        with pytest.raises(StoreError, match="closed"):
            use()


def test_studies_survive_reopening(shared_db):
    with SQLiteStore(shared_db) as store:
        study = store.create_study("kept", {})
    with SQLiteStore(shared_db) as store:
        assert store.list_studies() == [study]
