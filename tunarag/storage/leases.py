"""Who may write to a study or a request: a claim that heartbeats keep alive, with a fencing token."""

import functools
import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import ColumnElement, Connection, Executable, Table, bindparam, select, update

from tunarag.errors import StoreError

T = TypeVar("T")

LEASE_SECONDS = 8.0
BEAT_SECONDS = 1.0


class LeaseLost(StoreError):
    def __init__(self) -> None:
        super().__init__("another process took this work over while this one stalled", stage="store")


@dataclass(frozen=True, slots=True)
class Lease:
    table: Table
    id: str
    fence: int


class Leases:
    """The leases that this process holds. The writer thread renews them, so a busy loop loses none."""

    def __init__(self, now: ColumnElement[float]) -> None:
        self.now = now
        self.expiry = now + LEASE_SECONDS
        self.held: dict[Lease, float] = {}
        """With the time at which each was last known to be ours."""
        self._renewed_at = 0.0

    def claim(self, connection: Connection, table: Table, row_id: str) -> Lease | None:
        """None while another holder is still beating. Call `hold` once the claim is committed."""
        fence = connection.scalar(
            update(table)
            .where(table.c.id == row_id, table.c.lease_expires_at <= self.now)
            .values(fence=table.c.fence + 1, lease_expires_at=self.expiry)
            .returning(table.c.fence)
        )
        return None if fence is None else Lease(table, row_id, fence)

    def hold(self, lease: Lease) -> None:
        self.held[lease] = time.monotonic()

    def in_doubt(self, lease: Lease) -> bool:
        """Whether enough time has passed for a stall to have lost it."""
        now = time.monotonic()
        return now - self.held.get(lease, now) > LEASE_SECONDS / 2

    def confirm(self, lease: Lease, at: float) -> None:
        """A write that was queued under it at that time has gone through."""
        if lease in self.held:
            self.held[lease] = at

    def drop(self, lease: Lease) -> None:
        """Stops the heartbeat."""
        self.held.pop(lease, None)

    def release(self, connection: Connection, lease: Lease) -> None:
        """Frees the row at once."""
        self.drop(lease)
        self._expire(connection, lease.table, [lease], 0.0)

    def renew_if_due(self, connection: Connection) -> None:
        if time.monotonic() - self._renewed_at >= BEAT_SECONDS:
            for table, leases in _by_table(set(self.held.copy())):
                self._expire(connection, table, leases, self.expiry)
            self._renewed_at = time.monotonic()

    def _expire(
        self, connection: Connection, table: Table, leases: list[Lease], at: float | ColumnElement[float]
    ) -> None:
        connection.execute(
            update(table)
            .where(table.c.id == bindparam("row"), table.c.fence == bindparam("token"))
            .values(lease_expires_at=at),
            [{"row": lease.id, "token": lease.fence} for lease in leases],
        )


def lost(connection: Connection, leases: Iterable[Lease]) -> set[Lease]:
    """Those that another claim has overtaken. Writers take turns, so this holds until the commit."""
    gone = set(leases)
    for table, held in _by_table(gone):
        for ids in chunks(lease.id for lease in held):
            rows = connection.execute(_fences(table), {"ids": ids})
            gone -= {Lease(table, *row) for row in rows}
    return gone


def chunks(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    """Lists that are short enough for one IN clause."""
    remaining = iter(values)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


@functools.cache
def _fences(table: Table) -> Executable:
    return select(table.c.id, table.c.fence).where(table.c.id.in_(bindparam("ids", expanding=True)))


def _by_table(leases: set[Lease]) -> list[tuple[Table, list[Lease]]]:
    tables = {lease.table for lease in leases}
    return [(table, [lease for lease in leases if lease.table is table]) for table in tables]
