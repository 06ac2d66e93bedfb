"""Runs each request once, whoever asks, however often, and on whichever replica."""

import asyncio
import contextlib
import hashlib
import json
from abc import ABC, abstractmethod
from typing import Any

from tunarag.errors import StoreError
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease, LeaseLost
from tunarag.storage.requests import Claim, Claimed, Requests, Verdict, finish_request
from tunarag_service.observing.observer import Observer
from tunarag_service.serving.journals import Outbox
from tunarag_service.serving.refusals import Refusal, ShuttingDown
from tunarag_service.serving.served import Served

_POLL_SECONDS = 0.1
_BYTES_PER_PLACE = 32_768
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_REFUSED = {
    Verdict.CONFLICT: ("IDEMPOTENCY_CONFLICT", "this request_id was already used with another payload"),
    Verdict.PRUNED: (
        "REQUEST_PRUNED",
        "this request was already run and its response has been pruned; use a new request_id to pay again",
    ),
}


def digest(data: Any) -> str:
    return hashlib.sha256(_encode(data).encode()).hexdigest()


class Work(ABC):
    """One valid request. `payload` is all of it that decides the result."""

    endpoint: str

    def __init__(self, served: Served, request_id: str, payload: Any, items: int, body_bytes: int) -> None:
        self.served = served
        self.key = hashlib.sha256(f"{self.endpoint}/{request_id}".encode()).hexdigest()[:40]
        self.payload_hash = digest([served.tunable.id, payload])
        self.places = items + body_bytes // _BYTES_PER_PLACE
        """What it takes of the queue, which must bound memory too."""

    @abstractmethod
    async def bid(self) -> Claim:
        """Pays for nothing."""

    @abstractmethod
    async def perform(self, outbox: Outbox, claimed: Claimed) -> bytes: ...

    def answered_at_once(self) -> None:  # noqa: B027
        """The claim's own answer was stored."""

    def withdraw(self) -> None:  # noqa: B027
        """Gives back what `bid` set aside and the request did not use."""


class Ledger:
    def __init__(self, database: Database, requests: Requests, max_queue: int, observer: Observer) -> None:
        self.accepting = True
        self.queued = {"execute": 0, "evaluate": 0}
        """Apart, so that a flood of executes leaves room to score what was paid for."""
        self.flights: dict[tuple[str, str], asyncio.Task[bytes]] = {}
        self._database = database
        self._requests = requests
        self._max_queue = max_queue
        self._observer = observer

    async def answer(self, work: Work, seconds: float) -> bytes:
        """The work goes on when the wait ends or its caller leaves."""
        flight = self.flights.get((work.key, work.payload_hash)) or self._start(work)
        await asyncio.wait([flight], timeout=seconds)
        if not flight.done():
            raise Refusal(
                408, "REQUEST_TIMEOUT", "the work goes on; retry with the same request_id to collect it"
            )
        if flight.cancelled():
            raise ShuttingDown
        return flight.result()

    def _start(self, work: Work) -> asyncio.Task[bytes]:
        if not self.accepting:
            raise ShuttingDown
        queued = self.queued[work.endpoint]
        if queued and queued + work.places > self._max_queue:
            raise Refusal(429, "QUEUE_FULL", f"{queued} examples are waiting to {work.endpoint}; retry later")
        name = work.key, work.payload_hash

        def land(flight: asyncio.Task[bytes]) -> None:
            del self.flights[name]
            self._count(work.endpoint, -work.places)
            if not flight.cancelled():
                flight.exception()  # its caller may have left

        self._count(work.endpoint, work.places)
        flight = self.flights[name] = asyncio.create_task(self._fly(work))
        flight.add_done_callback(land)
        return flight

    def _count(self, endpoint: str, places: int) -> None:
        self.queued[endpoint] += places
        self._observer.queue_changed(endpoint, self.queued[endpoint])

    async def _fly(self, work: Work) -> bytes:
        while True:
            try:
                claimed = await self._database.awrite_together(self._requests.claim, await work.bid())
                if claimed.verdict is Verdict.ANSWERED:
                    if claimed.new:
                        work.answered_at_once()
                    return claimed.response
                if claimed.lease:
                    with contextlib.suppress(LeaseLost):  # then the other holder's response is the response
                        return await self._perform(work, claimed, claimed.lease)
            finally:
                work.withdraw()
            if claimed.verdict in _REFUSED:
                raise Refusal(409, *_REFUSED[claimed.verdict])
            if claimed.verdict is Verdict.STUDY_GONE:
                work.served.forget_studies()
            else:
                await self._wait_for_holder(work.key)

    async def _perform(self, work: Work, claimed: Claimed, lease: Lease) -> bytes:
        leases = self._database.leases
        outbox = Outbox(self._database, lease)
        leases.hold(lease)
        try:
            response = await work.perform(outbox, claimed)
            changes = outbox.changes()
            finish_request(changes, work.key, response)
            await outbox.finish(changes)
        except BaseException:
            with contextlib.suppress(StoreError):  # what was paid for is kept, and the retry need not wait
                await outbox.flush()
                await self._database.awrite(lambda connection: leases.release(connection, lease))
            raise
        finally:
            leases.drop(lease)
        return response

    async def _wait_for_holder(self, key: str) -> None:
        while await self._database.aread_together(self._requests.are_held, key):
            if not self.accepting:
                raise ShuttingDown
            await asyncio.sleep(_POLL_SECONDS)
