"""Gathers a request's writes, so that quick work and its response share one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from tunarag.domain import UsageRecord
from tunarag.execution.journal import Journal
from tunarag.storage.changes import Changes
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease

INSTANT_SECONDS = 0.02
"""Free work that takes less is not worth a commit of its own."""
_PAID_SECONDS = 0.01


class Outbox(Journal):
    """The journal of a request, whose examples can belong to several studies."""

    _linger_seconds = 0.25

    def __init__(self, database: Database, lease: Lease | None) -> None:
        super().__init__(database, "", lease)
        self._last_sent: asyncio.Future[object] | None = None
        self._hurrying: asyncio.TimerHandle | None = None

    def hurry(self) -> None:
        """What was paid for waits only for the lanes that finish along with it."""
        self._hurrying = self._hurrying or self._loop.call_later(_PAID_SECONDS, self.commit, self.changes())

    async def finish(self, changes: Changes) -> None:
        """Saves these with all that is unsent, but only if every earlier write went through."""
        while self._last_sent and not self._last_sent.done():
            await asyncio.wait([self._last_sent])
        if self.error:
            raise self.error
        await self.commit(changes)

    def _send(self) -> None:
        if self._hurrying:
            self._hurrying.cancel()
        self._hurrying = None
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

    def spent(self, records: Sequence[UsageRecord], trial_id: str | None) -> None:
        for record in records:
            slow = record.latency_seconds is None or record.latency_seconds > INSTANT_SECONDS
            if slow or record.cost or record.input_tokens:
                self._outbox.hurry()

    async def admit(self) -> None:
        await self._outbox.admit()
        await self._permit()
