"""Where a driver's work is written down."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from tunarag.domain import UsageRecord
from tunarag.errors import StoreError
from tunarag.storage.changes import Changes, apply
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease
from tunarag.storage.rows import Role
from tunarag.threads import settle

_OUTAGE_POLL_SECONDS = 0.1


class Journal:
    """Writes to one study, in order, under one lease. Create it on the event loop that uses it."""

    _linger_seconds = 0.02

    def __init__(
        self, database: Database, study_id: str, lease: Lease | None = None, account: str | None = None
    ) -> None:
        self.database = database
        self.study_id = study_id
        self.lease = lease
        self.error: BaseException | None = None
        """Why a write failed. From then on no call starts, since its result could not be kept."""
        self._account = account
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[Changes, asyncio.Future[object]]] = []
        self._sending: asyncio.Handle | None = None
        self._urgent = False

    def changes(self) -> Changes:
        return Changes(self.study_id, self.lease, self._account)

    def commit(self, changes: Changes, *, more_follows: bool = False) -> asyncio.Future[object]:
        """Goes to the writer with all else from this turn of the loop, and waits out a short outage.

        With `more_follows` it first waits a moment for the next commit, so that both share a transaction.
        """
        written: asyncio.Future[object] = self._loop.create_future()
        self._unsent.append((changes, written))
        if more_follows:
            self._sending = self._sending or self._loop.call_later(self._linger_seconds, self._send)
        elif not self._urgent:
            if self._sending:
                self._sending.cancel()
            self._sending, self._urgent = self._loop.call_soon(self._send), True
        return written

    async def flush(self) -> None:
        """Returns once all that was queued is on disk."""
        await self.commit(self.changes())
        if self.error:
            raise self.error

    async def admit(self) -> None:
        """Awaited just before each paid call. A driver may extend it to refuse the call by raising."""
        if self.database.outage:
            give_up_at = time.monotonic() + self.database.patience_seconds
            while outage := self.database.outage:
                if time.monotonic() > give_up_at:
                    raise StoreError(outage.message, stage="store", retryable=True)
                await asyncio.sleep(_OUTAGE_POLL_SECONDS)
        if self.lease and self.database.leases.in_doubt(self.lease):
            asked_at = time.monotonic()  # after a stall, the new owner may already have paid for this call
            await asyncio.shield(self.commit(self.changes()))
            self.database.leases.confirm(self.lease, asked_at)
        if self.error:
            raise self.error

    def spent(self, records: Sequence[UsageRecord], trial_id: str | None) -> None:
        """Sees each usage record once, on the loop. For a driver that keeps totals."""

    def add_usage(
        self,
        changes: Changes,
        records: Sequence[UsageRecord],
        role: Role,
        trial_id: str | None = None,
        attempt_id: str | None = None,
    ) -> None:
        if records:
            changes.add_usage(records, role, trial_id, attempt_id)
            self.spent(records, trial_id)

    def commit_usage(
        self,
        records: Sequence[UsageRecord],
        role: Role,
        trial_id: str | None = None,
        attempt_id: str | None = None,
    ) -> None:
        """For spend that belongs to no stored result. Any thread may call it."""
        if not records:
            return
        if asyncio._get_running_loop() is not self._loop:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self.commit_usage, records, role, trial_id, attempt_id)
                return
        changes = self.changes()
        self.add_usage(changes, records, role, trial_id, attempt_id)
        if not self._loop.is_closed():
            self.commit(changes)
            return
        with contextlib.suppress(StoreError):  # a call can outlive its study, and even the store
            self.database.write(lambda connection: apply(connection, [changes]))

    def _send(self) -> None:
        batch, self._unsent, self._sending, self._urgent = self._unsent, [], None, False
        together = self.changes()
        together.rows = [row for changes, _ in batch for row in changes.rows]

        def report(error: BaseException | None) -> None:
            self.error = error or self.error
            for _, written in batch:
                settle(written, None, error)
                if error and not written.cancelled():
                    written.exception()  # few wait for their write, and `error` tells the others

        try:
            sent = self.database.awrite_together(apply, together, patient=True)
        except StoreError as closed:
            report(closed)
        else:
            sent.add_done_callback(lambda _: report(sent.exception()))
