"""Runs samples on a Dask cluster."""

import asyncio
import contextlib
import logging
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from tunarag.errors import ConfigurationError, MissingOptionalDependencyError
from tunarag.execution.calls import Outcome
from tunarag.execution.executor import Call, Extra
from tunarag.execution.worker import STAGE, Reply, Worker
from tunarag.failures import Failure
from tunarag.integrations.adapter import Adapter
from tunarag.storage.rows import Role
from tunarag.threads import LoopThread

if TYPE_CHECKING:
    from tunarag.integrations.dask import Connection

_log = logging.getLogger(__name__)
_CANCEL_SECONDS = 2.0
# How long a model call that outlives its sample can still be charged to it.
_LATE_SECONDS = 30.0
_LATE_AFTER_FAILURE_SECONDS = 3600.0


class DaskExecutor:
    """Sends each sample to a worker of the Dask scheduler at `address`, such as "tcp://scheduler:8786".

    A worker runs as many samples at once as it has threads, and builds each candidate once. The executor
    connects on first use, and again after a lost scheduler. Any event loop may use it.
    """

    def __init__(self, adapter: Adapter, address: str) -> None:
        if not isinstance(address, str) or not address.strip():
            raise ConfigurationError("a Dask scheduler's address is a text like tcp://scheduler:8786")
        try:
            from tunarag.execution.parcel import Parcel
            from tunarag.integrations.dask import Connection
        except ImportError as error:
            raise MissingOptionalDependencyError("DaskExecutor", "dask") from error
        self._open = Connection.open
        self._address = address
        self._parcel = Parcel.of(adapter)
        self._loop = LoopThread("tunarag-cluster")
        self._connecting: asyncio.Task[Connection] | None = None
        self._reports: dict[str, Callable[[Extra], None]] = {}
        self._cancelled: list[str] = []
        self._cancelling: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Optional. Raises `ConfigurationError` if the cluster is out of reach or cannot load the adapter."""
        if failure := await self._loop.run(self._try_out()):
            raise ConfigurationError(f"cannot use the Dask cluster at {self._address}: {failure.message}")

    async def execute(self, call: Call, report: Callable[[Extra], None]) -> Outcome:
        key = uuid.uuid4().hex
        running = self._loop.submit(self._execute(key, call, report))
        waiting = asyncio.wrap_future(running)
        try:
            return await asyncio.shield(waiting)
        except asyncio.CancelledError:
            # The worker stops the sample and still replies, with what it had spent.
            running.add_done_callback(lambda _: _report_unused(running, report))
            self._loop.call(self._cancel, key)
            await asyncio.wait([waiting], timeout=_CANCEL_SECONDS)
            raise

    async def close(self) -> None:
        """Disconnects, which frees the pipelines on the workers. The cluster keeps running."""
        if not self._loop.stopped:
            await self._loop.run(self._disconnect())
            self._loop.stop()

    async def _execute(self, key: str, call: Call, report: Callable[[Extra], None]) -> Outcome:
        self._reports[key] = report
        outcome = Outcome()
        try:
            reply = await self._request(key, self._parcel.dumps(call))
            outcome.failure, outcome.spend = reply.failure, reply.spend
            for extra in reply.extras:
                report(extra)
            if reply.output is not None:
                outcome.value = pickle.loads(reply.output)
        except Exception as error:
            outcome.failure = Failure.of(error, STAGE)
        keep = _LATE_AFTER_FAILURE_SECONDS if outcome.failure else _LATE_SECONDS
        asyncio.get_running_loop().call_later(keep, self._reports.pop, key)
        return outcome

    async def _try_out(self) -> Failure | None:
        try:
            if not await (await self._connection()).workers():
                _log.warning("the Dask cluster has no workers yet; samples will wait for one")
                return None
            return (await self._request(uuid.uuid4().hex, b"")).failure
        except Exception as error:
            return Failure.of(error, STAGE)

    async def _request(self, key: str, request: bytes) -> Reply:
        reply: Reply = pickle.loads(await (await self._connection()).request(key, request))
        return reply

    async def _connection(self) -> "Connection":
        last = self._connecting
        if last is None or (last.done() and (last.exception() or not last.result().alive)):
            last = self._connecting = asyncio.create_task(self._connect(last))
        return await asyncio.shield(last)

    async def _connect(self, last: "asyncio.Task[Connection] | None") -> "Connection":
        if last and not last.exception():
            await last.result().close()
        return await self._open(self._address, Worker(self._parcel), self._on_late)

    async def _disconnect(self) -> None:
        if self._connecting:
            with contextlib.suppress(Exception):
                await (await self._connecting).close()

    def _on_late(self, notice: bytes) -> None:
        key, extra = pickle.loads(notice)
        if report := self._reports.get(key):
            report(extra)

    def _cancel(self, key: str) -> None:
        self._cancelled.append(key)
        if self._cancelling is None or self._cancelling.done():
            self._cancelling = asyncio.create_task(self._send_cancellations())

    async def _send_cancellations(self) -> None:
        while keys := self._cancelled:
            self._cancelled = []
            with contextlib.suppress(Exception):  # a cluster that is gone runs nothing
                await (await self._connection()).cancel(keys)


def _report_unused(running: Future[Outcome], report: Callable[[Extra], None]) -> None:
    if not running.cancelled() and (records := running.result().spend.records):
        report(Extra(Role.PIPELINE, records))
