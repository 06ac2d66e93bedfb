"""Queries for a person who has the start of an id, and wants to see what it stands for."""

from typing import NamedTuple

from sqlalchemy import Connection, Table, case, func, select

from tunarag.storage.studies import AnyRow
from tunarag.storage.tables import samples, trials


class SampleCounts(NamedTuple):
    total: int
    reused: int
    paid_in_search: int


def rows_starting(connection: Connection, table: Table, prefix: str, limit: int) -> list[AnyRow]:
    # A range, because LIKE would read the whole table. Ids hold only hexadecimal digits and dashes.
    within = table.c.id.between(prefix, prefix + "z") & table.c.id.startswith(prefix, autoescape=True)
    return list(connection.execute(select(table).where(within).order_by(table.c.id).limit(limit)))


def sample_counts(connection: Connection, study_id: str) -> SampleCounts:
    kinds = samples.c.reused, ~samples.c.reused & ~samples.c.held_out
    query = select(func.count(), *(func.count(case((kind, 1))) for kind in kinds)).select_from(samples)
    return SampleCounts._make(
        connection.execute(query.join(trials).where(trials.c.study_id == study_id)).one()
    )


def failed_samples(connection: Connection, study_id: str) -> list[AnyRow]:
    """Each kind of error, how many samples have it, and the id of the first. The commonest comes first."""
    query = select(samples.c.error, func.count(), func.min(samples.c.id)).join(trials)
    query = query.where(trials.c.study_id == study_id, samples.c.error.is_not(None)).group_by(samples.c.error)
    return list(connection.execute(query.order_by(func.count().desc(), func.min(samples.c.id))))
