"""Queries that read a whole study for its result. The large ones stream."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Text, case, func, select, type_coerce

from tunarag.domain import MetricValue, ValueStatus
from tunarag.storage.leases import chunks
from tunarag.storage.tables import UserText, attempts, examples, metrics, samples, studies, trials, usage

_BATCH = 500
_select_samples = select(
    trials.c.sequence,
    *samples.c["example_id", "example_key", "failed", "reused", "error", "latency_seconds", "cost"],
    samples.c.input_tokens + samples.c.output_tokens,
    samples.c.output_digest,
    type_coerce(samples.c.metrics, Text),
).join_from(trials, samples)


class SampleColumns(NamedTuple):
    """Some samples, a column at a time."""

    trial: Sequence[int]
    """The trial's sequence."""
    example_id: Sequence[str]
    example_key: Sequence[str]
    failed: Sequence[bool]
    reused: Sequence[bool]
    error: Sequence[str | None]
    latency_seconds: Sequence[float | None]
    cost: Sequence[float | None]
    tokens: Sequence[int | None]
    output_digest: Sequence[str | None]
    metrics: Sequence[str | None]
    """Packed, and still JSON text."""


class UsageTotal(NamedTuple):
    trial_id: str | None
    role: str
    status: str
    records: int
    input_tokens: int
    output_tokens: int
    cost: float
    latency_seconds: float
    priced: int
    unpriced: int
    """Records of something that costs money, but not how much."""
    last_id: int


def searched_columns(connection: Connection, study_id: str) -> Iterator[SampleColumns]:
    """Every sample of a study but the held-out ones."""
    query = _select_samples.where(trials.c.study_id == study_id, ~samples.c.held_out)
    return (SampleColumns(*columns) for columns in _columns(connection, query))


def trial_columns(connection: Connection, trial_id: str) -> Iterator[SampleColumns]:
    """Every sample of one trial but the held-out ones."""
    query = _select_samples.where(samples.c.trial_id == trial_id, ~samples.c.held_out)
    return (SampleColumns(*columns) for columns in _columns(connection, query))


def chosen_columns(connection: Connection, sample_ids: Iterable[str]) -> Iterator[SampleColumns]:
    for ids in chunks(sample_ids):
        for columns in _columns(connection, _select_samples.where(samples.c.id.in_(ids))):
            yield SampleColumns(*columns)


def unpriced_held_out(connection: Connection, study_id: str) -> set[int]:
    """The sequences of the trials that paid an unknown amount for a held-out sample."""
    paid = ~samples.c.reused & (~samples.c.failed | samples.c.input_tokens.is_not(None))
    query = select(trials.c.sequence).join_from(trials, samples).where(trials.c.study_id == study_id)
    return set(connection.scalars(query.where(samples.c.held_out, paid, samples.c.cost.is_(None))))


def family_examples(connection: Connection, study_id: str) -> Iterator[tuple[str, Any]]:
    """The key and content of each example that this study ran, or any that forks link it to."""
    links = connection.execute(
        select(studies.c.id, studies.c.parent_id).where(studies.c.parent_id.is_not(None))
    )
    neighbours = defaultdict(list)
    for child, parent in links:
        neighbours[child].append(parent)
        neighbours[parent].append(child)
    family, pending = {study_id}, [study_id]
    while pending:
        found = set(neighbours[pending.pop()]) - family
        family |= found
        pending += found
    ran = (
        select(samples.c.example_key).join(trials).where(trials.c.study_id.in_(family)).distinct().subquery()
    )
    query = select(ran.c.example_key, examples.c.content).outerjoin_from(
        ran, examples, examples.c.key == ran.c.example_key
    )
    return ((key, content) for key, content in connection.execute(query))


def usage_columns(connection: Connection, study_id: str, last_id: int) -> Iterator[list[Sequence[Any]]]:
    """The id and trial id of each record that belongs to a trial, then the fields of a `UsageRecord`."""
    fields = "component", "input_tokens", "output_tokens", "cost", "latency_seconds", "status"
    query = select(*usage.c["id", "trial_id", *fields, "pricing_version"]).where(
        usage.c.study_id == study_id, usage.c.trial_id.is_not(None), usage.c.id <= last_id
    )
    return _columns(connection, query)


def usage_totals(connection: Connection, study_id: str) -> list[UsageTotal]:
    spent = usage.c.latency_seconds.is_(None) | usage.c.input_tokens.is_not(None)
    amounts = usage.c["input_tokens", "output_tokens", "cost", "latency_seconds"]
    groups = usage.c["trial_id", "role", "status"]
    query = select(
        *groups,
        func.count(),
        *(func.coalesce(func.sum(column), 0) for column in amounts),
        func.count(usage.c.cost),
        func.count(case((usage.c.cost.is_(None) & spent, 1))),
        func.max(usage.c.id),
    )
    rows = connection.execute(query.where(usage.c.study_id == study_id).group_by(*groups))
    return [UsageTotal(*row) for row in rows]


def trial_metrics(connection: Connection, study_id: str) -> dict[str, list[MetricValue]]:
    """By trial id, and sorted by name."""
    found: dict[str, list[MetricValue]] = defaultdict(list)
    rows = connection.execute(select(metrics).join(trials).where(trials.c.study_id == study_id))
    for trial_id, name, value, status, coverage in sorted(rows, key=lambda row: row[1]):
        found[trial_id].append(MetricValue(name, value, ValueStatus(status), coverage))
    return found


def attempt_counts(connection: Connection, study_id: str) -> dict[str, int]:
    query = select(attempts.c.trial_id, func.count()).join(trials).where(trials.c.study_id == study_id)
    return dict(connection.execute(query.group_by(attempts.c.trial_id)).all())


def _columns(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[list[Sequence[Any]]]:
    """Reads the driver's own rows, since wrapping each of them would double the time."""
    kinds = [column.type for column in query.selected_columns]
    with connection.execute(query) as result:
        while rows := result.cursor.fetchmany(_BATCH):
            columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
            for place, kind in enumerate(kinds):
                if isinstance(kind, UserText) and not "".join(filter(None, columns[place])).isprintable():
                    columns[place] = [
                        kind.process_result_value(raw, connection.dialect) for raw in columns[place]
                    ]
            yield columns
