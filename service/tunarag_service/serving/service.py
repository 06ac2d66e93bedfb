"""The seven operations of the contract, and the life of the process that serves them."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from tunarag import __version__
from tunarag.errors import ConfigurationError, StoreError
from tunarag.serialization import content_hash
from tunarag.storage.database import Database
from tunarag.storage.requests import Requests
from tunarag.storage.served import spend_totals, unused_ahead
from tunarag.storage.sessions import Sessions
from tunarag.tunable import Tunable
from tunarag_service.observing.observer import Observer
from tunarag_service.options import ServiceOptions
from tunarag_service.serving.checks import StoreChecks
from tunarag_service.serving.evaluate import Evaluate
from tunarag_service.serving.execute import Execute
from tunarag_service.serving.ledger import Ledger, Work
from tunarag_service.serving.lookahead import Lookahead
from tunarag_service.serving.messages import EvaluateRequest, ExecuteRequest, wait_seconds
from tunarag_service.serving.refusals import Refusal, invalid
from tunarag_service.serving.served import Served

logger = logging.getLogger(__name__)

_MAX_TUNABLES = 100  # the contract's
_STORE_SECONDS = 3.0
_BUSY_REQUESTS = 16
_FINISHING_SHARE = 0.25


class Service:
    """`base`, in each operation, is the tunable that the URL names, if it names one."""

    def __init__(
        self, tunables: Sequence[Tunable], database: Database, options: ServiceOptions, observer: Observer
    ) -> None:
        _check(tunables)
        self.database = database
        self.options = options
        self.observer = observer
        self.served = {each.id: Served(each, database, options, observer) for each in tunables}
        self._sessions = Sessions(database.leases.now, options.session_seconds)
        requests = Requests(database.leases, self._sessions)
        self.ledger = Ledger(database, requests, options.max_queue, observer)
        self._checks = StoreChecks(database, self._totals)
        self._lookaheads: dict[str, Lookahead] = {}
        self._loading: asyncio.Task[None] | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._started_at = time.monotonic()

    async def start(self) -> None:
        """Each request calls it too, since an app that mounts ours does not run our lifespan."""
        loading = self._loading
        if loading is None or (loading.done() and (loading.cancelled() or loading.exception())):
            loading = self._loading = asyncio.create_task(self._load())
        if not loading.done():
            await asyncio.shield(loading)

    def drain(self) -> None:
        """Takes no more work. What it has gets a while to finish; the rest is left for a retry."""
        if self.ledger.accepting:
            self.ledger.accepting = False
            later, seconds = asyncio.get_running_loop().call_later, self.options.shutdown_seconds
            self._timers = [later(seconds * _FINISHING_SHARE, self._stop_calls), later(seconds, self._cancel)]

    async def stop(self) -> None:
        self.drain()
        if not self.ledger.flights:
            self._stop_calls()
        if tasks := self._tasks():
            await asyncio.wait(tasks, timeout=self.options.shutdown_seconds + _STORE_SECONDS)
        for timer in self._timers:
            timer.cancel()
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_STORE_SECONDS):
                await self.database.check()  # comes after all that is queued
                if self.options.lookahead:
                    logger.info("lookahead in this database", extra={"fields": await self.totals()})
        for served in self.served.values():
            await served.close()
        self._loading, self.ledger.accepting = None, True

    def capabilities(self, base: str | None) -> dict[str, Any]:
        return {
            "version": "1.0",
            "supports_evaluate": True,
            "supports_evaluation_kwargs": bool(self._chosen(base, None).tunable.evaluation_kwargs),
            "supports_keep_alive": True,
            "supports_streaming": False,
            "max_batch_size": self.options.max_batch_size,
            "max_payload_bytes": self.options.max_body_bytes,
            "tunable_ids": [base] if base else list(self.served),
        }

    def config_space(self, base: str | None, tunable_id: str | None) -> dict[str, Any]:
        served = self._chosen(base, tunable_id)
        if not (base or tunable_id) and len(self.served) > 1:
            logger.warning(
                "no tunable was named, so this is the space of %s; give the SDK the base URL /tunables/ID",
                served.tunable.id,
            )
        return served.config_space

    async def benchmarks(self, base: str | None, tunable_id: str | None) -> dict[str, Any]:
        await self.start()
        chosen = [self._chosen(base, tunable_id)] if base or tunable_id else self.served.values()
        users = defaultdict(list)
        for served in chosen:
            for benchmark in served.catalog.benchmarks:
                users[benchmark.id, tuple(sorted(benchmark.ids))].append(served.tunable.id)
        listed = [
            {"benchmark_id": name, "tunable_ids": sorted(users[name, ids]), "example_ids": ids}
            for name, ids in sorted(users)
        ]
        return {"benchmarks": listed, "benchmarks_revision": self._revision}

    async def execute(self, base: str | None, request: ExecuteRequest, size: int) -> bytes:
        served = await self._addressed(base, request)
        work = Execute(served, request, size, self._lookaheads.get(served.tunable.id))
        return await self._answer(work, request.timeout_ms)

    async def evaluate(self, base: str | None, request: EvaluateRequest, size: int) -> bytes:
        work = Evaluate(await self._addressed(base, request), request, size)
        return await self._answer(work, request.timeout_ms)

    async def keep_alive(self, base: str | None, session_id: str) -> bytes:
        self._chosen(base, None)
        if not await self.database.awrite_together(self._sessions.renew, session_id):
            raise Refusal(404, "SESSION_NOT_FOUND", "this session has expired, or was never issued")
        return to_json({"status": "alive", "session_id": session_id})

    async def health(self, base: str | None) -> dict[str, Any]:
        self._chosen(base, None)
        if not self.ledger.accepting:
            raise Refusal(503, "SHUTTING_DOWN", "this server is stopping", status="unhealthy")
        await self.start()
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                details = await self._checks.result(busy=self._busy)
        except (StoreError, TimeoutError) as error:
            logger.error("the database failed its check: %s", str(error) or "no answer in time")
            raise Refusal(
                503, "STORE_UNAVAILABLE", "the database takes no writes", status="unhealthy"
            ) from None
        cap, queued = self.options.max_spend, self.ledger.queued["execute"]
        limited = (cap is not None and details["spent_usd"] >= cap) or queued >= self.options.max_queue
        return {
            "status": "degraded" if limited else "healthy",
            "version": __version__,
            "uptime_seconds": time.monotonic() - self._started_at,
            "details": {**details, "queued_examples": queued},
        }

    async def totals(self) -> dict[str, float]:
        """Of all replicas."""
        return await self.database.aread(self._totals)

    @property
    def _busy(self) -> bool:
        return len(self.ledger.flights) >= _BUSY_REQUESTS

    async def _answer(self, work: Work, timeout_ms: float | None) -> bytes:
        if self._busy:
            self._checks.refresh()
        return await self.ledger.answer(work, wait_seconds(timeout_ms))

    def _totals(self, connection: Any) -> dict[str, float]:
        totals = {"spent_usd": sum(spend_totals(connection, [None])[0].values(), 0.0)}
        if self.options.lookahead:
            totals["lookahead_unused_samples"], totals["lookahead_unused_usd"] = unused_ahead(connection)
        return totals

    async def _load(self) -> None:
        for name, served in self.served.items():
            await served.load()
            if self.options.lookahead:
                self._lookaheads[name] = Lookahead(served, self.options.lookahead)
        versions = {
            name: {benchmark.id: benchmark.version for benchmark in served.catalog.benchmarks}
            for name, served in self.served.items()
        }
        self._revision = content_hash(versions)[:16]

    def _chosen(self, base: str | None, tunable_id: str | None, status: int = 404) -> Served:
        if base is not None and base not in self.served:
            raise Refusal(
                404, "UNKNOWN_TUNABLE", f"the URL names no tunable; they are {', '.join(self.served)}"
            )
        offered = [base] if base else list(self.served)
        if tunable_id in offered:
            return self.served[tunable_id]
        if tunable_id is None or (tunable_id == "default" and len(offered) == 1):
            return self.served[offered[0]]
        raise Refusal(
            status, "UNKNOWN_TUNABLE", f"at this URL, tunable_id must be one of {', '.join(offered)}"
        )

    async def _addressed(self, base: str | None, request: ExecuteRequest | EvaluateRequest) -> Served:
        served = self._chosen(base, request.tunable_id, 400)
        await self.start()
        if request.benchmarks_revision not in (None, self._revision):
            raise invalid("the benchmarks have changed; list them again", "STALE_BENCHMARKS_REVISION")
        return served

    def _tasks(self) -> list[asyncio.Task[Any]]:
        ahead = [task for lookahead in self._lookaheads.values() for task in lookahead.tasks]
        return [*self.ledger.flights.values(), *ahead]

    def _stop_calls(self) -> None:
        for served in self.served.values():
            served.stopping = True

    def _cancel(self) -> None:
        for task in self._tasks():
            task.cancel()


def _check(tunables: Sequence[Tunable]) -> None:
    if not 1 <= len(tunables) <= _MAX_TUNABLES or not all(isinstance(each, Tunable) for each in tunables):
        raise ConfigurationError(f"a service needs 1 to {_MAX_TUNABLES} Tunables")
    ids = [tunable.id for tunable in tunables]
    if repeated := [name for name in ids if ids.count(name) > 1]:
        raise ConfigurationError(f"two tunables have the id {repeated[0]!r}")
