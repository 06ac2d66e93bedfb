"""The statements behind `Changes`. Each takes every row of its kind in a transaction."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, insert, select, text, update

from tunarag.storage import tables
from tunarag.storage.bulk import BulkInsert, Row
from tunarag.storage.leases import chunks
from tunarag.storage.tables import events, examples, samples, spend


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
_count_examples = select(func.count()).select_from(_known_examples.subquery())
_insert_samples = BulkInsert(insert(samples).values(repeat=_next_repeat.scalar_subquery(), **_IDENTITY))
_insert_events = BulkInsert(insert(events))

insert_trials = BulkInsert(insert(tables.trials))
insert_attempts = BulkInsert(insert(tables.attempts))
insert_outputs = BulkInsert(insert(tables.outputs))
insert_scores = BulkInsert(insert(tables.scores))
insert_usage = BulkInsert(insert(tables.usage))
insert_metrics = BulkInsert(insert(tables.metrics))
update_samples = _updating(samples)
update_attempts = _updating(tables.attempts)
update_trials = _updating(tables.trials)
update_studies = _updating(tables.studies)
update_requests = _updating(tables.requests)


def insert_samples(connection: Connection, rows: list[Row]) -> None:
    """Repeats of one sample go in separate statements, since each is numbered after those before it."""
    seen: dict[tuple[str, str], int] = {}
    waves: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        pair = row["trial_id"], row["example_id"]
        seen[pair] = count = seen.get(pair, 0) + 1
        waves[count].append(row)
    for wave in waves.values():
        _insert_samples(connection, wave)


def insert_examples(connection: Connection, rows: list[Row]) -> None:
    wanted = {row["example"].key: row["example"] for row in rows}
    for keys in chunks(list(wanted)):
        all_known = connection.scalar(_count_examples, {"keys": keys}) == len(keys)  # one row, not one each
        for key in keys if all_known else connection.scalars(_known_examples, {"keys": keys}):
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
