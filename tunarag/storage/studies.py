"""Queries on studies, trials, attempts and events. Each takes a connection from `Database`."""

import json
import time
import uuid
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, func, insert, select, update

from tunarag.candidates import candidate_key
from tunarag.domain import Candidate, MetricValue, UsageRecord, ValueStatus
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
from tunarag.storage.changes import Changes
from tunarag.storage.details import StudyDetails
from tunarag.storage.tables import attempts, events, metrics, studies, trials, usage

AnyRow = Row[*tuple[Any, ...]]
_NOUNS = {studies: "study", trials: "trial", attempts: "attempt"}


def row_of(connection: Connection, table: Table, row_id: str) -> AnyRow:
    """Every column of a study, trial or attempt."""
    row = connection.execute(select(table).where(table.c.id == row_id)).first()
    if row is None:
        raise KeyError(f"unknown {_NOUNS[table]}: {row_id}")
    return row


def create_study(
    connection: Connection,
    name: str,
    config_hash: str,
    details: StudyDetails | None = None,
    *,
    served_key: str | None = None,
    parent_id: str | None = None,
) -> str:
    if not name.strip():
        raise ValueError("study name must not be empty")
    changes = Changes(str(uuid.uuid4()))
    connection.execute(
        insert(studies),
        {
            "id": changes.study_id,
            "name": name,
            "config_hash": config_hash,
            "status": StudyStatus.CREATED.value,
            "served_key": served_key,
            "parent_id": parent_id,
            "details": details.as_data() if details else None,
            "elapsed_seconds": 0.0,
            "created_at": changes.now,
            "updated_at": changes.now,
            "fence": 0,
            "lease_expires_at": 0.0,
        },
    )
    changes.event("study.created", {"name": name})
    changes.commit(connection)
    return changes.study_id


def ensure_served_study(connection: Connection, name: str, served_key: str, details: StudyDetails) -> str:
    """The study of one tunable at one fingerprint and dataset version. It stays running."""
    study_id: str | None = connection.scalar(select(studies.c.id).where(studies.c.served_key == served_key))
    if study_id is None:
        study_id = create_study(connection, name, served_key, details, served_key=served_key)
        changes = Changes(study_id)
        changes.move_study(StudyStatus.CREATED, StudyStatus.RUNNING)
        changes.commit(connection)
    return study_id


def find_trial(connection: Connection, study_id: str, candidate_hash: str) -> str | None:
    found: str | None = connection.scalar(
        select(trials.c.id).where(trials.c.study_id == study_id, trials.c.candidate_hash == candidate_hash)
    )
    return found


def next_sequence(connection: Connection, study_id: str) -> int:
    last = connection.scalar(select(func.max(trials.c.sequence)).where(trials.c.study_id == study_id))
    return 0 if last is None else int(last) + 1


def ensure_trial(
    connection: Connection, study_id: str, candidate: Candidate, *, searched: bool = True
) -> str:
    """The candidate's trial, for a driver that keeps none in memory. A new one is running, with no end."""
    trial_id = find_trial(connection, study_id, candidate_key(candidate))
    if trial_id is None:
        changes = Changes(study_id)
        sequence = next_sequence(connection, study_id)
        trial_id = changes.add_trial(sequence, candidate, status=TrialStatus.RUNNING, searched=searched)
        changes.commit(connection)
    elif searched:  # a confirmation may have added it, and from now on it can rank
        connection.execute(
            update(trials).where(trials.c.id == trial_id, ~trials.c.searched).values(searched=True)
        )
    return trial_id


def study_rows(connection: Connection) -> list[AnyRow]:
    return list(connection.execute(select(studies).order_by(studies.c.created_at, studies.c.id)))


def trial_rows(connection: Connection, study_id: str) -> list[AnyRow]:
    ordered = select(trials).where(trials.c.study_id == study_id).order_by(trials.c.sequence)
    return list(connection.execute(ordered))


def list_attempts(connection: Connection, *where: ColumnElement[bool]) -> list[AttemptRecord]:
    """The conditions may name columns of `attempts` and of `trials`."""
    query = select(attempts).join(trials).where(*where).order_by(trials.c.sequence, attempts.c.number)
    return [attempt_record(row) for row in connection.execute(query)]


def study_attempts(connection: Connection, study_id: str) -> list[AttemptRecord]:
    return list_attempts(connection, trials.c.study_id == study_id)


def list_metrics(connection: Connection, trial_id: str) -> list[MetricValue]:
    rows = connection.execute(select(metrics).where(metrics.c.trial_id == trial_id))
    found = [MetricValue(row.name, row.value, ValueStatus(row.status), row.coverage) for row in rows]
    return sorted(found, key=lambda metric: metric.name)  # a server's collation would order them otherwise


def list_usage(connection: Connection, trial_id: str) -> list[PersistedUsageRecord]:
    study_id = select(trials.c.study_id).where(trials.c.id == trial_id).scalar_subquery()
    query = select(usage).where(usage.c.study_id == study_id, usage.c.trial_id == trial_id)
    return [
        PersistedUsageRecord(
            str(row.id), trial_id, row.attempt_id, usage_record(row), timestamp(row.created_at)
        )
        for row in connection.execute(query.order_by(usage.c.id))
    ]


def study_costs(connection: Connection, study_id: str) -> dict[ValueStatus, float]:
    """All that the study has spent, by how far the figure can be trusted."""
    query = select(usage.c.status, func.sum(usage.c.cost)).where(usage.c.study_id == study_id)
    return {ValueStatus(row[0]): row[1] or 0.0 for row in connection.execute(query.group_by(usage.c.status))}


def usage_counts(connection: Connection, study_id: str) -> dict[str, int]:
    """How many usage records each trial has."""
    query = select(usage.c.trial_id, func.count()).where(usage.c.study_id == study_id)
    return {row[0]: row[1] for row in connection.execute(query.group_by(usage.c.trial_id))}


def list_events(connection: Connection, study_id: str, after: int = -1) -> list[StudyEvent]:
    query = select(events).where(events.c.study_id == study_id, events.c.sequence > after)
    return [
        StudyEvent(study_id, row.sequence, row.type, row.payload, timestamp(row.created_at))
        for row in connection.execute(query.order_by(events.c.sequence))
    ]


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def study_record(row: AnyRow) -> StudyRecord:
    times = timestamp(row.created_at), timestamp(row.updated_at)
    return StudyRecord(row.id, row.name, row.config_hash, StudyStatus(row.status), *times)


def trial_record(row: AnyRow) -> TrialRecord:
    return TrialRecord(
        row.id,
        row.study_id,
        row.sequence,
        row.candidate_hash,
        json.dumps(row.candidate, sort_keys=True, separators=(",", ":")),
        TrialStatus(row.status),
        row.error,
        timestamp(row.created_at),
        timestamp(row.updated_at),
    )


def attempt_record(row: AnyRow) -> AttemptRecord:
    return AttemptRecord(**{**row._asdict(), "status": AttemptStatus(row.status)})


def usage_record(row: AnyRow) -> UsageRecord:
    return UsageRecord(
        row.component,
        row.input_tokens,
        row.output_tokens,
        row.cost,
        row.latency_seconds,
        ValueStatus(row.status),
        row.pricing_version,
    )
