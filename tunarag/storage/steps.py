"""The statements behind `Changes`. Each takes every row of its kind in a transaction."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Insert, Table, bindparam, func, insert, select, text, update

from tunarag.storage import tables
from tunarag.storage.leases import chunks
from tunarag.storage.tables import events, examples, samples, spend

Row = dict[str, Any]


def _inserting(statement: Insert) -> Callable[[Connection, list[Row]], None]:
    """Converts values a column at a time where it can. SQLAlchemy, row by row, takes longer than SQLite."""
    prepared: dict[str, tuple[str, list[tuple[str, Callable[[Any], Any] | None]]]] = {}

    def step(connection: Connection, rows: list[Row]) -> None:
        dialect = connection.dialect
        if not dialect.positional:
            connection.execute(statement, rows)
            return
        if dialect.name not in prepared:
            compiled = statement.compile(dialect=dialect, column_keys=list(rows[0]))
            types = [(name, compiled.binds[name].type) for name in compiled.positiontup or ()]
            converters = [(name, kind.dialect_impl(dialect).bind_processor(dialect)) for name, kind in types]
            prepared[dialect.name] = str(compiled), converters
        sql, converters = prepared[dialect.name]
        columns = [_converted([row[name] for row in rows], convert) for name, convert in converters]
        connection.exec_driver_sql(sql, list(zip(*columns, strict=True)))

    return step


def _converted(values: list[Any], convert: Callable[[Any], Any] | None) -> list[Any]:
    if convert is None:
        return values
    if all(value is values[0] for value in values):
        return [convert(values[0])] * len(values)
    return list(map(convert, values))


def _updating(table: Table) -> Callable[[Connection, list[Row]], None]:
    """A row names its target under "row". Later changes to a target win."""
    statement = update(table).where(table.c.id == bindparam("row"))

    def step(connection: Connection, rows: list[Row]) -> None:
        merged: dict[str, Row] = defaultdict(dict)
        for row in rows:
            merged[row["row"]].update(row)
        alike: dict[frozenset[str], list[Row]] = defaultdict(list)
        for row in merged.values():
            alike[frozenset(row)].append(row)
        for group in alike.values():
            connection.execute(statement, group)

    return step


_earlier = samples.alias("earlier")
_IDENTITY: dict[str, Any] = {
    name: bindparam(name, type_=samples.c[name].type) for name in ("trial_id", "example_id", "example_key")
}
_next_repeat = select(func.coalesce(func.max(_earlier.c.repeat), text("-1")) + text("1")).where(
    *(_earlier.c[name] == value for name, value in _IDENTITY.items())
)
_known_examples = select(examples.c.key).where(examples.c.key.in_(bindparam("keys", expanding=True)))
_last_event = select(func.max(events.c.sequence)).where(events.c.study_id == bindparam("study_id"))
_insert_events = _inserting(insert(events))

insert_trials = _inserting(insert(tables.trials))
insert_attempts = _inserting(insert(tables.attempts))
insert_samples = _inserting(
    insert(samples).values(repeat=_next_repeat.scalar_subquery(), **_IDENTITY).inline()
)
insert_outputs = _inserting(insert(tables.outputs))
insert_scores = _inserting(insert(tables.scores).inline())
insert_usage = _inserting(insert(tables.usage).inline())
insert_metrics = _inserting(insert(tables.metrics))
update_samples = _updating(samples)
update_attempts = _updating(tables.attempts)
update_trials = _updating(tables.trials)
update_studies = _updating(tables.studies)
update_requests = _updating(tables.requests)


def insert_examples(connection: Connection, rows: list[Row]) -> None:
    wanted = {row["example"].key: row["example"] for row in rows}
    for keys in chunks(list(wanted)):
        for key in connection.scalars(_known_examples, {"keys": keys}):
            del wanted[key]
    if wanted:
        new = [{"key": key, "content": example.content()} for key, example in wanted.items()]
        connection.execute(insert(examples), new)


def add_spend(connection: Connection, rows: list[Row]) -> None:
    for account in {row["account"] for row in rows}:
        cost = math.fsum(row["cost"] for row in rows if row["account"] == account)
        added = update(spend).where(spend.c.account == account).values(cost=spend.c.cost + cost)
        if not connection.execute(added).rowcount:
            connection.execute(insert(spend).values(account=account, cost=cost))


def last_event(connection: Connection, study_id: str) -> int:
    last = connection.scalar(_last_event, {"study_id": study_id})
    return -1 if last is None else int(last)


def append_events(connection: Connection, rows: list[Row]) -> None:
    last = {study_id: last_event(connection, study_id) for study_id in {row["study_id"] for row in rows}}
    for row in rows:
        last[row["study_id"]] = row["sequence"] = last[row["study_id"]] + 1
    _insert_events(connection, rows)


IN_ORDER = (
    insert_trials,
    insert_attempts,
    insert_examples,
    insert_samples,
    insert_outputs,
    insert_scores,
    update_samples,
    insert_usage,
    add_spend,
    insert_metrics,
    update_attempts,
    update_trials,
    update_studies,
    update_requests,
    append_events,
)
