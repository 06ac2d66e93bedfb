"""Queries for a reader who looks through studies a page at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from tunarag.storage.studies import AnyRow
from tunarag.storage.tables import examples, outputs, samples, scores, studies, trials, usage

_select_content = (
    select(samples, trials.c.study_id, trials.c.sequence, examples.c.content, *outputs.c["body", "failure"])
    .join_from(samples, trials)
    .outerjoin(outputs)
    .outerjoin(examples, examples.c.key == samples.c.example_key)
)


class Activity(NamedTuple):
    """What one trial has run, either in the search or on held-out examples."""

    trial: int
    held_out: bool
    samples: int
    paid: int
    scored: int
    errors: int
    unpriced: int
    cost: float
    last_at: float


def study_row(connection: Connection, study_id: str, now: ColumnElement[float]) -> AnyRow:
    """With `owned`, which is whether a process is at work on it, and `last_usage`."""
    last_usage = select(func.max(usage.c.id)).where(usage.c.study_id == study_id).scalar_subquery()
    query = select(studies, _owned(now), last_usage.label("last_usage")).where(studies.c.id == study_id)
    if (row := connection.execute(query).first()) is None:
        raise KeyError(f"unknown study: {study_id}")
    return row


def count_studies(connection: Connection, search: str) -> int:
    return connection.scalar(select(func.count()).select_from(studies).where(_matching(search))) or 0


def newest_studies(
    connection: Connection, search: str, part: slice, now: ColumnElement[float]
) -> list[AnyRow]:
    """With `owned`, `trials` and `samples`. Only the studies in this part are counted."""
    newest = studies.c.created_at.desc(), studies.c.id
    ids = select(studies.c.id).where(_matching(search)).order_by(*newest).slice(part.start, part.stop)
    own = trials.c.study_id == studies.c.id
    query = select(
        studies,
        _owned(now),
        select(func.count()).where(own, trials.c.searched).scalar_subquery().label("trials"),
        select(func.count()).select_from(trials.join(samples)).where(own).scalar_subquery().label("samples"),
    )
    return list(connection.execute(query.where(studies.c.id.in_(ids.correlate(None))).order_by(*newest)))


def activity(connection: Connection, study: AnyRow) -> list[Activity]:
    paid = ~samples.c.reused
    unpriced = paid & samples.c.cost.is_(None) & (~samples.c.failed | samples.c.input_tokens.is_not(None))
    found = []
    # Grouping by the trial alone follows an index, so nothing is sorted.
    query = select(
        trials.c.sequence,
        func.count(),
        func.count(case((paid, 1))),
        func.count(samples.c.metrics),
        func.count(samples.c.error),
        func.count(case((unpriced, 1))),
        func.coalesce(func.sum(case((paid, samples.c.cost))), 0.0),
        func.max(samples.c.created_at),
    ).join_from(trials, samples)
    for held_out in (False, True) if study.confirmation else (False,):
        some = query.where(trials.c.study_id == study.id, samples.c.held_out == held_out)
        rows = connection.execute(some.group_by(trials.c.sequence))
        found += [Activity(trial, held_out, *counts) for trial, *counts in rows]
    return found


def held_out_ids(connection: Connection, study_id: str) -> Sequence[str]:
    query = select(samples.c.id).join(trials).where(trials.c.study_id == study_id, samples.c.held_out)
    return connection.scalars(query).all()


def latest_samples(
    connection: Connection,
    study_id: str,
    trial_id: str | None,
    part: slice,
    *,
    only_errors: bool = False,
    only_held_out: bool = False,
) -> list[AnyRow]:
    """Some samples of a study or of one of its trials, with their content, newest first."""
    query = select(samples.c.id).join(trials).where(trials.c.study_id == study_id)
    if trial_id is not None:
        query = query.where(trials.c.id == trial_id)
    if only_errors:
        query = query.where(samples.c.error.is_not(None))
    if only_held_out:
        query = query.where(samples.c.held_out)
    ids = connection.scalars(query.order_by(samples.c.id.desc()).slice(part.start, part.stop)).all()
    return list(
        connection.execute(_select_content.where(samples.c.id.in_(ids)).order_by(samples.c.id.desc()))
    )


def samples_on(
    connection: Connection, trial_id: str, example_ids: Sequence[str], *, held_out: bool
) -> list[AnyRow]:
    """A trial's samples of these examples, with their content, oldest first."""
    query = _select_content.where(
        samples.c.trial_id == trial_id, samples.c.example_id.in_(example_ids), samples.c.held_out == held_out
    )
    return sorted(connection.execute(query), key=lambda row: row.repeat)


def sample_row(connection: Connection, sample_id: str) -> AnyRow:
    if (row := connection.execute(_select_content.where(samples.c.id == sample_id)).first()) is None:
        raise KeyError(f"unknown sample: {sample_id}")
    return row


def scoring_failures(connection: Connection, sample_id: str) -> list[dict[str, Any]]:
    """The last failure of each scoring that has not succeeded since."""
    query = select(*scores.c["key", "failure"]).where(scores.c.subject == sample_id).order_by(scores.c.id)
    return list(filter(None, {row.key: row.failure for row in connection.execute(query)}.values()))


def _owned(now: ColumnElement[float]) -> ColumnElement[bool]:
    return (studies.c.lease_expires_at > now).label("owned")


def _matching(search: str) -> ColumnElement[bool]:
    """By a part of the name, or the start of the id."""
    return studies.c.name.icontains(search, autoescape=True) | studies.c.id.startswith(
        search, autoescape=True
    )
