"""The one thread that writes. All that queued up during a commit goes into the next one."""

import asyncio
import contextlib
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, update

from tunarag.errors import StoreError
from tunarag.storage.backends import Backend, store_error
from tunarag.storage.leases import BEAT_SECONDS, Leases
from tunarag.storage.tables import version
from tunarag.threads import settle

Together = Callable[[Connection, list[Any]], Sequence[Any]]
"""Writes many items at once and returns a result for each. A result that is an exception is raised."""

_MAX_BATCH = 2000
_RETRY_SECONDS = 0.2


@dataclass(slots=True)
class Write:
    function: Together
    item: Any
    future: Future[Any] | asyncio.Future[Any]
    give_up_at: float = 0.0
    """Until then it waits out an outage."""
    result: Any = None
    landed: bool = False


class Writer:
    def __init__(self, backend: Backend, leases: Leases) -> None:
        self.outage: StoreError | None = None
        self._backend = backend
        self._leases = leases
        self._queue: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._lifecycle = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._connection: Connection | None = None
        self._in_doubt: tuple[str | None, list[Write]] | None = None

    def submit(self, write: Write) -> None:
        with self._lifecycle:
            if self._closed:
                raise StoreError("the store is closed", stage="store")
            self._queue.put(write)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="tunarag-writer", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """Commits what is queued."""
        with self._lifecycle:
            self._closed = True
            thread = self._thread
            self._queue.put(None)
        if thread:
            thread.join()
        self._disconnect()

    def _serve(self) -> None:
        waiting: list[Write] = []
        while True:
            arrived = self._take(_RETRY_SECONDS if self.outage else BEAT_SECONDS)
            batch = waiting + arrived
            if batch or self._leases.held or self.outage:
                waiting = self._write(batch)
            if self._closed or not (batch or self._leases.held or self.outage):
                with self._lifecycle:  # an idle thread ends, so that an unclosed store can be collected
                    if self._queue.empty() and not waiting:
                        self._thread = None
                        return

    def _take(self, timeout: float) -> list[Write]:
        taken = []
        with contextlib.suppress(queue.Empty):
            taken.append(self._queue.get(timeout=0 if self._closed else timeout))
            time.sleep(0)  # a busy loop finishes its turn first, and what it writes joins this commit
            while len(taken) < _MAX_BATCH:
                taken.append(self._queue.get_nowait())
        return [write for write in taken if write]

    def _write(self, batch: list[Write]) -> list[Write]:
        """Returns the writes that wait for the database to come back."""
        try:
            self._commit(batch)
        except BaseException as raised:
            error = store_error(self._backend, raised)
            if isinstance(error, StoreError) and error.retryable:
                return self._suspend(batch, error)
            if len(batch) > 1:  # halving finds the write at fault, and spares the others
                middle = len(batch) // 2
                return self._write(batch[:middle]) + self._write(batch[middle:])
            for write in batch:
                write.result = error
        else:
            self.outage = None
        _report(batch)
        return []

    def _suspend(self, batch: list[Write], outage: StoreError) -> list[Write]:
        self.outage = outage
        self._disconnect()
        now = float("inf") if self._closed else time.monotonic()
        failed = [write for write in batch if write.give_up_at <= now]
        for write in failed:
            write.result = StoreError(outage.message, stage="store", retryable=True)
        _report(failed)
        return [write for write in batch if write.give_up_at > now]

    def _commit(self, batch: list[Write]) -> None:
        connection = self._begin()
        try:
            self._settle_doubt(connection)
            unwritten = [write for write in batch if not write.landed]
            groups: dict[Together, list[Write]] = defaultdict(list)
            for write in unwritten:
                groups[write.function].append(write)
            for function, writes in groups.items():
                results = function(connection, [write.item for write in writes])
                for write, result in zip(writes, results, strict=True):
                    write.result = result
            if self.outage:
                probe(connection)
            self._leases.renew_if_due(connection)
            if any(write.give_up_at for write in unwritten):  # no other write is ever tried again
                self._in_doubt = self._backend.mark(connection), unwritten
        except BaseException:
            connection.rollback()
            raise
        try:
            connection.commit()
        except BaseException:
            self._disconnect()
            raise
        self._in_doubt = None

    def _settle_doubt(self, connection: Connection) -> None:
        """Finds the writes whose commit went through unconfirmed. Written again, they would count twice."""
        if self._in_doubt:
            commit_id, writes = self._in_doubt
            landed = self._backend.committed(connection, commit_id)
            for write in writes:
                write.landed = landed
            self._in_doubt = None

    def _begin(self) -> Connection:
        if self._connection is not None:
            try:
                self._backend.begin_write(self._connection)
                return self._connection
            except Exception:
                if not self._connection.invalidated:
                    raise
                self._disconnect()  # the server restarted while we were idle, and may be back
        self._connection = self._backend.engine.connect()
        self._backend.begin_write(self._connection)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(Exception):
                self._connection.close()
        self._connection = None


def probe(connection: Connection) -> None:
    connection.execute(update(version).values(checked_at=time.time()))


def _report(writes: list[Write]) -> None:
    """Wakes each event loop once, however many of its writes were in the batch."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Write]] = defaultdict(list)
    for write in writes:
        if isinstance(write.future, Future):
            _resolve([write])
        else:
            by_loop[write.future.get_loop()].append(write)
    for loop, waiting in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_resolve, waiting)


def _resolve(writes: list[Write]) -> None:
    for write in writes:
        settle(write.future, write.result, write.result if isinstance(write.result, BaseException) else None)
