"""The store as programs see it: checked steps through the life of a study."""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, select

from tunarag.candidates import candidate_key
from tunarag.checks import require_integer, require_positive
from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.failures import Failure
from tunarag.records import (
    AttemptRecord,
    AttemptStatus,
    PersistedUsageRecord,
    StudyEvent,
    StudyRecord,
    StudyStatus,
    TrialRecord,
    TrialStatus,
)
from tunarag.serialization import content_hash, storable
from tunarag.storage import studies as queries
from tunarag.storage.changes import Changes
from tunarag.storage.database import Database
from tunarag.storage.rows import Role
from tunarag.storage.samples import trial_failures
from tunarag.storage.steps import last_event
from tunarag.storage.studies import attempt_record, row_of, study_record, trial_record
from tunarag.storage.tables import attempts, studies, trials

Status = TypeVar("Status", StudyStatus, TrialStatus)

_STUDY_MOVES = {
    StudyStatus.CREATED: {StudyStatus.RUNNING, StudyStatus.FAILED, StudyStatus.CANCELLED},
    StudyStatus.RUNNING: {StudyStatus.COMPLETED, StudyStatus.FAILED, StudyStatus.CANCELLED},
}
_TRIAL_MOVES = {
    TrialStatus.PENDING: {TrialStatus.RUNNING, TrialStatus.ABANDONED, TrialStatus.CANCELLED},
    TrialStatus.RUNNING: set(TrialStatus) - {TrialStatus.PENDING, TrialStatus.RUNNING},
}
_RUNNING = attempts.c.status == AttemptStatus.RUNNING.value


