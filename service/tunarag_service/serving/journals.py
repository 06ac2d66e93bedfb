"""Gathers a request's writes, so that quick work and its response share one commit."""

import asyncio
from collections.abc import Awaitable, Callable

from tunarag.execution.journal import Journal
from tunarag.storage.changes import Changes, apply
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease

_HOLD_SECONDS = 0.01


class Outbox:
    """Changes go to the database together, when somebody waits for them or else after a moment."""

    def __init__(self, database: Database, lease: Lease | None) -> None:
        self.database = database
        self.lease = lease
        self.error: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self._held: tuple[Changes, asyncio.Future[object], asyncio.TimerHandle] | None = None
        self._last: asyncio.Future[object] | None = None

    def add(self, changes: Changes) -> asyncio.Future[object]:
        """The future is done when the write is over. `error` says whether it failed."""
        if self._held is None:
            timer = self._loop.call_later(_HOLD_SECONDS, self.send)
            self._held = Changes(changes.study_id, self.lease), self._loop.create_future(), timer
        self._held[0].rows += changes.rows
        return self._held[1]

    def send(self) -> None:
        if self._held is None:
            return
        (changes, over, timer), self._held = self._held, None
        timer.cancel()
        self._last = over

        def note(written: asyncio.Future[object]) -> None:
            self.error = self.error or written.exception()
            over.set_result(None)

        self.database.awrite_together(apply, changes, patient=True).add_done_callback(note)

    async def save(self) -> None:
        """Returns once all that was added is on disk."""
        self.send()
        await self._settle()

    async def finish(self, changes: Changes) -> None:
        """Saves these last changes, but only if all earlier writes went through."""
        await self._settle()
        self.add(changes)
        await self.save()

    async def _settle(self) -> None:
        if self._last and not self._last.done():
            await asyncio.shield(self._last)
        if self.error:
            raise self.error


class RequestJournal(Journal):
    """One study's view of an outbox. `permit` is awaited before each paid call, and may refuse it."""

    def __init__(
        self, outbox: Outbox, study_id: str, account: str, permit: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(outbox.database, study_id, outbox.lease, account)
        self._outbox = outbox
        self._permit = permit

    def commit(self, changes: Changes, *, more_follows: bool = False) -> asyncio.Future[object]:
        return self._outbox.add(changes)

    async def admit(self) -> None:
        await super().admit()
        if self._outbox.error:
            raise self._outbox.error
        await self._permit()
