"""The part of a cluster executor that lives on a worker: a `LocalExecutor` behind requests and replies."""

import asyncio
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tunarag.errors import AdapterError, ConfigurationError
from tunarag.execution.executor import Call, Extra, LocalExecutor
from tunarag.failures import Failure
from tunarag.metering import Spend
from tunarag.threads import LoopThread, in_thread

if TYPE_CHECKING:  # it needs the dask extra
    from tunarag.execution.parcel import Parcel

STAGE = "cluster"
_MAX_CANCELLED = 100_000
_CANCELLED = Failure(STAGE, "CancelledError", retryable=True)


@dataclass(slots=True)
class Reply:
    output: bytes | None = None
    """Pickled apart, so that the spend arrives even if the output cannot be read."""
    failure: Failure | None = None
    spend: Spend = field(default_factory=Spend)
    extras: list[Extra] = field(default_factory=list)


class Worker:
    """An empty request only loads the adapter. Samples get a loop of their own, so none can stall Dask's."""

    def __init__(self, parcel: "Parcel") -> None:
        self._parcel = parcel
        self._loop: LoopThread | None = None
        self._executor: asyncio.Task[LocalExecutor] | None = None
        self._running: dict[str, asyncio.Task[None]] = {}
        self._cancelled: OrderedDict[str, None] = OrderedDict()

    async def handle(self, key: str, request: bytes, notify: Callable[[bytes], None]) -> bytes:
        self._loop = self._loop or LoopThread("tunarag-samples")
        return await self._loop.run(self._reply(key, request, notify))

    def cancel(self, keys: list[str]) -> None:
        self._loop = self._loop or LoopThread("tunarag-samples")
        self._loop.call(self._cancel, keys)

    def close(self) -> None:
        if self._loop:
            self._loop.stop()

    def _cancel(self, keys: list[str]) -> None:
        for key in keys:
            if task := self._running.get(key):
                task.cancel()
            self._cancelled[key] = None  # it may still be queued, for this worker or another
        while len(self._cancelled) > _MAX_CANCELLED:
            self._cancelled.popitem(last=False)

    async def _reply(self, key: str, request: bytes, notify: Callable[[bytes], None]) -> bytes:
        reply, lock, sent = Reply(failure=_CANCELLED), threading.Lock(), False

        def report(extra: Extra) -> None:
            with lock:
                if sent:
                    notify(pickle.dumps((key, extra)))
                else:
                    reply.extras.append(extra)

        if key not in self._cancelled:
            task = self._running[key] = asyncio.create_task(self._run(request, reply, report))
            await asyncio.wait([task])
            self._running.pop(key, None)
        with lock:
            sent = True
        return pickle.dumps(reply)

    async def _run(self, request: bytes, reply: Reply, report: Callable[[Extra], None]) -> None:
        step = "load the pipeline"
        try:
            self._executor = self._executor or asyncio.create_task(self._load())
            executor = await asyncio.shield(self._executor)
            if not request:
                reply.failure = None
                return
            call: Call = pickle.loads(request)
            outcome = await executor.execute(call, report)
            reply.failure, reply.spend = outcome.failure, outcome.spend
            step = "send the output back"
            reply.output = self._parcel.dumps_output(outcome.value)
        except Exception as cause:
            kind = "" if isinstance(cause, ConfigurationError) else f"{type(cause).__name__}: "
            error = AdapterError(f"a worker could not {step}: {kind}{cause}")
            error.__cause__ = cause
            reply.failure = Failure.of(error, STAGE)

    async def _load(self) -> LocalExecutor:
        return LocalExecutor(await in_thread(self._parcel.open))
