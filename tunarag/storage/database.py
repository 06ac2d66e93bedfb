"""One database, for sync and async callers. Queries are functions that take a connection."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy import Connection

from tunarag.errors import StoreError
from tunarag.storage import schema
from tunarag.storage.backends import READERS, backend_for, store_error
from tunarag.storage.leases import Leases
from tunarag.storage.writer import Write, Writer, probe
from tunarag.threads import DaemonPool

T = TypeVar("T")
Item = TypeVar("Item")


class Database:
    """A write is on disk when its result arrives, and cancelling the wait does not take it back.

    A write's function may run again when another in its transaction fails, so it must change nothing but
    the database. Errors of the driver arrive as `StoreError`, retryable for an outage.
    """

    def __init__(self, location: str | os.PathLike[str], *, patience_seconds: float = 60.0) -> None:
        self._backend = backend_for(location)
        self.name = self._backend.name
        self.patience_seconds = patience_seconds
        """How long paid results wait in memory for a database that is out of reach."""
        try:
            schema.prepare(self._backend)
        except BaseException as error:
            self._backend.engine.dispose()
            if isinstance(error, OSError):
                raise StoreError(f"cannot create the database {self.name}: {error.strerror}") from error
            raise store_error(self._backend, error) from None
        self.leases = Leases(self._backend.now)
        self._writer = Writer(self._backend, self.leases)
        self._readers = DaemonPool(READERS)
        self._lookups: dict[tuple[Any, asyncio.AbstractEventLoop], list[tuple[Any, asyncio.Future[Any]]]] = {}
        self._closed = False

    @property
    def outage(self) -> StoreError | None:
        """Why the last write failed, until one succeeds."""
        return self._writer.outage

    def read(self, query: Callable[[Connection], T]) -> T:
        """Runs the query on one snapshot."""
        if self._backend.in_memory or self._closed:  # the writer has the only connection, or refuses
            return self.write(query)
        try:
            with self._backend.engine.connect() as connection:
                self._backend.begin_read(connection)
                return query(connection)
        except Exception as error:
            translated = store_error(self._backend, error)
            if translated is error:
                raise
            raise translated from None

    async def aread(self, query: Callable[[Connection], T]) -> T:
        if self._backend.in_memory:
            return await self.awrite(query)
        return await self._readers.asubmit(lambda: self.read(query))

    def aread_together(
        self, query: Callable[[Connection, list[Item]], Sequence[T]], item: Item
    ) -> asyncio.Future[T]:
        """Lookups that are asked for in the same turn of the loop share one query."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        waiting = self._lookups.setdefault((query, loop), [])
        if not waiting:
            loop.call_soon(self._look_up, query, loop)
        waiting.append((item, future))
        return future

    def write(self, change: Callable[[Connection], T]) -> T:
        future: Future[T] = Future()
        self._writer.submit(Write(_one_by_one, change, future))
        return future.result()

    def awrite(self, change: Callable[[Connection], T]) -> asyncio.Future[T]:
        """Queued at once, whether or not it is awaited."""
        return self.awrite_together(_one_by_one, change)

    def awrite_together(
        self, change: Callable[[Connection, list[Item]], Sequence[T]], item: Item, *, patient: bool = False
    ) -> asyncio.Future[T]:
        """Items for the same function are written in one call, in the order in which they came.

        There is no order between functions: await a write before queueing another kind that needs it.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        give_up_at = time.monotonic() + self.patience_seconds if patient else 0.0
        self._writer.submit(Write(change, item, future, give_up_at))
        return future

    async def check(self) -> None:
        """Raises unless the database takes a write now."""
        await self.awrite(probe)

    def compact(self, in_use: bool) -> bool:
        """Leaves no trace of deleted rows in a SQLite file. False if that could not be done now."""
        return self._backend.compact(in_use)

    def close(self) -> None:
        self._closed = True
        self._writer.close()
        self._backend.engine.dispose()

    def _look_up(
        self, query: Callable[[Connection, list[Any]], Sequence[Any]], loop: asyncio.AbstractEventLoop
    ) -> None:
        items, futures = zip(*self._lookups.pop((query, loop)), strict=True)

        def deliver(reading: asyncio.Future[Sequence[Any]]) -> None:
            error = reading.exception()
            for index, future in enumerate(futures):
                if future.done():
                    continue
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(reading.result()[index])

        reading = self._readers.asubmit(lambda: self.read(lambda connection: query(connection, list(items))))
        reading.add_done_callback(deliver)


def _one_by_one(connection: Connection, changes: list[Callable[[Connection], Any]]) -> list[Any]:
    return [change(connection) for change in changes]