class SQLiteStore:
    """Studies in a SQLite file, in memory, or at a `postgresql://` URL. Any thread may call it.

    An unknown id raises `KeyError`, and a step that the current state does not allow raises `ValueError`.
    """

    schema_version = 2

    def __init__(
        self, path: str | os.PathLike[str] = ":memory:", *, clock: Callable[[], float] = time.time
    ) -> None:
        self.database = Database(path)
        self.clock = clock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def initialize(self) -> None:
        """The schema is ready from the start, so this only proves that the store is open."""
        self.database.read(lambda connection: None)

    def close(self) -> None:
        self.database.close()

    def create_study(self, name: str, configuration: Any) -> StudyRecord:
        digest = content_hash(configuration, namespace="tunarag:study")
        return self.get_study(self.database.write(lambda c: queries.create_study(c, name, digest)))

    def get_study(self, study_id: str) -> StudyRecord:
        return study_record(self.database.read(lambda c: row_of(c, studies, study_id)))

    def list_studies(self) -> list[StudyRecord]:
        """Oldest first."""
        return [study_record(row) for row in self.database.read(queries.study_rows)]

    def transition_study(self, study_id: str, status: StudyStatus) -> StudyRecord:
        def move(connection: Connection) -> StudyRecord:
            previous = StudyStatus(row_of(connection, studies, study_id).status)
            _check_move("study", _STUDY_MOVES, previous, status)
            if status == StudyStatus.COMPLETED and any(
                trial.status in _TRIAL_MOVES for trial in queries.trial_rows(connection, study_id)
            ):
                raise ValueError("study cannot complete while trials are active")
            changes = Changes(study_id)
            changes.move_study(previous, StudyStatus(status))
            changes.commit(connection)
            return study_record(row_of(connection, studies, study_id))

        return self.database.write(move)

    def create_trial(self, study_id: str, sequence: int, candidate: Candidate) -> TrialRecord:
        require_integer("trial sequence", sequence, at_least=0)
        return self.database.write(lambda c: _add_trial(c, study_id, sequence, candidate))

    def reserve_trial(self, study_id: str, candidate: Candidate) -> TrialRecord:
        return self.database.write(
            lambda c: _add_trial(c, study_id, queries.next_sequence(c, study_id), candidate)
        )

    def get_trial(self, trial_id: str) -> TrialRecord:
        return trial_record(self.database.read(lambda c: row_of(c, trials, trial_id)))

    def list_trials(self, study_id: str) -> list[TrialRecord]:
        return [trial_record(row) for row in self.database.read(lambda c: queries.trial_rows(c, study_id))]

    def transition_trial(
        self, trial_id: str, status: TrialStatus, *, error: str | None = None
    ) -> TrialRecord:
        def move(connection: Connection) -> TrialRecord:
            trial = row_of(connection, trials, trial_id)
            _check_move("trial", _TRIAL_MOVES, TrialStatus(trial.status), status)
            if queries.list_attempts(connection, _RUNNING, trials.c.id == trial_id):
                raise ValueError("a trial with a running attempt ends through commit_trial_result")
            changes = Changes(trial.study_id)
            changes.update_trial(trial_id, status=str(status), error=error)
            changes.event(f"trial.{status}", {"previous_status": trial.status, "trial_id": trial_id})
            changes.commit(connection)
            return trial_record(row_of(connection, trials, trial_id))

        return self.database.write(move)

    def start_attempt(
        self, trial_id: str, *, lease_seconds: float, now: float | None = None
    ) -> AttemptRecord:
        require_positive("lease_seconds", lease_seconds)
        at = self._time(now)

        def start(connection: Connection) -> AttemptRecord:
            trial = row_of(connection, trials, trial_id)
            earlier = queries.list_attempts(connection, trials.c.id == trial_id)
            if trial.status not in _TRIAL_MOVES:
                raise ValueError(f"cannot start an attempt for a {trial.status} trial")
            if any(attempt.status is AttemptStatus.RUNNING for attempt in earlier):
                raise ValueError("trial already has a running attempt")
            changes = Changes(trial.study_id)
            attempt_id = changes.start_attempt(trial_id, len(earlier), at, lease_seconds)
            changes.commit(connection)
            return attempt_record(row_of(connection, attempts, attempt_id))

        return self.database.write(start)

    def get_attempt(self, attempt_id: str) -> AttemptRecord:
        return attempt_record(self.database.read(lambda c: row_of(c, attempts, attempt_id)))

    def list_attempts(self, trial_id: str) -> list[AttemptRecord]:
        return self.database.read(lambda c: queries.list_attempts(c, trials.c.id == trial_id))

    def finish_attempt(
        self,
        attempt_id: str,
        status: AttemptStatus,
        *,
        usage: Sequence[UsageRecord] = (),
        error: str | None = None,
        now: float | None = None,
    ) -> AttemptRecord:
        if status == AttemptStatus.RUNNING:
            raise ValueError("finished attempt status must be terminal")
        at, records = self._time(now), tuple(usage)
        return self.database.write(
            lambda c: _finish_attempt(c, attempt_id, AttemptStatus(status), records, error, at)
        )

    def abandon_expired_attempts(
        self, *, study_id: str | None = None, now: float | None = None
    ) -> list[AttemptRecord]:
        """Leaves alone a study whose optimizer is still sending heartbeats."""
        at = self._time(now)

        def abandon(connection: Connection) -> list[AttemptRecord]:
            unowned = select(studies.c.id).where(studies.c.lease_expires_at <= self.database.leases.now)
            if study_id is not None:
                unowned = unowned.where(studies.c.id == row_of(connection, studies, study_id).id)
            expired = queries.list_attempts(
                connection, _RUNNING, attempts.c.lease_expires_at <= at, trials.c.study_id.in_(unowned)
            )
            return [
                _finish_attempt(connection, attempt.id, AttemptStatus.ABANDONED, (), "lease expired", at)
                for attempt in sorted(expired, key=lambda attempt: attempt.started_at)
            ]

        return self.database.write(abandon)

    def list_recoverable_trials(self, study_id: str) -> list[TrialRecord]:
        """Running trials that no attempt is working on."""

        def find(connection: Connection) -> list[TrialRecord]:
            running = queries.list_attempts(connection, _RUNNING, trials.c.study_id == study_id)
            busy = {attempt.trial_id for attempt in running}
            rows = queries.trial_rows(connection, study_id)
            return [trial_record(r) for r in rows if r.status == TrialStatus.RUNNING and r.id not in busy]

        return self.database.read(find)

    def commit_trial_result(
        self,
        trial_id: str,
        *,
        status: TrialStatus,
        metrics: Sequence[MetricValue] = (),
        usage: Sequence[UsageRecord] = (),
        attempt_id: str | None = None,
        error: str | None = None,
        now: float | None = None,
    ) -> TrialRecord:
        at, scores, records = self._time(now), tuple(metrics), tuple(usage)
        if status in _TRIAL_MOVES:
            raise ValueError("trial result status must be terminal")
        if len({metric.name for metric in scores}) < len(scores):
            raise ValueError("metric names must be unique")

        def commit(connection: Connection) -> TrialRecord:
            trial = row_of(connection, trials, trial_id)
            if trial.status != TrialStatus.RUNNING:
                raise ValueError(f"cannot commit a result for a {trial.status} trial")
            if attempt_id is not None and _running_attempt(connection, attempt_id).trial_id != trial_id:
                raise ValueError("attempt does not belong to the trial")
            changes = Changes(trial.study_id)
            changes.add_usage(records, Role.PIPELINE, trial_id, attempt_id)
            changes.end_trial(
                trial_id,
                attempt_id,
                TrialStatus(status),
                metrics=scores,
                usage_count=len(records),
                error=error,
                at=at,
            )
            changes.commit(connection)
            return trial_record(row_of(connection, trials, trial_id))

        return self.database.write(commit)

    def list_metrics(self, trial_id: str) -> list[MetricValue]:
        return self.database.read(lambda c: queries.list_metrics(c, trial_id))

    def list_usage(self, trial_id: str) -> list[PersistedUsageRecord]:
        return self.database.read(lambda c: queries.list_usage(c, trial_id))

    def list_failures(self, trial_id: str) -> dict[str, Failure]:
        """Why samples or their scorings failed, by example id. Messages and tracebacks can hold content."""
        return self.database.read(lambda c: trial_failures(c, trial_id))

    def append_event(self, study_id: str, event_type: str, payload: Mapping[str, Any]) -> StudyEvent:
        if not event_type.strip():
            raise ValueError("event type must not be empty")
        changes = Changes(study_id)
        changes.event(event_type, storable(payload, other=_describe))

        def append(connection: Connection) -> StudyEvent:
            row_of(connection, studies, study_id)
            before = last_event(connection, study_id)
            changes.commit(connection)
            return queries.list_events(connection, study_id, before)[0]

        return self.database.write(append)

    def list_events(self, study_id: str, *, after_sequence: int = -1) -> list[StudyEvent]:
        return self.database.read(lambda c: queries.list_events(c, study_id, after_sequence))

    def _time(self, now: float | None) -> float:
        return self.clock() if now is None else now


