"""Removes stored content, in short transactions, while servers and optimizers go on working.

A request keeps its row, so that a retry is refused and not paid for again. The spend totals stay too.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Select, Table, delete, exists, or_, select, update

from tunarag.storage.database import Database
from tunarag.storage.leases import chunks
from tunarag.storage.requests import PRUNED, RUNNING
from tunarag.storage.studies import AnyRow, row_of, study_rows
from tunarag.storage.tables import (
    cache_entries,
    events,
    examples,
    requests,
    samples,
    scores,
    studies,
    trials,
    usage,
    writers,
)

_BATCH = 500
_DAY = 86_400.0
_NO_SAMPLE = ~exists().where(samples.c.id == scores.c.subject)


@dataclass(slots=True)
class Removal:
    counts: Counter[str] = field(default_factory=Counter)
    """How many "studies", "samples", "requests" and "cache entries" went."""
    busy: list[str] = field(default_factory=list)
    """The studies in which work is under way. That work was left alone."""
    erased: bool = True
    """False if a SQLite file was too busy, or its disk too full, to rewrite. Traces may then remain."""


def prune(database: Database, older_than_seconds: float, *, dry_run: bool = False) -> Removal:
    """Removes local studies that have been idle that long, and older served samples and cache entries."""
    sweep = _Sweep(database, time.time() - older_than_seconds, dry_run)
    for study in database.read(study_rows):
        if study.created_at <= sweep.cutoff:
            sweep.study(study)
    sweep.cache()
    return sweep.finish()


def delete_studies(database: Database, study_ids: Sequence[str], *, dry_run: bool = False) -> Removal:
    """Raises `KeyError`, before it removes anything, for an unknown id."""
    sweep = _Sweep(database, float("inf"), dry_run)
    for study in database.read(lambda c: [row_of(c, studies, one) for one in dict.fromkeys(study_ids)]):
        sweep.study(study)
    return sweep.finish()


class _Sweep:
    def __init__(self, database: Database, cutoff: float, dry_run: bool) -> None:
        self.cutoff = cutoff
        self._database = database
        self._dry_run = dry_run
        self._removal = Removal()

    def study(self, study: AnyRow) -> None:
        """A local study goes whole or not at all. A served one has no end, so its old part goes."""
        database, leases = self._database, self._database.leases
        idle = not database.read(lambda c: _active_since(c, study.id, self.cutoff))
        if study.served_key is None and not idle:
            return
        lease = None if self._dry_run else database.write(lambda c: leases.claim(c, studies, study.id))
        if lease:
            leases.hold(lease)  # so that no resume starts on half a study
        elif not self._dry_run or self._exists(studies.c.id == study.id, self._held(studies)):
            self._removal.busy.append(study.id)
            return
        try:
            self._requests(study.id)
            self._samples(study.id)
            self._delete(usage.c.id, usage.c.study_id == study.id, usage.c.created_at <= self.cutoff)
            self._delete(
                scores.c.id, scores.c.study_id == study.id, scores.c.created_at <= self.cutoff, _NO_SAMPLE
            )
            if idle:
                self._remove_unless_in_use(study)
        finally:
            if lease:
                database.write(lambda c: leases.release(c, lease))

    def cache(self) -> None:
        stale = or_(cache_entries.c.created_at <= self.cutoff, cache_entries.c.expires_at <= time.time())
        self._removal.counts["cache entries"] += self._delete(cache_entries.c.digest, stale)

    def finish(self) -> Removal:
        if not self._dry_run:
            unused = select(examples.c.key).except_(select(samples.c.example_key))
            for keys in chunks(self._database.read(lambda c: c.scalars(unused).all())):
                # Asked again, since a sample may have come in the meantime.
                used = select(samples.c.example_key).where(samples.c.example_key.in_(keys))
                self._write(delete(examples).where(examples.c.key.in_(keys), examples.c.key.not_in(used)))
            self._delete(writers.c.id, writers.c.committed_at <= time.time() - _DAY)
            in_use = self._exists(self._held(studies)) or self._exists(self._held(requests))
            self._removal.erased = self._database.compact(in_use)
        return self._removal

    def _requests(self, study_id: str) -> None:
        old = (
            requests.c.study_id == study_id,
            requests.c.created_at <= self.cutoff,
            requests.c.status != PRUNED,
            ~self._under_way(),
        )
        # The higher fence shuts out an owner that had stalled.
        mark = update(requests).where(*old).values(status=PRUNED, response=None, fence=requests.c.fence + 1)
        for ids in self._batches(requests.c.id, *old):
            self._removal.counts["requests"] += self._write(mark.where(requests.c.id.in_(ids)), len(ids))

    def _remove_unless_in_use(self, study: AnyRow) -> None:
        """A server makes a new study when it finds its own gone, but not in the middle of a request."""
        unused = [studies.c.id == study.id]
        if study.served_key is not None:
            # A request is filed under one study, and may also use the tunable's others.
            sibling = studies.alias()
            siblings = select(sibling.c.id).where(sibling.c.name == study.name)
            unused.append(~exists().where(requests.c.study_id.in_(siblings), self._under_way()))
        if not self._dry_run:
            unused.append(~exists().where(_in_study(study.id)))
            unused.append(~exists().where(requests.c.study_id == study.id, requests.c.status != PRUNED))
        if self._delete(studies.c.id, *unused):
            self._removal.counts["studies"] += 1
        else:
            self._removal.busy.append(study.id)

    def _samples(self, study_id: str) -> None:
        # A request that can still be finished must find its samples, or it would pay for them again.
        finishable = self._under_way() if self._dry_run else requests.c.status != PRUNED
        old = (
            _in_study(study_id),
            samples.c.created_at <= self.cutoff,
            ~exists().where(requests.c.id == samples.c.request_key, finishable),
        )
        for ids in self._batches(samples.c.id, *old):
            chosen = samples.c.id.in_(ids)
            copies = cache_entries.c.digest.in_(select(samples.c.reuse_key).where(chosen))
            cached = self._delete(cache_entries.c.digest, cache_entries.c.namespace == "sample", copies)
            self._removal.counts["cache entries"] += cached
            self._removal.counts["samples"] += self._write(delete(samples).where(chosen, *old), len(ids))
            self._write(delete(scores).where(scores.c.subject.in_(ids), _NO_SAMPLE))

    def _delete(self, key: Column[Any], *where: ColumnElement[bool]) -> int:
        statement = delete(key.table).where(*where)
        return sum(self._write(statement.where(key.in_(ids)), len(ids)) for ids in self._batches(key, *where))

    def _batches(self, key: Column[Any], *where: ColumnElement[bool]) -> Iterator[Sequence[Any]]:
        first = query = select(key).where(*where).order_by(key).limit(_BATCH)
        while ids := self._list(query):
            yield ids
            query = first.where(key > ids[-1])

    def _write(self, statement: Any, expected: int = 0) -> int:
        """How many rows changed, or would have."""
        if self._dry_run:
            return expected
        started = time.monotonic()
        changed: int = self._database.write(lambda connection: connection.execute(statement).rowcount)
        time.sleep(
            min(time.monotonic() - started, 0.2)
        )  # SQLite has no queue, so others need a gap to get in
        return changed

    def _list(self, query: Select[Any]) -> Sequence[Any]:
        return self._database.read(lambda connection: connection.scalars(query).all())

    def _exists(self, *where: ColumnElement[bool]) -> bool:
        return bool(self._list(select(exists().where(*where)))[0])

    def _held(self, table: Table) -> ColumnElement[bool]:
        return table.c.lease_expires_at > self._database.leases.now

    def _under_way(self) -> ColumnElement[bool]:
        return (requests.c.status == RUNNING) & self._held(requests)


def _in_study(study_id: str) -> ColumnElement[bool]:
    return samples.c.trial_id.in_(select(trials.c.id).where(trials.c.study_id == study_id))


def _active_since(connection: Connection, study_id: str, cutoff: float) -> bool:
    recent = [
        exists().where(table.c.study_id == study_id, table.c.created_at > cutoff)
        for table in (events, requests)
    ]
    recent.append(exists().where(_in_study(study_id), samples.c.created_at > cutoff))
    return bool(connection.scalar(select(or_(*recent))))
