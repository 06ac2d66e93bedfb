"""Tells callbacks about events once they are on disk, in order."""

import asyncio
from collections.abc import Sequence

from tunarag.contracts import EventCallback
from tunarag.execution.journal import Journal
from tunarag.records import StudyEvent
from tunarag.storage.studies import list_events
from tunarag.threads import call

_CALLBACK_FAILED = "callback.failed"


class Announcer:
    """A callback that fails changes nothing in the study, and leaves an event that no callback gets."""

    def __init__(self, journal: Journal, callbacks: Sequence[EventCallback], after: int) -> None:
        self.callbacks = callbacks
        self._journal = journal
        self._after = after
        self._turn = asyncio.Lock()

    async def catch_up(self) -> None:
        if not self.callbacks:
            return
        journal = self._journal
        await journal.flush()
        async with self._turn:
            for event in await journal.database.aread(
                lambda c: list_events(c, journal.study_id, self._after)
            ):
                self._after = event.sequence
                if event.type != _CALLBACK_FAILED:
                    await self._tell(event)

    async def _tell(self, event: StudyEvent) -> None:
        for index, callback in enumerate(self.callbacks):
            try:
                await call(callback.on_event, event)
            except Exception as error:
                kind = type(callback)
                changes = self._journal.changes()
                changes.event(
                    _CALLBACK_FAILED,
                    {
                        "callback": f"{kind.__module__}.{kind.__qualname__}",
                        "callback_index": index,
                        "cause": type(error).__name__,
                        "source_sequence": event.sequence,
                    },
                )
                await self._journal.commit(changes)
