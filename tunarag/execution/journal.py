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

_OUTAGE_POLL_SECONDS = 0.1


class Journal:
    """Writes to one study, in order, under one lease. Create it on the event loop that uses it."""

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

    def changes(self) -> Changes:
        return Changes(self.study_id, self.lease, self._account)

    def commit(self, changes: Changes) -> asyncio.Future[object]:
        """Queued at once. Waits out a short outage."""
        written: asyncio.Future[object] = self.database.awrite_together(apply, changes, patient=True)
        written.add_done_callback(self._note_error)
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
        changes = Changes(self.study_id, None, self._account)
        self.add_usage(changes, records, role, trial_id, attempt_id)
        with contextlib.suppress(StoreError):  # a call can outlive its study, and even the store
            if self._loop.is_closed():
                self.database.write(changes.commit)
            else:
                self.commit(changes)

    def _note_error(self, written: asyncio.Future[object]) -> None:
        if not written.cancelled():
            self.error = written.exception() or self.error
