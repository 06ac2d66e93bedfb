"""Proves that the database takes writes. A busy server checks ahead, so that health need not queue."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from tunarag.storage.database import Database
from tunarag.storage.writer import probe

Totals = dict[str, float]

_REFRESH_SECONDS = 0.25
_VALID_SECONDS = 1.0


class StoreChecks:
    def __init__(self, database: Database, totals: Callable[[Any], Totals]) -> None:
        self._database = database
        self._totals = totals
        self._asked_at = self._passed_at = float("-inf")
        self._last: Totals = {}

    async def result(self, *, busy: bool) -> Totals:
        """Raises `StoreError`."""
        if busy and not self._database.outage and time.monotonic() - self._passed_at < _VALID_SECONDS:
            return self._last
        return await self._database.awrite_together(self._check, None)

    def refresh(self) -> None:
        """The check shares a commit with the requests' own writes."""
        if time.monotonic() - self._asked_at >= _REFRESH_SECONDS:
            self._asked_at = time.monotonic()
            self._database.awrite_together(self._check, None).add_done_callback(self._keep)

    def _keep(self, check: asyncio.Future[Totals]) -> None:
        if not check.exception():
            self._last, self._passed_at = check.result(), time.monotonic()

    def _check(self, connection: Any, askers: list[None]) -> list[Totals]:
        probe(connection)
        return [self._totals(connection)] * len(askers)
