"""Proves that the database takes writes, and reads the totals of all replicas."""

import asyncio
import time

from sqlalchemy import Connection

from tunarag.storage.database import Database
from tunarag.storage.served import spend_totals, unused_ahead
from tunarag.storage.writer import probe

STORE_SECONDS = 3.0

Totals = dict[str, float]


class Checkup:
    def __init__(self, database: Database, lookahead: bool) -> None:
        self._database = database
        self._lookahead = lookahead
        self._last: Totals = {}
        self._passed_at = float("-inf")

    async def check(self, busy: bool = False) -> Totals:
        """Raises `StoreError` or `TimeoutError`.

        A busy server does not wait behind its queue if a check has just passed and no write has failed since.
        """
        checking = self._database.awrite_together(self._write, None)
        checking.add_done_callback(self._note)
        if busy and not self._database.outage and time.monotonic() - self._passed_at < STORE_SECONDS:
            return self._last
        async with asyncio.timeout(STORE_SECONDS):
            return await checking

    async def totals(self) -> Totals:
        return await self._database.aread(self._read)

    def _note(self, checking: asyncio.Future[Totals]) -> None:
        if checking.cancelled() or checking.exception():
            self._passed_at = float("-inf")
        else:
            self._last, self._passed_at = checking.result(), time.monotonic()

    def _write(self, connection: Connection, askers: list[None]) -> list[Totals]:
        probe(connection)
        return [self._read(connection)] * len(askers)

    def _read(self, connection: Connection) -> Totals:
        totals = {"spent_usd": sum(spend_totals(connection, [None])[0].values(), 0.0)}
        if self._lookahead:
            totals["lookahead_unused_samples"], totals["lookahead_unused_usd"] = unused_ahead(connection)
        return totals
