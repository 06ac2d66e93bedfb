"""Queries for a person who has the start of an id, and wants to see what it stands for."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, func, select

from tunarag.storage.rows import Sample
from tunarag.storage.samples import load_samples
from tunarag.storage.studies import AnyRow, row_of
from tunarag.storage.tables import examples, outputs, samples, scores, studies, trials


class SampleCounts(NamedTuple):
    total: int
    reused: int
    paid_in_search: int


class SampleDetail(NamedTuple):
    sample: Sample
    trial: AnyRow
    example: Any
    body: bytes | None
    failures: list[dict[str, Any]]
    """The run's, or those of the scorings that have not worked since."""


def rows_starting(connection: Connection, table: Table, prefix: str, limit: int) -> list[AnyRow]:
    # A range, because LIKE would read the whole table. Ids hold only hexadecimal digits and dashes.
    within = table.c.id.between(prefix, prefix + "z") & table.c.id.startswith(prefix, autoescape=True)
    return list(connection.execute(select(table).where(within).order_by(table.c.id).limit(limit)))


def latest_studies(connection: Connection, now: ColumnElement[float], limit: int | None) -> list[AnyRow]:
    """Newest first. Each row also has `live`, which says that a process is working on it, and `trials`."""
    tried = select(func.count()).where(trials.c.study_id == studies.c.id, trials.c.searched).scalar_subquery()
    query = select(studies, (studies.c.lease_expires_at > now).label("live"), tried.label("trials"))
    return list(connection.execute(query.order_by(studies.c.created_at.desc(), studies.c.id).limit(limit)))


def sample_counts(connection: Connection, study_id: str) -> SampleCounts:
    kinds = samples.c.reused, ~samples.c.reused & ~samples.c.held_out
    query = select(func.count(), *(func.count(case((kind, 1))) for kind in kinds)).select_from(samples)
    return SampleCounts(*connection.execute(query.join(trials).where(trials.c.study_id == study_id)).one())


def failed_samples(connection: Connection, study_id: str) -> list[tuple[str, int, str]]:
    """Each kind of error, how many samples have it, and the id of the first. The commonest comes first."""
    query = select(samples.c.error, func.count(), func.min(samples.c.id)).join(trials)
    query = query.where(trials.c.study_id == study_id, samples.c.error.is_not(None)).group_by(samples.c.error)
    return sorted(map(tuple, connection.execute(query)), key=lambda kind: (-kind[1], kind[2]))


def example_content(connection: Connection, key: str) -> Any:
    return connection.scalar(select(examples.c.content).where(examples.c.key == key))


def sample_detail(connection: Connection, sample_id: str) -> SampleDetail:
    [found] = load_samples(connection, [sample_id])
    if found is None:
        raise KeyError(f"unknown sample: {sample_id}")
    sample = found.sample
    of_run = connection.scalar(select(outputs.c.failure).where(outputs.c.sample_id == sample_id))
    scorings = select(scores.c.key, scores.c.failure).where(scores.c.subject == sample_id)
    latest = dict(connection.execute(scorings.order_by(scores.c.id)).all())
    return SampleDetail(
        sample,
        row_of(connection, trials, sample.trial_id),
        example_content(connection, sample.example_key),
        found.body,
        [failure for failure in (of_run, *latest.values()) if failure],
    )