def _describe(value: Any) -> Any:
    if isinstance(value, Mapping):
        return storable({str(key): item for key, item in value.items()}, other=_describe)
    if isinstance(value, float):
        raise ValueError("nonfinite numbers are not supported")
    return f"<{type(value).__name__}>"


def _check_move(noun: str, moves: Mapping[Status, set[Status]], previous: Status, status: Status) -> None:
    if status not in moves.get(previous, ()):
        raise ValueError(f"invalid {noun} transition: {previous} -> {status}")


def _add_trial(connection: Connection, study_id: str, sequence: int, candidate: Candidate) -> TrialRecord:
    if (status := row_of(connection, studies, study_id).status) != StudyStatus.RUNNING:
        raise ValueError(f"study must be running to reserve trials, not {status}")
    # Programs catch this class for a duplicate, whichever database is behind the store.
    if queries.find_trial(connection, study_id, candidate_key(candidate)):
        raise sqlite3.IntegrityError("the study already has a trial for this candidate")
    if connection.scalar(select(trials.c.id).filter_by(study_id=study_id, sequence=sequence)):
        raise sqlite3.IntegrityError(f"the study already has a trial with sequence {sequence}")
    changes = Changes(study_id)
    trial_id = changes.add_trial(sequence, candidate)
    changes.commit(connection)
    return trial_record(row_of(connection, trials, trial_id))


def _running_attempt(connection: Connection, attempt_id: str) -> AttemptRecord:
    attempt = attempt_record(row_of(connection, attempts, attempt_id))
    if attempt.status is not AttemptStatus.RUNNING:
        raise ValueError(f"attempt is already {attempt.status}")
    return attempt


def _finish_attempt(
    connection: Connection,
    attempt_id: str,
    status: AttemptStatus,
    usage: Sequence[UsageRecord],
    error: str | None,
    at: float,
) -> AttemptRecord:
    trial_id = _running_attempt(connection, attempt_id).trial_id
    changes = Changes(row_of(connection, trials, trial_id).study_id)
    changes.add_usage(usage, Role.PIPELINE, trial_id, attempt_id)
    changes.finish_attempt(trial_id, attempt_id, status, error, at)
    changes.commit(connection)
    return attempt_record(row_of(connection, attempts, attempt_id))
