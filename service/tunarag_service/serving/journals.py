"""Gathers a request's writes, so that quick work and its response share one commit."""

import asyncio
from collections.abc import Awaitable, Callable

from tunarag.execution.journal import Journal
from tunarag.storage.changes import Changes
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease


class Outbox(Journal):
    """The journal of a request, whose examples can belong to several studies."""

    def __init__(self, database: Database, lease: Lease | None) -> None:
        super().__init__(database, "", lease)
        self._last_sent: asyncio.Future[object] | None = None

    async def finish(self, changes: Changes) -> None:
        """Saves these with all that is unsent, but only if every earlier write went through."""
        while self._last_sent and not self._last_sent.done():
            await asyncio.wait([self._last_sent])
        if self.error:
            raise self.error
        await self.commit(changes)

    def _send(self) -> None:
        self._last_sent = self.commit(self.changes(), more_follows=True)
        super()._send()


class RequestJournal(Journal):
    """One study's view of an outbox. `permit` is awaited before each paid call, and may refuse it."""

    def __init__(
        self, outbox: Outbox, study_id: str, account: str, permit: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(outbox.database, study_id, outbox.lease, account)
        self._outbox = outbox
        self._permit = permit

    def commit(self, changes: Changes, *, more_follows: bool = False) -> asyncio.Future[object]:
        """The response always follows."""
        return self._outbox.commit(changes, more_follows=True)

    async def admit(self) -> None:
        await self._outbox.admit()
        await self._permit()
